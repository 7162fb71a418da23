/* Verdicts about memory in a framework's cache or pool. */
#include "diagnose/advice.h"

/* The tensors with the most gaps beside them. Only the allocator that refused could have used the gaps of a pool that
 * is never given back. */
static const struct group *find_pinning(const struct shortage *shortage) {
    const struct group *pinning = GROUP_WITH_MOST(shortage->moment, TENSOR_MEMORY, trapped_bytes);
    enum cudaspy_allocator_id id = pinning ? pinning->site->allocator : CUDASPY_NO_ALLOCATOR;
    bool is_usable = allocator_is(id, ALLOCATOR_RELEASES_IDLE) || id == shortage->failure->refused_by;
    return is_usable ? pinning : NULL;
}

static uint64_t avoidable_gap_bytes(const struct shortage *shortage, enum cudaspy_allocator_id id) {
    const struct cache *cache = &shortage->moment->caches[id];
    uint64_t graph_bytes = excess((uint64_t)shortage->ledger->bytes_of[ROW_GRAPH_POOLS], cache->idle_bytes);
    return excess(cache->gap_bytes, allocator_is(id, ALLOCATOR_HAS_GRAPH_POOLS) ? graph_bytes : 0);
}

static const char *gaps_text(const struct shortage *shortage, enum cudaspy_allocator_id id) {
    const struct cache *cache = &shortage->moment->caches[id];
    if (allocator_is(id, ALLOCATOR_RELEASES_IDLE))
        return text_format("%s of %s is idle, but in segments that live %ss keep from being released.",
                           SIZE_TEXT(cache->gap_bytes), ledger_cache_name(id), allocators[id].block_noun);
    return text_format("The largest free piece of %s is %s. Another %s is idle, but in gaps between live %ss.",
                       ledger_cache_name(id), SIZE_TEXT(cache->idle_bytes), SIZE_TEXT(cache->gap_bytes),
                       allocators[id].block_noun);
}

bool rule_cache_fragmentation(const struct shortage *shortage, struct finding *finding) {
    const struct group *pinning = find_pinning(shortage);
    if (!pinning)
        return false;
    enum cudaspy_allocator_id id = pinning->site->allocator;
    const struct cache *cache = &shortage->moment->caches[id];
    /* Every cache has some gaps. Closing a few would only move the failure to the next tensor. */
    finding->avoidable_bytes = avoidable_gap_bytes(shortage, id);
    if (finding->avoidable_bytes < cache->bytes / 16)
        return false;
    /* What keeps growing would fill the gaps too. */
    if (shortage->need->growth_bytes)
        return false;
    finding_blame(finding, pinning);
    finding->summary =
        text_format("%s %s from %s, %s, pin%s %s of it.", gaps_text(shortage, id),
                    text_count(pinning->blocks, site_noun(pinning->site)), pinning->site->label,
                    SIZE_TEXT(pinning->bytes), pinning->blocks == 1 ? "s" : "",
                    pinning->trapped_bytes >= cache->gap_bytes / 100 * 99 ? "all" : SIZE_TEXT(pinning->trapped_bytes));
    if (shortage->need->likely_bytes)
        text_add(&finding->evidence, "without the gaps the job needs about %s",
                 SIZE_TEXT(shortage->need->likely_bytes));
    /* A forecast is good to a tenth. */
    if (shortage->need->likely_bytes > shortage->need->room_bytes / 10 * 9)
        finding_doubt(finding, "Even without them the job nearly fills the card, and may be too large.");
    advise_in_terms_of(id, TROUBLE_GAPS, shortage, finding);
    finding_advise(finding, REMEDY_LONG_LIVED_FIRST, pinning->site, .saves_bytes = pinning->trapped_bytes);
    return true;
}

/* Of those that could give it back. */
static enum cudaspy_allocator_id most_idle(const struct shortage *shortage) {
    const struct cache *caches = shortage->moment->caches;
    enum cudaspy_allocator_id most = CUDASPY_NO_ALLOCATOR;
    EACH_ALLOCATOR (id)
        if (allocator_is(id, ALLOCATOR_RELEASES_IDLE) && id != shortage->failure->refused_by &&
            caches[id].idle_bytes > caches[most].idle_bytes)
            most = id;
    return most;
}

bool rule_cache_starves_library(const struct shortage *shortage, struct finding *finding) {
    enum cudaspy_allocator_id id = most_idle(shortage);
    if (!id)
        return false;
    finding->avoidable_bytes = shortage->moment->caches[id].idle_bytes;
    if (shortage->site->allocator == id && shortage->site->is_segment) {
        finding->summary =
            text_format("%s had %s idle in segments of other sizes. It releases them at such a failure and asks again, "
                        "which costs only time.",
                        allocators[id].name, SIZE_TEXT(finding->avoidable_bytes));
        return true;
    }
    finding->summary = text_format("%s keeps %s idle in its %s, and releases it only when its own requests fail. %s "
                                   "asked the driver directly.",
                                   allocators[id].name, SIZE_TEXT(finding->avoidable_bytes), allocators[id].pool_noun,
                                   shortage->site->label);
    advise_in_terms_of(id, TROUBLE_IDLE, shortage, finding);
    if (shortage->site->owner == OWNER_CUDA_LIBRARY)
        finding_advise(finding, REMEDY_LIBRARY_FIRST, .name = shortage->site->owner_name);
    return true;
}

