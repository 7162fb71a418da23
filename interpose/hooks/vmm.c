/* Virtual memory management. The block is the handle's memory, which lives until its last reference and its last
 * mapping are gone. */
#include "common/units.h"
#include "hooks/families.h"
#include "memory/buffers.h"
#include "memory/room.h"
#include "swap/swap.h"
#include "system/pinning.h"

struct handle {
    uint64_t handle, references;
    uint64_t rescued_bytes; /* not 0 if `shrink` put it in host memory */
    uint64_t device_bytes;
    unsigned device;
};

struct mapping {
    uint64_t address, bytes, handle;
};

static UNDER_LOCK struct table handles, mappings;

/* Returns the entry as it then stands; one that is not known comes back zeroed. */
static struct handle count_reference(uint64_t handle, int change) {
    record_lock();
    struct handle *entry = TABLE_FIND(&handles, struct handle, handle), copy = {0};
    if (entry) {
        entry->references += (uint64_t)change;
        copy = *entry;
        if (entry->references == 0)
            TABLE_REMOVE(&handles, entry);
    }
    record_unlock();
    return copy;
}

static void list_handle(struct handle handle) {
    record_lock();
    struct handle *entry = handle.handle ? TABLE_INSERT(&handles, struct handle, handle.handle) : NULL;
    if (entry)
        *entry = handle;
    record_unlock();
}

CUresult vmm_create(struct hook_call *call,
                    CUresult (*real)(CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *,
                                     unsigned long long),
                    CUmemGenericAllocationHandle *out, size_t bytes, const CUmemAllocationProp *properties,
                    unsigned long long flags) {
    hook_start();
    bool on_device = properties && properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    call->origin.kind = on_device ? CUDASPY_KIND_VMM : CUDASPY_KIND_HOST_VMM;
    call->origin.device = (uint8_t)(on_device ? driver_device_number(properties->location.id) : CUDASPY_NO_DEVICE);
    struct attempt attempt = {&call->origin, bytes, {properties}, out && on_device ? SHAPE_HANDLE : SHAPE_FIXED};
    while (attempt_next(&attempt))
        attempt.result = real(out, bytes, properties, flags);
    if (attempt.result != CUDA_SUCCESS || !out)
        return attempt.result;
    if (attempt.substitute)
        *out = attempt.substitute;
    uint64_t device_bytes = bytes - attempt.absent_bytes;
    list_handle(
        (struct handle){*out, 1, swap_owns_handle(*out) ? 0 : attempt.absent_bytes, device_bytes, call->origin.device});
    room_count_handle(call->origin.device, (int64_t)device_bytes);
    devices_sample_if_due(call->origin.device, bytes, blocks_add(&call->origin, *out, bytes, attempt.absent_bytes));
    return attempt.result;
}

static bool is_last(struct handle handle) {
    return handle.handle && handle.references == 0;
}

static void count_as_gone(struct handle handle) {
    pinning_release(handle.rescued_bytes, handle.rescued_bytes);
    room_count_handle(handle.device, -(int64_t)handle.device_bytes);
}

CUresult vmm_release(struct hook_call *call, CUresult (*real)(CUmemGenericAllocationHandle),
                     CUmemGenericAllocationHandle handle) {
    struct handle after = count_reference(handle, -1);
    hook_freeing(call, CUDASPY_KIND_VMM, is_last(after) ? handle : 0);
    CUresult result = swap_owns_handle(handle) ? swap_release(handle) : real(handle);
    if (result != CUDA_SUCCESS) {
        after.references++;
        list_handle(after);
    } else if (is_last(after)) {
        count_as_gone(after);
    }
    return hook_freed(call, result);
}

static void log_mapping(struct hook_call *call, enum cudaspy_call_effect effect, struct mapping mapping,
                        unsigned device) {
    struct origin origin = hook_stackless(call);
    origin.device = (uint8_t)device;
    record_event(&origin, &(struct cudaspy_record){
                              CUDASPY_CALL, .call = {0, 0, effect, mapping.address, mapping.bytes, mapping.handle}});
}

