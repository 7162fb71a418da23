#include "model/totals.h"

#include "model/process.h"

struct device_totals {
    struct usage usage[MEMORY_CLASSES];
    struct sizes sizes;
    uint64_t counted_cache_bytes; /* the part of the cache that CACHE records give */
};

/* Where an origin's blocks are counted, looked up once. */
struct account {
    struct usage *site, *on_device;
    struct sizes *sizes;
    uint8_t memory;
    bool adds_to_cache;
};

struct totals {
    const struct process *process;
    struct account *accounts; /* by origin */
    struct usage *sites;
    struct usage whole[MEMORY_CLASSES];
    struct device_totals *devices[DEVICES_MAX];
    uint64_t rescued_address;
};

struct totals *totals_start(const struct process *process) {
    struct totals *totals = NEW(struct totals);
    totals->process = process;
    totals->accounts = memory_new(process->origins.count * sizeof *totals->accounts);
    totals->sites = memory_new(process->sites.count * sizeof *totals->sites);
    for (unsigned device = 0; device < DEVICES_MAX; device++)
        totals->devices[device] = process->devices[device] ? NEW(struct device_totals) : NULL;
    ARRAY_EACH (process->origins, origin) {
        const struct site *site = origin_site(process, origin);
        struct device_totals *device = totals->devices[origin->device];
        if (!device)
            continue;
        bool is_cache = origin->site && site_is_cache(site, process->devices[origin->device]);
        totals->accounts[origin - process->origins.items] =
            (struct account){.site = &totals->sites[origin->site],
                             .on_device = &device->usage[origin->memory],
                             .sizes = &device->sizes,
                             .memory = origin->memory,
                             .adds_to_cache = is_cache && !allocator_is(site->allocator, ALLOCATOR_COUNTS_CACHE)};
    }
    return totals;
}

/* Returns whether that is a new peak. */
static inline bool raise_level(struct usage *usage, uint64_t bytes) {
    usage->live_bytes += bytes;
    return raise_peak(&usage->peak_bytes, usage->live_bytes);
}

static inline void count_size(struct sizes *sizes, uint64_t size_class, uint64_t blocks, uint64_t bytes) {
    sizes->histogram_blocks[size_class] += blocks;
    sizes->histogram_bytes[size_class] += bytes;
}

static void resize_cache(struct sizes *sizes, uint64_t from_bytes, uint64_t to_bytes) {
    sizes->cache_bytes += to_bytes - from_bytes;
    sizes->peak_cache_bytes = max_of(sizes->peak_cache_bytes, sizes->cache_bytes);
}

void totals_allocated(struct totals *totals, const struct block_event *event) {
    const struct block *block = event->block;
    const struct account *account = &totals->accounts[block->origin];
    struct sizes *sizes = account->sizes;
    uint64_t bytes = block->bytes;
    if (raise_level(account->on_device, bytes) && account->memory == DEVICE_MEMORY)
        sizes->peak_time_us = event->time_us;
    account->site->live_blocks++;
    raise_level(account->site, bytes);
    raise_level(&totals->whole[account->memory], bytes);
    if (account->adds_to_cache)
        resize_cache(sizes, 0, bytes);
    if (event->is_implied) {
        account->site->frees -= account->site->frees > 0;
        return;
    }
    account->site->allocations++;
    account->site->allocated_bytes += bytes;
    if (account->memory != DEVICE_MEMORY)
        return;
    count_size(sizes, cudaspy_size_class(bytes), 1, bytes);
    if (bytes > sizes->largest_granted_bytes && event->origin->kind == CUDASPY_KIND_LINEAR && !block->absent_bytes &&
        cudaspy_key_address(block->key) != totals->rescued_address)
        sizes->largest_granted_bytes = bytes;
}

void totals_freed(struct totals *totals, const struct block_event *event) {
    const struct account *account = &totals->accounts[event->block->origin];
    uint64_t bytes = event->block->bytes;
    if (event->is_implied)
        account->site->released++;
    else
        account->site->frees++;
    account->site->live_blocks--;
    account->site->live_bytes -= bytes;
    account->on_device->live_bytes -= bytes;
    totals->whole[account->memory].live_bytes -= bytes;
    if (account->adds_to_cache)
        resize_cache(account->sizes, bytes, 0);
}

static void add_counts(struct usage *total, const struct usage *part) {
    total->allocations += part->allocations;
    total->frees += part->frees;
    total->released += part->released;
    total->allocated_bytes += part->allocated_bytes;
    total->live_blocks += part->live_blocks;
}

void totals_record(struct totals *totals, const struct cudaspy_record *record) {
    if (record->type == CUDASPY_RESCUE) {
        totals->rescued_address = record->rescue.address;
    } else if (record->type == CUDASPY_CACHE) {
        struct device_totals *device = totals->devices[record->cache.device];
        resize_cache(&device->sizes, device->counted_cache_bytes, record->cache.reserved_bytes);
        device->counted_cache_bytes = record->cache.reserved_bytes;
    } else if (record->type == CUDASPY_FOLDED) {
        const struct cudaspy_folded *folded = &record->folded;
        const struct account *account = &totals->accounts[folded->origin];
        add_counts(account->site, &(struct usage){folded->blocks, excess(folded->blocks, folded->implied_frees),
                                                  folded->implied_frees, folded->bytes});
        if (account->memory == DEVICE_MEMORY)
            count_size(account->sizes, folded->size_class, folded->blocks, folded->bytes);
    }
}

void totals_finish(struct totals *totals) {
    for (size_t number = 0; number < totals->process->sites.count; number++) {
        const struct site *site = &totals->process->sites.items[number];
        if (totals->devices[site->device])
            add_counts(&totals->devices[site->device]->usage[site->memory], &totals->sites[number]);
        add_counts(&totals->whole[site->memory], &totals->sites[number]);
    }
}

const struct usage *totals_of_process(const struct totals *totals) {
    return totals->whole;
}

const struct usage *totals_of_device(const struct totals *totals, unsigned device) {
    return totals->devices[device]->usage;
}

const struct usage *totals_of_site(const struct totals *totals, size_t site) {
    return &totals->sites[site];
}

const struct sizes *totals_sizes(const struct totals *totals, unsigned device) {
    return &totals->devices[device]->sizes;
}

void totals_release(struct totals *totals) {
    for (unsigned device = 0; device < DEVICES_MAX; device++)
        memory_free(totals->devices[device]);
    memory_free(totals->accounts);
    memory_free(totals->sites);
    memory_free(totals);
}
