/* A run as the logs tell it: processes, their devices, the sites that allocated, and their failures.
 *
 * Each log is read twice. The survey learns the stacks and the failures; from those come the sites and the failure to
 * judge. The replay then keeps the live set, and stops to take a moment at each peak and failure. */
#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

#include "log/find.h"
#include "symbols/symbols.h"

enum { DEVICES_MAX = CUDASPY_NO_DEVICE + 1, SIZE_CLASSES = 65, SERIES_MAX = 10, OUT_OF_MEMORY = 2 };
#define UNKNOWN_BYTES UINT64_MAX

enum memory_class { DEVICE_MEMORY, TENSOR_MEMORY, HOST_MEMORY, IMPORTED_MEMORY, MEMORY_CLASSES };

struct usage {
    uint64_t allocations, frees;
    uint64_t released; /* blocks that ended without a call to free them */
    uint64_t allocated_bytes, live_bytes, live_blocks, peak_bytes;
};

/* How the number of a site's live blocks rose: the cycles of its first block, of its last two powers of two, and of its
 * highest. */
struct climb {
    uint64_t most_blocks, frees_before;
    uint32_t first_cycle, earlier_cycle, later_cycle, highest_cycle;
};

/* A line of the user's code, for one class of memory on one device. */
struct site {
    const char *label;
    const struct frame *frame; /* NULL if the stack has none to name */
    const char *owner_name;    /* "cuBLAS", "PyTorch" */
    enum owner owner;
    enum memory_class memory;
    unsigned device, stack, traits;
    bool uses_pool, uses_handles, is_managed;
    unsigned series; /* its band in the timeline; 0 for "the rest" */

    /* The rest is the replay's. */
    struct usage usage;
    uint32_t longest_lives[2];            /* in cycles, among its blocks that were freed */
    uint64_t growths;                     /* times that a block was freed after a larger one had replaced it */
    uint64_t drains, most_drained_blocks; /* times that it built up several blocks and freed them all */
    struct climb climb;                   /* since it last held nothing */
    uint64_t own_cycles;                  /* allocations by a thread that had itself freed something */
    uint64_t last_bytes, last_serial;
    uint32_t last_thread;
    uint32_t refused_cycle; /* of its first failure since it last got memory, if site_is_refused */
    uint64_t refused_serial;
};

struct origin {
    unsigned stack, site;
    uint8_t kind, device, flags, memory;
    const char *call;        /* as the program made it */
    const char *driver_call; /* NULL if it never reached the driver */
    uint64_t first_bytes;
    bool has_size; /* it has asked for memory */
};

struct block {
    uint64_t key, bytes, serial;
    uint32_t origin, cycle, free_cycle, step;
};

/* Where a device's memory is, as far as the process's own calls account for it. */
struct footprint {
    uint64_t block_bytes; /* as requested, less what a fallback put elsewhere; no managed memory */
    uint64_t rounding_bytes, trapped_bytes, idle_pool_bytes;
    uint64_t managed_bytes, absent_bytes;
};

/* What a site held at a moment, and how it came to. */
struct holding {
    const struct site *site;
    unsigned stack; /* the one with the most bytes */
    uint64_t bytes, blocks, frees;
    uint64_t rounding_bytes, trapped_bytes; /* its share of pages' waste; for tensors, of idle space in segments */
    /* Blocks far older than any that the site has freed, and how many cycles they were born in. */
    uint64_t kept_bytes, kept_blocks, kept_cycles, kept_free_cycles, kept_steps;
    uint64_t kept_span_cycles; /* from the first of them to the last */
    unsigned busiest_stack;    /* the one with the most blocks */
    bool still_rising;
    bool is_backlog; /* its blocks are freed, but steadily more slowly than they are made */
    bool stacks_repeat, named_as_load, was_refused;
    uint64_t oldest_bytes, newest_bytes, growths, drains, most_drained_blocks, own_cycles;
};

struct segment {
    uint64_t address, bytes, live_bytes;
    bool is_mapping;
};

