#include "model/cards.h"

#include "model/pages.h"
#include "model/process.h"
#include "symbols/demangle.h"

enum { DEFAULT_STACK_BYTES = 1024 };

struct pool {
    uint64_t key, reserved_bytes, release_threshold;
};

struct card {
    struct pages pages;
    struct table pools;
    uint64_t resident_bytes[CUDASPY_KIND_COUNT];
    uint64_t array_rounding_bytes, absent_bytes, pool_reserved_bytes, graph_reserved_bytes, peak_trapped_bytes;
    struct overhead overhead;
    /* The last reading, and what the last two found in use beyond the footprint. */
    bool sampled;
    uint64_t sample_us, free_bytes, total_bytes, rest_bytes[2];
};

struct cards {
    const struct process *process;
    const struct origin *origins;
    struct card *devices[DEVICES_MAX];
    struct table mappings;
    uint64_t absent_bytes, peak_absent_bytes;
};

struct cards *cards_start(const struct process *process) {
    struct cards *cards = NEW(struct cards);
    cards->process = process;
    cards->origins = process->origins.items;
    for (unsigned device = 0; device < DEVICES_MAX; device++)
        cards->devices[device] = process->devices[device] ? NEW(struct card) : NULL;
    return cards;
}

/* `sign` is 1 or -1. Returns the block's card. */
static inline struct card *count_block(struct cards *cards, const struct block_event *event, uint64_t sign) {
    const struct block *block = event->block;
    const struct origin *origin = event->origin;
    struct card *card = cards->devices[origin->device];
    uint64_t bytes = block->bytes - block->absent_bytes;
    card->resident_bytes[origin->kind] += sign * bytes;
    if (origin->kind == CUDASPY_KIND_LINEAR && sign == 1)
        pages_add(&card->pages, cudaspy_key_address(block->key), bytes);
    else if (origin->kind == CUDASPY_KIND_LINEAR)
        pages_remove(&card->pages, cudaspy_key_address(block->key), bytes);
    else if (origin->kind == CUDASPY_KIND_ARRAY && bytes > MIB)
        card->array_rounding_bytes += sign * (round_up(bytes, GPU_PAGE_BYTES) - bytes);
    if (block->absent_bytes) {
        card->absent_bytes += sign * block->absent_bytes;
        cards->absent_bytes += sign * block->absent_bytes;
        cards->peak_absent_bytes = max_of(cards->peak_absent_bytes, cards->absent_bytes);
    }
    return card;
}

void cards_allocated(struct cards *cards, const struct block_event *event) {
    count_block(cards, event, 1);
}

void cards_freed(struct cards *cards, const struct block_event *event) {
    struct card *card = count_block(cards, event, UINT64_MAX);
    raise_peak(&card->peak_trapped_bytes, card->pages.trapped_bytes);
}

struct footprint cards_footprint(const struct cards *cards, unsigned device) {
    const struct card *card = cards->devices[device];
    const uint64_t *bytes = card->resident_bytes;
    uint64_t paged_bytes = bytes[CUDASPY_KIND_LINEAR] + card->pages.trapped_bytes;
    return (struct footprint){
        .block_bytes = bytes[CUDASPY_KIND_LINEAR] + bytes[CUDASPY_KIND_VMM] + bytes[CUDASPY_KIND_ARRAY] +
                       bytes[CUDASPY_KIND_POOL] + bytes[CUDASPY_KIND_GRAPH],
        .rounding_bytes = excess(card->pages.footprint_bytes, paged_bytes) + card->array_rounding_bytes,
        .trapped_bytes = card->pages.trapped_bytes,
        .idle_pool_bytes = excess(card->pool_reserved_bytes, bytes[CUDASPY_KIND_POOL]) +
                           excess(card->graph_reserved_bytes, bytes[CUDASPY_KIND_GRAPH]),
        .managed_bytes = bytes[CUDASPY_KIND_MANAGED],
        .absent_bytes = card->absent_bytes};
}

uint64_t cards_free_bytes(const struct cards *cards, unsigned device) {
    const struct card *card = cards->devices[device];
    struct footprint footprint = cards_footprint(cards, device);
    /* The smaller of two, because another thread's call may have been under way during one of them. */
    uint64_t rest_bytes = min_of(card->rest_bytes[0], card->rest_bytes[1]);
    return card->sampled ? excess(card->total_bytes, footprint_bytes(&footprint) + rest_bytes) : UNKNOWN_BYTES;
}

uint64_t cards_read_free_bytes(const struct cards *cards, unsigned device, uint64_t since_us) {
    const struct card *card = cards->devices[device];
    return card->sampled && card->sample_us >= since_us ? card->free_bytes : UNKNOWN_BYTES;
}

static void take_sample(struct cards *cards, struct cudaspy_sample sample, uint64_t time_us) {
    struct card *card = cards->devices[sample.device];
    struct footprint footprint = cards_footprint(cards, (unsigned)sample.device);
    card->total_bytes = min_of(sample.total_bytes, ABSURD_BYTES);
    card->free_bytes = min_of(sample.free_bytes, card->total_bytes);
    uint64_t rest_bytes = excess(card->total_bytes - card->free_bytes, footprint_bytes(&footprint));
    card->rest_bytes[1] = card->sampled ? card->rest_bytes[0] : rest_bytes;
    card->rest_bytes[0] = rest_bytes;
    card->sampled = true;
    card->sample_us = time_us;
}

