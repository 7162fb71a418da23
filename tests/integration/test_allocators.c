/* The adapters. Stand-ins for XLA's and TensorFlow's libraries are built here. The real libraries, and CuPy, are used
 * where `scripts/setup.sh allocators` has fetched them. */
#include "support/harness.h"

#define HERE "$FIXTURES/allocators"
#define FETCHED "$SOURCE/build/allocators"

struct library {
    const char *name;
    const char *flags;  /* for a stand-in */
    const char *folder; /* for a real one */
};

#define PLUGIN "xla_cuda_plugin.so"
#define FRAMEWORK "libtensorflow_framework.so.2"

static const struct library libraries[] = {
    {PLUGIN, .flags = "-fvisibility=hidden"},
    {PLUGIN, .flags = "-fvisibility=hidden -DMOVED_SLOTS"},
    {FRAMEWORK, .flags = "-DTENSORFLOW -s -Wl,-soname," FRAMEWORK},
    {PLUGIN, .folder = "jaxlib-0.7.2"},
    {PLUGIN, .folder = "jaxlib-0.10.2"},
    {FRAMEWORK, .folder = "tensorflow-2.19.1"},
};

static void skip_without_folder(const char *folder) {
    skip_under_emulation();
    if (shell("test -d " FETCHED "/%s", folder).status != 0)
        skip(text_format("%s is not installed", folder));
}

/* Sets $BFC to a command that takes a case of bfc.py. */
static void prepare(struct library library) {
    skip_under_sanitizers();
    skip_under_emulation();
    const char *path = text_format("./%s", library.name), *needed = ".";
    if (library.folder) {
        skip_without_folder(library.folder);
        path = must("find " FETCHED "/%s/ -name %s -printf %%p -quit", library.folder, library.name);
        needed = must("printf %%s " FETCHED "/%s/lib", library.folder);
    } else {
        compile_once(path, text_format("c++ -std=c++17 -shared -fPIC %s " HERE "/bfc_library.cpp", library.flags));
    }
    must("(nm %s; nm -D %s) | grep BFCAllocator >symbols && mkdir site-packages", path, path);
    compile_once("site-packages/libclient.so", "c++ -shared -fPIC " HERE "/bfc_client.cpp $DRIVER");
    setenv("BFC",
           must("printf %%s \"env LD_LIBRARY_PATH=$LD_LIBRARY_PATH:%s python3 " HERE "/bfc.py %s\"", needed, path), 1);
    setenv("CUDASPY_SIM_GPUS", "8G", 1);
}

/* `printed` has the allocator's own count of allocations, live bytes and peak bytes. */
static void assert_figures(const char *printed) {
    json_object *figures = json_tokener_parse(printed);
    json_object *device = at(assert_verdict("no-oom", NULL), "/processes/0/devices/0");
    ck_assert_uint_eq(NUMBER(device, "/tensors/allocations"), NUMBER(figures, "/0"));
    ck_assert_uint_eq(NUMBER(device, "/tensors/live_bytes"), NUMBER(figures, "/1"));
    ck_assert_uint_eq(NUMBER(device, "/tensors/peak_bytes"), NUMBER(figures, "/2"));
    json_object *ledger = at(device, "/end/ledger");
    ck_assert_int_eq(ledger_bytes(ledger, "tensors") + ledger_bytes(ledger, "cache-idle") +
                         ledger_bytes(ledger, "cache-pinned"),
                     (int64_t)NUMBER(device, "/tensors/reserved_bytes"));
}

TEST_EACH(a_bfc_pools_figures_equal_its_own, SIMULATED, libraries) {
    prepare(libraries[_i]);
    const char *plain = must("$BFC statistics");
    ck_assert_str_eq(must("$RECORD $BFC statistics"), plain);
    assert_figures(plain);
}

struct shortage_case {
    const char *name, *verdict, *remedy;
};

