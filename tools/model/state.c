#include "model/state.h"

#include "symbols/demangle.h"

enum { DEFAULT_STACK_BYTES = 1024, DRAIN_BLOCKS_LEAST = 4 };

struct device_state *state_device(struct state *state, unsigned number) {
    return state->devices[number] ? state->devices[number] : (state->devices[number] = NEW(struct device_state));
}

void state_start(struct state *state, struct process *process) {
    *state = (struct state){process, memory_new(process->origins.count * sizeof *state->accounts)};
    for (uint32_t number = 1; number < process->origins.count; number++) {
        const struct origin *origin = &process->origins.items[number];
        struct site *site = &process->sites.items[origin->site];
        struct device *device = process->devices[origin->device];
        state->accounts[number] =
            (struct account){.site = site,
                             .device = device,
                             .now = state_device(state, origin->device),
                             .device_usage = &device->usage[origin->memory],
                             .process_usage = &process->usage[origin->memory],
                             .kind = origin->kind,
                             .memory = origin->memory,
                             .implied = origin->flags & CUDASPY_IMPLIED,
                             .followed = origin->memory == state_followed(device),
                             .in_forward = (site->traits & (TRAIT_IN_FORWARD | TRAIT_BACKWARD)) == TRAIT_IN_FORWARD};
    }
}

struct footprint state_footprint(const struct device_state *device) {
    const uint64_t *bytes = device->resident_bytes;
    return (struct footprint){.block_bytes = bytes[CUDASPY_KIND_LINEAR] + bytes[CUDASPY_KIND_VMM] +
                                             bytes[CUDASPY_KIND_ARRAY] + bytes[CUDASPY_KIND_POOL] +
                                             bytes[CUDASPY_KIND_GRAPH],
                              .rounding_bytes = excess(device->pages.footprint_bytes,
                                                       bytes[CUDASPY_KIND_LINEAR] + device->pages.trapped_bytes) +
                                                device->array_rounding_bytes,
                              .trapped_bytes = device->pages.trapped_bytes,
                              .idle_pool_bytes = excess(device->pool_reserved_bytes, bytes[CUDASPY_KIND_POOL]) +
                                                 excess(device->graph_reserved_bytes, bytes[CUDASPY_KIND_GRAPH]),
                              .managed_bytes = bytes[CUDASPY_KIND_MANAGED],
                              .absent_bytes = device->absent_bytes};
}

/* The smaller of two, because another thread's call may have been under way during one of them. */
uint64_t state_free_bytes(const struct device_state *device) {
    struct footprint footprint = state_footprint(device);
    uint64_t rest_bytes = min_of(device->rest_bytes[0], device->rest_bytes[1]);
    return device->sampled ? excess(device->total_bytes, footprint_bytes(&footprint) + rest_bytes) : UNKNOWN_BYTES;
}

void state_sample(struct state *state, unsigned number, uint64_t free_bytes, uint64_t total_bytes) {
    struct device_state *device = state_device(state, number);
    struct footprint footprint = state_footprint(device);
    device->total_bytes = min_of(total_bytes, ABSURD_BYTES);
    device->free_bytes = min_of(free_bytes, device->total_bytes);
    uint64_t rest_bytes = excess(device->total_bytes - device->free_bytes, footprint_bytes(&footprint));
    device->rest_bytes[1] = device->sampled ? device->rest_bytes[0] : rest_bytes;
    device->rest_bytes[0] = rest_bytes;
    device->sampled = true;
    device->sample_us = state->time_us;
}

uint64_t state_resident_bytes(const struct state *state, const struct block *block) {
    const struct absence *absence = TABLE_FIND(&state->absences, struct absence, block->key);
    return block->bytes - (absence ? absence->bytes : 0);
}

/* `sign` is 1 or -1. */
static inline void place(const struct account *account, uint64_t key, uint64_t resident_bytes, uint64_t sign) {
    struct device_state *device = account->now;
    device->resident_bytes[account->kind] += sign * resident_bytes;
    if (account->kind == CUDASPY_KIND_LINEAR && sign == 1)
        pages_add(&device->pages, cudaspy_key_address(key), resident_bytes);
    else if (account->kind == CUDASPY_KIND_LINEAR)
        pages_remove(&device->pages, cudaspy_key_address(key), resident_bytes);
    else if (account->kind == CUDASPY_KIND_ARRAY && resident_bytes > MIB)
        device->array_rounding_bytes += sign * (round_up(resident_bytes, GPU_PAGE_BYTES) - resident_bytes);
}

