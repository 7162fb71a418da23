/* Any signal mask, any handler, any small stack, and a second copy of the library. */
#include "support/harness.h"

/* A deadlocked program may have every signal blocked. */
#define CRAMPED "timeout -s KILL 20 $RECORD $PROGRAMS/cramped "

static const char *const blockers[] = {"blocks_from_the_start", "blocks_later", "blocks_in_a_thread",
                                       "blocks_in_a_handler", "blocks_until_exit"};

TEST_EACH(a_truncated_log_does_not_kill_a_thread_that_blocks_every_signal, SIMULATED, blockers) {
    skip_under_sanitizers();
    must(CRAMPED "%s", blockers[_i]);
}

TEST(a_blocked_bus_signal_stays_pending, SIMULATED) {
    skip_under_sanitizers();
    must(CRAMPED "keeps_a_bus_signal_pending");
    ck_assert_uint_eq(NUMBER(report(""), "/processes/0/frees"), 2010);
}

static const char *const leavers[] = {"frees_at_exit", "joins_at_exit", "jumps_away"};

TEST_EACH(a_handler_that_never_returns_leaves_the_recorder_working, SIMULATED, leavers) {
    skip_under_sanitizers();
    for (int round = 0; round < 8; round++) {
        must("rm -f *.cudaspy; " CRAMPED "%s", leavers[_i]);
        json_object *process = at(report(""), "/processes/0");
        ck_assert_uint_eq(NUMBER(process, "/frees"), 2001);
        ck_assert_str_eq(TEXT(process, "/ended"), "exit");
    }
}

TEST(the_program_sees_its_own_handlers_and_gets_each_signal_once, SIMULATED) {
    skip_under_sanitizers();
    must(CRAMPED "sees_its_own_handlers");
}

static const char *const fallbacks[] = {"", "CUDASPY_FALLBACK=wait,shrink CUDASPY_WAIT=1ms"};

/* Lazy binding saves every vector register on the stack, which is more than this one has. */
TEST_EACH(a_coroutine_of_4_kib_can_start_fold_fail_be_rescued_and_exit, SIMULATED, fallbacks) {
    skip_under_emulation();
    skip_under_sanitizers();
    must("LD_BIND_NOW=1 CUDASPY_LOG_MAX=1M %s " CRAMPED "runs_in_a_coroutine 4K", fallbacks[_i]);
    json_object *reported = report("");
    ck_assert_uint_gt(NUMBER(reported, "/processes/0/folded_until_us"), 0);
    ck_assert_str_eq(TEXT(reported, "/processes/0/ended"), "exit");
    ck_assert_str_eq(TEXT(last_failure(reported), "/stack/0/function"), "live_a_whole_life");
}

TEST(a_new_stack_does_not_wait_for_a_thread_that_lists_libraries, SIMULATED) {
    skip_under_emulation();
    must("cc -shared -fPIC -g -I$CUDA_INCLUDE -o plugin.so $FIXTURES/plugin.c $DRIVER && " CRAMPED
         "lists_libraries_meanwhile ./plugin.so");
    assert_contains(must("$CUDASPY events"), "plugin.c");
}

TEST(a_full_stderr_pipe_does_not_stall, SIMULATED) {
    must(CRAMPED "has_a_full_stderr");
}

TEST(quick_exit_is_an_exit, SIMULATED) {
    ck_assert_int_eq(shell(CRAMPED "exits_quickly").status, 7);
    ck_assert_uint_eq(NUMBER(report(""), "/processes/0/exit_status"), 7);
}

static const char *const preloads[] = {"$LIBRARY:$PWD/copy/libcudaspy.so", "$LIBRARY",
                                       "$LIBRARY:$PWD/other.so:$PWD/copy/libcudaspy.so"};

TEST_EACH(two_copies_of_the_library_give_one_log, SIMULATED, preloads) {
    skip_under_sanitizers();
    must("mkdir copy; cp $LIBRARY copy; cc -D_GNU_SOURCE -shared -fPIC -I$CUDA_INCLUDE -o other.so "
         "$FIXTURES/other_hook.c -ldl");
    struct result result = shell("LD_PRELOAD=%s $PROGRAMS/cramped marks_through $PWD/copy/libcudaspy.so", preloads[_i]);
    ck_assert_msg(result.status == 1, "%s", result.err);
    ck_assert_str_eq(must("ls *.cudaspy | wc -l"), "1\n");
    json_object *reported = report("");
    ck_assert_uint_eq(NUMBER(reported, "/processes/0/allocations"), 2000);
    ck_assert_str_eq(TEXT(reported, "/processes/0/phases/0/name"), "through the other");
    ck_assert_str_eq(TEXT(last_failure(reported), "/stack/0/function"), "marks_through");
    assert_lacks(TEXT(last_failure(reported), "/stack"), "libcudaspy");
}
