/* The allocations that lie in chunks. Linear memory is packed into one arena for each device, so that all frames can be
 * of one size. A handle of an expandable segment is only a promise until it is mapped, and is then one chunk. */
#include "memory/buffers.h"
#include "memory/captures.h"
#include "memory/frames.h"
#include "memory/idle.h"
#include "memory/room.h"
#include "record/record.h"
#include "swap/objects.h"
#include "swap/pager.h"
#include "swap/swap.h"
#include "system/host.h"
#include "system/shield.h"

/* The driver's handles are addresses or small numbers. */
#define HANDLE_MARK (UINT64_C(0x5a) << 52)

const char swap_card_is_full[] = "the card is full";
static const char no_host_memory[] = "the host has no memory left";

struct span {
    uint64_t address, bytes;
    uint64_t handle; /* 0 for linear memory */
    uint64_t absent_bytes;
    unsigned device;
    bool is_freed; /* during a capture, when its work could not be waited for */
};

struct handle {
    uint64_t handle;
    uint64_t address; /* 0 unless it is mapped */
    uint64_t absent_bytes;
    CUmemAllocationProp properties;
    bool is_released;
};

struct card {
    uint64_t arena, arena_bytes;
    uint64_t live_bytes, absent_bytes; /* as the log has them */
    uint64_t tolerated_bytes;          /* since freeing a cache last proved to be of no use */
    unsigned proven_handle_types;
};

static UNDER_LOCK VECTOR(struct span) spans;
static UNDER_LOCK struct table handles;
static UNDER_LOCK struct card cards[CUDASPY_NO_DEVICE];
static UNDER_LOCK uint64_t handles_made;
static UNDER_LOCK size_t freed_spans;

/* Frames are made and mapped in the middle of other threads' captures too. */
static CUstreamCaptureMode enter(void) {
    CUstreamCaptureMode mode = driver_relax();
    chunks_lock();
    return mode;
}

static void leave(CUstreamCaptureMode mode) {
    chunks_unlock();
    driver_restore(mode);
}

static const char *commit(const struct swap_request *request, size_t chunk_count) {
    if (request->may_use_host)
        return stock_commit(request->device, chunk_count);
    return stock_commit_on_device(request->device, chunk_count) ? NULL : swap_card_is_full;
}

/* Chunks move, so the log blames what the card lacks on the allocations that went over. */
static uint64_t count_live(unsigned device, uint64_t bytes) {
    struct card *card = &cards[device];
    card->live_bytes += bytes;
    uint64_t lacking_bytes = excess(card->live_bytes, stock_all_on_device(device) * CHUNK_BYTES);
    uint64_t absent_bytes = min_of(excess(lacking_bytes, card->absent_bytes), bytes);
    card->absent_bytes += absent_bytes;
    return absent_bytes;
}

static void count_gone(unsigned device, uint64_t bytes, uint64_t absent_bytes) {
    cards[device].live_bytes -= bytes;
    cards[device].absent_bytes -= absent_bytes;
}

/* Returns how many chunks went with it. */
static size_t remove_span(struct span *listed) {
    struct span span = *listed;
    size_t chunk_count = 0;
    VECTOR_REMOVE(spans, listed);
    objects_clear(span.address, span.bytes);
    EXTENT_EACH (chunks, chunk, span.address, span.address + span.bytes)
        chunk_count += chunks_leave(chunk);
    chunks_settle();
    return chunk_count;
}

/* Its chunks are committed, and the first starts at `first_chunk`. Unless this fails, remove_span must follow. */
static bool add_span(const struct span *span, uint64_t first_chunk) {
    if (!chunks_reserve(span->bytes / CHUNK_BYTES + 2) || !EXTENT_ADD(spans, span))
        return false;
    for (uint64_t address = first_chunk; address < span->address + span->bytes; address += CHUNK_BYTES)
        chunks_use(address, span->device);
    objects_add(span->address, span->bytes, span->device, false);
    return true;
}

/* Twice all the memory that there is, which leaves room for holes. */
static bool open_arena(unsigned device) {
    struct card *card = &cards[device];
    size_t total_bytes = 0;
    CUdeviceptr address;
    if (card->arena)
        return true;
    if (!card->arena_bytes && driver.device_total(&total_bytes, (CUdevice)device) == CUDA_SUCCESS) {
        struct shield shield;
        shield_raise(&shield);
        card->arena_bytes = round_up(2 * (total_bytes + host_memory().total_bytes), CHUNK_BYTES);
        shield_lower(&shield);
    }
    if (driver.address_reserve(&address, card->arena_bytes, 0, 0, 0) != CUDA_SUCCESS)
        return false;
    card->arena = address;
    return true;
}

