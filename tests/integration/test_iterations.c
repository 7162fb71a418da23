/* The diagnosis follows from what the job did, and from no accident of how it was written or recorded. */
#include "support/harness.h"

static const struct {
    const char *name, *verdict, *basis, *gates, *words;
} stories[] = {
    {"leak", "leak", "inferred", "oom leak ", "in each of"},
    {"quiet_leak", "no-oom", "measured", "leak ", "has not yet filled the card"},
    {"load_then_work", "no-oom", "measured", "", "with a peak of"},
    {"spike", "working-set-too-large", "inferred", "oom ", "times as much as any of the last 9"},
    {"ring", "working-set-too-large", "inferred", "oom ", "It needs at least"},
    {"growing_buffer", "realloc-peak", "measured", "oom ", "was still live"},
    {"back_off", "recovered", "measured", "", "went on with a smaller block"},
    {"works_on_then_dies", "working-set-too-large", "inferred", "oom ", "worked on for a while"},
    {"deep_network", "working-set-too-large", "inferred", "oom ", "how much more was to come is unknown"},
    {"kept_outputs", "leak", "measured", "oom leak ", "steps"},
};

/* Runs the story as that command, and holds its verdict and the gates that it fails to the table. */
static json_object *check_story(int index, uint64_t seed, const char *variables, const char *command) {
    shell("rm -f *.cudaspy .cards; CUDASPY_CENSUS=off %s $RECORD python3 -S %s %s %" PRIu64, variables, command,
          stories[index].name, seed);
    json_object *value = assert_verdict(stories[index].verdict, NULL);
    ck_assert_msg(strcmp(TEXT(value, "/verdict/basis"), stories[index].basis) == 0, "%s %s: %s", variables, command,
                  TEXT(value, "/verdict/summary"));
    ck_assert_str_eq(
        must("for gate in oom leak; do $CUDASPY report --fail-on $gate >/dev/null || printf '%%s ' $gate; done"),
        stories[index].gates);
    return value;
}

TEST_EACH(names_imports_sleeps_and_the_cards_size_change_no_verdict, SIMULATED, stories) {
    skip_under_sanitizers();
    skip_under_emulation();
    static const char *const names[] = {"load_batch", "init_frame", "forward", "read_weights", "_load", "backward"};
    for (uint64_t seed = 1; seed <= scaled("SEEDS", 1); seed++) {
        check_story(_i, seed, "", "$FIXTURES/stories.py");
        assert_contains(must("$CUDASPY report | tr -s ' \\n' ' '"), stories[_i].words);
        size_t first = (size_t)_i + seed;
        must("sed 's/make_part/%s/; s/work_part/%s/; s/layers_part/%s/' $FIXTURES/stories.py >train.py",
             names[first % COUNT_OF(names)], names[(first + 1) % COUNT_OF(names)],
             names[(first + 2) % COUNT_OF(names)]);
        check_story(_i, seed, "", "train.py");
        check_story(_i, seed, "", "-c 'import train'");
        check_story(_i, seed, "PAUSE_S=0.06", "train.py");
        check_story(_i, seed, "CUDASPY_SIM_GPUS=6G", "train.py");
    }
}

TEST_EACH(folding_changes_no_verdict, SIMULATED, stories) {
    skip_under_sanitizers();
    skip_under_emulation();
    for (uint64_t seed = 1; seed <= scaled("SEEDS", 1); seed++) {
        json_object *value = check_story(_i, seed, "CHURN=1500 CUDASPY_LOG_MAX=1M", "$FIXTURES/stories.py");
        if (strcmp(stories[_i].name, "works_on_then_dies") != 0)
            ck_assert_uint_gt(NUMBER(value, "/processes/0/folded_until_us"), 0);
    }
}

TEST(a_bad_exit_long_after_a_failure_is_no_success, SIMULATED) {
    skip_under_sanitizers();
    skip_under_emulation();
    shell("PAUSE_S=0.6 $RECORD python3 -S $FIXTURES/stories.py works_on_then_dies 1");
    ck_assert_str_eq(TEXT(report(""), "/failures/0/outcome"), "fatal");
}

TEST(a_site_has_its_series, SIMULATED) {
    shell("$RECORD $PROGRAMS/shortages leak");
    json_object *value = report(""), *row = at(last_failure(value), "/ledger/0");
    uint64_t blocks = NUMBER(row, "/blocks");
    ck_assert_str_eq(TEXT(row, "/series"), "growing");
    ck_assert_uint_eq(NUMBER(row, "/growth_bytes"), NUMBER(row, "/bytes") / blocks);
    ck_assert_uint_eq(NUMBER(value, "/verdict/iteration"), blocks);

    shell("rm *.cudaspy .cards; $RECORD $PROGRAMS/piles sawtooth");
    ck_assert_str_eq(TEXT(last_failure(report("")), "/ledger/0/series"), "spike");
    shell("rm *.cudaspy .cards; $RECORD $PROGRAMS/piles sawtooth_beside_a_new_buffer");
    ck_assert_str_eq(TEXT(last_failure(report("")), "/ledger/0/series"), "sawtooth");
    shell("rm *.cudaspy .cards; $RECORD $PROGRAMS/piles ring 500");
    ck_assert_str_eq(TEXT(last_failure(report("")), "/ledger/0/series"), "flat");
}

