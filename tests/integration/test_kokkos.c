/* Kokkos's labels, with Debian's build of the real library, and with a stand-in for a static one. */
#include "support/harness.h"

#define HERE "$FIXTURES/allocators"

static void build_views(void) {
    skip_under_sanitizers();
    skip_under_emulation();
    if (shell("test -f /usr/include/trilinos/Kokkos_Core.hpp").status != 0)
        skip("libtrilinos-kokkos-dev is not installed");
    must("c++ -g -I/usr/include/trilinos -o views " HERE "/views.cpp -ltrilinos_kokkoscore $DRIVER");
    setenv("CUDASPY_SIM_GPUS", "8G", 1);
}

static uint64_t bytes_held_by(json_object *ledger, const char *holder) {
    for (size_t index = 0; index < json_object_array_length(ledger); index++)
        if (strcmp(TEXT(ledger, "/%zu/holder", index), holder) == 0)
            return NUMBER(ledger, "/%zu/bytes", index);
    return 0;
}

static void assert_labels_everywhere(void) {
    struct result plain = shell("./views fits"), recorded = shell("CUDASPY_QUIET=1 $RECORD ./views fits");
    ck_assert_str_eq(recorded.out, plain.out);
    ck_assert_str_eq(recorded.err, plain.err);
    json_object *ledger = at(report(""), "/processes/0/devices/0/peak/ledger");
    ck_assert_uint_eq(bytes_held_by(ledger, "density") / MIB, 100);
    ck_assert_uint_eq(bytes_held_by(ledger, "energy; \"total\"") / MIB, 200);
    ck_assert_uint_eq(bytes_held_by(ledger, "momentum") / MIB, 300);
    assert_contains(must("$CUDASPY export --format folded"), ";energy: \"total\" 2097");
    assert_contains(must("$CUDASPY export --format csv"), "density; energy; \"\"total\"\"; momentum");
    must("$CUDASPY export --format pprof -o profile && zgrep -q momentum profile");
    must("$CUDASPY export --format pytorch -o snapshot && grep -q momentum snapshot");
    must("$CUDASPY report --html page.html && grep -q momentum page.html; rm *.cudaspy");
}

static json_object *assert_holder(const char *arguments, const char *verdict, const char *holder) {
    shell("rm -f *.cudaspy; CUDASPY_LOG_MAX=1M $RECORD ./views %s", arguments);
    json_object *value = assert_verdict(verdict, NULL);
    ck_assert_str_eq(TEXT(value, "/verdict/holder"), holder);
    return value;
}

static void assert_another_tool_is_served(void) {
    write_file("tool.c", "int puts(const char *); struct space { char name[64]; };\n"
                         "void kokkosp_allocate_data(struct space space, const char *label) { puts(label); }");
    must("rm *.cudaspy; cc -shared -fPIC -o tool.so tool.c");
    const char *command = "./views fits --kokkos-tools-library=./tool.so";
    const char *plain = must("%s", command);
    assert_contains(plain, "momentum");
    ck_assert_str_eq(must("$RECORD %s", command), plain);
    assert_contains(TEXT(report(""), "/notes"), "Views have no labels, because another Kokkos tool");
}

/* One test, since the program takes a second to compile. */
TEST(views_go_by_their_labels, SIMULATED) {
    build_views();
    assert_labels_everywhere();
    assert_holder("too_large", "working-set-too-large", "momentum");
    assert_contains(TEXT(assert_holder("leak", "leak", "snapshot"), "/verdict/remedies/0/text"), "copy of each View");
    assert_holder("numbered_leak", "leak", "step #");
    shell("rm *.cudaspy; CUDASPY_LOG_MAX=1M $RECORD ./views churn");
    json_object *folded = report("");
    ck_assert_str_eq(TEXT(folded, "/processes/0/complete"), "true");
    ck_assert_uint_eq(bytes_held_by(at(last_failure(folded), "/ledger"), "mesh") / MIB, 512);
    assert_contains(must("$CUDASPY events"), "(fold)");
    assert_another_tool_is_served();
}

static void assert_static_program(const char *compiler, const char *libraries) {
    must("%s -std=c++17 -o program " HERE "/static_kokkos.cpp %s && $RECORD ./program", compiler, libraries);
    ck_assert_uint_eq(bytes_held_by(at(report(""), "/processes/0/devices/0/peak/ledger"), "density"), 64 * MIB);
    ck_assert_str_eq(must("rm *.cudaspy; $RECORD ./program with-its-own-callback"), "density\n");
    assert_contains(TEXT(report(""), "/notes"), "another Kokkos tool");
}

TEST(a_static_kokkos_is_found_by_its_symbols, SIMULATED) {
    skip_under_sanitizers();
    skip_under_emulation();
    assert_static_program("c++", "$DRIVER");
    must("rm *.cudaspy; c++ -std=c++17 -ffunction-sections -Wl,--gc-sections -o program " HERE
         "/static_kokkos.cpp $DRIVER && $RECORD ./program");
    assert_contains(TEXT(report(""), "/notes"), "the linker left out");
}

TEST(a_private_kokkos_is_found_from_the_stack, SIMULATED) {
    skip_under_sanitizers();
    skip_under_emulation();
    must("c++ -std=c++17 -shared -fPIC -o module.so " HERE "/static_kokkos.cpp $DRIVER && "
         "$RECORD python3 -c 'import ctypes; ctypes.CDLL(\"./module.so\", ctypes.RTLD_LOCAL).main(1, None)'");
    ck_assert_uint_eq(bytes_held_by(at(report(""), "/processes/0/devices/0/peak/ledger"), "density"), 64 * MIB);
}

TEST(kokkos_is_found_when_cudas_runtime_starts_the_driver, REAL) {
    skip_without("nvcc");
    assert_static_program("nvcc -x cu", "");
}