static void close_arena_if_empty(struct card *card) {
    if (EXTENT_FIRST(chunks, card->arena, card->arena + card->arena_bytes))
        return;
    driver.address_free(card->arena, card->arena_bytes);
    card->arena = 0;
}

/* The lowest place that is free, or 0. */
static uint64_t find_place(const struct card *card, uint64_t bytes) {
    uint64_t address = card->arena, end = card->arena + card->arena_bytes;
    EXTENT_EACH (spans, span, card->arena, end) {
        if (span->address - address >= bytes)
            break;
        address = span->address + span->bytes;
    }
    return end - address >= bytes ? address : 0;
}

static void free_span(struct span *span) {
    unsigned device = span->device;
    count_gone(device, span->bytes, span->absent_bytes);
    stock_uncommit(device, remove_span(span));
    close_arena_if_empty(&cards[device]);
}

static void finish_frees(void) {
    if (freed_spans == 0 || !idle_wait())
        return;
    for (size_t index = spans.count; index-- > 0;)
        if (spans.items[index].is_freed)
            free_span(&spans.items[index]);
    freed_spans = 0;
}

static const char *place_linear(const struct swap_request *request, struct span *span) {
    const struct card *card = &cards[request->device];
    span->address = find_place(card, span->bytes);
    if (!span->address)
        return request->may_use_host ? frames_over_host_cap : swap_card_is_full;
    uint64_t end = span->address + span->bytes;
    uint64_t first_chunk = span->address - (span->address - card->arena) % CHUNK_BYTES;
    size_t chunk_count = round_up(end - first_chunk, CHUNK_BYTES) / CHUNK_BYTES;
    EXTENT_EACH (chunks, chunk, span->address, end)
        chunk_count -= chunk->users > 0;
    const char *refusal = commit(request, chunk_count);
    if (refusal || add_span(span, first_chunk))
        return refusal;
    stock_uncommit(request->device, chunk_count);
    return no_host_memory;
}

static struct swap_grant allocate_linear(const struct swap_request *request) {
    finish_frees();
    if (!open_arena(request->device))
        return (struct swap_grant){"the address range could not be reserved"};
    struct span placed = {.bytes = round_up(request->bytes, GPU_PAGE_BYTES), .device = request->device};
    const char *refusal = place_linear(request, &placed);
    if (refusal) {
        close_arena_if_empty(&cards[request->device]);
        return (struct swap_grant){refusal};
    }
    struct span *span = EXTENT_HOLDING(spans, placed.address);
    span->absent_bytes = count_live(request->device, span->bytes);
    struct buffer buffer = {.address = span->address,
                            .bytes = request->bytes,
                            .mapped_bytes = span->bytes,
                            .context = driver_current_context(),
                            .device = request->device,
                            .is_swapped = true};
    if (pager_furnish(span->address, span->bytes, span->device) && buffers_add(&buffer))
        return (struct swap_grant){NULL, span->address, min_of(span->absent_bytes, request->bytes)};
    free_span(span);
    return (struct swap_grant){"the driver could not map memory into the buffer"};
}

/* PyTorch learns from cuMemCreate's error which ways of sharing a handle are open to it. */
static bool driver_accepts(const CUmemAllocationProp *properties) {
    unsigned *proven = &cards[properties->location.id].proven_handle_types;
    if ((*proven & properties->requestedHandleTypes) == properties->requestedHandleTypes)
        return true;
    CUmemGenericAllocationHandle trial;
    CUresult result = driver.create(&trial, GPU_PAGE_BYTES, properties, 0);
    if (result != CUDA_SUCCESS)
        return result == CUDA_ERROR_OUT_OF_MEMORY;
    driver.release(trial);
    *proven |= properties->requestedHandleTypes;
    return true;
}

static struct swap_grant allocate_handle(const struct swap_request *request) {
    if (!driver_accepts(request->properties))
        return (struct swap_grant){"the driver does not make such handles"};
    const char *refusal = commit(request, 1);
    if (refusal)
        return (struct swap_grant){refusal};
    struct handle *handle = TABLE_INSERT(&handles, struct handle, HANDLE_MARK | ++handles_made << 12);
    if (!handle) {
        stock_uncommit(request->device, 1);
        return (struct swap_grant){no_host_memory};
    }
    handle->properties = *request->properties;
    handle->absent_bytes = count_live(request->device, CHUNK_BYTES);
    return (struct swap_grant){NULL, handle->handle, handle->absent_bytes};
}

