/* What would make a neural network's step fit. Each remedy is a change to the forecast, tried against the card. */
#include "diagnose/rule.h"
#include "model/parts.h"

enum {
    REMEDIES_MOST = 3,
    ROUND_BITS = 5,
    /* Left for the gaps in PyTorch's cache, and for the forecast's own error. */
    MARGIN_PERCENT = 8,
    /* Less is not worth a change to the program. */
    SAVING_LEAST_PERCENT = 3,
};

/* Each changes the forecast and fills in the remedy, or returns false if it does not apply or is done already. */
typedef bool (*change)(const struct shortage *, struct forecast *, struct remedy *);

/* Logits in 16 bits, a sixth of what the loss takes, are freed while only larger blocks are still wanted. Their segment
 * stays behind as one gap, which can be more than the usual margin. */
static bool fits(const struct shortage *shortage, const struct forecast *forecast) {
    uint64_t room_bytes = shortage->need->room_bytes, margin_bytes = room_bytes / 100 * MARGIN_PERCENT;
    return forecast_peak_bytes(forecast) + max_of(margin_bytes, margin_bytes / 2 + forecast->head_bytes / 6) <=
           room_bytes;
}

/* The traits of the failing stack and of all that hold memory. */
static unsigned traits_of(const struct shortage *shortage) {
    unsigned traits = shortage->origin->traits;
    ARRAY_EACH (shortage->moment->by_origin, group)
        traits |= shortage->process->origins.items[group->origin].traits;
    return traits;
}

static const struct group *largest_of(const struct shortage *shortage, enum cudaspy_role role) {
    ARRAY_EACH (shortage->moment->parts, part)
        if (part->role == role)
            return part;
    return NULL;
}

/* False where no census says. */
static bool is_float32(const struct shortage *shortage, enum cudaspy_role role) {
    const struct group *largest = largest_of(shortage, role);
    return largest && largest->named && strcmp(largest->named->element, "float32") == 0;
}

static bool trains(const struct forecast *forecast) {
    return forecast->graph == GRAPH_TRAINS || forecast->graph == GRAPH_MAY_BE_UNUSED;
}

static const char *optimizer_name(const struct shortage *shortage) {
    const char *name = census_text(shortage->census, "optimizer");
    return *name ? name : "the optimizer";
}

static bool drop_graph(const struct shortage *shortage, struct forecast *forecast, struct remedy *remedy) {
    if (forecast->graph < GRAPH_MAY_BE_UNUSED)
        return false;
    const struct group *saved = largest_of(shortage, CUDASPY_SAVED_FOR_BACKWARD);
    remedy->kind = forecast->graph == GRAPH_UNUSED ? REMEDY_NO_GRAD : REMEDY_NO_GRAD_IF_INFERENCE;
    remedy->site = saved ? saved->site : shortage->site;
    forecast->saved_bytes = forecast->attention_bytes = 0;
    forecast->graph = GRAPH_NONE;
    return true;
}

static bool load_on_host(const struct shortage *shortage, struct forecast *forecast, struct remedy *remedy) {
    uint64_t bytes = 0;
    ARRAY_EACH (shortage->moment->by_origin, group)
        if (group->topic == topic_checkpoint) {
            remedy->site = bytes ? remedy->site : group->site;
            bytes += group->bytes;
        }
    remedy->kind = REMEDY_MAP_LOCATION;
    remedy->saves_bytes = bytes;
    forecast->other_bytes = excess(forecast->other_bytes, bytes);
    if (shortage->origin->traits & TRAIT_READS_CHECKPOINT) {
        forecast->weight_bytes = excess(forecast->weight_bytes, shortage->failure->bytes);
        remedy->site = shortage->site;
    }
    return remedy->site != NULL;
}

