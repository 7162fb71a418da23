#include "model/groups.h"

#include "common/hash.h"
#include "model/labels.h"

struct tally {
    uint64_t key, oldest_serial, newest_serial;
    struct group group;
};

struct layer_tally {
    uint64_t key;
    struct layer layer;
};

/* Free space in a segment, and the tensor that ends it, or else the one before it. */
struct run {
    uint64_t bytes;
    const struct block *neighbour;
};

struct grouping {
    const struct group_sources *sources;
    struct moment *moment;
    struct table tallies, layers;
    block_list blocks;
    struct run largest_runs[CUDASPY_ALLOCATOR_COUNT];
};

static int by_bytes(const void *left, const void *right) {
    const struct group *one = left, *other = right;
    if (one->bytes != other->bytes)
        return ORDER(other->bytes, one->bytes);
    return one->origin != other->origin ? ORDER(one->origin, other->origin) : ORDER(one->named, other->named);
}

static int by_name(const void *left, const void *right) {
    return strverscmp(((const struct layer *)left)->name, ((const struct layer *)right)->name);
}

static const struct origin *origin_of(const struct grouping *grouping, const struct block *block) {
    return &grouping->sources->process->origins.items[block->origin];
}

static const struct named *name_of(const struct grouping *grouping, const struct block *block) {
    if (block->label)
        return block_label_in_ledger(grouping->sources->process, block);
    if (!grouping->sources->census || !origin_is_shown(grouping->sources->process, origin_of(grouping, block)))
        return NULL;
    return census_find(grouping->sources->census, cudaspy_key_address(block->key), block->bytes);
}

static struct tally *tally_of(struct grouping *grouping, const struct block *block, const struct named *named) {
    uint64_t key = block->origin;
    if (named) {
        uint64_t role_and_flags = (uint64_t)named->role << 32 | named->flags;
        key = hash_mix(hash_mix(key, (uintptr_t)named->name), role_and_flags) | UINT64_C(1) << 63;
    }
    return TABLE_PUT(&grouping->tallies, struct tally, key);
}

/* "model.layers.3.mlp" counts towards "model.layers.3". */
static void count_layer(struct grouping *grouping, const struct named *named, uint64_t bytes) {
    const char *container = census_text(grouping->sources->census, "layers");
    size_t length = text_starts(named->layer, container) ? strlen(container) : 0;
    length += strcspn(named->layer + length, "0123456789");
    length += strspn(named->layer + length, "0123456789");
    struct layer_tally *tally =
        TABLE_PUT(&grouping->layers, struct layer_tally, hash_bytes(0, named->layer, length) | 1);
    if (!tally->layer.name)
        tally->layer.name = text_format("%.*s", (int)length, named->layer);
    if (named->role == CUDASPY_WEIGHTS)
        tally->layer.weight_bytes += bytes;
    else
        tally->layer.saved_bytes += bytes;
}

static void count_block(struct grouping *grouping, const struct block *block) {
    const struct origin *origin = origin_of(grouping, block);
    const struct named *named = name_of(grouping, block);
    struct tally *tally = tally_of(grouping, block, named);
    struct group *group = &tally->group;
    if (group->blocks++ == 0) {
        group->site = origin_site(grouping->sources->process, origin);
        group->origin = block->origin;
        group->stack = origin->stack;
        tally->oldest_serial = UINT64_MAX;
    }
    group->bytes += block->bytes;
    group->absent_bytes += block->absent_bytes;
    if (block->serial < tally->oldest_serial) {
        tally->oldest_serial = block->serial;
        group->oldest_bytes = block->bytes;
    }
    if (block->serial > tally->newest_serial) {
        tally->newest_serial = block->serial;
        group->newest_bytes = block->bytes;
    }
    if (named && (!group->named || named->bytes > group->named->bytes))
        group->named = named;
    if (named && (named->role == CUDASPY_SAVED_FOR_BACKWARD || named->role == CUDASPY_WEIGHTS) && *named->layer)
        count_layer(grouping, named, named->role == CUDASPY_WEIGHTS ? named->bytes : block->bytes);
    if (origin->kind == CUDASPY_KIND_LINEAR)
        cards_share_waste(grouping->sources->cards, block, &group->rounding_bytes, &group->trapped_bytes);
}