CUresult vmm_map(struct hook_call *call,
                 CUresult (*real)(CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long),
                 CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                 unsigned long long flags) {
    bool is_swapped = swap_owns_handle(handle);
    CUresult result =
        is_swapped ? swap_map(address, bytes, offset, handle) : real(address, bytes, offset, handle, flags);
    attempt_batch_ended();
    if (result != CUDA_SUCCESS)
        return hook_noted(call, result, address, bytes);
    struct handle known = count_reference(handle, 1);
    if (!known.handle)
        return result;
    struct mapping mapping = {address, bytes, handle};
    record_lock();
    struct mapping *entry = TABLE_INSERT(&mappings, struct mapping, address);
    if (entry)
        *entry = mapping;
    record_unlock();
    if (known.rescued_bytes || is_swapped)
        buffers_add(
            &(struct buffer){address, bytes, bytes, bytes, known.rescued_bytes, NULL, known.device, is_swapped});
    log_mapping(call, CUDASPY_MAPPED, mapping, known.device);
    return result;
}

/* Unlists the next mapping in [*address, end). One call can unmap several, with holes between them. */
static bool take_mapping(uint64_t *address, uint64_t end, struct mapping *taken) {
    record_lock();
    struct mapping *first = *address < end ? TABLE_FIND(&mappings, struct mapping, *address) : NULL;
    if (!first && *address < end)
        TABLE_EACH (&mappings, struct mapping, mapping)
            if (mapping->address >= *address && mapping->address < (first ? first->address : end))
                first = mapping;
    if (first) {
        *taken = *first;
        *address = first->address + first->bytes;
        TABLE_REMOVE(&mappings, first);
    }
    record_unlock();
    return first != NULL;
}

static bool cuts_no_mapping(uint64_t address, uint64_t end) {
    record_lock();
    const struct mapping *mapping;
    while (address < end && (mapping = TABLE_FIND(&mappings, struct mapping, address)))
        address += mapping->bytes;
    record_unlock();
    return address == end;
}

static void end_mappings(struct hook_call *call, uint64_t address, uint64_t end) {
    struct buffer buffer;
    for (struct mapping mapping; take_mapping(&address, end, &mapping);) {
        struct handle after = count_reference(mapping.handle, -1);
        log_mapping(call, CUDASPY_UNMAPPED, mapping, after.device);
        if (after.rescued_bytes || swap_owns_handle(mapping.handle))
            buffers_take(mapping.address, false, &buffer);
        if (is_last(after)) {
            hook_freeing(call, CUDASPY_KIND_VMM, mapping.handle);
            count_as_gone(after);
        }
    }
}

CUresult vmm_unmap(struct hook_call *call, CUresult (*real)(CUdeviceptr, size_t), CUdeviceptr address, size_t bytes) {
    /* Whole mappings end before the call, like any free. Of an odd range, only the driver can say whether it will. */
    bool certain = cuts_no_mapping(address, address + bytes);
    if (certain)
        end_mappings(call, address, address + bytes);
    CUresult result = swap_is_on() ? swap_unmap(real, address, bytes) : real(address, bytes);
    if (result == CUDA_SUCCESS && !certain)
        end_mappings(call, address, address + bytes);
    return result == CUDA_SUCCESS ? result : hook_noted(call, result, address, bytes);
}

CUresult vmm_set_access(struct hook_call *call, CUresult (*real)(CUdeviceptr, size_t, const CUmemAccessDesc *, size_t),
                        CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access, size_t count) {
    if (swap_is_on())
        return hook_watched(call, swap_set_access(real, address, bytes, access, count));
    return hook_watched(call, real(address, bytes, access, count));
}

CUresult vmm_reserved(struct hook_call *call, CUresult result, const CUdeviceptr *out, size_t bytes) {
    return hook_noted(call, result, result == CUDA_SUCCESS ? *out : 0, bytes);
}

CUresult vmm_retained(CUresult result, const CUmemGenericAllocationHandle *out) {
    if (result == CUDA_SUCCESS)
        count_reference(*out, 1);
    return result;
}

/* Imported memory is counted by the process that made it. A process can import its own, and get the same handle. */
CUresult vmm_imported(struct hook_call *call, CUresult result, const CUmemGenericAllocationHandle *out) {
    return hook_noted(call, vmm_retained(result, out), result == CUDA_SUCCESS ? *out : 0, 0);
}
