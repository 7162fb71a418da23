/* What a process holds at one point of its replay. */
#ifndef MODEL_STATE_H
#define MODEL_STATE_H

#include "model/changes.h"
#include "model/pages.h"

enum { RECENT_THREADS = 64 };

struct pool_state {
    uint64_t key, reserved_bytes, release_threshold;
};

struct device_state {
    struct pages pages;
    struct table pools;
    uint64_t resident_bytes[CUDASPY_KIND_COUNT];
    uint64_t array_rounding_bytes, absent_bytes, pool_reserved_bytes, graph_reserved_bytes;
    unsigned contexts, context_origin;
    int64_t code_bytes;
    uint64_t stack_bytes;
    const char *stack_kernel;
    unsigned stack_origin;
    /* The last reading, and what the last two found in use beyond the footprint. */
    bool sampled;
    uint64_t sample_us, free_bytes, total_bytes, rest_bytes[2];
    uint64_t series_bytes[SERIES_MAX];
};

/* By address. */
struct absence {
    uint64_t key, bytes;
};

struct mapping {
    uint64_t address, bytes, handle;
};

/* A thread's latest event, kept by its id modulo RECENT_THREADS. */
struct recent {
    uint32_t thread;
    unsigned device;
    uint64_t freed_bytes, time_us; /* 0 bytes unless that event was a free */
    uint64_t free_revision;        /* at its last free, of any kind */
    uint64_t reading_bytes;
    bool has_reading; /* and has allocated nothing since */
};

/* Where an origin's blocks are counted, looked up once. */
struct account {
    struct site *site;
    struct device *device;
    struct device_state *now;
    struct usage *device_usage, *process_usage;
    uint8_t kind, memory;
    bool implied, followed, in_forward;
};

struct state {
    struct process *process;
    struct account *accounts; /* by origin */
    struct table blocks, absences, mappings;
    struct device_state *devices[DEVICES_MAX];
    struct recent recent[RECENT_THREADS];
    const struct site *last_refused;
    uint64_t time_us, revision;
    /* A cycle starts at an allocation that follows a free or a launch; a free cycle only after a free; a step when a
     * tensor is made inside a neural network after one was made outside it. */
    uint32_t cycle, free_cycle, step;
    bool freed, launched, in_forward;
};

void state_start(struct state *state, struct process *process);

/* Tensors are what a PyTorch user can act on, so where there are any, peaks and the timeline follow them. */
static inline enum memory_class state_followed(const struct device *device) {
    return device->has_tensors ? TENSOR_MEMORY : DEVICE_MEMORY;
}

struct device_state *state_device(struct state *state, unsigned number);
struct footprint state_footprint(const struct device_state *device);

/* The part of a block that is on its device. */
uint64_t state_resident_bytes(const struct state *state, const struct block *block);

/* Free memory now, from the last readings and what has been allocated since; UNKNOWN_BYTES before the first. */
uint64_t state_free_bytes(const struct device_state *device);

void state_add(struct state *state, const struct change *change, uint64_t absent_bytes);

/* `block` is in state->blocks. `implied` is for one that ended without a call to free it. */
void state_remove(struct state *state, struct block *block, bool implied);

void state_refuse(struct state *state, struct site *site);
void state_sample(struct state *state, unsigned device, uint64_t free_bytes, uint64_t total_bytes);
void state_pool(struct state *state, const struct cudaspy_pool *record);
void state_call(struct state *state, const struct cudaspy_call *call);
void state_code(struct state *state, const struct cudaspy_code *code);
void state_folded(struct state *state, const struct cudaspy_folded *folded);

/* Once, at the end: fills in the counts of each device and of the process. */
void state_total(struct state *state);

void state_release(struct state *state);

#endif
