/* Follows each remedy on a real job, and holds the report to what it promised. The failures are those recorded in
 * tests/logs; with other versions of the frameworks, record them again first. */
#include "support/pythons.h"

#define MEASURE "python3 $SOURCE/tests/gpu/everyday.py --measure %s"

/* The setting that makes the change. One that ends in `=` takes the remedy's count. */
static const struct trial {
    const char *job, *remedy, *setting;
} trials[] = {
    {"fine_tune", "smaller-batch", "batch="},
    {"fine_tune", "checkpointing", "checkpointing=1"},
    {"eager_attention", "smaller-batch", "batch="},
    {"eager_attention", "efficient-attention", "sdpa=1"},
    {"lora_trainer", "smaller-batch", "batch="},
    {"lora_trainer", "checkpointing", "checkpointing=1"},
    {"vision_transformer", "smaller-batch", "batch="},
    {"vision_transformer", "mixed-precision", "autocast=1"},
    {"bert_lightning", "smaller-batch", "batch="},
    {"deep_mlp", "smaller-batch", "batch="},
    {"long_sequence", "chunked-loss", "chunked=1"},
    {"long_sequence", "fewer-tokens", "length="},
    {"adam_state", "fused-optimizer", "fused=1"},
    {"adam_state", "stateless-optimizer", "sgd=1"},
    {"validation_graphs", "no-grad", "no_grad=1"},
    {"large_model", "half-precision", "half=1"},
    {"generation", "fewer-tokens", "new_tokens="},
    {"generation", "offloaded-cache", "fixed=1"},
    {"second_copy", "map-location", "fixed=1"},
    {"kept_losses", "detach", "fixed=1"},
    {"kept_outputs", "clear-container", "fixed=1"},
    {"gathered_logits", "eval-accumulation-steps", "fixed=1"},
    {"reference_cycle", "break-cycle", "fixed=1"},
    {"stored_exception", "drop-exception", "fixed=1"},
    {"fft_plans", "limit-plan-cache", "fixed=1"},
    {"large_state", "fewer-trainable", "frozen=1"},
    {"resnet", "smaller-batch", "batch="},
    {"resnet", "checkpointing", "checkpointing=1"},
    {"efficientnet", "smaller-batch", "batch="},
    {"convnext", "smaller-batch", "batch="},
};

/* What a report said, and the runs that test it. */
struct promise {
    uint64_t need_bytes, overhead_bytes, saves_bytes;
    const char *advised, *too_large;
    bool has_end; /* with room, the job has a peak; one that grows saves from what it held when it failed */
};

struct run {
    bool finished;
    uint64_t peak_bytes;
};

static json_object *find_remedy(json_object *value, const struct trial *trial) {
    for (size_t index = 0; index < LENGTH(value, "/verdict/remedies"); index++)
        if (strcmp(TEXT(value, "/verdict/remedies/%zu/id", index), trial->remedy) == 0)
            return at(value, "/verdict/remedies/%zu", index);
    printf("%s was not told %s\n", trial->job, trial->remedy);
    return NULL;
}

static bool has_end(json_object *value) {
    return strcmp(TEXT(value, "/verdict/name"), "leak") != 0 && !NUMBER(value, "/verdict/need/growth_bytes");
}

static struct promise read_promise(json_object *value, const struct trial *trial) {
    json_object *remedy = find_remedy(value, trial), *ledger = at(last_failure(value), "/ledger");
    if (!remedy)
        return (struct promise){0};
    struct promise promise = {NUMBER(value, "/verdict/need/likely_bytes"), (uint64_t)ledger_bytes(ledger, "context"),
                              NUMBER(remedy, "/saves_bytes"), text_format("%s %s", trial->job, trial->setting)};
    promise.has_end = has_end(value);
    uint64_t count = NUMBER(remedy, "/count");
    /* If this one does not fit, the advised batch is at least 80% of the largest that does. */
    if (strcmp(trial->remedy, "smaller-batch") == 0)
        promise.too_large = text_format("%s%" PRIu64, promise.advised, count * 5 / 4 + 1);
    if (count)
        promise.advised = text_format("%s%" PRIu64, promise.advised, count);
    return promise;
}

