#include "hooks/hook.h"

#include "census/census.h"
#include "hooks/families.h"
#include "record/contexts.h"
#include "record/devices.h"
#include "record/snapshot.h"

THREAD_LOCAL struct hook_thread hook_thread;

COLD void hook_failed(struct hook_call *call, struct cudaspy_failure failure) {
    hook_start();
    /* A runtime call that cannot make its context fails here, and only it knows the size that was wanted. */
    failure.bytes = failure.bytes ? failure.bytes : hook_thread.via_bytes;
    if (call->origin.device == CUDASPY_NO_DEVICE)
        call->origin.device = (uint8_t)driver_current_device();
    snapshot_failure(&call->origin, failure);
    if (failure.result == CUDA_ERROR_OUT_OF_MEMORY)
        census_refused();
}

CUresult hook_watched(struct hook_call *call, CUresult result) {
    static atomic_bool crash_logged;
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        hook_failed(call, (struct cudaspy_failure){.result = result});
    else if (cudaspy_is_kernel_crash(result) && !atomic_exchange(&crash_logged, true))
        hook_noted(call, result, 0, 0);
    return result;
}

NOINLINE CUresult hook_noted(struct hook_call *call, CUresult result, uint64_t address, uint64_t bytes) {
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        hook_failed(call, (struct cudaspy_failure){.result = result, .bytes = bytes});
    else
        record_event(&call->origin,
                     &(struct cudaspy_record){
                         CUDASPY_CALL, .call = {.result = (uint64_t)result, .address = address, .bytes = bytes}});
    return result;
}

struct attempt hook_allocating(struct hook_call *call, enum cudaspy_kind kind, uint64_t bytes) {
    hook_start();
    call->origin.kind = (uint8_t)kind;
    CUcontext context = driver_current_context();
    call->origin.device = (uint8_t)context_device_of_current(context);
    call->origin.context = contexts_number(context);
    record_prefetch(&call->origin);
    return (struct attempt){&call->origin, bytes};
}

void hook_allocated(struct hook_call *call, const struct attempt *attempt, uint64_t address) {
    if (!address)
        return;
    uint64_t time_us = blocks_add(&call->origin, address, attempt->bytes, attempt->absent_bytes);
    if (cudaspy_kind_on_device(call->origin.kind))
        devices_sample_if_due(call->origin.device, attempt->bytes, time_us);
}

void hook_freeing(struct hook_call *call, enum cudaspy_kind kind, uint64_t address) {
    call->origin.kind = (uint8_t)kind;
    call->freeing.address = address;
    call->pending = address && blocks_remove(&call->origin, address, &call->freeing.block);
}

CUresult hook_freed(struct hook_call *call, CUresult result) {
    /* A free in a destructor, after the driver has shut down, is one that the program did make. */
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_DEINITIALIZED)
        return result;
    if (call->pending)
        blocks_restore(&call->freeing.block);
    return hook_noted(call, result, call->freeing.address, 0);
}
