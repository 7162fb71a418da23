#include "model/layout.h"

static uint64_t filled_to(const struct span *span) {
    return span->pieces.count ? ARRAY_LAST(span->pieces)->address + ARRAY_LAST(span->pieces)->bytes : span->address;
}

static void add_gap(struct span *span, uint64_t end) {
    uint64_t start = filled_to(span);
    if (end > start)
        ARRAY_ADD(span->pieces, (struct piece){start, end - start, NULL});
}

/* Blocks must come in order of address. */
static void add_block(struct span *span, const struct block *block) {
    uint64_t start = max_of(cudaspy_key_address(block->key), filled_to(span));
    uint64_t bytes = excess(min_of(cudaspy_key_address(block->key) + block->bytes, span->address + span->bytes), start);
    if (!bytes)
        return;
    add_gap(span, start);
    ARRAY_ADD(span->pieces, (struct piece){start, bytes, block});
    span->live_bytes += bytes;
}

/* A tensor can run across the adjoining mappings of an expandable segment, so those are joined. */
static void lay_cache(span_list *spans, const struct process *process, const struct moment *moment) {
    ARRAY_EACH (moment->segments, segment) {
        struct span *last = spans->count ? ARRAY_LAST(*spans) : NULL;
        if (last && segment->is_mapping && segment[-1].is_mapping && last->address + last->bytes == segment->address)
            last->bytes += segment->bytes;
        else
            ARRAY_ADD(*spans, (struct span){segment->address, segment->bytes, 0, true});
    }
    size_t at = 0;
    ARRAY_EACH (moment->blocks, block) {
        if (process->origins.items[block->origin].memory != TENSOR_MEMORY)
            continue;
        while (at < spans->count &&
               spans->items[at].address + spans->items[at].bytes <= cudaspy_key_address(block->key))
            at++;
        if (at < spans->count)
            add_block(&spans->items[at], block);
    }
}

span_list moment_layout(const struct process *process, const struct moment *moment) {
    span_list spans = {0};
    lay_cache(&spans, process, moment);
    size_t open = SIZE_MAX; /* the last span made of pages */
    ARRAY_EACH (moment->blocks, block) {
        const struct origin *origin = &process->origins.items[block->origin];
        if (origin->memory != DEVICE_MEMORY || !site_is_shown(&process->sites.items[origin->site], moment->device))
            continue;
        uint64_t address = cudaspy_key_address(block->key),
                 unit = origin->kind == CUDASPY_KIND_LINEAR ? GPU_PAGE_BYTES : 1;
        uint64_t start = address / unit * unit, end = round_up(address + block->bytes, unit);
        if (unit == 1 || open == SIZE_MAX || start >= spans.items[open].address + spans.items[open].bytes) {
            ARRAY_ADD(spans, (struct span){start});
            open = unit == 1 ? open : spans.count - 1;
        }
        struct span *span = unit == 1 ? ARRAY_LAST(spans) : &spans.items[open];
        span->bytes = max_of(span->bytes, end - span->address);
        add_block(span, block);
    }
    ARRAY_EACH (spans, span)
        add_gap(span, span->address + span->bytes);
    return spans;
}
