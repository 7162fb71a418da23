#include "diagnose/ledger.h"

#include "diagnose/part_names.h"

#define ROW_NAME(name, text) text,
const char *const row_kind_names[] = {ROW_KINDS(ROW_NAME)};

/* Less than this, beyond a context's expected cost, is taken for error in that estimate and not for a neighbour. */
#define ESTIMATE_ERROR_BYTES (256 * MIB)
/* What the driver keeps for a context without charging it to the process. */
#define UNCHARGED_BYTES (16 * MIB)

/* A context is mostly the default stack of every thread that the GPU can hold. This gives 524 MiB on an H100, where
 * 526 were measured. */
uint64_t ledger_context_bytes(const struct device *device) {
    return device->resident_threads * 1536 + 128 * MIB;
}

const char *tenant_label(const struct tenant *tenant) {
    return *tenant->name ? text_format("%s (pid %" PRIu64 ")", tenant->name, tenant->pid)
                         : text_format("pid %" PRIu64, tenant->pid);
}

static struct row *add(struct ledger *ledger, enum row_kind kind, uint64_t bytes, const char *label,
                       const char *detail) {
    static struct row discarded;
    ledger->bytes_of[kind] = (int64_t)((uint64_t)ledger->bytes_of[kind] + bytes);
    return bytes || kind == ROW_FREE ? ARRAY_PUSH(ledger->rows, (struct row){kind, label, detail, (int64_t)bytes})
                                     : &discarded;
}

/* Takes as much of `wanted_bytes` as is left. */
static uint64_t take(uint64_t *left_bytes, uint64_t wanted_bytes) {
    uint64_t taken_bytes = min_of(*left_bytes, wanted_bytes);
    *left_bytes -= taken_bytes;
    return taken_bytes;
}

const char *ledger_cache_name(enum cudaspy_allocator_id id) {
    return text_format("%s's %s", allocators[id].name, allocators[id].pool_noun);
}

static void add_idle_cache(struct ledger *ledger, enum cudaspy_allocator_id id, struct cache cache,
                           const struct failure *own_refusal) {
    const char *name = ledger_cache_name(id);
    const char *gaps = text_format("%s: scattered gaps", name);
    if (!allocator_is(id, ALLOCATOR_RELEASES_IDLE)) {
        add(ledger, ROW_IDLE_CACHE, cache.idle_bytes, text_format("%s: idle", name), "in one piece");
        add(ledger, ROW_PINNED_CACHE, cache.gap_bytes, gaps, "in smaller pieces");
        return;
    }
    /* It releases every idle segment that it can before it gives up. */
    uint64_t graph_bytes = 0;
    if (own_refusal && own_refusal->episode.driver_refused && allocator_is(id, ALLOCATOR_HAS_GRAPH_POOLS)) {
        graph_bytes = take(&cache.idle_bytes, cache.idle_bytes);
        graph_bytes += take(&cache.gap_bytes,
                            excess(census_number(own_refusal->episode.census, "graph_pool_bytes", 0), graph_bytes));
    }
    add(ledger, ROW_IDLE_CACHE, cache.idle_bytes, text_format("%s: idle segments", name), "can be released");
    add(ledger, ROW_GRAPH_POOLS, graph_bytes, text_format("%s: graphs' pools", name), "cannot be released");
    add(ledger, ROW_PINNED_CACHE, cache.gap_bytes, gaps, "cannot be released");
}

/* Returns by how much the tensors and the idle space exceed what the caches have on the card. */
static uint64_t add_caches(struct ledger *ledger, const struct moment *moment, const struct failure *failure) {
    uint64_t beyond_bytes = moment->tensor_bytes - moment->cache_bytes;
    EACH_ALLOCATOR (id) {
        struct cache cache = moment->caches[id];
        if (cache.idle_bytes || cache.gap_bytes)
            add_idle_cache(ledger, id, cache, failure && failure->refused_by == id ? failure : NULL);
        beyond_bytes += cache.idle_bytes + cache.gap_bytes;
    }
    return beyond_bytes;
}

static enum row_kind kind_of(const struct site *site) {
    if (site->memory == TENSOR_MEMORY)
        return ROW_TENSORS;
    return site->owner ? ROW_LIBRARY : ROW_SITE;
}

