#include "model/moment.h"

#include "model/history.h"

typedef __typeof__(((struct moment *)0)->blocks) block_list;

struct aged {
    uint64_t serial;
    const struct block *block;
};

struct tally {
    uint64_t key; /* the site's number, plus 1 */
    struct holding holding;
    uint64_t top_stack_bytes;
    struct history history;
};

static int by_first_member(const void *left, const void *right) {
    return ORDER(*(const uint64_t *)left, *(const uint64_t *)right);
}

static int by_bytes(const void *left, const void *right) {
    const struct holding *one = left, *other = right;
    return one->bytes != other->bytes ? ORDER(other->bytes, one->bytes) : ORDER(one->site, other->site);
}

static const struct origin *origin_of(const struct state *state, const struct block *block) {
    return &state->process->origins.items[block->origin];
}

static struct tally *tally_of(struct table *tallies, const struct state *state, const struct block *block) {
    return TABLE_PUT(tallies, struct tally, origin_of(state, block)->site + UINT64_C(1));
}

static void count_block(struct table *tallies, struct table *stacks, const struct state *state,
                        const struct device_state *device, const struct block *block) {
    const struct origin *origin = origin_of(state, block);
    struct tally *tally = tally_of(tallies, state, block);
    struct holding *holding = &tally->holding;
    uint64_t bytes = state_resident_bytes(state, block);
    holding->site = &state->process->sites.items[origin->site];
    holding->bytes += bytes;
    holding->blocks++;
    if (origin->kind == CUDASPY_KIND_LINEAR)
        pages_share(&device->pages, cudaspy_key_address(block->key), bytes, &holding->rounding_bytes,
                    &holding->trapped_bytes);
    struct stack_bytes *stack = TABLE_PUT(stacks, struct stack_bytes, block->origin);
    stack->bytes += block->bytes;
    if (stack->bytes >= tally->top_stack_bytes) {
        tally->top_stack_bytes = stack->bytes;
        holding->stack = origin->stack;
    }
    if (++stack->blocks >= tally->history.busiest.blocks) {
        tally->history.busiest = *stack;
        holding->busiest_stack = origin->stack;
    }
}

static void trace_blocks(struct table *tallies, const struct table *stacks, const struct state *state,
                         const block_list *blocks) {
    ARRAY(struct aged) ages = {0};
    ARRAY_EACH (*blocks, block)
        ARRAY_ADD(ages, (struct aged){block->serial, block});
    ARRAY_SORT(ages, by_first_member);
    ARRAY_EACH (ages, aged) {
        struct tally *tally = tally_of(tallies, state, aged->block);
        history_add(&tally->history, &tally->holding, state, aged->block,
                    TABLE_FIND(stacks, struct stack_bytes, aged->block->origin));
    }
    ARRAY_FREE(ages);
}

static bool is_cache(const struct state *state, const struct block *block) {
    const struct origin *origin = origin_of(state, block);
    return origin->memory == DEVICE_MEMORY && state->process->sites.items[origin->site].owner == OWNER_PYTORCH;
}

static void list_segments(struct moment *moment, const struct state *state, const block_list *blocks) {
    ARRAY_EACH (*blocks, block)
        if (is_cache(state, block)) {
            moment->cache_bytes += state_resident_bytes(state, block);
            if (origin_of(state, block)->kind != CUDASPY_KIND_VMM)
                ARRAY_ADD(moment->segments, (struct segment){cudaspy_key_address(block->key), block->bytes});
        }
    /* An expandable segment gives memory back a mapping at a time, so each counts as a segment. */
    TABLE_EACH (&state->mappings, struct mapping, mapping) {
        const struct block *block =
            TABLE_FIND(&state->blocks, struct block, cudaspy_block_key(CUDASPY_KIND_VMM, mapping->handle));
        if (block && is_cache(state, block) && origin_of(state, block)->device == moment->device->number)
            ARRAY_ADD(moment->segments, (struct segment){mapping->address, mapping->bytes, .is_mapping = true});
    }
    ARRAY_SORT(moment->segments, by_first_member);
}

