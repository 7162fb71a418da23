/* `cudaspy fit`, on programs whose true largest value is found by running them. */
#include "support/harness.h"

#define FIT "$CUDASPY fit --settle 20ms"
#define SIZES "$PROGRAMS/sizes"

static json_object *fit(int status, const char *arguments) {
    skip_under_sanitizers();
    skip_under_emulation();
    struct result result = shell("mkdir -p spool; TMPDIR=$PWD/spool " FIT " --json %s", arguments);
    ck_assert_msg(result.status == status, "status %d: %s%s", result.status, result.err, result.out);
    json_object *answer = json_tokener_parse(result.out);
    ck_assert_uint_eq(count_lines(result.err), LENGTH(answer, "/runs"));
    ck_assert_str_eq(must("ls -A spool"), "");
    return answer;
}

/* `brief` is the command with %d for the value, made to end by itself. */
static void assert_near_largest(json_object *answer, const char *brief) {
    ck_assert_str_eq(TEXT(answer, "/result"), "confirmed");
    int largest = (int)NUMBER(answer, "/largest");
    must(brief, largest);
    ck_assert_int_ne(shell(brief, largest * 100 / 95 + 1).status, 0);
}

static const struct {
    const char *mode, *label, *growth;
} programs[] = {
    {"linear", "activations", "linear"},       {"heavy", "activations", "linear"},
    {"quadratic", "solve", "quadratic"},       {"cubic", "cubic", "cubic"},
    {"stepped", "activations", "linear"},      {"doubling", "activations", "linear"},
    {"many_blocks", "load_layer", "linear"},   {"two_phases", "activations", "linear"},
    {"probes_first", "activations", "linear"}, {"fails_when_stopped", "solve", "linear"},
};

TEST_EACH(fit_finds_the_largest_value_in_five_runs, SIMULATED, programs) {
    json_object *answer = fit(0, text_format("-- " SIZES " %s {}", programs[_i].mode));
    assert_near_largest(answer, text_format(SIZES " %s %%d 2", programs[_i].mode));
    ck_assert_uint_le(LENGTH(answer, "/runs"), 5);
    assert_contains(TEXT(answer, "/parts/0/label"), programs[_i].label);
    ck_assert_str_eq(TEXT(answer, "/parts/0/growth"), programs[_i].growth);
    ck_assert_str_eq(TEXT(answer, "/runs/0/stopped"), "true");
    assert_lacks(TEXT(answer, "/summary"), "differ in size");
}

TEST(fit_finds_a_value_that_no_law_predicts, SIMULATED) {
    assert_near_largest(fit(0, "-- " SIZES " erratic {} 2"), SIZES " erratic %d 2");
}

TEST(fit_says_what_is_fixed_and_what_each_unit_adds, SIMULATED) {
    json_object *answer = fit(0, "-- " SIZES " heavy {} 2");
    ck_assert_uint_eq(NUMBER(answer, "/largest"), 10);
    ck_assert_uint_eq(NUMBER(answer, "/unit_bytes"), 6 * GIB);
    ck_assert_uint_eq(NUMBER(answer, "/fixed_bytes") / MIB, 24 * 820 + 1 + 528);
    ck_assert_uint_eq(NUMBER(answer, "/margin_bytes"), 20 * GIB - NUMBER(answer, "/fixed_bytes"));
    const char *text = must(FIT " " SIZES " heavy {} 2");
    assert_contains(text, "Largest that fits: 10 (confirmed)");
    assert_contains(text, "19.7 GiB is fixed, and near 10 each unit adds 6 GiB.");
}

static const char *const habits[] = {"", "workspaces", "accumulates", "preallocates"};

static void build_allocator(void) {
    skip_without("python3");
    compile_once("libc10_cuda.so", "cc -O1 -shared -fPIC $FIXTURES/caching_allocator.c $DRIVER");
}

TEST_EACH(fit_follows_tensors_through_a_training_job, SIMULATED, habits) {
    build_allocator();
    json_object *answer = fit(0, text_format("-- python3 $FIXTURES/training.py {} %s", habits[_i]));
    assert_near_largest(answer, text_format("$RECORD python3 $FIXTURES/training.py %%d brief %s", habits[_i]));
    ck_assert_uint_le(LENGTH(answer, "/runs"), 5);
    ck_assert_str_eq(TEXT(answer, "/parts/0/label"), "activations");
    ck_assert_str_eq(TEXT(answer, "/parts/1/label"), "optimizer state");
    ck_assert_uint_eq(NUMBER(answer, "/parts/1/bytes"), 16 * GIB);
}

TEST(a_program_that_skips_what_is_refused_does_not_fit, SIMULATED) {
    build_allocator();
    json_object *answer = fit(1, "--min 700 -- python3 $FIXTURES/training.py {} skips brief");
    ck_assert_str_eq(TEXT(answer, "/result"), "least-fails");
    answer = fit(0, "--step 25 -- sh -c 'exec $0 skips_batches $(($1 > 100 ? 5000 : $1))' " SIZES " {}");
    ck_assert_uint_le(NUMBER(answer, "/largest"), 100);
}

TEST(fit_adds_up_processes_that_share_a_card, SIMULATED) {
    json_object *answer = fit(0, "--settle 100ms -- sh -c '$0 linear $1 & $0 linear $1 & wait' " SIZES " {}");
    /* Each has 19.7 GiB that is fixed, and 18.6 MiB for a unit. */
    ck_assert_uint_ge(NUMBER(answer, "/largest"), 1060);
    ck_assert_uint_le(NUMBER(answer, "/largest"), 1120);
}

