/* Contexts: each costs memory by existing, and takes its linear, pinned and array memory with it when it ends. */
#include <unistd.h>

#include "fallback/release.h"
#include "hooks/allocators/adapter.h"
#include "hooks/families.h"
#include "memory/captures.h"
#include "record/devices.h"
#include "swap/swap.h"

struct context {
    uint64_t handle;
    unsigned device;
};

static UNDER_LOCK struct table contexts;
/* A primary context keeps its handle through resets. */
static HOT_READ _Atomic(CUcontext) primaries[CUDASPY_NO_DEVICE + 1];
static HOT_READ atomic_uint primaries_used;

static unsigned primary_device(CUcontext context) {
    for (unsigned device = 0, used = primaries_used; context && device < used; device++)
        if (primaries[device] == context)
            return device;
    return CUDASPY_NO_DEVICE;
}

unsigned context_device_of_current(CUcontext context) {
    unsigned device = primary_device(context);
    return device != CUDASPY_NO_DEVICE ? device : driver_current_device();
}

unsigned context_device(CUcontext context) {
    if (primary_device(context) != CUDASPY_NO_DEVICE)
        return primary_device(context);
    record_lock();
    const struct context *entry = TABLE_FIND(&contexts, struct context, (uint64_t)context);
    unsigned device = entry ? entry->device : CUDASPY_NO_DEVICE;
    record_unlock();
    return device;
}

static void log_effect(struct hook_call *call, enum cudaspy_call_effect effect, CUcontext context) {
    record_event(&call->origin,
                 &(struct cudaspy_record){CUDASPY_CALL, .call = {.effect = effect, .handle = (uint64_t)context}});
}

CUresult context_initialised(struct hook_call *call, CUresult result) {
    static _Atomic pid_t started_in;
    if (result != CUDA_SUCCESS)
        hook_failed(call, (struct cudaspy_failure){.result = (uint64_t)result});
    else if (atomic_exchange(&started_in, getpid()) != getpid())
        log_effect(call, CUDASPY_DRIVER_STARTED, NULL);
    if (result == CUDA_SUCCESS)
        adapters_notice_start(call->origin.base);
    return result;
}

CUresult context_created(struct hook_call *call, CUresult result, const CUcontext *out, CUdevice device, bool primary) {
    hook_start();
    unsigned number = call->origin.device = (uint8_t)driver_device_number(device);
    if (result != CUDA_SUCCESS || !out || !*out)
        return hook_noted(call, result, 0, 0);
    record_lock();
    size_t count = contexts.count;
    struct context *entry = TABLE_INSERT(&contexts, struct context, (uint64_t)*out);
    bool is_new = contexts.count > count, has_company = count > 0;
    if (entry)
        entry->device = number;
    if (primary)
        primaries[number] = *out;
    if (primary && number >= primaries_used)
        primaries_used = number + 1;
    record_unlock();
    if (is_new) {
        code_context_made(has_company);
        devices_describe(number);
        pool_note_device(number);
        swap_context_opened(*out, number);
        log_effect(call, CUDASPY_CONTEXT_OPENED, *out);
    }
    return result;
}

static void end(struct hook_call *call, CUcontext context, bool still_alive) {
    record_lock();
    struct context *entry = TABLE_FIND(&contexts, struct context, (uint64_t)context);
    if (entry) {
        call->origin.device = (uint8_t)entry->device;
        TABLE_REMOVE(&contexts, entry);
    }
    record_unlock();
    if (!record_started())
        return;
    struct origin origin = hook_stackless(call);
    blocks_remove_context(&origin, context);
    captures_end_context(context);
    if (swap_is_on())
        swap_context_closing(context);
    release_context(context, still_alive);
    if (entry)
        log_effect(call, CUDASPY_CONTEXT_CLOSED, context);
}

void context_destroying(struct hook_call *call, CUcontext context) {
    /* The driver refuses to destroy a primary context this way. */
    if (primary_device(context) == CUDASPY_NO_DEVICE)
        end(call, context, true);
}

void context_resetting(struct hook_call *call, CUdevice device) {
    end(call, primaries[driver_device_number(device)], true);
}

CUresult context_released(struct hook_call *call, CUresult result, CUdevice device) {
    unsigned flags;
    int active = 1;
    if (result == CUDA_SUCCESS && record_started() && driver.primary_state(device, &flags, &active) == CUDA_SUCCESS &&
        !active)
        end(call, primaries[driver_device_number(device)], false);
    return result;
}

CUresult context_peered(struct hook_call *call, CUresult result, CUcontext owner) {
    if (result == CUDA_SUCCESS && record_started()) {
        buffers_share(context_device(owner), driver_current_device());
        if (swap_is_on())
            swap_share(context_device(owner), driver_current_device());
    }
    return hook_watched(call, result);
}