/* One device of one process at one instant. */
struct moment {
    uint64_t time_us;
    const struct device *device;
    uint64_t free_bytes, total_bytes;
    bool free_is_measured;
    struct footprint footprint;
    unsigned contexts, context_origin; /* the latter made the newest */
    int64_t code_bytes;
    uint64_t stack_bytes; /* for each resident thread; 0 while it is the default */
    const char *stack_kernel;
    unsigned stack_origin;
    uint64_t release_threshold; /* the largest among the pools */
    uint64_t idle_graph_bytes;
    /* Other threads' calls that the log and the driver's figure may have seen in different orders. */
    uint64_t in_flight_bytes, just_freed_bytes;
    bool has_holdings;              /* false for some of thousands of failures, and for those folded away */
    ARRAY(struct holding) holdings; /* largest first */
    /* PyTorch's cache, when its tensors are seen. */
    uint64_t cache_bytes, tensor_bytes, idle_segment_bytes, pinned_idle_bytes;
    /* From MODEL_BLOCKS on, by address. */
    ARRAY(struct block) blocks;
    ARRAY(struct segment) segments;
};

struct holder {
    uint64_t pid, bytes, flags, age_s, other_cards;
    const char *user, *name;
};

struct snapshot {
    struct cudaspy_snapshot limits;
    ARRAY(struct holder) holders;
    ARRAY(struct cudaspy_card) cards;
};

enum outcome { OUTCOME_FATAL, OUTCOME_RECOVERED, OUTCOME_RESCUED };
extern const char *const outcome_names[];

struct failure {
    uint64_t ordinal, time_us;
    uint32_t thread;
    unsigned origin, result;
    enum cudaspy_failure_cause cause;
    uint64_t bytes, stack_bytes;
    const char *kernel;
    uint64_t count; /* more than 1 when it stands for others like it */
    bool folded;
    enum outcome outcome;
    size_t episode;         /* the index of the first failure of its episode */
    bool driver_refused;    /* in its episode */
    bool retried;           /* as against recovered by carrying on without it */
    bool settled_for_less;  /* its line then got another size, which may be a retry or the next buffer */
    bool granted_elsewhere; /* another thread then got that size */
    bool launched_after;
    uint64_t freed_by_others_bytes;  /* at most, net, soon afterwards; for the judged failure only */
    uint64_t reading_bytes;          /* the free memory that its thread had just read, or UNKNOWN_BYTES */
    uint64_t old_reading_bytes;      /* that it read last, however long ago; or 0 */
    const struct snapshot *snapshot; /* its own, or the last before it */
    bool has_rescue;
    struct cudaspy_rescue rescue;
    struct moment moment;
};

/* The fullest instant of a slice of time. */
struct point {
    bool reached;
    uint64_t live_bytes, tensor_bytes, free_bytes;
    struct footprint footprint;
    uint64_t most_live_bytes; /* in the whole slice, which differs when tensors choose the instant */
    uint64_t *series_bytes;   /* only in a detailed model */
};

/* A reading of free memory, and the request that followed it. */
struct step {
    uint64_t free_bytes, requested_bytes;
    bool failed;
};

struct device {
    unsigned number;
    const char *name, *uuid, *bus_id;
    uint64_t total_bytes, resident_threads;
    bool integrated, used, has_tensors;
    uint64_t peak_ordinal; /* of the last PEAK record; tensors' where there are any */

    struct usage usage[MEMORY_CLASSES];
    uint64_t histogram_blocks[SIZE_CLASSES], histogram_bytes[SIZE_CLASSES];
    uint64_t peak_time_us, cache_bytes, peak_cache_bytes;
    uint64_t largest_granted_bytes, peak_trapped_bytes;
    uint64_t readings;
    ARRAY(struct step) steps; /* the last few */
    uint64_t step_count;
    struct moment peak, end;
    struct moment witness; /* when another process failed, if `total_bytes` is set */
    ARRAY(struct point) timeline;
    const struct site *series[SERIES_MAX];
};

struct phase {
    const char *name;
    uint64_t visits, peak_bytes, peak_tensor_bytes;
};

struct mark {
    uint64_t time_us;
    const char *name;
};

struct setting {
    const char *name, *value;
};

enum ending { ENDED_EXIT, ENDED_ABRUPT, ENDED_RUNNING };
extern const char *const ending_names[];

/* Stacks are paths in a tree of frames. Every numbered array has an unused item 0. */
struct node {
    uint32_t frame, parent;
};

struct process {
    const struct log *log;
    uint64_t pid, start_unix_us, duration_us;
    const char *program, *script, *host, *rank;
    enum ending ended;
    int exit_status;
    bool driver_started, damaged;
    uint64_t record_count, folded_until_us;
    unsigned crash_result; /* the error that told of a crashed kernel, or 0 */
    uint64_t crash_ordinal;
    text_list notes;
    ARRAY(struct setting) settings;

