/* Which logs form a run, and what follows when one of them is lacking. */
#include "support/harness.h"

static void record_job(const char *rank, const char *size) {
    must("for rank in 0 1 2; do env CUDASPY_DIR=job PMIX_NAMESPACE=one %s=$rank %s=3 $RECORD $PROGRAMS/traps plain && "
         "mv job/traps.*.cudaspy job/rank$rank.cudaspy || exit; done; cp -r job whole; "
         "$CUDASPY diff --threshold 1G whole job",
         rank, size);
}

static void assert_gate_fails(const char *note) {
    must("$CUDASPY pack -o packed job; $CUDASPY diff whole job");
    static const char *const pairs[] = {"whole job", "job whole", "whole packed"};
    for (size_t index = 0; index < COUNT_OF(pairs); index++) {
        struct result result = shell("$CUDASPY diff --threshold 1G %s", pairs[index]);
        ck_assert_int_eq(result.status, 1);
        assert_contains(result.err, "missing, cut off or unreadable");
    }
    assert_contains(TEXT(report("job"), "/notes"), note);
}

static const char *const launchers[][2] = {{"RANK", "WORLD_SIZE"},
                                           {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                           {"PMI_RANK", "PMI_SIZE"},
                                           {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};

TEST_EACH(a_missing_rank_fails_the_threshold, SIMULATED, launchers) {
    record_job(launchers[_i][0], launchers[_i][1]);
    must("rm job/rank1.cudaspy; $CUDASPY diff --threshold 1G whole/rank0.cudaspy job/rank0.cudaspy");
    assert_gate_fails("no log of rank 1;");
}

static const char *const harms[][2] = {
    {": >job/child.cudaspy", "the file is empty"},
    {"head -c 70 job/rank1.cudaspy >job/child.cudaspy", "first record"},
    {"truncate -s -9 job/rank1.cudaspy", "cut off"},
    {"dd if=/dev/zero of=job/rank1.cudaspy bs=1 count=300 conv=notrunc seek=$(($(stat -c %s job/rank1.cudaspy) - 300))",
     "damaged"}};

TEST_EACH(a_harmed_log_fails_the_threshold, SIMULATED, harms) {
    record_job("RANK", "WORLD_SIZE");
    must("%s", harms[_i][0]);
    assert_gate_fails(harms[_i][1]);
}

TEST(a_run_in_which_cuda_never_started_fails_the_threshold, SIMULATED) {
    shell("CUDA_VISIBLE_DEVICES= $RECORD $PROGRAMS/traps plain");
    ck_assert_int_eq(shell("$CUDASPY diff --threshold 1G . .").status, 1);
}

TEST(a_batch_script_is_not_a_job_of_many_ranks, SIMULATED) {
    must("SLURM_PROCID=0 SLURM_NTASKS=8 $RECORD $PROGRAMS/traps plain && $CUDASPY diff --threshold 0 . .");
}

TEST(run_names_only_the_unreadable_logs_that_it_may_have_made, SIMULATED) {
    skip_under_sanitizers();
    const char *text = must(": >old.cudaspy; $CUDASPY run -- sh -c ': >new.cudaspy; $PROGRAMS/traps plain' 2>&1");
    assert_contains(text, "new.cudaspy");
    assert_lacks(text, "old.cudaspy");
}

TEST(there_can_be_more_logs_than_descriptors, SIMULATED) {
    must("for rank in $(seq 40); do PMIX_NAMESPACE=one $RECORD $PROGRAMS/traps plain; done; ulimit -n 24; "
         "$CUDASPY pack -o packed && $CUDASPY report --json >loose && $CUDASPY report --json packed >unpacked");
    ck_assert_uint_eq(LENGTH(json_object_from_file("loose"), "/processes"), 40);
    ck_assert_uint_eq(LENGTH(json_object_from_file("unpacked"), "/processes"), 40);
}

/* Starts a process in the background, and waits until it has allocated. */
#define START_WAITING \
    "mkfifo in ready; exec 3<>in; start() { \"$@\" $PROGRAMS/traps waits <in >ready & read x <ready; }; "

TEST(a_files_time_does_not_say_when_its_process_died, SIMULATED) {
    must(START_WAITING
         "start $RECORD; kill -KILL $!; wait $!; $RECORD $PROGRAMS/traps plain; touch -d '1 hour' *.cudaspy");
    ck_assert_uint_eq(LENGTH(report(""), "/processes"), 1);
}

TEST(a_killed_process_belongs_with_those_that_it_recorded_beside, SIMULATED) {
    must(
        "mkfifo in ready; exec 3<>in 4<>ready; $RECORD $PROGRAMS/signalled allocates_on_request <in >ready & read x "
        "<&4; "
        "$RECORD $PROGRAMS/traps plain; echo >&3; read x <&4; kill -KILL $!; wait $!; touch -d '1 hour ago' *.cudaspy");
    ck_assert_uint_eq(LENGTH(report(""), "/processes"), 2);
}

static const struct {
    const char *address, *second_host;
    size_t processes;
} meetings[] = {
    {"localhost", "two", 1}, {"127.0.0.1", "two", 1}, {"::1", "two", 1}, {"localhost", "one", 2}, {"one", "two", 2}};

TEST_EACH(a_loopback_address_joins_the_logs_of_one_host, SIMULATED, meetings) {
    skip_under_sanitizers();
    must("cc -shared -fPIC -o host.so $FIXTURES/host_name.c; export MASTER_ADDR=%s MASTER_PORT=29500; " START_WAITING
         "preload=LD_PRELOAD=$LIBRARY:$PWD/host.so; start env $preload HOST=one; "
         "env $preload HOST=%s $PROGRAMS/traps plain; echo >&3; wait $!",
         meetings[_i].address, meetings[_i].second_host);
    ck_assert_uint_eq(LENGTH(report(""), "/processes"), meetings[_i].processes);
}

TEST(a_helper_that_starts_cuda_after_the_job_died_does_not_hide_its_failure, SIMULATED) {
    shell("$RECORD sh -c '$PROGRAMS/neighbours starts_after_its_parent_ended & "
          "until test -e ready.0; do sleep 0.01; done; exec $PROGRAMS/shortages leak' | cat");
    ck_assert_uint_eq(LENGTH(assert_verdict("leak", "make_plan"), "/processes"), 2);
}
