#include "record/blocks.h"

#include "common/units.h"
#include "record/contexts.h"
#include "record/log.h"
#include "record/ranges.h"
#include "system/hot.h"

struct level {
    uint64_t live_bytes, peak_bytes;
};

/* The context that has a number now. The blocks of earlier ones have ended, but stay in the table until they
 * are met, or swept out by later allocations. */
struct context_entry {
    uint64_t generation, device_bytes;
    unsigned device;
};

enum { SWEPT_SLOTS_FOR_EACH_BLOCK = 8 };

static _Alignas(64) struct context_entry context_entries[CONTEXT_NUMBERS];

static HOT_WRITTEN _Alignas(64) struct {
    struct table live;
    uint64_t revision;
    bool freed_since_allocation;
    uint32_t slots_to_sweep;
    struct level levels[CUDASPY_NO_DEVICE + 1][2]; /* device memory, tensors */
} state;

/* Since they were last logged. Threads may lose each other's counts, which is cheaper than an atomic addition. */
static HOT_WRITTEN _Atomic uint64_t launches, launches_to_log;
enum { SUSTAINED_LAUNCHES = 4 * CUDASPY_LAUNCH_BATCH };

/* Launches are usually logged with the next allocation. With none, they are logged each time that their number doubles,
 * so that a loop which allocates nothing shows while it runs. */
static HOT_WRITTEN _Atomic uint64_t pulse_launches = CUDASPY_LAUNCH_BATCH;

static void log_launches(void) {
    atomic_store_explicit(&pulse_launches, CUDASPY_LAUNCH_BATCH, memory_order_relaxed);
    uint64_t count = atomic_load_explicit(&launches, memory_order_relaxed);
    atomic_store_explicit(&launches, 0, memory_order_relaxed);
    /* After a free, the next allocation starts a cycle anyway. */
    if (count >= CUDASPY_LAUNCH_BATCH || (count > 0 && (!state.freed_since_allocation || launches_to_log)))
        log_write_work((struct cudaspy_work){CUDASPY_WORK_LAUNCHED, count / CUDASPY_LAUNCH_BATCH});
}

void blocks_log_launches(void) {
    if (atomic_load_explicit(&launches, memory_order_relaxed) >= CUDASPY_LAUNCH_BATCH)
        log_launches();
}

static struct level *level_of(const struct block *block) {
    bool tensor = block->kind == CUDASPY_KIND_TENSOR;
    return tensor || cudaspy_kind_on_device(block->kind) ? &state.levels[block->device][tensor] : NULL;
}

static NOINLINE void log_peak(struct level *level, unsigned device, bool of_tensors) {
    level->peak_bytes = level->live_bytes;
    log_write(&(struct cudaspy_record){CUDASPY_PEAK, .peak = {device, of_tensors, level->peak_bytes}});
}

static inline void lower(struct level *level, unsigned device, bool of_tensors, uint64_t bytes) {
    if (UNLIKELY(level->live_bytes > level->peak_bytes))
        log_peak(level, device, of_tensors);
    level->live_bytes = excess(level->live_bytes, bytes);
}

static inline void log_end(const struct origin *caller, const struct block *block) {
    struct level *level = level_of(block);
    if (level)
        lower(level, block->device, block->kind == CUDASPY_KIND_TENSOR, block->bytes);
    struct origin origin = {caller->call, caller->via, NULL, block->kind, block->device, caller->flags};
    uint32_t number = record_stackless(&origin);
    if (number)
        log_write_free((struct cudaspy_free){number, cudaspy_key_address(block->key)});
    else
        log_lose();
    state.freed_since_allocation = true;
}

static inline bool is_live(const struct block *block) {
    return block->generation == context_entries[block->context].generation;
}

static inline struct block *find_live(uint64_t key) {
    struct block *block = TABLE_FIND(&state.live, struct block, key);
    return block && is_live(block) ? block : NULL;
}

static inline void end(const struct origin *caller, struct block *block) {
    log_end(caller, block);
    if (cudaspy_kind_on_device(block->kind))
        context_entries[block->context].device_bytes -= block->bytes;
    state.revision += block->kind != CUDASPY_KIND_TENSOR;
    TABLE_REMOVE(&state.live, block);
}

/* From the last slot down, so that an entry which moves into a hole has been seen already. */
static NOINLINE void sweep_some(void) {
    for (unsigned count = 0; count < SWEPT_SLOTS_FOR_EACH_BLOCK && state.slots_to_sweep > 0; count++) {
        struct block *block = TABLE_SLOT(&state.live, struct block, --state.slots_to_sweep);
        if (block && block->key && !is_live(block))
            TABLE_REMOVE(&state.live, block);
    }
}

/* The address has been given out again, so its block ended without our seeing it. */
static COLD struct block *replace(struct block *stale) {
    uint64_t key = stale->key;
    end(&(struct origin){.call = "(reused)", .flags = CUDASPY_IMPLIED}, stale);
    return TABLE_INSERT(&state.live, struct block, key);
}

static inline uint64_t log_begin(const struct block *block, enum cudaspy_record_type type, uint64_t absent_bytes) {
    if (atomic_load_explicit(&launches, memory_order_relaxed))
        log_launches();
    if (UNLIKELY(atomic_load_explicit(&ranges_have_changed, memory_order_relaxed)))
        record_ranges();
    struct level *level = level_of(block);
    if (level)
        level->live_bytes += block->bytes;
    state.freed_since_allocation = false;
    struct cudaspy_alloc fields = {block->origin, cudaspy_key_address(block->key), block->bytes, absent_bytes};
    if (type == CUDASPY_ALLOC)
        return log_write_alloc(fields);
    log_write(&(struct cudaspy_record){type, .alloc = fields});
    return 0;
}