static struct run find_run(const char *lines, const char *words) {
    const char *line = strstr(lines, text_format(" %s\n", words));
    ck_assert_msg(line, "no run of %s", words);
    while (line > lines && line[-1] != '\n')
        line--;
    return (struct run){line[0] == '1', strtoull(line + 1, NULL, 10)};
}

/* Prints the two, so that one run gives every figure. Returns whether they agree. */
static bool agrees(const char *words, uint64_t said_bytes, uint64_t measured_bytes, double tolerance) {
    double error = (double)said_bytes / (double)measured_bytes - 1;
    printf("%-48s said %6" PRIu64 " MiB, measured %6" PRIu64 " MiB, %+5.1f%%\n", words, said_bytes >> 20,
           measured_bytes >> 20, error * 100);
    return error >= -tolerance && error <= tolerance;
}

static size_t count_broken(const struct trial *trial, const struct promise *promise, const char *small,
                           const char *roomy) {
    if (!promise->advised)
        return 1;
    struct run before = find_run(promise->has_end ? roomy : small, trial->job);
    struct run after = find_run(small, promise->advised);
    size_t broken = !after.finished + (promise->too_large && find_run(small, promise->too_large).finished);
    if (promise->need_bytes)
        broken += !agrees(trial->job, promise->need_bytes, before.peak_bytes + promise->overhead_bytes, 0.10);
    if (promise->saves_bytes)
        broken += !agrees(promise->advised, promise->saves_bytes, before.peak_bytes - after.peak_bytes, 0.15);
    return broken;
}

/* The runs share two processes, to spare the frameworks' imports. */
static void hold_to_promises(const struct trial *list, size_t count) {
    struct promise *promises = memory_new(count * sizeof *promises);
    const char *small = "", *roomy = "";
    for (size_t index = 0; index < count; index++) {
        const struct trial *trial = &list[index];
        bool is_new = !index || strcmp(trial->job, trial[-1].job) != 0;
        json_object *value = report(text_format("$SOURCE/tests/logs/%s.cudaspy-pack", trial->job));
        struct promise *promise = &promises[index];
        *promise = read_promise(value, trial);
        const char **baselines = has_end(value) ? &roomy : &small;
        if (is_new)
            *baselines = text_format("%s '%s'", *baselines, trial->job);
        if (promise->advised)
            small = text_format("%s '%s'", small, promise->advised);
        if (promise->too_large)
            small = text_format("%s '%s'", small, promise->too_large);
    }
    small = must("CUDASPY_CENSUS=off CUDASPY_LIMIT=8G $RECORD " MEASURE, small);
    roomy = must(MEASURE, roomy);
    size_t broken = 0;
    for (size_t index = 0; index < count; index++)
        broken += count_broken(&list[index], &promises[index], small, roomy);
    printf("With a small card (finished, peak, run):\n%s", small);
    ck_assert_int_eq(fflush(stdout), 0);
    ck_assert_uint_eq(broken, 0);
}

TEST(a_job_changed_as_advised_finishes_and_saves_what_was_said, REAL) {
    static const char *const packages[] = {"torch", "transformers", "peft", "timm", "lightning", "cupy"};
    for (size_t index = 0; index < COUNT_OF(packages); index++)
        skip_without_package(packages[index]);
    hold_to_promises(trials, COUNT_OF(trials));
}

TEST(an_eight_bit_optimizer_saves_what_was_said, REAL) {
    skip_without_package("bitsandbytes");
    hold_to_promises(&(struct trial){"large_state", "lighter-optimizer", "eight_bit=1"}, 1);
}