/* The largest count, below the former one, with which the step fits; 0 if there is none. */
static uint64_t largest_count(const struct shortage *shortage, struct forecast *forecast, uint64_t former_count) {
    uint64_t low = 0, high = former_count;
    while (high - low > 1) {
        uint64_t middle = (low + high) / 2;
        struct forecast scaled = forecast_scaled(*forecast, (double)middle / (double)former_count);
        *(fits(shortage, &scaled) ? &low : &high) = middle;
    }
    /* A round number is easier to use, and only a little less. */
    unsigned bits = cudaspy_size_class(low + 1);
    low = bits > ROUND_BITS ? low >> (bits - ROUND_BITS) << (bits - ROUND_BITS) : low;
    *forecast = forecast_scaled(*forecast, (double)low / (double)former_count);
    return low;
}

static bool shrink_batch(const struct shortage *shortage, struct forecast *forecast, struct remedy *remedy) {
    if (forecast->batch == 1 || forecast->stage == ACTIVITY_LOADING)
        return false;
    remedy->former_count = forecast->batch ? forecast->batch : 100;
    remedy->count = largest_count(shortage, forecast, remedy->former_count);
    if (!forecast->is_whole)
        remedy->kind = REMEDY_BATCH_UNSIZED;
    else if (!forecast->batch)
        remedy->kind = REMEDY_BATCH_SHARE;
    else
        remedy->kind = forecast->graph == GRAPH_TRAINS ? REMEDY_SMALLER_TRAINING_BATCH : REMEDY_SMALLER_BATCH;
    return remedy->count > 0;
}

static bool shorten_sequences(const struct shortage *shortage, struct forecast *forecast, struct remedy *remedy) {
    if (forecast->batch != 1 || forecast->tokens < 2 || !forecast->is_whole)
        return false;
    remedy->kind = REMEDY_SHORTER_SEQUENCES;
    remedy->former_count = forecast->tokens;
    remedy->count = largest_count(shortage, forecast, forecast->tokens);
    return remedy->count > 0;
}

static bool checkpoint(const struct shortage *shortage, struct forecast *forecast, struct remedy *remedy) {
    unsigned traits = traits_of(shortage);
    if (!trains(forecast) || census_number(shortage->census, "checkpointing", 0) || traits & TRAIT_CHECKPOINTED)
        return false;
    remedy->kind = traits & TRAIT_TRANSFORMERS ? REMEDY_CHECKPOINTING_TRANSFORMERS : REMEDY_CHECKPOINTING;
    /* Each layer keeps its input, and one at a time is computed again. Without a count of layers, a quarter is
     * typical, and more where the first stages are the largest. */
    uint64_t kept_bytes = forecast->has_stages ? forecast->saved_bytes / 5 * 2 : forecast->saved_bytes / 4;
    if (forecast->layer_bytes)
        kept_bytes = forecast->layers * forecast->hidden_bytes;
    forecast->saved_bytes = min_of(forecast->saved_bytes, kept_bytes);
    forecast->working_bytes += forecast->layer_bytes;
    forecast->attention_bytes = 0;
    return true;
}

static bool fuse_attention(const struct shortage *shortage, struct forecast *forecast, struct remedy *remedy) {
    remedy->kind = REMEDY_EFFICIENT_ATTENTION;
    forecast->saved_bytes = excess(forecast->saved_bytes, forecast->attention_bytes);
    forecast->attention_bytes = 0;
    /* The scores are by far the largest of a layer's temporaries. */
    if (shortage->origin->traits & TRAIT_EAGER_ATTENTION)
        forecast->working_bytes /= 4;
    return traits_of(shortage) & TRAIT_EAGER_ATTENTION;
}

static bool chunk_loss(const struct shortage *shortage, struct forecast *forecast, struct remedy *remedy) {
    enum { CHUNKS = 16 };
    remedy->kind = REMEDY_CHUNKED_LOSS;
    forecast->head_bytes /= CHUNKS;
    return forecast->tokens > 1 || (!shortage->census && traits_of(shortage) & TRAIT_TRANSFORMERS);
}

