/* `cudaspy kernel` and %cudaspy, in real kernels. NOTEBOOK_PYTHON picks another Python than the first with ipykernel.
 */
#include <unistd.h>

#include "support/harness.h"

/* Sets $PYTHON, and keeps Jupyter's files in the test's directory. */
static void prepare(void) {
    skip_under_sanitizers();
    skip_under_emulation();
    const char *python = shell("for python in ${NOTEBOOK_PYTHON:-python3 /usr/bin/python3}; do $python -c 'import "
                               "importlib.util as util; assert util.find_spec(\"ipykernel\")' && "
                               "command -v $python | tr -d '\\n' && break; done")
                             .out;
    if (!*python)
        skip("no Python has ipykernel");
    setenv("PYTHON", python, 1);
    setenv("JUPYTER_DATA_DIR", text_format("%s/jupyter data", getcwd(NULL, 0)), 1);
    setenv("IPYTHONDIR", text_format("%s/ipython", getcwd(NULL, 0)), 1);
    setenv("CUDASPY_SIM_GPUS", "8G", 1);
    compile_once("extension.so", "cc -shared -fPIC $FIXTURES/census/extension.c $DRIVER");
    must("install -D -t site-packages $FIXTURES/census/gpu.py");
    setenv("PYTHONPATH", text_format("%s/site-packages:%s/tools/notebook", getcwd(NULL, 0), getenv("SOURCE")), 1);
}

struct step {
    const char *cell;
    const char *error;               /* the exception's name */
    const char *printed, *complaint; /* parts of stdout and of stderr */
    const char *absent;              /* from both */
};

static json_object *run_steps(const char *kernel, const struct step *steps, size_t count) {
    const char *cells = "";
    for (size_t index = 0; index < count; index++)
        cells = text_format("%s %s", cells, text_for_shell(steps[index].cell));
    json_object *results = json_tokener_parse(must("$PYTHON $FIXTURES/notebook.py %s%s", kernel, cells));
    for (size_t index = 0; index < count; index++) {
        const struct step *step = &steps[index];
        const char *printed = TEXT(results, "/%zu/stdout", index), *complaint = TEXT(results, "/%zu/stderr", index);
        ck_assert_msg(strcmp(TEXT(results, "/%zu/error", index), step->error ? step->error : "") == 0, "%s: %s",
                      step->cell, TEXT(results, "/%zu", index));
        ck_assert_str_eq(TEXT(results, "/%zu/other", index), "");
        assert_contains(printed, step->printed ? step->printed : "");
        assert_contains(complaint, step->complaint ? step->complaint : "");
        if (step->absent)
            assert_lacks(text_format("%s%s", printed, complaint), step->absent);
    }
    return results;
}

#define RUN_STEPS(kernel, steps) run_steps(kernel, steps, COUNT_OF(steps))

#define IMPORT "from gpu import Array, MIB"

static const struct step session[] = {
    {"%cudaspy", .complaint = "It gets one when a cell first uses CUDA"},
    {"kept = []\ndef collect():\n    kept.append(Array(300 * MIB))"},
    {"import os\nos.mkdir('away')\nos.symlink('../extension.so', 'away/extension.so')\nos.chdir('away')\n" IMPORT},
    {"%cudaspy", .printed = "[no-oom,"},
    {"while True:\n    collect()", "MemoryError"},
    {"%cudaspy", .printed = "collect (In [2]:3)", .absent = "ipykernel_"},
    /* The second error follows the first with no success between them. */
    {"wide = Array(90_000 * MIB)", "MemoryError"},
    {"%cudaspy", .printed = "<module> (In [7]:1) asked for 87.9 GiB"},
    /* Working on does not undo an error, and one of another kind is no shortage. */
    {"kept.clear()\nfor _ in range(100):\n    Array(MIB)\nmisspelt", "NameError"},
    {"%cudaspy --json", .printed = "\"verdict\":{\"name\":\"oversized-request\""},
    {"import sys\n!{sys.executable} -c '" IMPORT "; Array(70_000 * MIB)'"},
    {"%cudaspy", .printed = "asked for 68.4 GiB"},
    {"exec(compile('Array(50_000 * MIB)', '<b>\\x1b[2J.py', 'exec'))", "MemoryError"},
    {"%cudaspy", .printed = "(<b>?[2J.py:1) asked for 48.8 GiB"},
    /* By now the census is rationed, but an error that ends a cell still gets one. */
    {"late = Array(5000 * MIB)\nfor _ in range(9):\n    try:\n        Array(4000 * MIB)\n    except MemoryError:\n     "
     "   pass"},
    {"later = Array(2000 * MIB)\nArray(4000 * MIB)", "MemoryError"},
    {"%cudaspy", .printed = " later "},
    {"%cudaspy --html 'my page.html'  # to send", .printed = "Wrote my page.html"},
    {"%cudaspy --ful1", .complaint = "--ful1 is not an option"},
    {"%load_ext cudaspy", .printed = "already loaded"},
    {"@interrupt import time\nprint('waiting', flush=True)\ntime.sleep(100)", "KeyboardInterrupt"},
};

