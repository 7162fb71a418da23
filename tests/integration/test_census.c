/* The census, in real interpreters on the simulated driver. */
#include "support/pythons.h"

#define PROGRAM "$FIXTURES/census/programs.py"

static const char *prepare(const char *version) {
    skip_under_sanitizers();
    skip_under_emulation();
    const char *python = version ? python_path(version) : "python3";
    compile_once("extension.so", "cc -shared -fPIC $FIXTURES/census/extension.c $DRIVER");
    setenv("PYTHONDONTWRITEBYTECODE", "1", 1);
    setenv("CUDASPY_QUIET", "1", 1);
    return python;
}

static const char *census_of(const char *python, const char *program) {
    shell("rm -f *.cudaspy; $RECORD %s " PROGRAM " %s", python, program);
    return census_lines();
}

static size_t count_censuses(const char *lines) {
    size_t count = 0;
    for (; (lines = strstr(lines, "(start)")); lines++)
        count++;
    return count;
}

static void assert_named(const char *lines, const char *role, uint64_t mebibytes, const char *rest) {
    assert_contains(lines, text_format("\n%s %" PRIu64 " %s", role, mebibytes * MIB, rest));
}

TEST_EACH(each_holder_is_named_as_the_user_would_write_it, SIMULATED, python_versions) {
    ck_assert_int_eq(shell("$RECORD %s $FIXTURES/census/holders.py", prepare(python_versions[_i])).status, 1);
    const char *lines = census_lines();
    assert_named(lines, "held", 2, "Store.shared[] ");
    assert_named(lines, "held", 4, "store.frames[][] 1048576; in a list of 9\n");
    assert_named(lines, "garbage", 6, "Tile.data 1572864; in a cycle\n");
    assert_named(lines, "held", 8, "Trainer.history[] 2097152; in a deque of 5\n");
    assert_named(lines, "held", 10, "batch ");
    assert_named(lines, "temporary", 12, "logits ");
    assert_named(lines, "held", 14, "sys.last_value.projections 3670016; by an error\n");
    assert_named(lines, "held", 16, "slotted.weights; float16 2048x4096\n");
    assert_named(lines, "held", 18, "by_patient[] ");
    assert_named(lines, "kv-cache", 20, "cache.pages[] ");
    assert_named(lines, "held", 22, "total ");
    assert_named(lines, "held", 24, "row.* ");
    assert_named(lines, "held", 26, "json.decoder.kept[] ");
    assert_contains(lines, "(fact) 0 error 0 MemoryError\n");
    ck_assert_uint_eq(count_censuses(lines), 1);
    must("! grep -a -e Lovelace -e Alan1912 *.cudaspy");
}

TEST_EACH(the_failing_frames_are_read_wherever_they_ran, SIMULATED, python_versions) {
    static const char *const programs[] = {"uncaught",
                                           "by_error_code",
                                           "tidied_up",
                                           "left_at_once",
                                           "in_a_loop_with_a_finaliser",
                                           "in_a_generator_loop",
                                           "worker",
                                           "worker_beside_busy_threads",
                                           "autograd_thread"};
    const char *python = prepare(python_versions[_i]);
    for (size_t index = 0; index < COUNT_OF(programs); index++) {
        const char *lines = census_of(python, programs[index]);
        ck_assert_msg(strstr(lines, "\nheld 2097152 kept ") && count_censuses(lines) == 1, "%s: %s", programs[index],
                      lines);
    }
}

TEST_EACH(a_stored_exception_is_blamed_before_the_next_replaces_it, SIMULATED, python_versions) {
    const char *lines = census_of(prepare(python_versions[_i]), "second_attempt");
    assert_named(lines, "held", 2, "sys.last_value.kept 524288; by an error\n");
    assert_named(lines, "held", 6, "kept 1572864\n");
}

TEST_EACH(a_training_step_has_roles_and_facts, SIMULATED, python_versions) {
    const char *python = prepare(python_versions[_i]);
    must("mkdir site-packages && cp $FIXTURES/census/little_torch.py site-packages");
    ck_assert_int_eq(shell("PYTHONPATH=site-packages $RECORD %s $FIXTURES/census/training.py", python).status, 1);
    const char *lines = census_lines();
    assert_named(lines, "weights", 2, "model; float32 512x1024; layer layers.0; frozen\n");
    assert_named(lines, "weights", 2, "model; float32 512x1024; layer layers.3\n");
    assert_named(lines, "gradients", 2, "model; float32 512x1024; layer layers.1\n");
    assert_named(lines, "optimizer-state", 2, "optimizer.state; float32 512x1024\n");
    assert_named(lines, "saved-for-backward", 4,
                 "meter.history[]; float32 8x128x1024; layer layers.2; in a list of 5; has graph\n");
    assert_named(lines, "saved-for-backward", 4, "hidden; float32 8x128x1024; layer layers.1; has graph\n");
    assert_named(lines, "temporary", 4, "hidden; float32 8x128x1024; has graph\n");
    assert_named(lines, "weights", 6, "Trial.model; float32 1536x1024; in a cycle\n");
    assert_named(lines, "weights", 10, "Linear; ");
    static const char *const facts[] = {"error 0 MemoryError",
                                        "layers 4 layers",
                                        "layer 2",
                                        "module 0 layers.2",
                                        "batch 8",
                                        "tokens 128",
                                        "output_width 512",
                                        "training 1",
                                        "grad_enabled 1",
                                        "checkpointing 0",
                                        "parameter_bytes 8388608",
                                        "trainable_bytes 6291456",
                                        "optimizer 12582912 AdamW",
                                        "optimizer_mode 0 foreach"};
    for (size_t index = 0; index < COUNT_OF(facts); index++)
        assert_contains(lines, text_format("(fact) 0 %s\n", facts[index]));
}