TEST(a_run_that_a_fallback_did_not_finish_is_not_rescued, SIMULATED) {
    shell("CUDASPY_SIM_GPUS=2G CUDASPY_FALLBACK=shrink CUDASPY_HOST_MAX=1G $RECORD $PROGRAMS/shortages "
          "overflows_then_dies");
    json_object *value = assert_verdict("working-set-too-large", NULL);
    ck_assert_str_eq(TEXT(last_failure(value), "/outcome"), "rescued");
    assert_contains(TEXT(value, "/verdict/summary"), "did not finish");
    ck_assert_uint_ge(NUMBER(value, "/verdict/need/least_bytes"), NUMBER(value, "/processes/0/peak_bytes") + 500 * MIB);
    ck_assert_int_eq(shell("$CUDASPY report --fail-on oom").status, 1);
}

TEST(a_kernel_that_overran_a_truncated_buffer_was_not_rescued, SIMULATED) {
    must("CUDASPY_FALLBACK=truncate $RECORD $PROGRAMS/rescues overruns");
    assert_contains(TEXT(assert_verdict("working-set-too-large", NULL), "/verdict/summary"), "had a kernel crash");
    ck_assert_int_eq(shell("$CUDASPY report --fail-on oom").status, 1);
}

TEST(the_failure_that_ended_a_process_comes_before_a_harmless_one, SIMULATED) {
    shell("$RECORD sh -c '$PROGRAMS/shortages shrugs; $PROGRAMS/shortages leak'");
    assert_verdict("leak", "make_plan");
}

TEST(a_process_that_ended_earlier_did_not_die_afterwards, SIMULATED) {
    shell("$RECORD sh -c '$PROGRAMS/shortages is_killed; $PROGRAMS/shortages leak'");
    json_object *value = assert_verdict("leak", "make_plan");
    ck_assert_str_eq(TEXT(value, "/processes/0/ended"), "abrupt");
    ck_assert_uint_eq(LENGTH(value, "/job/died_afterwards"), 0);
}

TEST(a_killed_rank_died_afterwards_though_it_was_silent_before_the_other_began, SIMULATED) {
    shell("$RECORD sh -c 'RANK=1 $PROGRAMS/shortages is_killed; RANK=0 $PROGRAMS/shortages leak'");
    ck_assert_uint_eq(LENGTH(assert_verdict("leak", "make_plan"), "/job/died_afterwards"), 1);
}

static const char *const losses[] = {"rm rank1.cudaspy", ": >rank1.cudaspy", "truncate -s -9 rank1.cudaspy"};

TEST_EACH(a_lost_log_fails_every_gate, SIMULATED, losses) {
    must("for rank in 0 1 2; do PMIX_NAMESPACE=one RANK=$rank WORLD_SIZE=3 $RECORD $PROGRAMS/shortages healthy && "
         "mv shortages.*.cudaspy rank$rank.cudaspy; done; $CUDASPY report --fail-on oom,leak,failure,live,any; %s",
         losses[_i]);
    assert_verdict("not-recorded", NULL);
    must(
        "for gate in oom leak failure live any fragmentation; do $CUDASPY report --fail-on $gate; test $? = 1 || exit; "
        "done; true");
}

TEST(the_highest_phase_is_shown_among_thousands, SIMULATED) {
    must("$RECORD $PROGRAMS/shortages many_phases");
    ck_assert_uint_eq(LENGTH(report(""), "/processes/0/phases"), 5001);
    const char *text = must("$CUDASPY report --full");
    assert_contains(text, "the highest");
    assert_contains(text, "and 4981 with lower peaks");
}

TEST(a_report_is_short_unless_it_is_asked_to_be_full, SIMULATED) {
    shell("for n in $(seq 30); do : >empty$n.cudaspy; done; $RECORD $PROGRAMS/neighbours crowded_by_recorded");
    const char *text = must("$CUDASPY report");
    ck_assert_uint_le(count_lines(text), 40);
    assert_contains(text, "The culprit's stack");
    assert_lacks(text, "Sizes asked for");
    assert_contains(must("$CUDASPY report --full"), "Sizes asked for");
}

static const struct {
    const char *setting, *advice;
} allocator_settings[] = {
    {"", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"},
    {"PYTORCH_ALLOC_CONF=max_split_size_mb:64", " PYTORCH_ALLOC_CONF=max_split_size_mb:64,expandable_segments:True"},
    {"PYTORCH_CUDA_ALLOC_CONF='expandable_segments:False,roundup_power2_divisions:[32:1,>:2]'",
     "PYTORCH_CUDA_ALLOC_CONF='roundup_power2_divisions:[32:1,>:2],expandable_segments:True'"},
};

TEST_EACH(advice_extends_the_variable_that_is_set, SIMULATED, allocator_settings) {
    skip_under_sanitizers();
    skip_under_emulation();
    must("cc -shared -fPIC -DORIGINALS -o libc10.so $FIXTURES/torch_allocator.c && "
         "cc -shared -fPIC -o libc10_cuda.so $FIXTURES/torch_allocator.c -L. -lc10 -Wl,-rpath,$PWD $DRIVER && "
         "CUDASPY_SIM_GPUS=8G %s $RECORD python3 $FIXTURES/tensors.py",
         allocator_settings[_i].setting);
    json_object *remedy = at(assert_verdict("cache-fragmentation", NULL), "/verdict/remedies/0");
    ck_assert_str_eq(TEXT(remedy, "/id"), "expandable-segments");
    assert_contains(TEXT(remedy, "/text"), allocator_settings[_i].advice);
}