static void add_parts(struct ledger *ledger, const struct moment *moment, const struct failure *failure,
                      size_t site_rows) {
    bool splits_cache = moment->has_groups && moment->device->has_tensors;
    /* Rows count whole blocks. A last, negative row takes off what is not on the card. */
    uint64_t beyond_bytes = 0;
    ARRAY_EACH (moment->parts, part)
        beyond_bytes += part->site->is_managed ? 0 : part->absent_bytes;
    uint64_t uncached_bytes = excess(moment->footprint.block_bytes, splits_cache ? moment->cache_bytes : 0);
    uint64_t left_bytes[] = {
        [DEVICE_MEMORY] = uncached_bytes + beyond_bytes, [TENSOR_MEMORY] = splits_cache ? moment->tensor_bytes : 0};
    const struct census *census = failure ? failure->episode.census : NULL;
    ARRAY_EACH (moment->parts, part) {
        if (part->site->is_managed || ledger->rows.count >= site_rows)
            continue;
        uint64_t bytes = take(&left_bytes[part->site->memory], part->bytes);
        add(ledger, kind_of(part->site), bytes, part_label(part), part_detail(moment, part))->group = part;
        ledger->roles_are_guessed |= part->role && !census && !site_is_unpooled(part->site);
    }
    add(ledger, ROW_SITE, left_bytes[DEVICE_MEMORY], moment->has_groups ? "other sites" : "the program's blocks", NULL);
    add(ledger, ROW_TENSORS, left_bytes[TENSOR_MEMORY], "other tensors", NULL);
    if (splits_cache)
        beyond_bytes += add_caches(ledger, moment, failure);
    if (beyond_bytes < ABSURD_BYTES)
        add(ledger, ROW_ON_HOST, -beyond_bytes, "of those, not on this GPU",
            moment->footprint.absent_bytes ? "moved by a fallback" : NULL);
    else
        add(ledger, ROW_IDLE_CACHE, -beyond_bytes, "the cache: not yet mapped", NULL);
}

/* Where the driver's figure is smaller than what the addresses imply, the driver's is used. */
static void add_waste(struct ledger *ledger, const struct moment *moment, uint64_t *left_bytes) {
    const struct footprint *footprint = &moment->footprint;
    uint64_t modelled_bytes = footprint->rounding_bytes + footprint->trapped_bytes + footprint->idle_pool_bytes;
    uint64_t least_context_bytes = moment->overhead.contexts * ledger_context_bytes(moment->device) / 4;
    uint64_t room_bytes = min_of(excess(*left_bytes, least_context_bytes), modelled_bytes);
    if (modelled_bytes - room_bytes > 2 * GPU_PAGE_BYTES)
        text_add(&ledger->notes,
                 "the page model expects %s more in use than the driver reports; the driver's figure is used",
                 SIZE_TEXT(modelled_bytes - room_bytes));
    *left_bytes -= room_bytes;
    add(ledger, ROW_IDLE_POOL, take(&room_bytes, footprint->idle_pool_bytes), "idle in memory pools", NULL);
    add(ledger, ROW_ROUNDING, take(&room_bytes, footprint->rounding_bytes), "rounding up to 2 MiB pages", NULL);
    add(ledger, ROW_TRAPPED, take(&room_bytes, footprint->trapped_bytes), "freed, but in pages still in use", NULL);
}

static uint64_t distance(uint64_t a, uint64_t b) {
    return a > b ? a - b : b - a;
}

/* In another pid namespace, our pid is missing from the list or belongs to another process. Then the entry of the right
 * size is ours. */
static const struct tenant *find_self(struct ledger *ledger, const struct moment *moment,
                                      const struct snapshot *snapshot, uint64_t expected_bytes,
                                      uint64_t tolerance_bytes) {
    const struct tenant *by_pid = NULL, *by_size = NULL;
    ARRAY_EACH (snapshot->tenants, tenant) {
        by_pid = tenant->flags & CUDASPY_HOLDER_SELF ? tenant : by_pid;
        if (distance(tenant->bytes, expected_bytes) <=
            (by_size ? distance(by_size->bytes, expected_bytes) : tolerance_bytes))
            by_size = tenant;
    }
    if (by_pid || !moment->overhead.contexts)
        return by_pid;
    if (snapshot->tenants.count > 0)
        text_add(&ledger->notes,
                 "NVML's pids belong to another namespace (a container?), so other processes have no names%s",
                 by_size ? "; this one was recognised by its size" : "");
    return by_size;
}

static int by_bytes(const void *left, const void *right) {
    const struct row *one = left, *other = right;
    return one->bytes != other->bytes ? ORDER(other->bytes, one->bytes) : strcmp(one->label, other->label);
}

static void sort_from(struct ledger *ledger, size_t first) {
    if (ledger->rows.count > first)
        qsort(ledger->rows.items + first, ledger->rows.count - first, sizeof(struct row), by_bytes);
}

static void add_neighbours(struct ledger *ledger, const struct snapshot *snapshot, const struct tenant *self,
                           uint64_t room_bytes) {
    ARRAY_EACH (snapshot->tenants, tenant) {
        if (tenant == self)
            continue;
        add(ledger, ROW_OTHER_PROCESS, take(&room_bytes, tenant->bytes), tenant_label(tenant),
            tenant->flags & CUDASPY_HOLDER_ORPHAN ? "orphaned process" : "another process")
            ->neighbour = tenant;
        if (tenant->flags & CUDASPY_HOLDER_UNSIZED)
            text_add(&ledger->notes, "the driver withholds how much each process uses (MIG, MPS or WSL2)");
    }
}

