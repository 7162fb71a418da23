/* The simulated libcuda.so.1. It keeps accounts and moves bytes; only the kernels of kernels.h run. One lock covers
 * everything. */
#ifndef SIM_SIM_H
#define SIM_SIM_H

#include <cuda.h>
#include <stdlib.h>

#include "cards.h"
#include "census.h"

#define CONTEXT_BYTES (526 * MIB)
#define POOL_STEP_BYTES (32 * MIB)
enum { MULTIPROCESSORS = 132, THREADS_EACH = 2048, DEFAULT_STACK_BYTES = 1024, SIM_VERSION = 13000, ON_HOST = -1 };

struct CUctx_st {
    int device;
    bool active, primary;
    unsigned references, peers;
    size_t stack_bytes, heap_bytes;
    uint64_t code_bytes;
    unsigned flags;
    bool has_crashed; /* `touch` was launched on an address with no memory */
};

enum range_kind { LINEAR, MANAGED, PINNED, POOLED, GRAPHED, MAPPING };

/* Addresses that a copy may use. */
struct range {
    uint64_t address, bytes;
    enum range_kind kind;
    int device;
    CUcontext context;
    struct page *page;     /* if it shares one */
    CUmemoryPool pool;     /* POOLED */
    struct handle *handle; /* MAPPING */
    unsigned access;       /* MAPPING: a bit for each device */
    struct range *previous, *next;
};

extern struct sim_census census;

/* api.c */
enum needs { NEEDS_NOTHING, NEEDS_INIT, NEEDS_CONTEXT, BREAKS_CAPTURE = 4 };

struct api {
    const char *name;
    int version;
    bool per_thread;
    void *function;
};

CUresult sim_enter(const char *name, unsigned needs);
CUresult sim_leave(CUresult result);
/* Lets other threads in for a moment. */
void sim_pause(void);

#define SIM_EXPORT __attribute__((visibility("default")))
#define SIM_FUNCTION(id, symbol, name, version, per_thread, needs, parameters, call)     \
    SIM_EXPORT CUresult export_##id parameters __asm__(symbol);                          \
    CUresult export_##id parameters {                                                    \
        CUresult refusal = sim_enter(name, needs);                                       \
        return sim_leave(refusal ? refusal : (call));                                    \
    }                                                                                    \
    static const struct api api_##id = {name, version, per_thread, (void *)export_##id}; \
    static const struct api *const listed_##id __attribute__((used, section("sim_api"))) = &api_##id;

/* The symbol is name + suffix. `call` runs under the lock, once `needs` are met. */
#define API(name, suffix, version, needs, parameters, call) \
    SIM_FUNCTION(name##suffix, #name #suffix, #name, version, false, needs, parameters, call)
/* With a _ptsz twin. Both have a parameter `stream`. */
#define STREAM_API(name, suffix, version, needs, parameters, call)                                                    \
    SIM_FUNCTION(name##suffix, #name #suffix, #name, version, false, needs, parameters, call)                         \
    SIM_FUNCTION(name##suffix##_ptsz, #name #suffix "_ptsz", #name, (version) < 7000 ? 7000 : (version), true, needs, \
                 parameters, (stream = stream ? stream : CU_STREAM_PER_THREAD, call))

/* Stores through a pointer that may be NULL. */
#define ANSWER(out, value) ((out) ? (*(out) = (value), CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE)

#define ON_DEVICE(call) (device_exists(device) ? (call) : CUDA_ERROR_INVALID_DEVICE)

/* devices.c */
extern bool initialised;
bool device_exists(int device);
bool device_take(int device, uint64_t bytes);
/* If need be, after taking back the process's idle pools and graph memory. */
bool device_take_reclaiming(int device, uint64_t bytes);
void device_give(int device, uint64_t bytes);
/* CUDASPY_SIM_LARGEST */
bool device_allows_block(uint64_t bytes);
void devices_after_fork(void);

/* contexts.c */
CUcontext context_current(void);

/* ranges.c */
/* 2 MiB-aligned address space, backed lazily; 0 if the process may not have it. */
uint64_t space_take(uint64_t bytes, int protection);
void space_give(uint64_t address, uint64_t bytes);
/* Places and lists a range; only LINEAR ones are charged to their device. */
struct range *range_make(struct range wanted);
struct range *range_list(struct range range);
struct range *range_holding(uint64_t address);
void range_unlist(struct range *range);
void range_free(struct range *range);
void ranges_free_context(CUcontext context);

static inline bool ranges_overlap(uint64_t one, uint64_t one_bytes, uint64_t other, uint64_t other_bytes) {
    return one < other + other_bytes && other < one + one_bytes;
}

/* work.c */
struct work {
    void (*run)(const struct work *work, int device);
    bool (*touches)(const struct work *work, uint64_t address, uint64_t bytes); /* NULL if it touches no mapping */
    bool (*is_ready)(const struct work *work);                                  /* NULL if it always is */
    uint64_t words[4];
};

CUresult work_submit(CUstream stream, struct work work);
CUresult work_finish_stream(CUstream stream);
CUresult work_finish_context(CUcontext context);
/* Some pending work may run. */
void work_progress(void);
void work_check_unmapping(uint64_t address, uint64_t bytes);
void work_fault(const char *what, uint64_t address) __attribute__((noreturn));

/* kernels.c. False for a kernel that does nothing here. */
bool kernel_work(const char *name, void **values, struct work *work);

/* memory.c */
/* One block, or a run of mappings that the device may use. */
bool memory_is_usable(CUdeviceptr address, size_t bytes, int device);
struct work memory_copy_work(uint64_t to, uint64_t from, size_t bytes);
CUresult memory_free(CUdeviceptr address);
void arrays_free_context(CUcontext context);

/* pools.c */
void pool_returned(const struct range *range);
/* Each pool keeps its release threshold, or with `all` nothing. */
void pools_release_idle(bool all);

/* streams.c */
bool capture_forbids_unsafe_call(void);
CUgraph stream_capture(CUstream stream);
int stream_device(CUstream stream);
CUcontext stream_context(CUstream stream);
/* NULL for the legacy stream. */
CUstream stream_resolved(CUstream stream);
/* Returns whether there was any capture. */
bool capture_invalidate_all(void);

/* graphs.c */
CUgraph graph_new(void);
CUresult graph_add_allocation(CUgraph graph, int device, size_t bytes, CUdeviceptr *out);
CUresult graph_add_free(CUgraph graph, CUdeviceptr address);
/* `kernel` is NULL for a copy or a fill. */
CUresult graph_add_work(CUgraph graph, CUfunction kernel, struct work work);
CUresult graphs_trim(int device);
void graph_returned(const struct range *range);

/* vmm.c */
bool handle_is_on_host(const struct handle *handle);
/* Passes over the pages that were never written. */
void handle_copy(const struct handle *to, const struct handle *from);
bool handle_allows_rdma(const struct handle *handle);

#endif
