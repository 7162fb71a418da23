/* The library as it runs before glibc 2.35, where it finds no _dl_find_object. */
#include "support/harness.h"

#define RECORD_OLD "sed s/_dl_find_object/_dl_find_nought/g $LIBRARY >old.so && timeout 20 env LD_PRELOAD=$PWD/old.so "

TEST(an_old_loaders_lock_is_not_needed_for_a_new_stack, SIMULATED) {
    skip_under_emulation();
    skip_under_sanitizers();
    must("cc -shared -fPIC -g -I$CUDA_INCLUDE -o plugin.so $FIXTURES/plugin.c $DRIVER && " RECORD_OLD
         "$PROGRAMS/cramped lists_libraries_meanwhile ./plugin.so");
    assert_contains(must("$CUDASPY events"), "plugin.c");
}

TEST(an_old_loader_gives_the_same_stacks, SIMULATED) {
    skip_under_emulation();
    skip_under_sanitizers();
    shell(RECORD_OLD "CUDASPY_DIR=old $PROGRAMS/shortages leak; $RECORD $PROGRAMS/shortages leak");
    json_object *old = at(last_failure(report("old")), "/stack"), *usual = at(last_failure(report("")), "/stack");
    ck_assert_uint_gt(json_object_array_length(usual), 2);
    ck_assert_uint_eq(json_object_array_length(old), json_object_array_length(usual));
    for (size_t index = 0; index < json_object_array_length(usual); index++) {
        ck_assert_str_eq(TEXT(old, "/%zu/function", index), TEXT(usual, "/%zu/function", index));
        ck_assert_str_eq(TEXT(old, "/%zu/offset", index), TEXT(usual, "/%zu/offset", index));
    }
}
