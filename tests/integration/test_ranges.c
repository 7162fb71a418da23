/* NVTX ranges as phases, with NVIDIA's own headers. */
#include "support/harness.h"

static void build(void) {
    skip_under_sanitizers();
    skip_under_emulation();
    const char *folder = shell("for folder in \"$CUDA_INCLUDE\" \"$(dirname \"$(command -v nvcc)\")/../include\"; do "
                               "test -d \"$folder/nvtx3\" && printf %%s \"$folder\" && break; done")
                             .out;
    if (!*folder)
        skip("NVTX's headers are not installed");
    must("cc -I'%s' -o ranges $FIXTURES/allocators/ranges.c $DRIVER -ldl -pthread", folder);
}

TEST(nested_ranges_become_phases, EITHER) {
    static const struct {
        const char *name;
        uint64_t peak_mib, visits;
    } expected[] = {{"loading", 40, 1},        {"(no phase)", 4, 1},       {"step #/forward/aten::conv2d", 20, 3},
                    {"step #/forward", 10, 3}, {"step #/backward", 30, 3}, {"saving", 0, 1}};
    build();
    const char *plain = shell("./ranges").out;
    struct result recorded = shell("$CUDASPY run -- ./ranges");
    ck_assert_str_eq(recorded.out, plain);
    assert_contains(recorded.err, "in phase \"saving\"");
    json_object *value = report("");
    ck_assert_str_eq(TEXT(last_failure(value), "/phase"), "saving");
    ck_assert_uint_eq(LENGTH(value, "/processes/0/phases"), COUNT_OF(expected));
    for (size_t index = 0; index < COUNT_OF(expected); index++) {
        json_object *phase = at(value, "/processes/0/phases/%zu", index);
        ck_assert_str_eq(TEXT(phase, "/name"), expected[index].name);
        ck_assert_uint_eq(NUMBER(phase, "/peak_bytes"), expected[index].peak_mib * MIB);
        ck_assert_uint_eq(NUMBER(phase, "/visits"), expected[index].visits);
    }
}

TEST(ranges_that_allocate_nothing_are_not_logged, SIMULATED) {
    build();
    shell("$CUDASPY run -- ./ranges");
    size_t events = count_lines(must("$CUDASPY events; rm *.cudaspy"));
    shell("$CUDASPY run -- ./ranges 200000");
    ck_assert_uint_eq(count_lines(must("$CUDASPY events")), events);
    ck_assert_str_eq(TEXT(last_failure(report("")), "/phase"), "saving");
}

TEST(a_profiler_keeps_its_ranges_and_the_report_says_so, SIMULATED) {
    build();
    write_file("tool.c",
               "int puts(const char *); int InitializeInjectionNvtx2(void *table) { return puts(\"tool\"); }");
    must("cc -shared -fPIC -o cudaspy_rival.so tool.c");
    assert_contains(shell("NVTX_INJECTION64_PATH=$PWD/cudaspy_rival.so $CUDASPY run -- ./ranges").out, "tool");
    json_object *value = report("");
    ck_assert_uint_eq(LENGTH(value, "/processes/0/phases"), 0);
    assert_contains(TEXT(value, "/notes"), "they go to cudaspy_rival.so");
}

TEST(ranges_are_phases_in_a_notebook_and_when_no_tool_is_named, SIMULATED) {
    /* The shell takes the place of Python, and ignores the argument that is added for a kernel. */
    static const char *const launchers[] = {"$CUDASPY ipykernel --dir . --connection kernel.json -- sh -c ./ranges",
                                            "NVTX_INJECTION64_PATH= $CUDASPY run -- ./ranges"};
    build();
    for (size_t index = 0; index < COUNT_OF(launchers); index++) {
        shell("rm -f *.cudaspy; %s", launchers[index]);
        ck_assert_str_eq(TEXT(last_failure(report("")), "/phase"), "saving");
    }
}

TEST(ranges_do_no_harm_when_they_are_not_wanted, SIMULATED) {
    build();
    const char *plain = shell("./ranges").out;
    ck_assert_str_eq(shell("$CUDASPY run -- env -u LD_PRELOAD ./ranges").out, plain);
    must("! ls *.cudaspy");
    ck_assert_str_eq(shell("CUDASPY_ADAPTERS=off $CUDASPY run -- ./ranges").out, plain);
    ck_assert_uint_eq(LENGTH(report(""), "/processes/0/phases"), 0);
}
