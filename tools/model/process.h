/* One process as its log tells it. The survey fills in what the log defines; the members marked as results are set
 * once, when a replay ends, from what its consumers return. */
#ifndef MODEL_PROCESS_H
#define MODEL_PROCESS_H

#include "log/log.h"
#include "model/failure.h"
#include "model/history.h"
#include "model/loops.h"
#include "model/phases.h"
#include "model/readings.h"
#include "model/swapping.h"
#include "model/timeline.h"
#include "model/totals.h"
#include "symbols/symbols.h"

/* A line of the user's code, for one class of memory on one device. */
struct site {
    const char *label;
    const struct frame *frame; /* NULL if the stack has none to name */
    const char *owner_name;    /* "cuBLAS", "PyTorch" */
    enum owner owner;
    enum cudaspy_allocator_id allocator; /* whose tensors these are, or whose library asked the driver */
    bool is_segment;                     /* its blocks are what that allocator carves */
    enum memory_class memory;
    unsigned device, stack;
    bool uses_pool, uses_handles, is_managed, is_backward;
    const struct purpose *purpose; /* or NULL */
    /* Results. */
    struct usage usage;
    text_list block_labels; /* the first few */
};

/* One stack that makes one call. */
struct origin {
    unsigned stack, site;
    uint8_t kind, device, flags, memory;
    const char *call;        /* as the program made it */
    const char *driver_call; /* NULL if it never reached the driver */
    uint64_t first_bytes;
    uint64_t context;  /* see RELEASED in format.h */
    uint8_t allocator; /* as the log has it */
    bool has_size;     /* it has asked for memory */
    /* See places.h. */
    uint8_t activity;
    unsigned traits;
    uint64_t place;
};

struct device {
    unsigned number;
    const char *name, *uuid, *bus_id;
    uint64_t total_bytes, resident_threads;
    bool integrated, used, has_tensors;
    bool sees[CUDASPY_ALLOCATOR_COUNT]; /* whose tensors those are */
    uint64_t peak_ordinal;              /* of the last PEAK record; tensors' where there are any */
    /* Results. */
    struct usage usage[MEMORY_CLASSES];
    struct sizes sizes;
    struct device_readings readings;
    uint64_t peak_trapped_bytes;
    struct moment peak, end;
    struct moment at_other_failure; /* when another process failed, if `total_bytes` is set */
    point_list timeline;
    struct device_history history;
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
    bool driver_started, damaged, has_python;
    uint64_t record_count, folded_until_us;
    unsigned crash_result; /* the error that told of a crashed kernel, or 0 */
    uint64_t crash_ordinal;
    text_list notes;
    const char *unseen_because[CUDASPY_ALLOCATOR_COUNT]; /* why an adapter left its allocator alone, or NULL */
    ARRAY(struct setting) settings;

    ARRAY(struct location *) frames;
    ARRAY(struct node) nodes;
    ARRAY(uint32_t) stacks;
    ARRAY(struct origin) origins;
    ARRAY(struct site) sites;
    struct device *devices[DEVICES_MAX];
    size_t history_slices; /* how finely a replay follows it, or 0 if it keeps no history */

    /* Results. */
    failure_list failures;
    uint64_t failure_count;
    struct failure *judged; /* the failure that matters most, or NULL */
    struct usage usage[MEMORY_CLASSES];
    ARRAY(struct label *) labels;
    phase_list phases;
    mark_list marks;
    struct loop loop;
    uint64_t peak_rescued_host_bytes;
    struct swapping swapping;
};

struct device *process_device(struct process *process, uint64_t number);

#define EACH_DEVICE(process, each)                                            \
    for (struct device *const *each##_slot = (process)->devices, *each;       \
         each##_slot < (process)->devices + CUDASPY_NO_DEVICE; each##_slot++) \
        if ((each = *each##_slot) != NULL && each->used)

/* The highest of its devices' peaks, of tensors where there are any. Parts on the host count. */
uint64_t process_followed_peak_bytes(const struct process *process);

/* NULL if it was not set. */
const char *process_setting(const struct process *process, const char *name);

/* "train.py" for a script, else the program. */
const char *process_name(const struct process *process);

/* By site number; the caller frees it. */
uint64_t *sites_bytes_at_peak(const struct process *process);

/* `count` includes the unused origin 0. */
static inline bool origin_exists(uint64_t number, size_t count) {
    return number - 1 < count - 1;
}

static inline const struct origin *failure_origin(const struct process *process, const struct failure *failure) {
    return &process->origins.items[failure->origin];
}

static inline const struct site *origin_site(const struct process *process, const struct origin *origin) {
    return &process->sites.items[origin->site];
}

static inline const struct site *failure_site(const struct process *process, const struct failure *failure) {
    return origin_site(process, failure_origin(process, failure));
}

static inline bool site_is_cache(const struct site *site, const struct device *device) {
    return site->is_segment && device->sees[site->allocator];
}

/* Whether the site holds GPU memory worth listing. Where tensors are seen, they are listed and their segments are
 * not. */
static inline bool site_is_shown(const struct site *site, const struct device *device) {
    return site->memory == TENSOR_MEMORY || (site->memory == DEVICE_MEMORY && !site_is_cache(site, device));
}

/* Whether its blocks are an allocator's that the program uses whole, such as Kokkos's Views. */
static inline bool site_is_unpooled(const struct site *site) {
    return allocator_is(site->allocator, ALLOCATOR_HAS_NO_POOL);
}

static inline bool site_purpose_is(const struct site *site, enum purpose_trait trait) {
    return site->purpose && site->purpose->traits & trait;
}

/* "tensor", "View" or "block". */
static inline const char *site_noun(const struct site *site) {
    bool is_allocators = site->memory == TENSOR_MEMORY || site_is_unpooled(site);
    return allocators[is_allocators ? site->allocator : CUDASPY_NO_ALLOCATOR].block_noun;
}

static inline bool origin_is_shown(const struct process *process, const struct origin *origin) {
    return origin->site && site_is_shown(origin_site(process, origin), process->devices[origin->device]);
}

static inline bool group_is_shown(const struct moment *moment, const struct group *group) {
    return site_is_shown(group->site, moment->device);
}

/* Tensors are what a framework's user can act on, so where there are any, peaks and the timeline follow them. */
static inline enum memory_class device_followed_memory(const struct device *device) {
    return device->has_tensors ? TENSOR_MEMORY : DEVICE_MEMORY;
}

static inline bool process_exited_well(const struct process *process) {
    return process->ended == ENDED_EXIT && process->exit_status == 0;
}

static inline bool process_ended_badly(const struct process *process) {
    return process->ended != ENDED_RUNNING && !process_exited_well(process);
}

static inline uint64_t timeline_slice_us(const struct process *process, const struct device *device) {
    return process->duration_us / max_of(device->timeline.count, 1) + 1;
}

#endif
