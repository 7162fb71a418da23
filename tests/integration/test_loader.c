/* The ways in which programs reach CUDA, and the ways in which a preload breaks them. */
#include "support/harness.h"

#define COMPILE "cc -D_GNU_SOURCE -O2 -g -pthread"
#define LIBRARY COMPILE " -shared -fPIC"

static void build_host(void) {
    must(COMPILE " -o host $FIXTURES/host.c -ldl");
}

static void assert_allocations(uint64_t count) {
    ck_assert_uint_eq(NUMBER(report(""), "/processes/0/allocations"), count);
}

TEST(a_program_that_uses_the_resolver_is_seen, SIMULATED) {
    must(COMPILE " -o resolving $FIXTURES/resolving.c -ldl && $RECORD ./resolving");
    assert_allocations(20000);
}

TEST(our_exports_do_not_look_like_a_driver, SIMULATED) {
    if (shell("ldconfig -p | grep -q libcuda.so.1").status == 0)
        skip("this machine has a driver");
    ck_assert_str_eq(
        must(COMPILE " -o resolving $FIXTURES/resolving.c -ldl && LD_LIBRARY_PATH= $RECORD ./resolving 2>&1; ls"),
        "no driver\nresolving\n");
}

TEST(a_driver_loaded_locally_is_found, SIMULATED) {
    build_host();
    must(LIBRARY " -o plugin.so $FIXTURES/plugin.c $DRIVER && $RECORD ./host ./plugin.so");
    assert_allocations(1);
}

TEST(a_bypassed_preload_is_never_reported_as_healthy, SIMULATED) {
    skip_under_sanitizers();
    build_host();
    assert_contains(
        must(LIBRARY " -o plugin.so $FIXTURES/plugin.c $DRIVER && DEEPBIND=1 $RECORD ./host ./plugin.so 2>&1"),
        "RTLD_DEEPBIND");
    assert_verdict("not-recorded", NULL);
}

TEST(cpp_in_a_c_host_unwinds_and_is_named, SIMULATED) {
    build_host();
    ck_assert_str_eq(
        must("c++ -O2 -g -shared -fPIC -o plugin.so $FIXTURES/plugin.cpp $DRIVER && $RECORD ./host ./plugin.so"),
        "refused\nunwound\n");
    json_object *site = at(report(""), "/processes/0/devices/0/end/sites/0");
    ck_assert_str_eq(TEXT(site, "/frame/function"), "solver::Grid<double>::build");
    ck_assert_uint_eq(NUMBER(site, "/frame/line"),
                      strtoull(must("grep -n '// the site' $FIXTURES/plugin.cpp"), NULL, 10));
    ck_assert_str_eq(TEXT(site, "/stack/0/function"), "solver::device_malloc");
    ck_assert_str_eq(TEXT(site, "/stack/2/function"), "work");
}

static const char *const orders[] = {"$LIBRARY:$PWD/other.so", "$PWD/other.so:$LIBRARY"};

TEST_EACH(another_preloads_rtld_next_still_works, SIMULATED, orders) {
    skip_under_sanitizers();
    must(LIBRARY " -o other.so $FIXTURES/other_hook.c -ldl");
    ck_assert_str_eq(must("LD_PRELOAD=%s $PROGRAMS/traps plain", orders[_i]),
                     "wrapped: done\nno lookups, 3 allocations\n");
    assert_allocations(3);
}

TEST_EACH(another_dlsym_hook_still_runs, SIMULATED, orders) {
    skip_under_sanitizers();
    must(LIBRARY " -DHOOKS_DLSYM -o other.so $FIXTURES/other_hook.c -ldl && " COMPILE
                 " -o resolving $FIXTURES/resolving.c -ldl");
    ck_assert_str_eq(must("LD_PRELOAD=%s ./resolving", orders[_i]), "saw lookups, 0 allocations\n");
    assert_allocations(20000);
}

TEST(rtld_next_is_right_in_an_unoptimised_build, SIMULATED) {
    skip_under_sanitizers();
    must("env -u MAKEFLAGS make -s -j2 -C $SOURCE BUILD=$BUILD/plain CFLAGS=-O0 LTO= $BUILD/plain/libcudaspy.so");
    must(LIBRARY " -o other.so $FIXTURES/other_hook.c -ldl");
    ck_assert_str_eq(must("LD_PRELOAD=$BUILD/plain/libcudaspy.so:$PWD/other.so $PROGRAMS/traps plain"),
                     "wrapped: done\nno lookups, 3 allocations\n");
    ck_assert_str_eq(TEXT(report(""), "/processes/0/devices/0/peak/sites/0/stack/0/function"), "churn");
}

static const char *const sanitizers[] = {"cc -fsanitize=address", "cc -fsanitize=address -static-libasan",
                                         "cc -fsanitize=thread"};

TEST_EACH(a_sanitized_program_runs_and_is_seen, SIMULATED, sanitizers) {
    skip_under_sanitizers();
    /* Older sanitizers cannot start under the address randomisation of newer kernels. */
    if (shell("%s -D_GNU_SOURCE -g -pthread -o resolving $FIXTURES/resolving.c -ldl && setarch -R ./resolving",
              sanitizers[_i])
            .status != 0)
        skip("this sanitizer does not work here");
    must("setarch -R $RECORD ./resolving");
    assert_allocations(20000);
}

