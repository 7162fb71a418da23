/* The right answers for everyday jobs, from logs that a real GPU wrote. The answers are model-labelled. Jobs in
 * everyday.py are those of tests/gpu/everyday.py; those in cases.py and cases.cu follow public bug reports. */
#include "support/harness.h"

#define TOO_LARGE "working-set-too-large"

static json_object *verdict_of(const char *job) {
    return at(report(text_format("$SOURCE/tests/logs/%s.cudaspy-pack", job)), "/verdict");
}

/* The ids, each followed by a space. */
static const char *remedies_of(json_object *verdict) {
    const char *ids = "";
    for (size_t index = 0; index < LENGTH(verdict, "/remedies"); index++)
        ids = text_format("%s%s ", ids, TEXT(verdict, "/remedies/%zu/id", index));
    return ids;
}

static uint64_t first_count(json_object *verdict, const char *id) {
    for (size_t index = 0; index < LENGTH(verdict, "/remedies"); index++)
        if (strcmp(TEXT(verdict, "/remedies/%zu/id", index), id) == 0)
            return NUMBER(verdict, "/remedies/%zu/count", index);
    return 0;
}

static const struct answer {
    const char *job, *verdict, *site, *holder;
    const char *words;    /* in the summary */
    const char *remedies; /* the first ones */
    const char *wrong;    /* a remedy that cannot help, or that the job follows already */
} answers[] = {
    {"train_regressor", TOO_LARGE, "train_step", NULL, "a smaller batch cannot help", "lighter-optimizer",
     "smaller-batch"},
    {"adam_state", TOO_LARGE, "everyday.py:80", NULL, "Step 1 failed in the optimizer", "fused-optimizer",
     "smaller-batch"},
    {"large_state", TOO_LARGE, "everyday.py:92", NULL, "a smaller batch cannot help",
     "lighter-optimizer stateless-optimizer fewer-trainable", "smaller-batch"},
    {"estimate_density", "oversized-request", "kernel_density", NULL, "251 GiB", "lax-map", "swap"},
    {"fine_tune", TOO_LARGE, "loss_of", NULL, "at layer 11 of 16", "smaller-batch checkpointing swap",
     "mixed-precision"},
    {"eager_attention", TOO_LARGE, "loss_of", NULL, "Step 1", "efficient-attention smaller-batch", "mixed-precision"},
    {"long_sequence", TOO_LARGE, "loss_of", NULL, "logits", "chunked-loss fewer-tokens", "smaller-batch"},
    {"one_long_sample", TOO_LARGE, "loss_of", NULL, "times as much as any of the last 60", "cap-input",
     "expandable-segments"},
    {"lora_trainer", TOO_LARGE, "lora_trainer", NULL, "Step 1", "smaller-batch checkpointing", "fewer-trainable"},
    {"vision_transformer", TOO_LARGE, "everyday.py:158", NULL, "Step 1", "smaller-batch checkpointing mixed-precision",
     "chunked-loss"},
    {"resnet", TOO_LARGE, "everyday.py:169", NULL, "The whole step needs about", "smaller-batch", "no-grad"},
    {"graph_pools", TOO_LARGE, "graph_pools", NULL, "private pools hold 4.9 GiB", "share-graph-pool", "smaller-batch"},
    {"fine_tune_swapped", "rescued", "loss_of", NULL, "In each step it moved 14.0 GiB in", "smaller-batch", "swap"},
    {"bert_lightning", TOO_LARGE, "training_step", NULL, "Step 1", "smaller-batch checkpointing", "no-grad"},
    {"deep_mlp", TOO_LARGE, "loss_of", NULL, "Step 1", "smaller-batch checkpointing smaller-batch", "chunked-loss"},
    {"train_tagger", TOO_LARGE, "validate", NULL, "Training fitted", "no-grad", "smaller-batch"},
    {"validation_graphs", TOO_LARGE, "everyday.py:224", NULL, "no backward pass uses", "no-grad", "checkpointing"},
    {"generation", TOO_LARGE, "generation", "DynamicCache", "The KV cache grows", "fewer-tokens",
     "expandable-segments"},
    {"generation_expandable", TOO_LARGE, "generation", "DynamicCache", " a token", "fewer-tokens", "larger-margin"},
    {"second_copy", TOO_LARGE, "everyday.py:271", NULL, "a second copy", "map-location", "half-precision"},
    {"large_model", TOO_LARGE, "everyday.py:279", NULL, "while loading the model", "half-precision", "smaller-batch"},
    {"start_engine", TOO_LARGE, "allocate_kv_cache", "kv_cache", "its size from the free memory",
     "larger-margin share-graph-pool", "empty-cache"},
    {"partly_rescued", TOO_LARGE, "loss_of", NULL, "needs about 13.6 GiB", "smaller-batch", "shrink"},
    {"killed_under_shrink", TOO_LARGE, "killed_in_first_step", NULL, "it did not finish", "", "shrink"},
    {"evaluate_lm", "leak", "score_model", "EvalLoopContainer", "", "eval-accumulation-steps", "expandable-segments"},
    {"explain_images", "leak", "heatmap", "saliency.features", "", "clear-container", "detach"},
    {"kept_losses", "leak", "everyday.py:244", "meter.history", "", "detach", "smaller-batch"},
    {"kept_outputs", "leak", "everyday.py:254", "outputs", "", "clear-container", "detach"},
    {"scan_slide", "leak", "load_tile", "Tile.data", "cycle", "break-cycle", "detach"},
    {"reference_cycle", "leak", "reference_cycle", "SimpleNamespace", "cycle", "break-cycle", "clear-container"},
    {"gathered_logits", "leak", "gathered_logits", "EvalLoopContainer", "The Trainer", "eval-accumulation-steps",
     "detach"},
    {"notebook_session", "leak", "reconstruct_volume", "sys.last_value", "stored exception", "drop-exception",
     "use-less"},
    {"stored_exception", "leak", "take", "sys.last_value.held", "with them 5 GiB", "drop-exception", "use-less"},
    {"analyse_recordings", "leak", "spectrum", "plan cache", "each new shape", "limit-plan-cache", "drop-arrays"},
    {"fft_plans", "leak", "fft_plans", "plan cache", "each new shape", "limit-plan-cache", "drop-arrays"},
    {"simulate_worlds", "address-space-limit", "create_world_heap", NULL, "address", "reserve-less", "shrink"},
    {"render_frame", "recovered", "choose_workspace", NULL, "", "clear-last-error", "shrink"},
    {"cupy_sweep", "recovered", "cupy_sweep", NULL, "idle blocks", "", "free-before-growing"},
    {"trace_particles", "no-oom", "(null)", NULL, "", "raise-device-heap", "shrink"},
};