/* Only levels are kept for a device and a process as they change. state_total adds up the rest from the sites. */
static inline void raise_level(struct usage *usage, uint64_t change_bytes) {
    usage->live_bytes += change_bytes;
    usage->peak_bytes = max_of(usage->peak_bytes, usage->live_bytes);
}

static void add_counts(struct usage *total, const struct usage *part) {
    total->allocations += part->allocations;
    total->frees += part->frees;
    total->released += part->released;
    total->allocated_bytes += part->allocated_bytes;
    total->live_blocks += part->live_blocks;
}

void state_total(struct state *state) {
    struct process *process = state->process;
    ARRAY_EACH (process->sites, site)
        if (site->usage.allocations || site->usage.live_blocks) {
            add_counts(&process_device(process, site->device)->usage[site->memory], &site->usage);
            add_counts(&process->usage[site->memory], &site->usage);
        }
}

static void advance_cycles(struct state *state, const struct account *account) {
    state->cycle += state->freed | state->launched;
    state->free_cycle += state->freed;
    state->freed = state->launched = false;
    if (account->memory == TENSOR_MEMORY) {
        state->step += account->in_forward > state->in_forward;
        state->in_forward = account->in_forward;
    }
}

static __attribute__((noinline)) uint64_t end_absence(struct state *state, struct device_state *device, uint64_t key) {
    struct absence *absence = TABLE_FIND(&state->absences, struct absence, key);
    uint64_t bytes = absence ? absence->bytes : 0;
    if (absence)
        TABLE_REMOVE(&state->absences, absence);
    device->absent_bytes -= bytes;
    return bytes;
}

void state_remove(struct state *state, struct block *block, bool implied) {
    const struct account *account = &state->accounts[block->origin];
    struct site *site = account->site;
    uint64_t bytes = block->bytes, key = block->key;
    ++*(implied ? &site->usage.released : &site->usage.frees);
    site->usage.live_bytes -= bytes;
    account->device_usage->live_bytes -= bytes;
    account->process_usage->live_bytes -= bytes;
    if (--site->usage.live_blocks == 0) {
        site->drains += site->climb.most_blocks >= DRAIN_BLOCKS_LEAST;
        site->most_drained_blocks = max_of(site->most_drained_blocks, site->climb.most_blocks);
        site->climb.most_blocks = 0;
    }
    uint32_t life_cycles = state->cycle - block->cycle;
    if (life_cycles > site->longest_lives[1]) {
        site->longest_lives[1] = (uint32_t)min_of(life_cycles, site->longest_lives[0]);
        site->longest_lives[0] = (uint32_t)max_of(life_cycles, site->longest_lives[0]);
    }
    site->growths += (site->last_serial > block->serial) & (site->last_bytes > bytes);
    TABLE_REMOVE(&state->blocks, block);
    place(account, key, state->absences.count ? bytes - end_absence(state, account->now, key) : bytes, UINT64_MAX);
    state->freed = true;
    state->revision++;
}

/* Only a log that has lost records gives an address out twice. */
static __attribute__((cold, noinline)) struct block *replace(struct state *state, struct block *stale) {
    uint64_t key = stale->key;
    state_remove(state, stale, true);
    return TABLE_PUT(&state->blocks, struct block, key);
}

static inline void climb(struct site *site, uint32_t cycle) {
    struct climb *climb = &site->climb;
    uint64_t blocks = ++climb->most_blocks;
    climb->highest_cycle = cycle;
    if (blocks == 1) {
        climb->first_cycle = cycle;
        climb->frees_before = site->usage.frees;
    }
    if ((blocks & (blocks - 1)) == 0) {
        climb->earlier_cycle = climb->later_cycle;
        climb->later_cycle = cycle;
    }
}

void state_refuse(struct state *state, struct site *site) {
    if (!site_is_refused(site)) {
        site->refused_serial = site->last_serial + 1;
        site->refused_cycle = state->cycle;
    }
    state->last_refused = site;
}

void state_add(struct state *state, const struct change *change, uint64_t absent_bytes) {
    const struct account *account = &state->accounts[change->origin];
    struct site *site = account->site;
    uint64_t key = change->key, bytes = change->bytes;
    struct block *block = TABLE_PUT(&state->blocks, struct block, key);
    if (block->origin)
        block = replace(state, block);
    advance_cycles(state, account);
    site->last_bytes = bytes;
    site->last_serial = ++state->revision;
    *block =
        (struct block){key, bytes, site->last_serial, change->origin, state->cycle, state->free_cycle, state->step};
    if (absent_bytes) {
        TABLE_PUT(&state->absences, struct absence, key)->bytes = absent_bytes;
        account->now->absent_bytes += absent_bytes;
    }
    if (++site->usage.live_blocks > site->climb.most_blocks)
        climb(site, state->cycle);
    raise_level(&site->usage, bytes);
    raise_level(account->device_usage, bytes);
    raise_level(account->process_usage, bytes);
    place(account, key, bytes - absent_bytes, 1);
    if (change->type == CUDASPY_UNFREE) {
        site->usage.frees -= site->usage.frees > 0;
        return;
    }
    site->usage.allocations++;
    site->usage.allocated_bytes += bytes;
    if (account->memory == DEVICE_MEMORY) {
        account->device->histogram_blocks[cudaspy_size_class(bytes)]++;
        account->device->histogram_bytes[cudaspy_size_class(bytes)] += bytes;
    }
}