static bool mix_precision(const struct shortage *shortage, struct forecast *forecast, struct remedy *remedy) {
    if (!trains(forecast) || census_fact(shortage->census, "autocast") ||
        !is_float32(shortage, CUDASPY_SAVED_FOR_BACKWARD) || !is_float32(shortage, CUDASPY_WEIGHTS))
        return false;
    remedy->kind = REMEDY_MIXED_PRECISION;
    /* Norms and softmax stay in float32, so a little over half remains. */
    forecast->saved_bytes = forecast->saved_bytes / 5 * 3;
    forecast->working_bytes /= 2;
    forecast->cast_bytes = forecast->weight_bytes / 2;
    return true;
}

static bool halve_weights(const struct shortage *shortage, struct forecast *forecast, struct remedy *remedy) {
    remedy->kind = REMEDY_HALF_WEIGHTS;
    if (forecast->graph == GRAPH_TRAINS || !is_float32(shortage, CUDASPY_WEIGHTS))
        return false;
    *forecast = forecast_scaled(*forecast, census_fact(shortage->census, "autocast") ? 1 : 0.5);
    forecast->weight_bytes /= 2;
    forecast->cast_bytes = 0;
    return true;
}

static bool fuse_optimizer(const struct shortage *shortage, struct forecast *forecast, struct remedy *remedy) {
    *remedy = (struct remedy){REMEDY_FUSED_OPTIMIZER, .name = optimizer_name(shortage)};
    forecast->update_bytes = 0;
    return strcmp(census_text(shortage->census, "optimizer_mode"), "foreach") == 0 ||
           shortage->origin->traits & TRAIT_ADAM;
}

static bool quantize_optimizer(const struct shortage *shortage, struct forecast *forecast, struct remedy *remedy) {
    *remedy = (struct remedy){REMEDY_LIGHTER_OPTIMIZER, .name = optimizer_name(shortage)};
    bool applies = forecast->state_bytes > forecast->gradient_bytes;
    bool is_half = largest_of(shortage, CUDASPY_WEIGHTS) && shortage->census && !is_float32(shortage, CUDASPY_WEIGHTS);
    forecast->state_bytes /= is_half ? 2 : 4;
    forecast->update_bytes = 0;
    return applies;
}

static bool drop_state(const struct shortage *shortage, struct forecast *forecast, struct remedy *remedy) {
    *remedy = (struct remedy){REMEDY_STATELESS_OPTIMIZER, .name = optimizer_name(shortage)};
    bool applies = forecast->state_bytes > forecast->gradient_bytes / 2;
    forecast->state_bytes = forecast->update_bytes = 0;
    return applies;
}

static bool freeze_weights(const struct shortage *shortage, struct forecast *forecast, struct remedy *remedy) {
    (void)shortage;
    remedy->kind = REMEDY_FEWER_TRAINABLE;
    bool applies = forecast->graph == GRAPH_TRAINS && forecast->gradient_bytes > forecast->weight_bytes / 2;
    forecast->gradient_bytes = forecast->kept_gradient_bytes = forecast->state_bytes = forecast->update_bytes = 0;
    return applies;
}

/* From the least to the most intrusive. */
static const change changes[] = {load_on_host,       drop_graph, fuse_attention, shrink_batch,  fuse_optimizer,
                                 checkpoint,         chunk_loss, mix_precision,  halve_weights, shorten_sequences,
                                 quantize_optimizer, drop_state, freeze_weights};

/* Applies the change to *forecast if it is worth making. */
static bool try_change(const struct shortage *shortage, change apply, struct forecast *forecast,
                       struct remedy *remedy) {
    struct forecast changed = *forecast;
    *remedy = (struct remedy){.site = apply == load_on_host ? NULL : shortage->site};
    if (!apply(shortage, &changed, remedy))
        return false;
    uint64_t before_bytes = forecast_peak_bytes(forecast), after_bytes = forecast_peak_bytes(&changed);
    if (excess(before_bytes, after_bytes) < before_bytes / 100 * SAVING_LEAST_PERCENT)
        return false;
    if (forecast->is_whole) {
        remedy->saves_bytes = before_bytes - after_bytes;
        remedy->needs_bytes = after_bytes;
    }
    *forecast = changed;
    return true;
}