/* How much may be allocated before a cache has to go. Never less than the card would grant without swap, so that memory
 * is given back no sooner. Once the tensors themselves do not fit, the next step needs most of the cache again. */
static uint64_t cache_limit_bytes(unsigned device) {
    struct device_memory memory = {0};
    room_read(device, &memory);
    uint64_t card_bytes = stock_all_on_device(device) * CHUNK_BYTES + memory.free_bytes;
    uint64_t peak_bytes = objects_peak_bytes(device);
    return max_of(peak_bytes > card_bytes ? peak_bytes + peak_bytes / 2 : card_bytes, cards[device].tolerated_bytes);
}

bool swap_wants_cache_freed(unsigned device, uint64_t bytes) {
    CUstreamCaptureMode mode = enter();
    bool is_over = cards[device].live_bytes + bytes > cache_limit_bytes(device);
    leave(mode);
    return is_over;
}

/* A request that is granted beyond the limit has freed its cache already, or cannot. */
static void update_tolerance(unsigned device) {
    struct card *card = &cards[device];
    if (card->live_bytes <= stock_all_on_device(device) * CHUNK_BYTES)
        card->tolerated_bytes = 0;
    else if (card->live_bytes > cache_limit_bytes(device))
        card->tolerated_bytes = card->live_bytes + card->live_bytes / 8;
}

struct swap_grant swap_allocate(const struct swap_request *request) {
    CUstreamCaptureMode mode = enter();
    struct swap_grant grant = request->properties ? allocate_handle(request) : allocate_linear(request);
    if (!grant.refusal)
        update_tolerance(request->device);
    leave(mode);
    return grant;
}

void swap_free(uint64_t address) {
    CUstreamCaptureMode mode = enter();
    free_span(EXTENT_HOLDING(spans, address));
    finish_frees();
    leave(mode);
}

/* Not cuCtxSynchronize: that would invalidate a capture which another thread began meanwhile. */
CUresult swap_free_when_done(uint64_t address, CUcontext context) {
    CUstreamCaptureMode mode = enter();
    CUevent event = idle_mark(context);
    if (!event) {
        EXTENT_HOLDING(spans, address)->is_freed = true;
        freed_spans++;
        leave(mode);
        return CUDA_SUCCESS;
    }
    chunks_unlock();
    CUresult result = driver.event_synchronize(event);
    driver.event_destroy(event);
    driver_restore(mode);
    swap_free(address);
    return result;
}

bool swap_owns_handle(CUmemGenericAllocationHandle handle) {
    return swap_is_on() && handle >> 52 == HANDLE_MARK >> 52;
}

static void end_if_unused(struct handle *handle) {
    unsigned device = (unsigned)handle->properties.location.id;
    if (!handle->is_released || handle->address)
        return;
    count_gone(device, CHUNK_BYTES, handle->absent_bytes);
    TABLE_REMOVE(&handles, handle);
    stock_uncommit(device, 1);
}

