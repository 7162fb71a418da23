/* The swap fallback: large allocations lie in chunks, which move to the device before the launch that names them.
 *
 * These functions take the chunks' lock and call the driver, so do not hold the recorder's. */
#ifndef SWAP_SWAP_H
#define SWAP_SWAP_H

#include "system/driver.h"

extern atomic_bool swap_was_chosen;

/* All that swap costs when it is off. */
static inline bool swap_is_on(void) {
    return atomic_load_explicit(&swap_was_chosen, memory_order_relaxed);
}

/* gate.c. Turns swap on, if the options ask for it and the driver can do it. */
void swap_context_opened(CUcontext context, unsigned device);
void swap_context_closing(CUcontext context);
bool swap_is_supported(void);
void swap_code_unloading(void);

/* Every call that may give a GPU work, or that looks an address up, is made between one of these and swap_leave, and
 * nothing moves meanwhile. If one returns an error, that is the call's result. */
CUresult swap_enter(void);
CUresult swap_enter_launch(CUfunction kernel, void **values, void **extra);
CUresult swap_enter_graph(CUgraphExec graph);
void swap_leave(void);

/* These move chunks off the device, for memory that only the driver can give: until so much is free, or to free so much
 * more. False if that is hopeless. */
bool swap_make_room(unsigned device, uint64_t bytes);
bool swap_give_back(unsigned device, uint64_t bytes);

void swap_graph_instantiated(CUgraphExec graph, const CUgraphNode *nodes, size_t count);
void swap_graph_destroying(CUgraphExec graph);

/* allocations.c */
struct swap_request {
    uint64_t bytes;
    const CUmemAllocationProp *properties; /* of a handle; NULL for linear memory */
    unsigned device;
    bool may_use_host;
};

struct swap_grant {
    const char *refusal; /* NULL on success */
    uint64_t address;    /* or a handle, which only the functions below know */
    uint64_t absent_bytes;
};

/* The refusal of a request that needs the host and may not use it. */
extern const char swap_card_is_full[];

struct swap_grant swap_allocate(const struct swap_request *request);

/* Whether an allocator that reports its tensors should be refused, so that it frees its cache and asks again. */
bool swap_wants_cache_freed(unsigned device, uint64_t bytes);

/* For linear memory on which no work is pending. */
void swap_free(uint64_t address);

/* Waits for the context's work first, and returns that work's error. During a capture the memory goes later. */
CUresult swap_free_when_done(uint64_t address, CUcontext context);

bool swap_owns_handle(CUmemGenericAllocationHandle handle);
CUresult swap_release(CUmemGenericAllocationHandle handle);
CUresult swap_map(uint64_t address, uint64_t bytes, uint64_t offset, CUmemGenericAllocationHandle handle);

/* The program's ranges can mix our handles with the driver's. These pass the latter's parts on to the driver. */
CUresult swap_unmap(CUresult (*real)(CUdeviceptr, size_t), uint64_t address, uint64_t bytes);
CUresult swap_set_access(CUresult (*real)(CUdeviceptr, size_t, const CUmemAccessDesc *, size_t), uint64_t address,
                         uint64_t bytes, const CUmemAccessDesc *access, size_t count);

/* These only tell swap what to move. An allocator need not report everything. */
void swap_tensor_made(uint64_t address, uint64_t bytes);
void swap_tensor_freed(uint64_t address);

/* `peer` has been given access to `owner`'s memory. */
void swap_share(unsigned owner, unsigned peer);

/* Something outside the process is about to be given this memory, so the allocations that it overlaps never move again.
 * They are first put on the device, in frames that can be shared. False if that could not be done. */
bool swap_fix(uint64_t address, uint64_t bytes);

/* The same for a handle of ours. Gives the driver's handle that now stands behind it, or 0. */
CUmemGenericAllocationHandle swap_fix_handle(CUmemGenericAllocationHandle handle);

#endif
