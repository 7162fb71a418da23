#include "fallback/shrink.h"

#include "fallback/buffers.h"
#include "fallback/limit.h"
#include "record/devices.h"
#include "record/options.h"

/* Between chunks the host is looked at again, because other ranks may be pinning at the same time. */
#define HOST_CHUNK_MOST_BYTES GIB

static const char over_host_cap[] = "the rest would take more host memory than CUDASPY_HOST_MAX allows";
static const char host_refused[] = "the driver could not map host memory into the buffer";

struct build {
    struct origin origin;
    struct buffer buffer;
    CUmemAllocationProp on_device, on_host;
    uint64_t granule_bytes;
    unsigned attempts;
};

uint64_t shrink_reserve_bytes(uint64_t total_bytes) {
    return option_reserve_bytes(options.reserve_bytes, total_bytes);
}

static const char *reason_not_to_use_host(unsigned device, uint64_t bytes) {
    if (driver_attribute(device, CU_DEVICE_ATTRIBUTE_INTEGRATED))
        return "an integrated GPU shares its memory with the host";
    return bytes > buffers_host_room_bytes() ? over_host_cap : NULL;
}

bool shrink_host_has_room(unsigned device, uint64_t bytes) {
    return !reason_not_to_use_host(device, bytes);
}

static CUmemAllocationProp host_properties(unsigned device) {
    int node = driver_attribute(device, DRIVER_ATTRIBUTE_HOST_NUMA_ID);
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = (CUmemLocationType)DRIVER_LOCATION_HOST_NUMA, .id = node > 0 ? node : 0}};
}

/* The handle is released at once: its memory then lasts exactly as long as the mapping. */
static bool append_chunk(struct build *build, const CUmemAllocationProp *properties, uint64_t bytes) {
    CUmemGenericAllocationHandle handle;
    build->attempts++;
    if (driver.create(&handle, bytes, properties, 0) != CUDA_SUCCESS)
        return false;
    bool mapped = driver.map(build->buffer.address + build->buffer.mapped_bytes, bytes, 0, handle, 0) == CUDA_SUCCESS;
    driver.release(handle);
    build->buffer.mapped_bytes += mapped ? bytes : 0;
    return mapped;
}

static uint64_t remaining_bytes(const struct build *build) {
    return build->buffer.reserved_bytes - build->buffer.mapped_bytes;
}

static uint64_t whole_granules(const struct build *build, uint64_t bytes) {
    return bytes / build->granule_bytes * build->granule_bytes;
}

static uint64_t device_room_bytes(const struct build *build, bool keep_reserve) {
    struct device_memory memory = {0};
    devices_read(build->origin.device, &memory);
    return whole_granules(build,
                          excess(memory.free_bytes, keep_reserve ? shrink_reserve_bytes(memory.total_bytes) : 0));
}

static void fill_from_device(struct build *build, bool keep_reserve) {
    for (uint64_t chunk = remaining_bytes(build);
         (chunk = min_of(min_of(chunk, remaining_bytes(build)), device_room_bytes(build, keep_reserve))) > 0;) {
        uint64_t claimed_bytes = 0;
        bool allowed = !options.limit_bytes || limit_claim(&build->origin, chunk, NULL, &claimed_bytes);
        if (!allowed || !append_chunk(build, &build->on_device, chunk))
            chunk = whole_granules(build, chunk / 2);
        limit_release(build->origin.device, &claimed_bytes);
    }
}

static const char *fill_from_host(struct build *build) {
    const char *refusal =
        remaining_bytes(build) ? reason_not_to_use_host(build->origin.device, remaining_bytes(build)) : NULL;
    for (uint64_t chunk = HOST_CHUNK_MOST_BYTES; !refusal && remaining_bytes(build) > 0;) {
        chunk = min_of(chunk, remaining_bytes(build));
        if (!buffers_pin_host(chunk))
            return over_host_cap;
        if (append_chunk(build, &build->on_host, chunk)) {
            build->buffer.host_bytes += chunk;
            continue;
        }
        buffers_unpin_host(chunk);
        chunk = whole_granules(build, chunk / 2);
        refusal = chunk ? NULL : host_refused;
    }
    return refusal;
}

static const char *fill(struct build *build, bool truncate) {
    if (truncate) {
        fill_from_device(build, true);
        return build->buffer.mapped_bytes ? NULL : "the device has nothing to give beyond CUDASPY_RESERVE";
    }
    /* Do not take the whole card, even for a moment, for a buffer that cannot be finished. */
    uint64_t least_host_bytes = excess(remaining_bytes(build), device_room_bytes(build, false));
    const char *refusal = least_host_bytes ? reason_not_to_use_host(build->origin.device, least_host_bytes) : NULL;
    if (refusal)
        return refusal;
    fill_from_device(build, true);
    /* When the host cannot take it all, finishing the buffer is worth more than the reserve. */
    if (remaining_bytes(build) && reason_not_to_use_host(build->origin.device, remaining_bytes(build)))
        fill_from_device(build, false);
    return fill_from_host(build);
}

struct rescue shrink_buffer(const struct origin *origin, uint64_t bytes, bool truncate) {
    struct build build = {.origin = {.kind = CUDASPY_KIND_VMM, .device = origin->device},
                          .buffer = {.bytes = bytes, .device = origin->device, .context = driver_current_context()},
                          .on_device = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = origin->device}},
                          .on_host = host_properties(origin->device)};
    size_t granule_bytes = 0;
    if (driver.granularity(&granule_bytes, &build.on_device, CU_MEM_ALLOC_GRANULARITY_MINIMUM) != CUDA_SUCCESS ||
        !granule_bytes)
        return (struct rescue){.refusal = "this GPU has no virtual memory management"};
    build.granule_bytes = granule_bytes;
    build.buffer.reserved_bytes = round_up(bytes, granule_bytes);
    CUdeviceptr address;
    if (driver.address_reserve(&address, build.buffer.reserved_bytes, 0, 0, 0) != CUDA_SUCCESS)
        return (struct rescue){.refusal = "the address range could not be reserved"};
    build.buffer.address = address;

    const char *refusal = fill(&build, truncate);
    if (!refusal && !buffers_add(&build.buffer))
        refusal = "the driver would not give the device access to the buffer";
    if (refusal)
        buffers_dismantle(&build.buffer);
    return (struct rescue){refusal, address, build.buffer.mapped_bytes - build.buffer.host_bytes,
                           build.buffer.host_bytes, build.attempts};
}

struct rescue shrink_handle(const struct origin *origin, uint64_t bytes, const CUmemAllocationProp *properties) {
    const char *refusal = reason_not_to_use_host(origin->device, bytes);
    if (refusal || !buffers_pin_host(bytes))
        return (struct rescue){.refusal = refusal ? refusal : over_host_cap};
    CUmemAllocationProp on_host = host_properties(origin->device);
    on_host.requestedHandleTypes = properties->requestedHandleTypes;
    CUmemGenericAllocationHandle handle;
    if (driver.create(&handle, bytes, &on_host, 0) == CUDA_SUCCESS)
        return (struct rescue){NULL, handle, 0, bytes, 1};
    buffers_unpin_host(bytes);
    return (struct rescue){.refusal = host_refused, .attempts = 1};
}