static void assert_case(struct shortage_case expected, const char *file) {
    json_object *verdict = at(assert_verdict(expected.verdict, NULL), "/verdict");
    const char *line = shell("grep -n 'culprit: %s$' " HERE "/%s", expected.name, file).out;
    if (*line)
        ck_assert_uint_eq(NUMBER(verdict, "/frame/line"), strtoull(line, NULL, 10));
    if (expected.remedy)
        assert_contains(TEXT(verdict, "/remedies/0/text"), expected.remedy);
    assert_lacks(TEXT(verdict, "/advice"), "orch");
    must("for format in perfetto pprof pytorch folded csv prometheus; do $CUDASPY export --format $format -o exported "
         "|| exit; done; "
         "$CUDASPY report --html page.html; rm *.cudaspy");
}

static const struct shortage_case xla_cases[] = {
    {"leak", "leak", "what keeps the arrays"},
    {"capped", "framework-limit", "XLA_PYTHON_CLIENT_MEM_FRACTION to 0.57"},
    {"too_large", "working-set-too-large", "jax.remat"},
    {"oversized", "oversized-request"},
    {"fragmented", "cache-fragmentation", "XLA_PYTHON_CLIENT_ALLOCATOR=platform"},
    {"probing", "no-oom"},
    {"fatal_probe", "oversized-request"},
    {"backing_off", "recovered"},
    {"starving", "preallocation", "XLA_PYTHON_CLIENT_PREALLOCATE=false"},
};

static const struct shortage_case tensorflow_cases[] = {
    {"leak", "leak"},
    {"capped", "framework-limit", "memory_limit"},
    {"fragmented", "cache-fragmentation", "TF_GPU_ALLOCATOR=cuda_malloc_async"},
    {"probing", "no-oom"},
    {"starving", "preallocation", "TF_FORCE_GPU_ALLOW_GROWTH=true"},
};

TEST_EACH(a_bfc_pools_shortages_get_their_verdict_line_and_remedy, SIMULATED, libraries) {
    prepare(libraries[_i]);
    bool is_xla = strcmp(libraries[_i].name, PLUGIN) == 0;
    const struct shortage_case *cases = is_xla ? xla_cases : tensorflow_cases;
    for (size_t index = 0; index < (is_xla ? COUNT_OF(xla_cases) : COUNT_OF(tensorflow_cases)); index++) {
        shell("$RECORD $BFC %s", cases[index].name);
        assert_case(cases[index], "bfc.py");
    }
}

TEST(a_probe_is_kept_apart_and_not_announced, SIMULATED) {
    prepare(libraries[0]);
    assert_lacks(shell("$RECORD $BFC probing").err, "out of memory");
    assert_contains(TEXT(report(""), "/notes"), "turned down 1 request");
    must("rm *.cudaspy; ! $RECORD $BFC fatal_probe");
    ck_assert_str_eq(TEXT(report(""), "/verdict/basis"), "inferred");
}

static const struct {
    const char *flags, *before, *note;
} unknown[] = {
    {"-DRENAMED", ":", "functions are not the known ones"},
    {"", "export TAKE_SLOT=1", "another tool has replaced them"},
    {"", "strip " PLUGIN, "may have been stripped"},
    {"", "export CUDASPY_ADAPTERS=off", "seen only from outside"},
};

TEST_EACH(an_unknown_layout_is_left_alone_and_the_report_says_why, SIMULATED, unknown) {
    prepare((struct library){PLUGIN, text_format("-fvisibility=hidden %s", unknown[_i].flags)});
    const char *plain = must("$BFC statistics");
    ck_assert_str_eq(must("%s; $RECORD $BFC statistics", unknown[_i].before), plain);
    json_object *value = assert_verdict("no-oom", NULL);
    assert_contains(TEXT(value, "/notes"), unknown[_i].note);
    ck_assert_int_eq(ledger_bytes(at(value, "/processes/0/devices/0/end/ledger"), "library"), GIB);
    must("rm *.cudaspy; %s; ! $RECORD $BFC leak", unknown[_i].before);
    assert_verdict("unexplained", NULL);
}

#define TENSORFLOW_JOB FETCHED "/tensorflow-2.19.1/bin/python " HERE "/tensorflow_jobs.py"

static void prepare_tensorflow(void) {
    skip_under_sanitizers();
    skip_without_folder("tensorflow-2.19.1");
    must("mkdir site-packages && c++ -shared -fPIC -o site-packages/libclient.so " HERE "/bfc_client.cpp $DRIVER");
    setenv("CUDASPY_SIM_GPUS", "8G", 1);
}