TEST(fit_keeps_to_a_range_and_a_step, SIMULATED) {
    json_object *answer = fit(0, "--min 100 --step 64 -- " SIZES " linear {} 2");
    ck_assert_uint_eq(NUMBER(answer, "/runs/0/value"), 128);
    for (size_t index = 0; index < LENGTH(answer, "/runs"); index++)
        ck_assert_uint_eq(NUMBER(answer, "/runs/%zu/value", index) % 64, 0);
    assert_near_largest(answer, SIZES " linear %d 2");
    answer = fit(0, "--max ' 512' -- " SIZES " has_own_limit {} 2");
    ck_assert_uint_eq(NUMBER(answer, "/largest"), 512);
    assert_contains(TEXT(answer, "/summary"), "Nothing above 512");
}

TEST(a_smaller_card_is_confirmed_and_a_larger_one_predicted, SIMULATED) {
    unsetenv("CUDASPY_SIM_STATE");
    json_object *answer = fit(0, "--card '48 gb' -- " SIZES " cubic {} 2");
    assert_near_largest(answer, "CUDASPY_SIM_GPUS=48G " SIZES " cubic %d 2");
    answer = fit(0, "--card 160G -- " SIZES " cubic {} 2");
    ck_assert_str_eq(TEXT(answer, "/result"), "predicted");
    ck_assert_str_eq(TEXT(answer, "/confirmed"), "false");
    assert_lacks(TEXT(answer, "/summary"), "confirmed");
    must("CUDASPY_SIM_GPUS=160G " SIZES " cubic %d 2", (int)NUMBER(answer, "/largest"));
    must("! CUDASPY_SIM_GPUS=160G " SIZES " cubic %d 2", (int)NUMBER(answer, "/largest") * 101 / 100);
}

TEST(whole_runs_see_what_comes_after_the_loop, SIMULATED) {
    assert_near_largest(fit(0, "--whole -- " SIZES " ends_large {} 150"), SIZES " ends_large %d 2");
    assert_near_largest(fit(0, "--whole -- " SIZES " leaks {} 100"), SIZES " leaks %d 100");
}

TEST(a_fallback_does_not_make_a_value_fit, SIMULATED) {
    setenv("CUDASPY_FALLBACK", "truncate", 1);
    json_object *answer = fit(1, "--min 11 -- " SIZES " heavy {} 2");
    ck_assert_str_eq(TEXT(answer, "/result"), "least-fails");
}

static const struct {
    const char *arguments, *result, *words;
} refusals[] = {
    {SIZES " leaks {}", "still-growing", "64 KiB more in each iteration"},
    {"--card 1G " SIZES " heavy {}", "least-fails", "even 1 runs out of memory"},
    {"--min 1 " SIZES " hangs_when_refused {}", "least-fails", "cuMemAlloc(80 GiB)"},
    {SIZES " constant {}", "no-effect", "--whole"},
    {SIZES " has_own_limit {} 2", "program-failed", "exited with 9"},
    {"sh -c 'kill -SEGV $$' {}", "program-failed", "signal 11"},
    {"echo {}", "program-failed", "could not be measured. With 4 it used no GPU"},
    {"./absent {}", "program-failed", "exited with 127"},
};

TEST_EACH(fit_says_why_it_has_no_answer, SIMULATED, refusals) {
    json_object *answer = fit(1, refusals[_i].arguments);
    ck_assert_str_eq(TEXT(answer, "/result"), refusals[_i].result);
    ck_assert_str_eq(TEXT(answer, "/largest"), "(null)");
    ck_assert_str_eq(TEXT(answer, "/confirmed"), "false");
    assert_contains(TEXT(answer, "/summary"), refusals[_i].words);
}

static const char *const mistakes[][2] = {
    {"", "give a command"},
    {"-- ./app --batch 8", "has no {}"},
    {"--card 24 ./app {}", "with its unit"},
    {"--card big ./app {}", "expected a size"},
    {"--min 0 ./app {}", "from 1 to"},
    {"--step -8 ./app {}", "whole number"},
    {"--max 1.5 ./app {}", "whole number"},
    {"--min 9 --max 3 ./app {}", "no value from --min 9 to --max 3"},
    {"--step 64 --max 50 ./app {}", "no multiple of 64"},
    {"--settle soon ./app {}", "expected a time"},
    {"--dir absent/logs ./app {}", "cannot make absent/logs"},
};

TEST_EACH(fit_names_a_mistake_in_its_arguments, SIMULATED, mistakes) {
    struct result result = shell("$CUDASPY fit %s", mistakes[_i][0]);
    ck_assert_int_eq(result.status, 2);
    assert_contains(result.err, mistakes[_i][1]);
}

TEST(the_value_goes_into_each_argument_with_no_shell, SIMULATED) {
    json_object *answer = fit(1, "--dir kept -- printf '%s\\n' --size={}x{} '$(touch made) {}' '\033[2J'");
    ck_assert_str_eq(TEXT(answer, "/runs/0/output/0"), "--size=4x4");
    ck_assert_str_eq(TEXT(answer, "/runs/0/output/1"), "$(touch made) 4");
    ck_assert_str_eq(TEXT(answer, "/runs/0/output/2"), "?[2J");
    must("grep -q 4x4 kept/4/output.txt && test ! -e made");
    assert_contains(must("$CUDASPY fit --help | tr -s '\\n ' ' '"), "run several times");
}

static const char *const endings[] = {"fit_ctrl_c", "fit_terminated", "fit_killed"};

TEST_EACH(ending_fit_leaves_nothing_running, SIMULATED, endings) {
    skip_without("python3");
    skip_under_emulation();
    skip_under_sanitizers();
    must("python3 $FIXTURES/job_control.py %s", endings[_i]);
}