/* The allocator whose segment the block is, if its tensors are seen. */
static enum cudaspy_allocator_id cache_of(const struct grouping *grouping, const struct block *block) {
    const struct site *site = origin_site(grouping->sources->process, origin_of(grouping, block));
    const struct device *device = grouping->moment->device;
    return site->device == device->number && site_is_cache(site, device) ? site->allocator : CUDASPY_NO_ALLOCATOR;
}

static const struct block *find_block(const struct grouping *grouping, uint64_t key) {
    size_t index = ARRAY_INDEX_FROM(grouping->blocks, key);
    return index < grouping->blocks.count && grouping->blocks.items[index].key == key ? &grouping->blocks.items[index]
                                                                                      : NULL;
}

static void list_segments(const struct grouping *grouping) {
    struct moment *moment = grouping->moment;
    ARRAY_EACH (grouping->blocks, block) {
        enum cudaspy_allocator_id allocator = cache_of(grouping, block);
        if (!allocator)
            continue;
        moment->cache_bytes += block->bytes - block->absent_bytes;
        moment->caches[allocator].bytes += block->bytes - block->absent_bytes;
        if (origin_of(grouping, block)->kind != CUDASPY_KIND_VMM)
            ARRAY_ADD(moment->segments,
                      (struct segment){cudaspy_key_address(block->key), block->bytes, .allocator = allocator});
    }
    /* An expandable segment gives memory back a mapping at a time, so each counts as a segment. */
    TABLE_EACH (cards_mappings(grouping->sources->cards), struct mapping, mapping) {
        const struct block *block = find_block(grouping, cudaspy_block_key(CUDASPY_KIND_VMM, mapping->handle));
        enum cudaspy_allocator_id allocator = block ? cache_of(grouping, block) : CUDASPY_NO_ALLOCATOR;
        if (allocator)
            ARRAY_ADD(moment->segments,
                      (struct segment){mapping->address, mapping->bytes, .is_mapping = true, .allocator = allocator});
    }
    ARRAY_SORT_BY_KEY(moment->segments);
}

static void fill_segment(struct grouping *grouping, const struct block *tensor, struct segment *segment,
                         uint64_t bytes) {
    (void)grouping, (void)tensor;
    segment->live_bytes += bytes;
}

static void share_idle_space(struct grouping *grouping, const struct block *tensor, struct segment *segment,
                             uint64_t bytes) {
    __uint128_t idle_bytes = excess(segment->bytes, segment->live_bytes);
    if (segment->live_bytes && allocator_is(segment->allocator, ALLOCATOR_RELEASES_IDLE))
        tally_of(grouping, tensor, name_of(grouping, tensor))->group.trapped_bytes +=
            (uint64_t)(idle_bytes * bytes / segment->live_bytes);
}

/* Visits each tensor with each segment that it lies in. Both lists are in order of address. */
static void visit_overlaps(struct grouping *grouping,
                           void (*visit)(struct grouping *, const struct block *, struct segment *, uint64_t bytes)) {
    struct segment *segments = grouping->moment->segments.items;
    size_t first = 0, count = grouping->moment->segments.count;
    ARRAY_EACH (grouping->blocks, block) {
        if (origin_of(grouping, block)->memory != TENSOR_MEMORY)
            continue;
        uint64_t start = cudaspy_key_address(block->key), end = start + block->bytes;
        while (first < count && segments[first].address + segments[first].bytes <= start)
            first++;
        for (size_t at = first; at < count && segments[at].address < end; at++) {
            uint64_t overlap_end = min_of(end, segments[at].address + segments[at].bytes);
            visit(grouping, block, &segments[at], excess(overlap_end, max_of(start, segments[at].address)));
        }
    }
}