/* Divides up the memory that is in use but is not in the process's blocks. */
static void add_rest(struct ledger *ledger, const struct moment *moment, const struct failure *failure,
                     uint64_t left_bytes) {
    const struct snapshot *snapshot = failure ? failure->snapshot : NULL;
    uint64_t local_bytes = take(&left_bytes, moment->overhead.stack_bytes * moment->device->resident_threads);
    add(ledger, ROW_LOCAL, local_bytes,
        moment->overhead.stack_kernel ? text_format("stacks for kernel %s", moment->overhead.stack_kernel)
                                      : "kernel stacks (the stack limit)",
        text_format("%s a thread", SIZE_TEXT(moment->overhead.stack_bytes + KIB)));
    uint64_t accounted_bytes = footprint_bytes(&moment->footprint) + local_bytes;
    uint64_t expected_bytes = moment->overhead.contexts * ledger_context_bytes(moment->device) +
                              (uint64_t)(moment->overhead.code_bytes > 0 ? moment->overhead.code_bytes : 0);
    uint64_t plausible_bytes =
        moment->overhead.contexts ? expected_bytes + 2 * ledger_context_bytes(moment->device) : 0;

    bool listed = snapshot && snapshot->limits.flags & CUDASPY_SNAPSHOT_LISTED;
    const struct tenant *self =
        listed ? find_self(ledger, moment, snapshot, accounted_bytes + expected_bytes, plausible_bytes) : NULL;
    bool sized = self && !(self->flags & CUDASPY_HOLDER_UNSIZED);
    uint64_t overhead_bytes = sized ? excess(self->bytes, accounted_bytes) : 0;
    /* NVML was read a moment later, or for an earlier failure, so a figure that is far off is not used. */
    bool agrees = sized && overhead_bytes >= expected_bytes / 4 && overhead_bytes <= left_bytes + UNCHARGED_BYTES;
    uint64_t context_bytes =
        take(&left_bytes, agrees ? min_of(overhead_bytes + UNCHARGED_BYTES, plausible_bytes) : expected_bytes);

    size_t first_neighbour = ledger->rows.count;
    if (listed && (self || !moment->overhead.contexts))
        add_neighbours(ledger, snapshot, self, left_bytes + context_bytes / 2);
    uint64_t neighbour_bytes = (uint64_t)ledger->bytes_of[ROW_OTHER_PROCESS];
    context_bytes -= neighbour_bytes - take(&left_bytes, neighbour_bytes);
    sort_from(ledger, first_neighbour);

    if (left_bytes > ESTIMATE_ERROR_BYTES || agrees) {
        add(ledger, ROW_MANAGED, take(&left_bytes, moment->footprint.managed_bytes), "managed memory now on the GPU",
            "inferred");
        add(ledger, ROW_IN_FLIGHT, take(&left_bytes, failure ? failure->overlap.in_flight_bytes : 0),
            "calls under way on other threads", "inferred");
    }
    uint64_t unseen_bytes = take(&left_bytes, agrees ? excess(overhead_bytes, plausible_bytes) : 0);
    if (left_bytes <= ESTIMATE_ERROR_BYTES)
        *(moment->overhead.contexts && !agrees ? &context_bytes : &unseen_bytes) += take(&left_bytes, left_bytes);
    add(ledger, ROW_CONTEXT, context_bytes, "context and modules", agrees ? NULL : "estimated");
    add(ledger, ROW_OTHER_PROCESS, left_bytes, neighbour_bytes ? "processes that are not listed" : "other processes",
        "inferred");
    add(ledger, ROW_UNATTRIBUTED, unseen_bytes, "unattributed", NULL);
    ledger->own_is_measured = self != NULL;
    ledger->neighbours_measured = left_bytes <= neighbour_bytes;
    if (left_bytes && snapshot)
        text_add(&ledger->notes, "%s, so the %s held by others is what this process does not account for",
                 listed ? "NVML does not show every process here" : "NVML was not available", SIZE_TEXT(left_bytes));
}

struct ledger ledger_make(const struct moment *moment, const struct failure *failure, size_t site_rows) {
    struct ledger ledger = {0};
    if (!moment->total_bytes)
        return ledger;
    bool knows_free = moment->free_bytes != UNKNOWN_BYTES;
    uint64_t used_bytes = moment->total_bytes - (knows_free ? moment->free_bytes : 0);
    uint64_t left_bytes = excess(used_bytes, moment->footprint.block_bytes);
    add_parts(&ledger, moment, failure, site_rows);
    add_waste(&ledger, moment, &left_bytes);
    sort_from(&ledger, 0);
    if (knows_free)
        add_rest(&ledger, moment, failure, left_bytes);
    else
        add(&ledger, ROW_UNATTRIBUTED, left_bytes, "free, or held by others", "not known");
    if (moment->footprint.block_bytes > used_bytes) {
        add(&ledger, ROW_UNATTRIBUTED, used_bytes - moment->footprint.block_bytes, "unattributed", NULL);
        text_add(&ledger.notes, "the log has %s more live than the driver reports in use; the driver's figure is used",
                 SIZE_TEXT(moment->footprint.block_bytes - used_bytes));
    }
    if (knows_free)
        add(&ledger, ROW_FREE, moment->free_bytes, "free", moment->free_is_measured ? NULL : "estimated");
    for (enum row_kind kind = 0; kind < ROW_OTHER_PROCESS; kind++)
        ledger.own_bytes += (uint64_t)ledger.bytes_of[kind];
    return ledger;
}