    ARRAY(struct location *) frames;
    ARRAY(struct node) nodes;
    ARRAY(uint32_t) stacks;
    ARRAY(struct origin) origins;
    ARRAY(struct site) sites;
    ARRAY(struct failure) failures;
    uint64_t failure_count;
    struct failure *judged; /* the failure that matters most, or NULL */

    struct usage usage[MEMORY_CLASSES];
    struct device *devices[DEVICES_MAX];
    ARRAY(struct phase) phases;
    ARRAY(struct mark) marks;
    uint64_t peak_rescued_host_bytes;
};

struct model {
    struct found_logs found;
    struct symbols symbols;
    ARRAY(struct process) processes;
    struct process *judged; /* the process whose failure came first, or NULL */
    text_list notes;
};

enum model_depth {
    MODEL_NAMES,  /* the survey and the sites alone */
    MODEL_TOTALS, /* a replay that finds no holdings */
    MODEL_SUMMARY,
    MODEL_BLOCKS,   /* also the blocks at each peak, end and judged failure */
    MODEL_DETAILED, /* also a fine timeline by site, which takes a second replay */
};

/* Takes over `found`. */
struct model *model_build(const struct found_logs *found, enum model_depth depth);

/* Closes the logs. The rest goes with memory_free_all. */
void model_release(struct model *model);

struct device *process_device(struct process *process, uint64_t number);

#define EACH_DEVICE(process, each)                                            \
    for (struct device *const *each##_slot = (process)->devices, *each;       \
         each##_slot < (process)->devices + CUDASPY_NO_DEVICE; each##_slot++) \
        if ((each = *each##_slot) != NULL && each->used)

/* NULL if it was not set. */
const char *process_setting(const struct process *process, const char *name);

/* "train.py" for a script, else the program. */
const char *process_name(const struct process *process);

const struct origin *failure_origin(const struct process *process, const struct failure *failure);
const struct site *failure_site(const struct process *process, const struct failure *failure);

/* Whether it is a want of memory, as against a bad argument or a missing driver. */
bool failure_is_shortage(const struct failure *failure);

const struct holding *moment_holding(const struct moment *moment, const struct site *site);

/* By site number; the caller frees it. */
uint64_t *sites_bytes_at_peak(const struct process *process);

/* Whether the site holds GPU memory worth listing: where tensors are seen, they stand for the segments that hold them.
 */
static inline bool site_is_shown(const struct site *site, const struct device *device) {
    return site->memory == TENSOR_MEMORY ||
           (site->memory == DEVICE_MEMORY && !(site->owner == OWNER_PYTORCH && device->has_tensors));
}

static inline bool process_exited_well(const struct process *process) {
    return process->ended == ENDED_EXIT && process->exit_status == 0;
}

static inline bool site_is_refused(const struct site *site) {
    return site->refused_serial > site->last_serial;
}

static inline bool holding_is_shown(const struct moment *moment, const struct holding *holding) {
    return site_is_shown(holding->site, moment->device);
}

static inline uint64_t timeline_slice_us(const struct process *process, const struct device *device) {
    return process->duration_us / max_of(device->timeline.count, 1) + 1;
}

static inline bool failure_is_injected(const struct failure *failure) {
    return failure->cause == CUDASPY_BY_LIMIT || failure->cause == CUDASPY_BY_FAIL;
}

static inline uint64_t footprint_bytes(const struct footprint *footprint) {
    return footprint->block_bytes + footprint->rounding_bytes + footprint->trapped_bytes + footprint->idle_pool_bytes;
}

/* Whether a request is the whole of a reading of free memory. Near the last few pages, any is close by chance. */
static inline bool is_all_of(uint64_t bytes, uint64_t reading_bytes) {
    if (reading_bytes < 64 * MIB)
        return bytes && bytes == reading_bytes;
    return bytes <= round_up(reading_bytes, GPU_PAGE_BYTES) && excess(reading_bytes, bytes) <= 2 * GPU_PAGE_BYTES;
}

/* What the driver gives at most when this much is free. */
static inline uint64_t largest_block_bytes(uint64_t free_bytes) {
    return excess(free_bytes / GPU_PAGE_BYTES * GPU_PAGE_BYTES, GPU_PAGE_BYTES);
}

#endif