TEST(keras_trains_the_same_and_its_figures_equal_tensorflows, SIMULATED) {
    prepare_tensorflow();
    json_object *plain = json_tokener_parse(must(TENSORFLOW_JOB " statistics"));
    json_object *recorded = json_tokener_parse(must("$RECORD " TENSORFLOW_JOB " statistics"));
    ck_assert_str_eq(TEXT(recorded, "/losses"), TEXT(plain, "/losses"));
    json_object *tensors = at(assert_verdict("no-oom", NULL), "/processes/0/devices/0/tensors");
    ck_assert_uint_eq(NUMBER(tensors, "/live_bytes"), NUMBER(recorded, "/current"));
    /* Between one thread's free and its record, another may allocate. */
    ck_assert_double_eq_tol((double)NUMBER(tensors, "/peak_bytes") / (double)NUMBER(recorded, "/peak"), 1, 0.2);
}

TEST(tensorflow_programs_get_their_verdict_and_line_or_operation, SIMULATED) {
    prepare_tensorflow();
    shell("$RECORD " TENSORFLOW_JOB " leak");
    assert_case((struct shortage_case){"leak", "leak"}, "tensorflow_jobs.py");
    shell("$RECORD " TENSORFLOW_JOB " large_batch");
    json_object *value = report("");
    assert_contains(TEXT(last_failure(value), "/ledger/0/holder"), "MatMulOp in a tf.function");
    assert_contains(TEXT(value, "/verdict/advice"), "smaller batch");
    assert_case((struct shortage_case){"large_batch", "framework-limit", "memory_limit"}, "tensorflow_jobs.py");
}

static const char *const cupies[] = {"cupy-13.4.1", "cupy-14.0.1"};

/* Sets $CUPY to a command that takes a case of cupy_pool.py. */
static void prepare_cupy(const char *folder) {
    skip_under_sanitizers();
    skip_without_folder(folder);
    must("mkdir site-packages && cc -shared -fPIC -o site-packages/libruntime.so " HERE "/cupy_runtime.c $DRIVER");
    setenv("CUPY", must("printf %%s \"" FETCHED "/%s/bin/python " HERE "/cupy_pool.py\"", folder), 1);
    setenv("CUDASPY_SIM_GPUS", "8G", 1);
}

TEST_EACH(cupys_figures_equal_its_own, SIMULATED, cupies) {
    prepare_cupy(cupies[_i]);
    struct result plain = shell("$CUPY statistics"), recorded = shell("CUDASPY_QUIET=1 $RECORD $CUPY statistics");
    ck_assert_str_eq(recorded.err, plain.err);
    assert_figures(recorded.out);
    ck_assert_uint_eq(NUMBER(report(""), "/processes/0/devices/0/tensors/reserved_bytes"),
                      NUMBER(json_tokener_parse(recorded.out), "/3"));
}

static const struct shortage_case cupy_cases[] = {
    {"leak", "leak", "clear frames"},
    {"capped", "framework-limit", "set_limit"},
    {"too_large", "working-set-too-large"},
    {"fragmented", "cache-fragmentation", "free_all_blocks"},
    {"sweep", "recovered"},
    {"starving", "cache-starves-library", "free_all_blocks"},
};

TEST_EACH(cupys_shortages_get_their_verdict_line_and_remedy, SIMULATED, cupies) {
    prepare_cupy(cupies[_i]);
    for (size_t index = 0; index < COUNT_OF(cupy_cases); index++) {
        shell("$RECORD $CUPY %s", cupy_cases[index].name);
        assert_case(cupy_cases[index], "cupy_pool.py");
    }
}

TEST(swap_moves_a_cupy_array_and_not_its_whole_segment, SIMULATED) {
    prepare_cupy(cupies[1]);
    must("CUDASPY_SIM_GPUS=2G CUDASPY_FALLBACK=swap $RECORD $CUPY swapped");
    ck_assert_uint_eq(NUMBER(report(""), "/processes/0/swap/in_bytes"), 200 * MIB);
}

TEST(a_cupy_pool_inside_an_array_is_not_counted_twice, SIMULATED) {
    prepare_cupy(cupies[1]);
    must("$RECORD $CUPY foreign_pool");
    assert_figures("[1, 67108864, 67108864]");
}