TEST(the_magic_explains_the_latest_error, SIMULATED) {
    prepare();
    assert_contains(must("$CUDASPY kernel --python $PYTHON"), "Added \"Python (cudaspy)\"");
    json_object *results = RUN_STEPS("cudaspy", session);
    assert_contains(TEXT(results, "/5/stdout"), "> kept[] ");
    ck_assert_str_eq(must("ls away"), "extension.so\nmy page.html\n");
    assert_contains(must("$CUDASPY events --stacks cudaspy-logs/*"), "collect (In [2]:3)");
}

static const struct step two_notebooks[] = {
    {IMPORT "\nArray(90_000 * MIB)", "MemoryError"},
    {"@notebook second"},
    {"%cudaspy", .complaint = "this kernel has no log"},
    {"%env CUDASPY_LIMIT=2G"},
    {IMPORT "\nArray(3072 * MIB)", "MemoryError"},
    {"%cudaspy", .printed = "asked for 3 GiB"},
    {"@notebook first"},
    {"%cudaspy", .printed = "asked for 87.9 GiB", .absent = "restarted"},
    {"@restart"},
    {"%cudaspy", .printed = "(In [1]:2) asked for 87.9 GiB", .complaint = "before the kernel was restarted"},
    {IMPORT},
    {"%cudaspy", .printed = "[no-oom,", .absent = "restarted"},
};

TEST(each_notebook_and_restart_has_its_own_report_wherever_cudaspy_is, SIMULATED) {
    prepare();
    must("mkdir -p 'a: tree'/{bin,lib} && cp $CUDASPY 'a: tree/bin' && cp $LIBRARY 'a: tree/lib' && "
         "ln -s ${LIBRARY%%/*}/../libexec 'a: tree'");
    must("'a: tree/bin/cudaspy' kernel --python $PYTHON --name My_GPU --dir 'my logs'");
    RUN_STEPS("my_gpu", two_notebooks);
    ck_assert_uint_eq(count_lines(must("ls 'my logs'")), 3);
}

static const struct step forked[] = {
    {"def work():\n    " IMPORT "\n    Array(90_000 * MIB)"},
    {"import multiprocessing\nworker = "
     "multiprocessing.get_context('fork').Process(target=work)\nworker.start()\nworker.join()"},
    {"%cudaspy", .printed = "work (In [1]:3) asked for"},
    {"%env CUDASPY_LOG_MAX=1M\n" IMPORT "\nArray(80_000 * MIB)", "MemoryError"},
    {"for _ in range(60_000):\n    Array(MIB)"},
    {"%cudaspy", .printed = "(In [4]:3) asked for 78.1 GiB"},
    {"import os\n!{os.environ['CUDASPY_PROGRAM']} events | grep -F '(fold)'", .printed = "short-lived blocks"},
};

TEST(cells_are_known_after_a_fork_and_a_fold, SIMULATED) {
    prepare();
    must("$CUDASPY kernel --python $PYTHON");
    RUN_STEPS("cudaspy", forked);
}

/* Without a kernel, which passes on what is written to its descriptors only when it gets round to it. */
TEST(a_shortage_in_a_cell_points_to_the_magic, SIMULATED) {
    prepare();
    assert_contains(shell("$RECORD $PYTHON -c 'import ctypes; ctypes.CDLL(None).cudaspy_cell(0, 1, b\"1.py\"); " IMPORT
                          "; Array(90_000 * MIB)'")
                        .err,
                    "to see why, run %cudaspy in a cell");
}

static const struct step unrecorded[] = {
    {"%load_ext cudaspy", .complaint = "This kernel does not record"},
    {"%cudaspy", .complaint = "This kernel does not record"},
};

TEST(a_kernel_that_does_not_record_says_so, SIMULATED) {
    prepare();
    RUN_STEPS("python3", unrecorded);
}

static const char *const refusals[][2] = {
    {"$CUDASPY kernel --python /bin/true", "/bin/true is not a Python that has ipykernel"},
    {"$CUDASPY kernel --python 'no such'", "no such is not a Python"},
    {"PATH=$PWD $CUDASPY kernel", "no Python here has ipykernel"},
    {"$CUDASPY kernel --name 'my gpu'", "expected letters, digits"},
    {"$CUDASPY kernel --name ..", "expected letters, digits"},
    {"$CUDASPY kernel --python $PYTHON --name Mine", "is a kernel that cudaspy did not add"},
    {"$CUDASPY ipykernel --connection x -- ./gone/python", "cannot run ./gone/python"},
};

TEST(a_kernel_that_cannot_be_added_or_started_gets_its_cause, SIMULATED) {
    prepare();
    must("mkdir -p 'jupyter data/kernels/mine' && echo '{}' >'jupyter data/kernels/mine/kernel.json'");
    for (size_t index = 0; index < COUNT_OF(refusals); index++) {
        struct result result = shell("%s", refusals[index][0]);
        ck_assert_int_eq(result.status, 2);
        assert_contains(result.err, refusals[index][1]);
    }
    ck_assert_str_eq(must("cat 'jupyter data'/kernels/*/*"), "{}\n");
}