void state_folded(struct state *state, const struct cudaspy_folded *folded) {
    struct process *process = state->process;
    const struct origin *origin = &process->origins.items[folded->origin];
    add_counts(&process->sites.items[origin->site].usage,
               &(struct usage){folded->blocks, excess(folded->blocks, folded->implied_frees), folded->implied_frees,
                               folded->bytes});
    if (origin->memory == DEVICE_MEMORY) {
        process->devices[origin->device]->histogram_blocks[folded->size_class] += folded->blocks;
        process->devices[origin->device]->histogram_bytes[folded->size_class] += folded->bytes;
    }
}

void state_pool(struct state *state, const struct cudaspy_pool *record) {
    struct device_state *device = state_device(state, (unsigned)record->device);
    uint64_t reserved_bytes = min_of(record->reserved_bytes, ABSURD_BYTES);
    if (record->pool == 0) {
        device->graph_reserved_bytes = reserved_bytes;
        return;
    }
    struct pool_state *pool = TABLE_PUT(&device->pools, struct pool_state, record->pool);
    device->pool_reserved_bytes += reserved_bytes - pool->reserved_bytes;
    *pool = (struct pool_state){record->pool, reserved_bytes, record->release_threshold};
}

void state_call(struct state *state, const struct cudaspy_call *call) {
    struct device_state *device = state_device(state, state->process->origins.items[call->origin].device);
    if (call->effect == CUDASPY_CONTEXT_OPENED) {
        device->contexts++;
        device->context_origin = (unsigned)call->origin;
    }
    if (call->effect == CUDASPY_CONTEXT_CLOSED && device->contexts && --device->contexts == 0) {
        device->code_bytes = 0;
        device->stack_bytes = 0;
        device->sampled = false;
    }
    if (call->effect == CUDASPY_MAPPED && call->address)
        *TABLE_PUT(&state->mappings, struct mapping, call->address) =
            (struct mapping){call->address, min_of(call->bytes, ABSURD_BYTES), call->handle};
    struct mapping *mapping =
        call->effect == CUDASPY_UNMAPPED ? TABLE_FIND(&state->mappings, struct mapping, call->address) : NULL;
    if (mapping)
        TABLE_REMOVE(&state->mappings, mapping);
    state->revision++;
}

void state_code(struct state *state, const struct cudaspy_code *code) {
    unsigned number = state->process->origins.items[code->origin].device;
    struct device_state *device = state_device(state, number);
    uint64_t stack_bytes = excess(min_of(code->stack_bytes, MIB), DEFAULT_STACK_BYTES);
    int64_t stack_change_bytes = ((int64_t)stack_bytes - (int64_t)device->stack_bytes) *
                                 (int64_t)state->process->devices[number]->resident_threads;
    if (stack_bytes != device->stack_bytes) {
        device->stack_bytes = stack_bytes;
        device->stack_kernel = code->kernel.length ? demangle(text_clean(code->kernel)) : NULL;
        device->stack_origin = (unsigned)code->origin;
    }
    if (code->bytes && code->bytes + ABSURD_BYTES < 2 * ABSURD_BYTES &&
        llabs(device->code_bytes) < (int64_t)ABSURD_BYTES)
        device->code_bytes += (int64_t)code->bytes - stack_change_bytes;
    /* The sample that follows is to be believed by itself. */
    device->sampled = false;
}

void state_release(struct state *state) {
    for (unsigned number = 0; number < DEVICES_MAX; number++)
        if (state->devices[number]) {
            TABLE_CLEAR(&state->devices[number]->pages.partial, struct page);
            TABLE_CLEAR(&state->devices[number]->pools, struct pool_state);
            memory_free(state->devices[number]);
        }
    memory_free(state->accounts);
    TABLE_CLEAR(&state->blocks, struct block);
    TABLE_CLEAR(&state->absences, struct absence);
    TABLE_CLEAR(&state->mappings, struct mapping);
}