static void blame_gap(struct grouping *grouping, struct cache *cache, struct run run) {
    cache->gap_bytes += run.bytes;
    if (run.neighbour)
        tally_of(grouping, run.neighbour, name_of(grouping, run.neighbour))->group.trapped_bytes += run.bytes;
}

static void add_run(struct grouping *grouping, const struct segment *segment, struct run run) {
    struct cache *cache = &grouping->moment->caches[segment->allocator];
    struct run *largest = &grouping->largest_runs[segment->allocator];
    if (run.bytes <= largest->bytes) {
        blame_gap(grouping, cache, run);
        return;
    }
    blame_gap(grouping, cache, *largest);
    *largest = run;
    cache->idle_bytes = run.bytes;
}

/* `next` is the index of a block that is not past the segment's start. Returns one that is not past its end. */
static size_t find_runs(struct grouping *grouping, const struct segment *segment, size_t next) {
    uint64_t free_from = segment->address, end = segment->address + segment->bytes;
    const struct block *last = NULL;
    for (; next < grouping->blocks.count && cudaspy_key_address(grouping->blocks.items[next].key) < end; next++) {
        const struct block *block = &grouping->blocks.items[next];
        uint64_t address = cudaspy_key_address(block->key);
        if (origin_of(grouping, block)->memory != TENSOR_MEMORY || address < segment->address)
            continue;
        add_run(grouping, segment, (struct run){excess(address, free_from), block});
        free_from = max_of(free_from, address + block->bytes);
        last = block;
    }
    add_run(grouping, segment, (struct run){excess(end, free_from), last});
    return next;
}

static void lay_tensors(struct grouping *grouping) {
    struct moment *moment = grouping->moment;
    list_segments(grouping);
    visit_overlaps(grouping, fill_segment);
    visit_overlaps(grouping, share_idle_space);
    size_t next = 0;
    ARRAY_EACH (moment->segments, segment) {
        struct cache *cache = &moment->caches[segment->allocator];
        if (!allocator_is(segment->allocator, ALLOCATOR_RELEASES_IDLE))
            next = find_runs(grouping, segment, next);
        else if (segment->live_bytes)
            cache->gap_bytes += excess(segment->bytes, segment->live_bytes);
        else
            cache->idle_bytes += segment->bytes;
    }
}

void groups_find(struct moment *moment, const struct group_sources *sources, bool keeps_blocks) {
    struct grouping grouping = {sources, moment};
    ARRAY_EACH (*sources->live, block) {
        const struct origin *origin = origin_of(&grouping, block);
        if (!block->key || (origin->device != moment->device->number && origin->memory != HOST_MEMORY))
            continue;
        count_block(&grouping, block);
        if (keeps_blocks || moment->device->has_tensors)
            ARRAY_ADD(grouping.blocks, *block);
    }
    ARRAY_SORT_BY_KEY(grouping.blocks);
    if (moment->device->has_tensors)
        lay_tensors(&grouping);
    if (keeps_blocks) {
        moment->blocks = grouping.blocks;
    } else {
        ARRAY_FREE(grouping.blocks);
        ARRAY_FREE(moment->segments);
    }
    TABLE_EACH (&grouping.tallies, struct tally, tally)
        ARRAY_ADD(moment->by_origin, tally->group);
    TABLE_EACH (&grouping.layers, struct layer_tally, tally)
        ARRAY_ADD(moment->layers, tally->layer);
    ARRAY_SORT(moment->by_origin, by_bytes);
    ARRAY_SORT(moment->layers, by_name);
    TABLE_CLEAR(&grouping.tallies, struct tally);
    TABLE_CLEAR(&grouping.layers, struct layer_tally);
}