static const struct {
    const char *variant, *fact;
} classifiers[] = {{"plain", "600000"}, {"frozen_stem", "500000"}, {"second_view"}, {"dilated"}, {"decoder"}};

TEST_EACH(a_classifiers_strides_say_how_far_its_pass_has_come, SIMULATED, classifiers) {
    const char *python = prepare("3.11"), *fact = classifiers[_i].fact;
    must("mkdir site-packages && cp $FIXTURES/census/little_torch.py site-packages");
    shell("PYTHONPATH=site-packages $RECORD %s $FIXTURES/census/classifier.py %s", python, classifiers[_i].variant);
    const char *lines = census_lines();
    assert_contains(lines, "(fact) 0 module 0 stage2\n");
    if (fact)
        assert_contains(lines, text_format("(fact) 0 saved_millionths %s\n", fact));
    else
        assert_lacks(lines, "saved_millionths");
}

TEST_EACH(a_census_changes_nothing_that_the_program_can_see, SIMULATED, python_versions) {
    static const char *const programs[] = {"undisturbed", "traced"};
    const char *python = prepare(python_versions[_i]);
    for (size_t index = 0; index < COUNT_OF(programs); index++) {
        struct result off =
            shell("rm -f *.cudaspy; CUDASPY_CENSUS=off $RECORD %s " PROGRAM " %s", python, programs[index]);
        ck_assert_str_eq(census_lines(), "");
        struct result on = shell("rm *.cudaspy; $RECORD %s " PROGRAM " %s", python, programs[index]);
        ck_assert_str_ne(off.out, "");
        ck_assert_str_eq(on.out, off.out);
        ck_assert_str_eq(on.err, off.err);
        ck_assert_int_eq(on.status, off.status);
        const char *lines = census_lines();
        ck_assert_uint_eq(count_censuses(lines), 2);
        assert_named(lines, "held", 2, "kept ");
        if (index == 0) {
            assert_named(lines, "held", 4, "hostile[][] ");
            assert_named(lines, "held", 6, "chain[][][]");
        }
    }
}

TEST_EACH(a_thousand_recoveries_pay_a_few_times_and_the_fatal_failure_is_read, SIMULATED, python_versions) {
    static const char *const programs[] = {"recovering", "recovering_in_a_thread", "recovering_in_a_child",
                                           "recovering_then_exiting"};
    const char *python = prepare(python_versions[_i]);
    for (size_t index = 0; index < COUNT_OF(programs); index++) {
        const char *lines = census_of(python, programs[index]);
        ck_assert_msg(strstr(lines, "\nheld 6291456 kept ") && count_censuses(lines) == 5, "%s: %s", programs[index],
                      lines);
    }
    ck_assert_uint_eq(count_censuses(census_of(python, "recovering_for_good")), 4);
}

TEST(a_refusal_that_the_framework_gets_past_has_no_census, SIMULATED) {
    ck_assert_str_eq(census_of(prepare(NULL), "retried"), "");
    ck_assert_uint_eq(LENGTH(report(""), "/failures"), 1);
}

TEST(rescues_have_one_census, SIMULATED) {
    const char *python = prepare(NULL);
    must("CUDASPY_SIM_GPUS=1500M CUDASPY_FALLBACK=shrink CUDASPY_HOST_MAX=2G $RECORD %s " PROGRAM " rescued", python);
    ck_assert_uint_gt(LENGTH(report(""), "/failures"), 1);
    ck_assert_uint_eq(count_censuses(census_lines()), 1);
    assert_named(census_lines(), "held", 2, "kept ");
}

TEST(a_heap_of_ten_million_objects_is_read_in_part_and_says_so, SIMULATED) {
    const char *lines = census_of(prepare(NULL), "huge_heap");
    assert_contains(lines, "too large to search for garbage");
    assert_contains(lines, "ran out of time");
    assert_named(lines, "held", 2, "kept ");
}

TEST_EACH(a_signal_during_a_census_reaches_the_program, SIMULATED, python_versions) {
    assert_contains(must("$RECORD %s " PROGRAM " interrupted", prepare(python_versions[_i])), "timed out");
    const char *stacks = must("$CUDASPY events --kind alloc --stacks --min-size 10M");
    assert_contains(stacks, "on_alarm (programs.py");
    assert_lacks(stacks, "<cudaspy");
    assert_contains(must("$RECORD %s " PROGRAM " interrupted_at_once", prepare(python_versions[_i])), "timed out");
}

TEST(a_small_log_lists_the_largest_blocks, SIMULATED) {
    setenv("CUDASPY_LOG_MAX", "1M", 1);
    const char *lines = census_of(prepare(NULL), "many_blocks");
    assert_contains(lines, "only the largest 128 of 201 blocks");
    assert_named(lines, "held", 4, "arrays[] 1048576; in a list of 200");
    ck_assert_uint_eq(count_lines(lines), 128 + 2);
}