TEST_EACH(an_everyday_job_gets_its_cause_line_and_remedy, SIMULATED, answers) {
    const struct answer *answer = &answers[_i];
    json_object *verdict = verdict_of(answer->job);
    ck_assert_str_eq(TEXT(verdict, "/name"), answer->verdict);
    assert_contains(TEXT(verdict, "/site"), answer->site);
    assert_contains(TEXT(verdict, "/holder"), answer->holder ? answer->holder : "(null)");
    assert_contains(TEXT(verdict, "/summary"), answer->words);
    const char *remedies = remedies_of(verdict);
    ck_assert_msg(text_starts(remedies, answer->remedies), "%s is told %s", answer->job, remedies);
    assert_lacks(remedies, answer->wrong);
    const char *text = must("$CUDASPY report $SOURCE/tests/logs/%s.cudaspy-pack", answer->job);
    ck_assert_uint_le(count_lines(text), 40);
    if (json_object_get_type(at(verdict, "/site")) != json_type_null) {
        assert_contains(text, "The culprit's stack");
        assert_contains(strstr(text, "The culprit's stack"), answer->site);
    }
}

/* Peaks of the tensors in MiB, from `everyday.py --measure` as the job is, and changed by that remedy. For a job that
 * grows, the first figure is what it held when it failed; the other jobs had room. */