/* Both lists are in order of address. The first round fills the segments; the second shares out their idle space. */
static void lay_tensors(struct moment *moment, const struct state *state, const block_list *blocks,
                        struct table *tallies) {
    for (int round = 0; round < 2; round++) {
        size_t first = 0;
        ARRAY_EACH (*blocks, block) {
            if (origin_of(state, block)->memory != TENSOR_MEMORY)
                continue;
            uint64_t start = cudaspy_key_address(block->key), end = start + block->bytes;
            while (first < moment->segments.count &&
                   moment->segments.items[first].address + moment->segments.items[first].bytes <= start)
                first++;
            for (size_t at = first; at < moment->segments.count && moment->segments.items[at].address < end; at++) {
                struct segment *segment = &moment->segments.items[at];
                uint64_t overlap =
                    excess(min_of(end, segment->address + segment->bytes), max_of(start, segment->address));
                if (round == 0)
                    segment->live_bytes += overlap;
                else if (segment->live_bytes)
                    tally_of(tallies, state, block)->holding.trapped_bytes +=
                        (uint64_t)((__uint128_t)excess(segment->bytes, segment->live_bytes) * overlap /
                                   segment->live_bytes);
            }
        }
    }
    ARRAY_EACH (moment->segments, segment)
        *(segment->live_bytes ? &moment->pinned_idle_bytes : &moment->idle_segment_bytes) +=
            excess(segment->bytes, segment->live_bytes);
}

static void find_holdings(struct moment *moment, struct state *state, enum moment_depth depth) {
    struct table tallies = {0}, stacks = {0};
    block_list blocks = {0};
    unsigned number = moment->device->number;
    bool lists_blocks = depth >= MOMENT_HISTORY || moment->device->has_tensors;
    TABLE_EACH (&state->blocks, struct block, block) {
        const struct origin *origin = origin_of(state, block);
        if (origin->device != number && origin->memory != HOST_MEMORY)
            continue;
        count_block(&tallies, &stacks, state, state_device(state, number), block);
        if (lists_blocks)
            ARRAY_ADD(blocks, *block);
    }
    if (moment->device->has_tensors || depth == MOMENT_BLOCKS)
        ARRAY_SORT(blocks, by_first_member);
    if (moment->device->has_tensors) {
        list_segments(moment, state, &blocks);
        lay_tensors(moment, state, &blocks, &tallies);
    }
    if (depth == MOMENT_BLOCKS)
        ARRAY_EACH (blocks, block)
            ARRAY_ADD(moment->blocks, *block);
    else
        ARRAY_FREE(moment->segments);
    if (depth >= MOMENT_HISTORY)
        trace_blocks(&tallies, &stacks, state, &blocks);
    TABLE_EACH (&tallies, struct tally, tally) {
        history_finish(&tally->history, &tally->holding, state);
        ARRAY_ADD(moment->holdings, tally->holding);
    }
    ARRAY_SORT(moment->holdings, by_bytes);
    moment->has_holdings = true;
    ARRAY_FREE(blocks);
    TABLE_CLEAR(&tallies, struct tally);
    TABLE_CLEAR(&stacks, struct stack_bytes);
}

struct moment moment_take(struct state *state, unsigned number, enum moment_depth depth) {
    const struct device_state *device = state_device(state, number);
    const struct device *described = state->process->devices[number];
    struct moment moment = {.time_us = state->time_us,
                            .device = described,
                            .free_bytes = state_free_bytes(device),
                            .total_bytes = device->total_bytes ? device->total_bytes : described->total_bytes,
                            .footprint = state_footprint(device),
                            .contexts = device->contexts,
                            .context_origin = device->context_origin,
                            .code_bytes = device->code_bytes,
                            .stack_bytes = device->stack_bytes,
                            .stack_kernel = device->stack_kernel,
                            .stack_origin = device->stack_origin,
                            .idle_graph_bytes =
                                excess(device->graph_reserved_bytes, device->resident_bytes[CUDASPY_KIND_GRAPH]),
                            .tensor_bytes = described->usage[TENSOR_MEMORY].live_bytes};
    if (depth >= MOMENT_HOLDINGS) {
        TABLE_EACH (&device->pools, struct pool_state, pool)
            moment.release_threshold =
                max_of(moment.release_threshold, pool->reserved_bytes ? pool->release_threshold : 0);
        find_holdings(&moment, state, depth);
    }
    return moment;
}