static inline uint64_t begin(const struct block *block, enum cudaspy_record_type type, uint64_t absent_bytes) {
    if (UNLIKELY(state.slots_to_sweep))
        sweep_some();
    struct block *entry = block->origin ? TABLE_INSERT(&state.live, struct block, block->key) : NULL;
    if (entry && entry->origin && is_live(entry))
        entry = replace(entry);
    if (!entry) {
        log_lose();
        return 0;
    }
    struct context_entry *context_entry = &context_entries[block->context];
    *entry = *block;
    entry->generation = context_entry->generation;
    if (cudaspy_kind_on_device(block->kind)) {
        context_entry->device_bytes += block->bytes;
        context_entry->device = block->device;
    }
    state.revision += block->kind != CUDASPY_KIND_TENSOR;
    return log_begin(block, type, absent_bytes);
}

static struct block tensor_block(const struct origin *origin, uint64_t address, uint64_t bytes, uint32_t number) {
    return (struct block){cudaspy_block_key(CUDASPY_KIND_TENSOR, address), bytes, number, CUDASPY_KIND_TENSOR,
                          origin->device};
}

void blocks_add_tensor(const struct origin *origin, uint64_t address, uint64_t bytes) {
    struct block block = tensor_block(origin, address, bytes, record_lock_for(origin));
    if (UNLIKELY(!block.origin))
        log_lose();
    else
        log_begin(&block, CUDASPY_ALLOC, 0);
    record_unlock();
}

void blocks_remove_tensor(const struct origin *origin, uint64_t address, uint64_t bytes) {
    struct block block = tensor_block(origin, address, bytes, 0);
    record_lock();
    log_end(origin, &block);
    record_unlock();
}

HOT uint64_t blocks_add(const struct origin *origin, uint64_t address, uint64_t bytes, uint64_t absent_bytes) {
    uint64_t key = cudaspy_block_key(origin->kind, address);
    TABLE_PREFETCH(&state.live, struct block, key);
    struct block block = {key, bytes, record_lock_for(origin), origin->kind, origin->device, origin->context};
    uint64_t time_us = begin(&block, CUDASPY_ALLOC, absent_bytes);
    record_unlock();
    return time_us;
}

void blocks_add_numbered(const struct block *block) {
    record_lock();
    begin(block, CUDASPY_ALLOC, 0);
    record_unlock();
}

HOT bool blocks_remove(const struct origin *origin, uint64_t address, struct block *removed) {
    if (!record_started())
        return false;
    uint64_t key = cudaspy_block_key(origin->kind, address);
    TABLE_PREFETCH(&state.live, struct block, key);
    record_lock();
    struct block *block = find_live(key);
    if (block && removed)
        *removed = *block;
    if (block)
        end(origin, block);
    record_unlock();
    return block != NULL;
}

bool blocks_find(enum cudaspy_kind kind, uint64_t address, struct block *found) {
    record_lock();
    const struct block *block = find_live(cudaspy_block_key(kind, address));
    if (block)
        *found = *block;
    record_unlock();
    return block != NULL;
}

COLD void blocks_restore(const struct block *removed) {
    record_lock();
    begin(removed, CUDASPY_UNFREE, 0);
    record_unlock();
}

static void release(const struct origin *caller, uint16_t context) {
    struct context_entry *context_entry = &context_entries[context];
    if (context_entry->device_bytes)
        lower(&state.levels[context_entry->device][false], context_entry->device, false, context_entry->device_bytes);
    *context_entry = (struct context_entry){.generation = context_entry->generation + 1};
    contexts_free_number(context);
    struct origin origin = {caller->call, caller->via, .device = caller->device, .flags = CUDASPY_IMPLIED};
    uint32_t number = record_stackless(&origin);
    if (number)
        log_write(&(struct cudaspy_record){CUDASPY_RELEASED, .released = {number, context}});
    else
        log_lose();
    state.freed_since_allocation = true;
    state.revision++;
    if (!state.slots_to_sweep)
        state.slots_to_sweep = (uint32_t)(state.live.capacity + state.live.capacity / 2);
}

void blocks_remove_context(const struct origin *origin, const void *context) {
    record_lock();
    uint16_t number = contexts_find(context);
    if (number)
        release(origin, number);
    record_unlock();
}

static COLD void log_launches_until(uint64_t next_count) {
    record_lock();
    log_launches();
    launches_to_log = next_count;
    record_unlock();
}

static COLD void log_pulse(uint64_t count) {
    record_lock();
    log_launches();
    pulse_launches = 2 * count;
    record_unlock();
}

void blocks_note_launch(void) {
    uint64_t count = atomic_load_explicit(&launches, memory_order_relaxed) + 1;
    atomic_store_explicit(&launches, count, memory_order_relaxed);
    if (count == atomic_load_explicit(&launches_to_log, memory_order_relaxed))
        log_launches_until(count == 1 ? SUSTAINED_LAUNCHES : 0);
    else if (count == atomic_load_explicit(&pulse_launches, memory_order_relaxed) && !launches_to_log)
        log_pulse(count);
}

void blocks_watch_launches(void) {
    log_launches_until(1);
}

uint64_t blocks_revision(void) {
    record_lock();
    uint64_t revision = state.revision;
    record_unlock();
    return revision;
}

void blocks_forget(void) {
    memset(context_entries, 0, sizeof context_entries);
    memset(&state, 0, sizeof state);
}
