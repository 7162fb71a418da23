/* Whatever happens to cudaspy, the program runs on; whatever happens to the program, the log can be read. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "support/harness.h"

/* These die holding the card's lock, which qemu-user would never give to the next. */
#define OWN_CARD "unset CUDASPY_SIM_STATE; "

static void kill_at_random(unsigned *seed, bool folds, volatile uint64_t *returned) {
    must("rm -f *.cudaspy*");
    memset((void *)returned, 0, 8 * sizeof *returned);
    pid_t child = fork();
    if (child == 0)
        _exit(
            execlp("sh", "sh", "-c",
                   text_format(OWN_CARD "exec $RECORD CUDASPY_QUIET=1 CUDASPY_LOG_MAX=%s $PROGRAMS/stress until_killed",
                               folds ? "1M" : "1G"),
                   NULL));
    while (!(returned[0] | returned[7]) && waitpid(child, NULL, WNOHANG) == 0)
        usleep(200);
    usleep((useconds_t)rand_r(seed) % (folds ? 150000 : 30000));
    ck_assert(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
}

/* Half of the runs fold all the time, so that many kills land in a fold. KILLS sets how many there are. */
TEST_TIMES(no_returned_call_is_missing_after_a_kill, SIMULATED, 10) {
    int descriptor = open("returned", O_RDWR | O_CREAT, 0600);
    ck_assert(ftruncate(descriptor, 64) == 0);
    volatile uint64_t *returned = mmap(NULL, 64, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    unsigned seed = (unsigned)_i;
    for (uint64_t round = 0; round < scaled("KILLS", 30) / 10; round++) {
        kill_at_random(&seed, _i % 2, returned);
        uint64_t allocations = 0, frees = 0;
        for (size_t thread = 0; thread < 8; thread++) {
            allocations += (returned[thread] + 1) / 2;
            frees += returned[thread] / 2;
        }
        json_object *process = at(assert_verdict("no-oom", NULL), "/processes/0");
        ck_assert_str_eq(TEXT(process, "/ended"), "abrupt");
        /* Each thread may have had one call logged that had not yet returned. */
        ck_assert_uint_le(NUMBER(process, "/allocations") - allocations, 8);
        ck_assert_uint_le(NUMBER(process, "/frees") - frees, 8);
    }
}

TEST_TIMES(sixteen_threads_end_with_the_drivers_live_set, SIMULATED, 3) {
    const char *held = must("CUDASPY_LOG_MAX=%s $RECORD $PROGRAMS/stress every_family %d", _i ? "1M" : "1G", _i + 1);
    json_object *process = at(assert_verdict("no-oom", NULL), "/processes/0");
    ck_assert_str_eq(
        text_format("%" PRIu64 " %" PRIu64 "\n", NUMBER(process, "/live_blocks"), NUMBER(process, "/live_bytes")),
        held);
    ck_assert_uint_eq(NUMBER(process, "/released"), 0);
    ck_assert_uint_eq(NUMBER(process, "/allocations") - NUMBER(process, "/frees"), NUMBER(process, "/live_blocks"));
    ck_assert((NUMBER(process, "/folded_until_us") > 0) == (_i > 0));
}

TEST(folding_keeps_totals_peak_live_set_failures_and_the_leak, SIMULATED) {
    shell("CUDASPY_DIR=whole $RECORD $PROGRAMS/stress long_run 400000 1000; CUDASPY_LOG_MAX=1M $RECORD "
          "$PROGRAMS/stress long_run 400000 1000");
    json_object *folded = assert_verdict("leak", "slow_leak"), *whole = report("whole");
    ck_assert_str_eq(TEXT(folded, "/verdict/basis"), TEXT(whole, "/verdict/basis"));
    ck_assert_uint_gt(NUMBER(folded, "/processes/0/folded_until_us"), 0);
    ck_assert_uint_le(strtoull(must("cat *.cudaspy* | wc -c"), NULL, 10), MIB);
    static const char *const same[] = {"allocations",
                                       "frees",
                                       "failures",
                                       "allocated_bytes",
                                       "peak_bytes",
                                       "live_bytes",
                                       "devices/0/histogram",
                                       "devices/0/peak/sites",
                                       "devices/0/end/sites"};
    for (size_t index = 0; index < COUNT_OF(same); index++)
        ck_assert_msg(
            json_object_equal(at(folded, "/processes/0/%s", same[index]), at(whole, "/processes/0/%s", same[index])),
            "%s differ", same[index]);
    ck_assert_str_eq(TEXT(folded, "/verdict/summary"), TEXT(whole, "/verdict/summary"));
    ck_assert_str_eq(TEXT(last_failure(folded), "/ledger"), TEXT(last_failure(whole), "/ledger"));
}

TEST(a_live_set_too_large_for_the_cap_stops_the_log_and_says_so, SIMULATED) {
    assert_contains(shell("CUDASPY_LOG_MAX=1M $RECORD $PROGRAMS/stress long_run 200000 200000").err,
                    "raise CUDASPY_LOG_MAX");
    ck_assert_uint_le(strtoull(must("cat *.cudaspy* | wc -c"), NULL, 10), MIB);
    assert_contains(TEXT(report(""), "/notes"), "could not be written");
}

static const struct {
    const char *mode;
    uint64_t allocations;
} traps[] = {{"closes_everything", 30000},       {"allocates_while_ending", 20001},           {"cancels", 20001},
             {"runs_out_of_descriptors", 30000}, {"meddles 'mv $LOG moved.cudaspy'", 110000}, {"keeps_errno", 20000},
             {"keeps_floating_point_flags", 50}};

TEST_EACH(awkward_programs_are_unharmed_and_recorded, SIMULATED, traps) {
    must("CUDASPY_LOG_MAX=1M $RECORD $PROGRAMS/traps %s", traps[_i].mode);
    json_object *process = at(report(""), "/processes/0");
    ck_assert_uint_eq(NUMBER(process, "/allocations"), traps[_i].allocations);
    ck_assert_uint_eq(NUMBER(process, "/frees"), traps[_i].allocations);
    ck_assert_str_eq(TEXT(process, "/ended"), "exit");
}

TEST(a_small_thread_stack_is_enough_to_start_fold_and_fail, SIMULATED) {
    skip_under_emulation();
    skip_under_sanitizers();
    must("CUDASPY_LOG_MAX=1M $RECORD $PROGRAMS/traps small_stack && $RECORD CUDASPY_DIR=other $PROGRAMS/traps "
         "starts_no_thread");
    ck_assert_uint_eq(NUMBER(assert_verdict("oversized-request", NULL), "/processes/0/allocations"), 100000);
}

TEST(a_forked_child_never_writes_to_its_parents_log, SIMULATED) {
    skip_under_sanitizers();
    must("$RECORD $PROGRAMS/traps forks");
    json_object *processes = at(assert_verdict("no-oom", NULL), "/processes");
    ck_assert_uint_eq(json_object_array_length(processes), 2);
    ck_assert_uint_ge(NUMBER(processes, "/0/live_bytes"), 5000);
    ck_assert_uint_eq(NUMBER(processes, "/0/live_bytes") % 1000, 0);
    ck_assert_uint_eq(NUMBER(processes, "/1/live_bytes"), 777);
    ck_assert_str_eq(TEXT(processes, "/1/ended"), "exit");
}

TEST(the_programs_own_fork_handlers_do_not_deadlock, SIMULATED) {
    skip_under_sanitizers();
    must("timeout 20 $RECORD $PROGRAMS/traps has_fork_handlers");
    ck_assert_uint_eq(LENGTH(report(""), "/processes"), 1);
}

TEST(exit_from_a_signal_handler_does_not_deadlock, SIMULATED) {
    skip_under_sanitizers();
    for (int round = 0; round < 40; round++)
        ck_assert_int_eq(shell(OWN_CARD "timeout 20 $RECORD $PROGRAMS/traps exits_in_a_handler").status, SIGALRM);
}

TEST(an_exec_keeps_the_pid_and_gets_a_second_private_log, SIMULATED) {
    must("$RECORD $PROGRAMS/traps execs");
    json_object *processes = at(report(""), "/processes");
    ck_assert_uint_eq(NUMBER(processes, "/0/allocations"), 2);
    ck_assert_uint_eq(NUMBER(processes, "/1/allocations"), 3);
    ck_assert_str_eq(must("stat -c %%a traps.*.%" PRIu64 ".1.cudaspy", NUMBER(processes, "/0/pid")), "600\n");
}

#define FAULTY \
    "cc -D_GNU_SOURCE -shared -fPIC -o faults.so $FIXTURES/file_systems.c -ldl && LD_PRELOAD=$LIBRARY:$PWD/faults.so"

static const struct {
    const char *command, *line;
    bool leaves_log;
} faults[] = {
    {"touch file; CUDASPY_DIR=file/logs $RECORD $PROGRAMS/traps plain", "set CUDASPY_DIR to a writable directory"},
    {"CUDASPY_DIR=/proc $RECORD $PROGRAMS/traps plain", "not recording"},
    {"{ (ulimit -f 0; CUDASPY_SIM_STATE= exec $RECORD $PROGRAMS/traps plain) 2>&1 >&3 | cat >&2; } 3>&1 | cat",
     "not recording"},
    {"ulimit -f 200; CUDASPY_SIM_STATE= $RECORD $PROGRAMS/traps plain 100000", "File too large", true},
    {FAULTY " FAULT=full $PROGRAMS/traps plain 100000", "No space left", true},
    {"$RECORD $PROGRAMS/traps meddles 'rm $LOG'", "it was deleted"},
    {"$RECORD $PROGRAMS/traps meddles ': >$LOG'", "truncated or replaced"},
    {"$RECORD $PROGRAMS/traps meddles 'echo overwritten >$LOG'", "truncated or replaced"},
    {"$RECORD $PROGRAMS/traps meddles 'rm $LOG; echo mine >$LOG' && test \"$(cat *.cudaspy)\" = mine",
     "truncated or replaced"},
};

TEST_EACH(a_fault_costs_one_line_and_the_program_runs_on, SIMULATED, faults) {
    skip_under_sanitizers();
    struct result result = shell("%s", faults[_i].command);
    ck_assert_msg(result.status == 0 && strcmp(result.out, "done\n") == 0, "status %d: %s", result.status, result.err);
    const char *after_start = strstr(result.err, "recording to") ? strchr(result.err, '\n') + 1 : result.err;
    ck_assert_msg(count_lines(after_start) == 1, "%s", result.err);
    assert_contains(after_start, faults[_i].line);
    if (faults[_i].leaves_log)
        assert_contains(TEXT(assert_verdict("not-recorded", NULL), "/notes"), "could not be written");
}

TEST(a_file_that_cannot_be_mapped_is_written_with_system_calls, SIMULATED) {
    skip_under_sanitizers();
    must(FAULTY " FAULT=unmappable CUDASPY_LOG_MAX=1M $PROGRAMS/traps plain 60000");
    json_object *process = at(assert_verdict("no-oom", NULL), "/processes/0");
    ck_assert_uint_eq(NUMBER(process, "/frees"), 60000);
    ck_assert_str_eq(TEXT(process, "/ended"), "exit");
    must(FAULTY " FAULT=unmappable $PROGRAMS/traps closes_everything");
    ck_assert_uint_eq(NUMBER(report(""), "/processes/0/frees"), 30000);
}

TEST(a_host_with_no_memory_loses_records_and_counts_them, SIMULATED) {
    skip_under_sanitizers();
    must(FAULTY " true");
    for (int allowed = 0; allowed < 16; allowed++) {
        must("rm -f *.cudaspy; LD_PRELOAD=$LIBRARY:$PWD/faults.so FAULT=memory ALLOWED=%d $PROGRAMS/families footprint",
             allowed);
        json_object *process = at(report(""), "/processes/0");
        ck_assert(NUMBER(process, "/allocations") > 3000 || !json_object_get_boolean(at(process, "/complete")));
    }
}

TEST(a_closed_stderr_pipe_does_not_kill, SIMULATED) {
    ck_assert_str_eq(must("exec 3> >(:); wait $!; $RECORD $PROGRAMS/traps plain 2>&3"), "done\n");
}

TEST_TIMES(the_programs_own_bus_errors_are_its_own, SIMULATED, 2) {
    skip_under_sanitizers();
    assert_contains(must("$RECORD $PROGRAMS/traps handles_bus_errors %d 2>&1", _i), "truncated or replaced");
    ck_assert_int_eq(shell("ulimit -c 0; $RECORD $PROGRAMS/traps dies_of_bus_error %d", _i).status, 128 + SIGBUS);
}

TEST(secrets_reach_no_log_and_no_report, SIMULATED) {
    write_file("train.py", "import ctypes\nctypes.CDLL('libcuda.so.1').cuInit(0)\n");
    must("export API_TOKEN=hunter2 PYTORCH_CUDA_ALLOC_CONF=roundup:4 RANK=3; mkdir hunter2; "
         "$RECORD bash -c 'python3 -W ignore train.py --key hunter2; python3 -c \"import train #hunter2\"; "
         "exec -a \"title hunter2\" $PROGRAMS/shortages leak hunter2' 2>report; $CUDASPY report --json --html page "
         ">>report; ! grep -a hunter2 *.cudaspy report page");
    json_object *process = at(report(""), "/processes/0");
    ck_assert_str_eq(TEXT(process, "/script"), "train.py");
    ck_assert_str_eq(TEXT(process, "/settings/PYTORCH_CUDA_ALLOC_CONF"), "roundup:4");
}