CUresult swap_release(CUmemGenericAllocationHandle number) {
    CUstreamCaptureMode mode = enter();
    struct handle *handle = TABLE_FIND(&handles, struct handle, number);
    bool is_valid = handle && !handle->is_released;
    if (is_valid) {
        handle->is_released = true;
        end_if_unused(handle);
    }
    leave(mode);
    return is_valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult map_handle(struct handle *handle, uint64_t address) {
    struct span span = {address, CHUNK_BYTES, handle->handle, .device = (unsigned)handle->properties.location.id};
    if (!chunks_settle())
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (handle->address || EXTENT_FIRST(chunks, address, address + CHUNK_BYTES))
        return CUDA_ERROR_INVALID_VALUE;
    if (!add_span(&span, address))
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (!pager_furnish(address, CHUNK_BYTES, span.device)) {
        remove_span(EXTENT_HOLDING(spans, address));
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    handle->address = address;
    return CUDA_SUCCESS;
}

CUresult swap_map(uint64_t address, uint64_t bytes, uint64_t offset, CUmemGenericAllocationHandle number) {
    CUstreamCaptureMode mode = enter();
    struct handle *handle = TABLE_FIND(&handles, struct handle, number);
    CUresult result =
        handle && bytes == CHUNK_BYTES && offset == 0 ? map_handle(handle, address) : CUDA_ERROR_INVALID_VALUE;
    leave(mode);
    return result;
}

/* The mapped handle that starts at `address`, or else NULL and how far it is to the next one or to `end`. */
static struct span *mapping_at(uint64_t address, uint64_t end, uint64_t *bytes) {
    struct span *span = EXTENT_FIRST(spans, address, end);
    bool is_whole = span && span->handle && span->address >= address && span->address + span->bytes <= end;
    if (is_whole && span->address == address) {
        *bytes = span->bytes;
        return span;
    }
    *bytes = (is_whole ? span->address : end) - address;
    return NULL;
}

/* Returns the length of the next part, and whether it was ours. */
static bool unmap_next(uint64_t address, uint64_t end, uint64_t *bytes) {
    CUstreamCaptureMode mode = enter();
    struct span *span = mapping_at(address, end, bytes);
    if (span) {
        struct handle *handle = TABLE_FIND(&handles, struct handle, span->handle);
        remove_span(span);
        handle->address = 0;
        end_if_unused(handle);
    }
    leave(mode);
    return span != NULL;
}

CUresult swap_unmap(CUresult (*real)(CUdeviceptr, size_t), uint64_t address, uint64_t bytes) {
    CUresult result = CUDA_SUCCESS;
    uint64_t end = address + bytes;
    do {
        if (!unmap_next(address, end, &bytes))
            result = real(address, bytes);
        address += bytes;
    } while (result == CUDA_SUCCESS && address < end);
    return result;
}

/* A chunk's own device has access from the start. A peer gets it to all of that device's chunks. */
static bool share_next(uint64_t address, uint64_t end, uint64_t *bytes, const CUmemAccessDesc *access, size_t count) {
    chunks_lock();
    const struct span *span = mapping_at(address, end, bytes);
    for (size_t index = 0; span && access && index < count; index++) {
        unsigned peer = driver_device_number(access[index].location.id);
        if (access[index].location.type == CU_MEM_LOCATION_TYPE_DEVICE && peer != span->device)
            chunks_share(span->device, peer);
    }
    chunks_unlock();
    return span != NULL;
}

CUresult swap_set_access(CUresult (*real)(CUdeviceptr, size_t, const CUmemAccessDesc *, size_t), uint64_t address,
                         uint64_t bytes, const CUmemAccessDesc *access, size_t count) {
    CUresult result = CUDA_SUCCESS;
    uint64_t end = address + bytes;
    do {
        if (!share_next(address, end, &bytes, access, count))
            result = real(address, bytes, access, count);
        address += bytes;
    } while (result == CUDA_SUCCESS && address < end);
    return result;
}

void swap_share(unsigned owner, unsigned peer) {
    chunks_lock();
    chunks_share(owner, peer);
    chunks_unlock();
}

void swap_tensor_made(uint64_t address, uint64_t bytes) {
    chunks_lock();
    const struct span *span = EXTENT_FIRST(spans, address, address + bytes);
    if (span) {
        objects_add(address, bytes, span->device, true);
        /* A graph goes on using its temporaries after they are freed. */
        EXTENT_EACH (chunks, chunk, address, address + bytes)
            chunk->notes.is_in_graph |= captures_exist();
    }
    chunks_unlock();
}

void swap_tensor_freed(uint64_t address) {
    chunks_lock();
    const struct object *object = EXTENT_HOLDING(objects, address);
    if (object && object->is_tensor)
        objects_clear(address, 1);
    chunks_unlock();
}

static bool fix_span(const struct span *span) {
    const struct handle *handle = span->handle ? TABLE_FIND(&handles, struct handle, span->handle) : NULL;
    CUmemAllocationProp properties = handle ? handle->properties : frames_like_linear(span->device);
    return pager_fix(span->address, span->bytes, &properties);
}

bool swap_fix(uint64_t address, uint64_t bytes) {
    CUstreamCaptureMode mode = enter();
    bool is_shareable = true;
    /* A library registers the whole of the tensor that it is shown, and that can span several handles. */
    const struct object *object = EXTENT_HOLDING(objects, address);
    uint64_t end = max_of(address + bytes, object ? object->address + object->bytes : 0);
    uint64_t start = object ? object->address : address;
    EXTENT_EACH (spans, span, start, end)
        is_shareable = fix_span(span) && is_shareable;
    leave(mode);
    return is_shareable;
}

CUmemGenericAllocationHandle swap_fix_handle(CUmemGenericAllocationHandle number) {
    CUstreamCaptureMode mode = enter();
    const struct handle *handle = TABLE_FIND(&handles, struct handle, number);
    CUmemGenericAllocationHandle real = 0;
    if (handle && handle->address && fix_span(EXTENT_HOLDING(spans, handle->address)))
        real = EXTENT_HOLDING(chunks, handle->address)->frame.handle;
    leave(mode);
    return real;
}