static void advise_singly(const struct shortage *shortage, struct finding *finding) {
    for (size_t index = 0; index < COUNT_OF(changes) && finding->remedies.count < REMEDIES_MOST; index++) {
        struct forecast forecast = shortage->need->forecast;
        struct remedy remedy;
        if (!try_change(shortage, changes[index], &forecast, &remedy) || !fits(shortage, &forecast))
            continue;
        ARRAY_ADD(finding->remedies, remedy);
        /* These remove memory that the job does not need at all, so no other remedy is given. */
        if (remedy.kind == REMEDY_NO_GRAD || remedy.kind == REMEDY_MAP_LOCATION)
            return;
    }
}

/* The least intrusive two that are enough together. The batch is sized after the other change, and has to come out
 * above `least_count`, which would do by itself. */
static void advise_in_pairs(const struct shortage *shortage, struct finding *finding, uint64_t least_count) {
    for (size_t later = 1; later < COUNT_OF(changes); later++)
        for (size_t earlier = 0; earlier < later; earlier++) {
            struct forecast forecast = shortage->need->forecast;
            struct remedy first, second;
            if (!try_change(shortage, changes[later], &forecast, &first) ||
                !try_change(shortage, changes[earlier], &forecast, &second) || !fits(shortage, &forecast))
                continue;
            if (first.count ? first.count <= least_count : second.count && second.count <= least_count)
                continue;
            first.needs_bytes = 0;
            second.adds_to_previous = true;
            ARRAY_ADD(finding->remedies, first);
            ARRAY_ADD(finding->remedies, second);
            return;
        }
}

static void advise_on_generation(const struct shortage *shortage, struct finding *finding) {
    const struct forecast *forecast = &shortage->need->forecast;
    /* The cache is copied for each new token, so the count must stay a little below the one that failed. */
    finding_advise(finding, REMEDY_FEWER_TOKENS, .count = shortage->failure->iteration.number * 9 / 10);
    if (!ARRAY_LAST(finding->remedies)->count)
        finding->remedies.count--;
    if (forecast->batch != 1)
        finding_advise(finding, REMEDY_BATCH_UNSIZED, shortage->site);
    /* An offloaded cache keeps the running layer's part and the next one's on the GPU, and a copy as it appends. */
    uint64_t kept_bytes = forecast->layers ? forecast->cache_bytes / forecast->layers / 2 * 5 : 0;
    if (traits_of(shortage) & TRAIT_GENERATES)
        finding_advise(finding, REMEDY_OFFLOADED_CACHE, .saves_bytes = excess(forecast->cache_bytes, kept_bytes));
}

bool advise_on_network(const struct shortage *shortage, struct finding *finding) {
    const struct forecast *forecast = &shortage->need->forecast;
    size_t before = finding->remedies.count;
    if (!forecast->applies)
        return false;
    if (shortage->need->growth_bytes && forecast->cache_bytes && forecast->graph == GRAPH_NONE) {
        advise_on_generation(shortage, finding);
        return true;
    }
    advise_singly(shortage, finding);
    /* Where only a smaller batch is enough, another change may keep more of the batch. */
    uint64_t lone_count = finding->remedies.count == before + 1 ? ARRAY_LAST(finding->remedies)->count : 0;
    if (finding->remedies.count == before || (lone_count && forecast->is_whole))
        advise_in_pairs(shortage, finding, lone_count);
    if (finding->remedies.count == before && forecast->weight_bytes > shortage->need->room_bytes / 4)
        finding_advise(finding, REMEDY_SMALLER_MODEL);
    return finding->remedies.count > before;
}