static const struct measurement {
    const char *job, *remedy;
    double peak, changed_peak;
} measurements[] = {
    {"fine_tune", "checkpointing", 14196, 3979},
    {"eager_attention", "efficient-attention", 12911, 2938},
    {"eager_attention", "checkpointing", 12911, 2563},
    {"long_sequence", "chunked-loss", 15090, 2507},
    {"lora_trainer", "checkpointing", 14955, 5731},
    {"vision_transformer", "checkpointing", 9619, 1893},
    {"vision_transformer", "mixed-precision", 9619, 5716},
    {"bert_lightning", "checkpointing", 16257, 3746},
    {"adam_state", "fused-optimizer", 8066, 6467},
    {"validation_graphs", "no-grad", 10593, 1905},
    {"fine_tune", "smaller-batch", 14196, 6431},
    {"eager_attention", "smaller-batch", 12911, 6614},
    {"lora_trainer", "smaller-batch", 14955, 6673},
    {"vision_transformer", "smaller-batch", 9619, 6847},
    {"bert_lightning", "smaller-batch", 16257, 6919},
    {"deep_mlp", "smaller-batch", 13697, 7073},
    {"adam_state", "stateless-optimizer", 8066, 3266},
    {"large_model", "half-precision", 9666, 4898},
    {"resnet", "smaller-batch", 16266, 6341},
    {"resnet", "checkpointing", 16266, 6732},
    {"efficientnet", "smaller-batch", 26360, 7080},
    {"convnext", "smaller-batch", 16787, 6716},
    {"second_copy", "map-location", 7747, 6723},
    {"large_state", "lighter-optimizer", 11587, 5845},
    {"large_state", "fewer-trainable", 11587, 2381},
    {"long_sequence", "fewer-tokens", 15090, 6221},
    {"generation", "offloaded-cache", 7186, 2699},
    {"gathered_logits", "eval-accumulation-steps", 5597, 598},
    {"kept_losses", "detach", 5953, 377},
    {"kept_outputs", "clear-container", 7345, 945},
    {"reference_cycle", "break-cycle", 7233, 577},
    {"stored_exception", "drop-exception", 7233, 2625},
    {"fft_plans", "limit-plan-cache", 6588, 65},
};

TEST_EACH(forecasts_and_savings_are_near_what_was_measured, SIMULATED, measurements) {
    const struct measurement *measured = &measurements[_i];
    json_object *value = report(text_format("$SOURCE/tests/logs/%s.cudaspy-pack", measured->job));
    double context = (double)ledger_bytes(at(last_failure(value), "/ledger"), "context") / MIB, saving = 0;
    double need = (double)NUMBER(value, "/verdict/need/likely_bytes") / MIB;
    bool grows = strcmp(TEXT(value, "/verdict/name"), "leak") == 0 || NUMBER(value, "/verdict/need/growth_bytes");
    /* A checkpoint does not say how much of it is still to be read. */
    if (!grows && strcmp(measured->remedy, "map-location") != 0)
        ck_assert_double_eq_tol(need / (measured->peak + context), 1, 0.10);
    for (size_t index = 0; index < LENGTH(value, "/verdict/remedies") && saving == 0; index++)
        if (strcmp(TEXT(value, "/verdict/remedies/%zu/id", index), measured->remedy) == 0)
            saving = (double)NUMBER(value, "/verdict/remedies/%zu/saves_bytes", index) / MIB;
    ck_assert_double_eq_tol(saving / (measured->peak - measured->changed_peak), 1, 0.15);
}

/* On the small card, the first count finished and the second ran out of memory. */
static const struct {
    const char *job;
    uint64_t fitted, too_large;
} batches[] = {
    {"fine_tune", 6, 8},        {"eager_attention", 2, 3},  {"lora_trainer", 5, 7}, {"vision_transformer", 112, 141},
    {"bert_lightning", 17, 22}, {"deep_mlp", 24576, 30721}, {"resnet", 72, 91},     {"efficientnet", 42, 53},
    {"convnext", 36, 46},
};

TEST_EACH(the_advised_batch_fits_and_is_four_fifths_of_the_largest, SIMULATED, batches) {
    uint64_t count = first_count(verdict_of(batches[_i].job), "smaller-batch");
    ck_assert_uint_le(count, batches[_i].fitted);
    ck_assert_uint_ge(count * 5, (batches[_i].too_large - 1) * 4);
}

/* 9,728 tokens finished. 10,752 ran out of memory, although its tensors alone would fit. */
TEST(large_logits_leave_a_gap_that_the_advice_allows_for, SIMULATED) {
    uint64_t count = first_count(verdict_of("long_sequence"), "fewer-tokens");
    ck_assert_uint_le(count, 9728);
    ck_assert_uint_ge(count, 10752 * 4 / 5);
}

TEST(a_job_with_little_of_the_card_still_shows_its_own_rows, SIMULATED) {
    assert_contains(
        must(
            "$CUDASPY report $SOURCE/tests/logs/jax_undonated.cudaspy-pack | grep 'GiB  *pool_jobs.py\\|[0-9] arrays'"),
        "GiB");
}

TEST(the_culprits_row_is_marked_though_it_is_another_process, SIMULATED) {
    assert_contains(must("$CUDASPY report $SOURCE/tests/logs/neighbour.cudaspy-pack | grep '^>'"), "(pid ");
}