static void resize_pool(struct card *card, const struct cudaspy_pool *record) {
    uint64_t reserved_bytes = min_of(record->reserved_bytes, ABSURD_BYTES);
    if (record->pool == 0) {
        card->graph_reserved_bytes = reserved_bytes;
        return;
    }
    struct pool *pool = TABLE_PUT(&card->pools, struct pool, record->pool);
    card->pool_reserved_bytes += reserved_bytes - pool->reserved_bytes;
    *pool = (struct pool){record->pool, reserved_bytes, record->release_threshold};
}

static void apply_call(struct cards *cards, const struct cudaspy_call *call) {
    struct card *card = cards->devices[cards->origins[call->origin].device];
    struct overhead *overhead = &card->overhead;
    if (call->effect == CUDASPY_CONTEXT_OPENED) {
        overhead->contexts++;
        overhead->context_origin = (unsigned)call->origin;
    } else if (call->effect == CUDASPY_CONTEXT_CLOSED && overhead->contexts && --overhead->contexts == 0) {
        *overhead = (struct overhead){0};
        card->sampled = false;
    } else if (call->effect == CUDASPY_MAPPED && call->address) {
        *TABLE_PUT(&cards->mappings, struct mapping, call->address) =
            (struct mapping){call->address, min_of(call->bytes, ABSURD_BYTES), call->handle};
    } else if (call->effect == CUDASPY_UNMAPPED) {
        struct mapping *mapping = TABLE_FIND(&cards->mappings, struct mapping, call->address);
        if (mapping)
            TABLE_REMOVE(&cards->mappings, mapping);
    }
}

static void load_code(struct cards *cards, const struct cudaspy_code *code) {
    unsigned device = cards->origins[code->origin].device;
    struct overhead *overhead = &cards->devices[device]->overhead;
    uint64_t stack_bytes = excess(min_of(code->stack_bytes, MIB), DEFAULT_STACK_BYTES);
    int64_t stack_change_bytes = ((int64_t)stack_bytes - (int64_t)overhead->stack_bytes) *
                                 (int64_t)cards->process->devices[device]->resident_threads;
    if (stack_bytes != overhead->stack_bytes) {
        overhead->stack_bytes = stack_bytes;
        overhead->stack_kernel = code->kernel.length ? demangle(text_clean(code->kernel)) : NULL;
        overhead->stack_origin = (unsigned)code->origin;
    }
    bool is_plausible = code->bytes + ABSURD_BYTES < 2 * ABSURD_BYTES;
    if (code->bytes && is_plausible && llabs(overhead->code_bytes) < (int64_t)ABSURD_BYTES)
        overhead->code_bytes += (int64_t)code->bytes - stack_change_bytes;
    /* The next sample must not be combined with earlier ones, which did not include this code. */
    cards->devices[device]->sampled = false;
}

void cards_record(struct cards *cards, const struct cudaspy_record *record) {
    const struct cudaspy_reading *reading = &record->reading;
    if (record->type == CUDASPY_READING)
        take_sample(
            cards,
            (struct cudaspy_sample){cards->origins[reading->origin].device, reading->free_bytes, reading->total_bytes},
            record->time_us);
    else if (record->type == CUDASPY_SAMPLE)
        take_sample(cards, record->sample, record->time_us);
    else if (record->type == CUDASPY_POOL)
        resize_pool(cards->devices[record->pool.device], &record->pool);
    else if (record->type == CUDASPY_CALL)
        apply_call(cards, &record->call);
    else if (record->type == CUDASPY_CODE)
        load_code(cards, &record->code);
}

void cards_describe(const struct cards *cards, struct moment *moment) {
    unsigned device = moment->device->number;
    const struct card *card = cards->devices[device];
    moment->free_bytes = cards_free_bytes(cards, device);
    moment->total_bytes = card->total_bytes ? card->total_bytes : moment->device->total_bytes;
    moment->footprint = cards_footprint(cards, device);
    moment->overhead = card->overhead;
    moment->idle_graph_bytes = excess(card->graph_reserved_bytes, card->resident_bytes[CUDASPY_KIND_GRAPH]);
    TABLE_EACH (&card->pools, struct pool, pool)
        if (pool->reserved_bytes)
            moment->release_threshold = max_of(moment->release_threshold, pool->release_threshold);
}

void cards_share_waste(const struct cards *cards, const struct block *block, uint64_t *rounding_bytes,
                       uint64_t *trapped_bytes) {
    const struct card *card = cards->devices[cards->origins[block->origin].device];
    pages_share(&card->pages, cudaspy_key_address(block->key), block->bytes - block->absent_bytes, rounding_bytes,
                trapped_bytes);
}

const struct table *cards_mappings(const struct cards *cards) {
    return &cards->mappings;
}

uint64_t cards_peak_trapped_bytes(const struct cards *cards, unsigned device) {
    return cards->devices[device]->peak_trapped_bytes;
}

uint64_t cards_peak_absent_bytes(const struct cards *cards) {
    return cards->peak_absent_bytes;
}

void cards_release(struct cards *cards) {
    for (unsigned device = 0; device < DEVICES_MAX; device++) {
        struct card *card = cards->devices[device];
        if (!card)
            continue;
        TABLE_CLEAR(&card->pages.partial, struct page);
        TABLE_CLEAR(&card->pools, struct pool);
        memory_free(card);
    }
    TABLE_CLEAR(&cards->mappings, struct mapping);
    memory_free(cards);
}
