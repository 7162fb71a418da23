/* Stream-ordered allocation. In a stream that is being captured it makes a graph's node, and no block yet. */
#include "fallback/release.h"
#include "hooks/families.h"
#include "memory/captures.h"
#include "record/devices.h"
#include "record/options.h"
#include "record/pools.h"

/* Asking a pool its size costs a fifth of a small allocation, so a burst of those asks only now and then. */
enum { REFRESH_INTERVAL_US = 200 };
#define REFRESH_ALWAYS_BYTES MIB

/* While a process has used one device, every stream is on it. */
enum { NONE_YET = -1, SEVERAL = -2 };
static HOT_READ atomic_int only_device = NONE_YET;

void pool_note_device(unsigned device) {
    int before = NONE_YET;
    if (!atomic_compare_exchange_strong(&only_device, &before, (int)device) && before != (int)device)
        only_device = SEVERAL;
}

/* Not cuStreamGetDevice, which invalidates a capture. */
static unsigned device_of(CUstream stream) {
    int only = atomic_load_explicit(&only_device, memory_order_relaxed);
    if (only >= 0)
        return (unsigned)only;
    CUcontext context = NULL;
    unsigned device = CUDASPY_NO_DEVICE;
    if (stream && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD &&
        driver.stream_context(stream, &context) == CUDA_SUCCESS)
        device = context_device(context);
    return device != CUDASPY_NO_DEVICE ? device : driver_current_device();
}

struct attempt pool_allocating(struct hook_call *call, CUmemoryPool pool, uint64_t bytes, CUstream stream) {
    hook_start();
    stream = hook_explicit_stream(call, stream);
    struct pool *known = pool ? pools_find(pool) : NULL;
    bool captured = captures_include(stream);
    enum cudaspy_kind kind = known ? pools_kind(known) : CUDASPY_KIND_POOL;
    /* A managed block counts on the device that asked for it, as one from cuMemAllocManaged does. */
    unsigned device;
    if (known && kind != CUDASPY_KIND_MANAGED)
        device = pools_device(known);
    else
        device = captured ? driver_current_device() : device_of(stream);
    if (!pool && options.limit_bytes)
        driver.device_pool(&pool, (CUdevice)device);
    call->origin.device = (uint8_t)device;
    /* A node takes no memory, so no limit applies to it. */
    call->origin.kind = (uint8_t)(captured ? CUDASPY_KIND_NONE : kind);
    record_prefetch(&call->origin);
    return (struct attempt){&call->origin, bytes, .pool = pool, .shape = SHAPE_POOLED};
}

/* A default pool is never created, so its first block has to say where it is. */
static void learn_pool(struct origin *origin, CUmemoryPool pool, CUdeviceptr address) {
    struct driver_place place = driver_place_of(address, origin->device);
    if (place.is_managed) {
        origin->kind = CUDASPY_KIND_MANAGED;
    } else if (place.is_on_host) {
        origin->kind = CUDASPY_KIND_PINNED;
        origin->device = CUDASPY_NO_DEVICE;
    } else {
        origin->device = (uint8_t)place.device;
    }
    pools_add(pool, origin->kind, origin->device);
}

void pool_allocated(struct hook_call *call, const struct attempt *attempt, CUdeviceptr address) {
    if (call->origin.kind == CUDASPY_KIND_NONE) {
        graph_node_made(call, address, attempt->bytes);
        return;
    }
    static THREAD_LOCAL uint64_t refresh_due_us;
    CUmemoryPool handle = attempt->pool;
    if (handle && !pools_find(handle))
        learn_pool(&call->origin, handle, address);
    /* Pool memory outlives its context. */
    uint64_t time_us = blocks_add(&call->origin, address, attempt->bytes, 0);
    if (attempt->bytes < REFRESH_ALWAYS_BYTES && time_us < refresh_due_us)
        return;
    refresh_due_us = time_us + REFRESH_INTERVAL_US;
    if (!handle && driver.device_pool(&handle, call->origin.device) != CUDA_SUCCESS)
        return;
    struct pool *pool = pools_find(handle);
    pool = pool ? pool : pools_add(handle, call->origin.kind, call->origin.device);
    if (pool && pools_refresh(pool))
        devices_sample(call->origin.device, &(struct device_memory){0});
}

CUresult pool_free(struct hook_call *call, CUresult (*real)(CUdeviceptr, CUstream), CUdeviceptr address,
                   CUstream stream) {
    if (!record_started() || captures_include(hook_explicit_stream(call, stream)))
        return real(address, stream);
    struct buffer buffer;
    hook_freeing(call, CUDASPY_KIND_POOL, address);
    if (!buffers_take(address, true, &buffer))
        return hook_freed(call, real(address, stream));
    driver.stream_synchronize(hook_explicit_stream(call, stream));
    return hook_freed(call, release_buffer(&buffer));
}

CUresult pool_created(struct hook_call *call, CUresult result, const CUmemoryPool *out,
                      const CUmemPoolProps *properties) {
    if (result == CUDA_SUCCESS) {
        bool on_device = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
        call->origin.device = (uint8_t)(on_device ? driver_device_number(properties->location.id) : CUDASPY_NO_DEVICE);
        enum cudaspy_kind kind = on_device ? CUDASPY_KIND_POOL : CUDASPY_KIND_PINNED;
        if ((int)properties->allocType == DRIVER_ALLOCATION_MANAGED)
            kind = CUDASPY_KIND_MANAGED;
        pools_add(*out, kind, call->origin.device);
    }
    return hook_noted(call, result, result == CUDA_SUCCESS ? (uint64_t)*out : 0, 0);
}

CUresult pool_trimmed(struct hook_call *call, CUresult result, CUmemoryPool pool, size_t bytes) {
    struct pool *known = result == CUDA_SUCCESS ? pools_find(pool) : NULL;
    if (known)
        pools_refresh(known);
    return hook_noted(call, result, (uint64_t)pool, bytes);
}
