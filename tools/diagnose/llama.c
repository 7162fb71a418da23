#include "diagnose/llama.h"

#include "symbols/frameworks.h"

/* llama.cpp rounds a context up to this. */
enum { CONTEXT_STEP_TOKENS = 256 };

/* The buffers of one purpose, the refused one included. */
struct buffers {
    uint64_t bytes;
    const struct named *largest; /* the label of the largest that has one, or NULL */
};

struct budget {
    struct buffers weights, cache, compute;
    uint64_t target_bytes; /* what has to go */
};

static void count_buffer(struct budget *budget, const struct purpose *purpose, uint64_t bytes,
                         const struct named *label) {
    if (!purpose || (purpose->topic && purpose->topic != topic_compute))
        return;
    struct buffers *buffers = &budget->compute;
    if (purpose->role == CUDASPY_WEIGHTS)
        buffers = &budget->weights;
    else if (purpose->role == CUDASPY_KV_CACHE)
        buffers = &budget->cache;
    /* A fallback may have put a part of it on the host. */
    buffers->bytes += label ? max_of(bytes, label->bytes) : bytes;
    if (label && label->items && label->bytes && (!buffers->largest || label->bytes > buffers->largest->bytes))
        buffers->largest = label;
}

/* It makes the weights, the KV cache, the compute buffers and its kernels' scratch, in that order. The sizes of those
 * after the failure are not known, so they are allowed a share of the card. */
static uint64_t allowance_bytes(const struct shortage *shortage) {
    const struct purpose *purpose = shortage->site->purpose;
    uint64_t room_bytes = excess(shortage->need->room_bytes, (uint64_t)shortage->ledger->bytes_of[ROW_CONTEXT]);
    if (purpose && purpose->role == CUDASPY_WEIGHTS)
        return min_of(room_bytes / 4, 6 * GIB);
    if (purpose && purpose->role == CUDASPY_KV_CACHE)
        return min_of(room_bytes / 8, 2 * GIB);
    return min_of(room_bytes / 32, 512 * MIB);
}

static struct budget budget_of(const struct shortage *shortage) {
    struct budget budget = {.target_bytes = shortage->over_bytes + allowance_bytes(shortage)};
    ARRAY_EACH (shortage->moment->by_origin, group)
        count_buffer(&budget, group->site->purpose, group->bytes, group->named);
    count_buffer(&budget, shortage->site->purpose, min_of(shortage->failure->bytes, ABSURD_BYTES),
                 shortage->failure->label);
    return budget;
}

/* The share of the bytes that can stay. */
static double share_left(const struct budget *budget, uint64_t bytes) {
    return (double)excess(bytes, budget->target_bytes) / (double)max_of(bytes, 1);
}

/* Of two caches, the smaller is for a sliding window, whose length is the model's own. */
static void advise_on_context(const struct budget *budget, struct finding *finding) {
    const struct named *cache = budget->cache.largest;
    if (!cache) {
        uint64_t percent = (uint64_t)(100 * share_left(budget, budget->cache.bytes));
        if (percent)
            finding_advise(finding, REMEDY_LLAMA_CONTEXT_SHARE, .count = percent,
                           .saves_bytes = budget->cache.bytes / 100 * (100 - percent));
        return;
    }
    uint64_t steps = (uint64_t)((double)cache->items * share_left(budget, cache->bytes)) / CONTEXT_STEP_TOKENS;
    uint64_t tokens = steps * CONTEXT_STEP_TOKENS;
    if (tokens)
        finding_advise(finding, REMEDY_LLAMA_CONTEXT, .count = tokens, .former_count = cache->items,
                       .saves_bytes = cache->bytes / cache->items * (cache->items - tokens));
}

static void advise_on_cache_type(const struct budget *budget, struct finding *finding) {
    static const double q8_bits = 8.5;
    double bits = budget->cache.largest ? strtod(budget->cache.largest->element, NULL) : 0;
    uint64_t saved_bytes = bits > q8_bits ? (uint64_t)((double)budget->cache.bytes * (1 - q8_bits / bits)) : 0;
    if (saved_bytes >= budget->target_bytes)
        finding_advise(finding, REMEDY_LLAMA_CACHE_TYPE, .saves_bytes = saved_bytes);
}

/* Nearly all of a compute buffer grows with the micro-batch, which is best a power of two. */
static void advise_on_micro_batch(const struct budget *budget, struct finding *finding) {
    enum { DIVISOR_MOST = 16 };
    for (uint64_t divisor = 2; divisor <= DIVISOR_MOST; divisor *= 2) {
        uint64_t saved_bytes = budget->compute.bytes - budget->compute.bytes / divisor;
        if (saved_bytes >= budget->target_bytes) {
            finding_advise(finding, REMEDY_LLAMA_MICRO_BATCH, .count = divisor, .saves_bytes = saved_bytes);
            return;
        }
    }
}

static bool spreads_over_cards(const struct shortage *shortage) {
    ARRAY_EACH (shortage->process->sites, site)
        if (site->purpose && site->usage.allocations && site->device != shortage->moment->device->number)
            return true;
    return false;
}

/* A layer on the host takes its part of the KV cache with it. -ngl counts the layers of all the cards. */
static void advise_on_layers(const struct shortage *shortage, const struct budget *budget, struct finding *finding) {
    const struct named *weights = budget->weights.largest;
    if (!weights || spreads_over_cards(shortage)) {
        if (budget->weights.bytes + budget->cache.bytes >= budget->target_bytes)
            finding_advise(finding, REMEDY_LLAMA_LAYERS_UNSIZED, .bytes = budget->target_bytes);
        return;
    }
    uint64_t bytes = weights->bytes + budget->cache.bytes;
    uint64_t layers = (uint64_t)((double)weights->items * share_left(budget, bytes));
    if (bytes >= budget->target_bytes)
        finding_advise(finding, REMEDY_LLAMA_LAYERS, .count = layers, .former_count = weights->items,
                       .saves_bytes = bytes / weights->items * (weights->items - layers));
}

void llama_advise_on_size(const struct shortage *shortage, struct finding *finding) {
    struct budget budget = budget_of(shortage);
    if (!budget.weights.bytes && !budget.cache.bytes)
        return;
    /* What costs least comes first. */
    advise_on_micro_batch(&budget, finding);
    advise_on_context(&budget, finding);
    advise_on_cache_type(&budget, finding);
    advise_on_layers(shortage, &budget, finding);
    if (budget.cache.bytes >= budget.target_bytes)
        finding_advise(finding, REMEDY_LLAMA_CACHE_ON_HOST, .saves_bytes = budget.cache.bytes);
}

void llama_advise_on_pile(const struct shortage *shortage, struct finding *finding) {
    (void)shortage;
    ARRAY_EACH (finding->process->sites, site)
        if (site->purpose && site->purpose->role != CUDASPY_TEMPORARY) {
            finding_advise(finding, REMEDY_FREE_LLAMA, .saves_bytes = finding->avoidable_bytes);
            return;
        }
}