TEST(code_loaded_at_a_reused_address_gets_its_own_stack, SIMULATED) {
    must(LIBRARY " -DNAME=first -DPADDING=256 -o first.so $FIXTURES/plugin.c $DRIVER && " LIBRARY
                 " -DNAME=second -DPADDING=2048 -o second.so $FIXTURES/plugin.c $DRIVER");
    must("$RECORD $PROGRAMS/traps reloads ./first.so ./second.so ./first.so ./second.so");
    json_object *sites = at(report(""), "/processes/0/devices/0/end/sites");
    for (size_t index = 0; index < 2; index++) {
        ck_assert_str_eq(TEXT(sites, "/%zu/stack/0/function", index), index ? "first" : "second");
        ck_assert_str_eq(TEXT(sites, "/%zu/stack/2/function", index), "reloads");
        ck_assert_uint_eq(NUMBER(sites, "/%zu/blocks", index), 2);
    }
}

TEST(code_that_was_unwound_but_never_logged_is_forgotten_too, SIMULATED) {
    must(LIBRARY " -DNAME=first -DPADDING=256 -DHOST_BYTES=0 -o first.so $FIXTURES/plugin.c $DRIVER && " LIBRARY
                 " -DNAME=later -DPADDING=2048 -DHOST_BYTES=8 -o later.so $FIXTURES/plugin.c $DRIVER");
    must("$RECORD $PROGRAMS/traps reloads ./first.so ./later.so");
    assert_contains(must("$CUDASPY events --kind alloc --stacks"), "reloads (traps.c:");
}

TEST(a_frame_with_no_unwind_data_ends_the_stack, SIMULATED) {
    must("cc -O2 -shared -fPIC -fno-asynchronous-unwind-tables -fno-unwind-tables -o bare.so $FIXTURES/plugin.c "
         "$DRIVER && $RECORD $PROGRAMS/traps reloads ./bare.so");
    json_object *stack = at(report(""), "/processes/0/devices/0/end/sites/0/stack");
    ck_assert_uint_eq(json_object_array_length(stack), 1);
    ck_assert_str_eq(TEXT(stack, "/0/function"), "plugin_site");
}

static const char *const runtime_builds[] = {"echo \"libcudart.so.$v { global: cudaMalloc; };\"",
                                             "echo '{ global: cudaMalloc; };'"};

TEST_EACH(each_caller_gets_the_runtime_that_it_was_linked_with, SIMULATED, runtime_builds) {
    build_host();
    must("for v in 12 13; do %s >map; " LIBRARY " -DMAJOR=$v -Wl,-soname,libcudart.so.$v,--version-script=map -o "
         "libcudart.so.$v $FIXTURES/runtime.c $DRIVER && " LIBRARY
         " -DUSER -o user$v.so $FIXTURES/runtime.c -L. -l:libcudart.so.$v -Wl,-rpath,$PWD || exit; done",
         runtime_builds[_i]);
    ck_assert_str_eq(must("$RECORD ./host ./user12.so ./user13.so"),
                     "runtime 12 0 runtime 12 2\nruntime 13 0 runtime 13 2\n");
    json_object *value = report("");
    ck_assert_uint_eq(NUMBER(value, "/processes/0/allocations"), 2);
    ck_assert_uint_eq(LENGTH(value, "/failures"), 2);
    ck_assert_str_eq(TEXT(value, "/failures/1/call"), "cudaMalloc");
    ck_assert_str_eq(TEXT(value, "/failures/1/stack/0/function"), "work");
}

TEST(the_real_runtime_with_no_gpu_has_its_failure_logged, SIMULATED) {
    skip_under_emulation();
    const char *runtime =
        shell("ls $CUDA_INCLUDE/../lib*/libcudart.so.* $CUDA_INCLUDE/../lib/*/libcudart.so.* | head -1 | tr -d '\\n'")
            .out;
    if (!*runtime || shell("ldconfig -p | grep -q libcuda.so.1").status == 0)
        skip("it needs NVIDIA's libcudart, and no driver");
    build_host();
    setenv("RUNTIME", runtime, 1);
    ck_assert_str_eq(must(LIBRARY " -DUSER -o user.so $FIXTURES/runtime.c $RUNTIME -Wl,-rpath,${RUNTIME%%/*} && "
                                  "LD_LIBRARY_PATH= $RECORD ./host ./user.so"),
                     "35 35\n");
    json_object *value = assert_verdict("not-recorded", NULL);
    ck_assert_str_eq(TEXT(value, "/failures/0/call"), "cudaMalloc");
    ck_assert_uint_eq(NUMBER(value, "/failures/0/requested_bytes"), 1000);
    ck_assert_uint_eq(NUMBER(value, "/failures/0/result"), 35);
    assert_contains(TEXT(value, "/verdict/summary"), "no CUDA driver");
}

TEST(ordinary_programs_behave_as_without_it, SIMULATED) {
    skip_under_emulation();
    skip_under_sanitizers();
    write_file("Makefile", "all: a b c\n\t@./a\na b c:\n\t@echo 'int main(void) { return 0; }' | cc -x c -o $@ -\n");
    write_file("script", "bash -c 'trap \"echo bus\" BUS; kill -BUS $$; exit 3'; echo $?\npython3 -c 'import ctypes, "
                         "json; print(json.dumps([1]))'\n"
                         "git init -q . && git add Makefile && git status --short Makefile\nenv -u MAKEFLAGS make -s "
                         "-j3; rm -rf a b c .git; ls -A\n");
    const char *plain = must("sh script 2>&1");
    assert_contains(plain, "bus\n3\n[1]\nA  Makefile\n");
    ck_assert_str_eq(must("$RECORD sh script 2>&1"), plain);
}