/* For a pool whose inside is not seen. */
bool rule_pool_was_emptied(const struct shortage *shortage, struct finding *finding) {
    enum cudaspy_allocator_id id = shortage->site->allocator;
    if (!allocator_is(id, ALLOCATOR_RELEASES_IDLE) || shortage->moment->device->sees[id] ||
        shortage->failure->episode.follow_up != FOLLOW_UP_GOT_IT)
        return false;
    finding->avoidable_bytes = shortage->short_bytes;
    finding->measured = false;
    finding->summary = text_format(
        "%s held idle blocks of other sizes. It releases them at such a failure and asks again, which costs only time.",
        ledger_cache_name(id));
    return true;
}

/* The largest part of a pool that took a quarter of the card or more. */
static const struct group *taken_in_advance(const struct moment *moment) {
    ARRAY_EACH (moment->by_site, group)
        if (group->site->memory == DEVICE_MEMORY && allocator_is(group->site->allocator, ALLOCATOR_PREALLOCATES) &&
            group->bytes >= moment->total_bytes / 4)
            return group;
    return NULL;
}

bool rule_preallocation(const struct shortage *shortage, struct finding *finding) {
    const struct moment *moment = shortage->moment;
    const struct group *pool = taken_in_advance(moment);
    const char *where = "";
    if (pool && pool->site->allocator == shortage->site->allocator)
        return false;
    ARRAY_EACH (shortage->ledger->rows, row) {
        const struct moment *theirs =
            !pool && row->neighbour ? shortage_neighbour(shortage, row->neighbour->pid, &finding->process) : NULL;
        if (theirs && (pool = taken_in_advance(theirs))) {
            where = text_format(" in %s", tenant_label(row->neighbour));
            moment = theirs;
        }
    }
    if (!pool)
        return false;
    finding_blame(finding, pool);
    finding->avoidable_bytes = pool->bytes;
    const char *use = "How much of the pool is in use cannot be seen.";
    if (site_is_cache(pool->site, moment->device)) {
        const struct cache *cache = &moment->caches[pool->site->allocator];
        finding->avoidable_bytes = cache->idle_bytes + cache->gap_bytes;
        use = text_format("%s of the pool was in use.", SIZE_TEXT(excess(cache->bytes, finding->avoidable_bytes)));
    }
    finding->summary = text_format("%s%s took %s of the card's %s as its pool, which left too little for %s. %s",
                                   pool->site->label, where, SIZE_TEXT(pool->bytes),
                                   SIZE_TEXT(shortage->moment->total_bytes), shortage->site->label, use);
    advise_in_terms_of(pool->site->allocator, TROUBLE_IDLE, shortage, finding);
    return true;
}

bool rule_cap_was_in_the_way(const struct shortage *shortage, struct finding *finding) {
    const struct moment *moment = shortage->moment;
    enum cudaspy_allocator_id id = shortage->failure->refused_by;
    if (!shortage_is_of_cap(shortage))
        return false;
    finding->summary =
        text_format("%s refused %s at %s without asking the driver: its own cap on its %s (%s so far) was in the way.",
                    allocators[id].name, SIZE_TEXT(shortage->failure->bytes), shortage->site->label,
                    allocators[id].pool_noun, SIZE_TEXT(moment->caches[id].bytes));
    if (need_bytes(shortage->need) > shortage->need->room_bytes)
        finding_doubt(finding, "Without it, other processes would still leave the job only %s.",
                      SIZE_TEXT(shortage->need->room_bytes));
    advise_in_terms_of(id, TROUBLE_CAP, shortage, finding);
    advise_in_terms_of(id, TROUBLE_SIZE, shortage, finding);
    return true;
}

/* If a leak or gaps used up what a cap allows, they are the cause, and the cap is not. */
bool rule_framework_limit(const struct shortage *shortage, struct finding *finding) {
    if (!shortage_is_of_cap(shortage))
        return false;
    struct finding leak = {.process = shortage->process}, gaps = leak;
    if (rule_leak(shortage, &leak) && leak.avoidable_bytes > shortage->moment->tensor_bytes / 2)
        return false;
    if (rule_cache_fragmentation(shortage, &gaps) && gaps.avoidable_bytes >= shortage->over_bytes)
        return false;
    return rule_cap_was_in_the_way(shortage, finding);
}
