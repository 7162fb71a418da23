#include "fallback/buffers.h"

#include "record/options.h"
#include "record/record.h"
#include "system/host.h"
#include "system/hot.h"
#include "system/shield.h"

HOT_READ atomic_bool buffers_are_listed;
static UNDER_LOCK struct buffer *buffers; /* by address */
static UNDER_LOCK size_t buffers_count, capacity;
static _Atomic uint64_t pinned_bytes;
static atomic_bool peers[CUDASPY_NO_DEVICE + 1][CUDASPY_NO_DEVICE + 1];

/* How many buffers start at or below the address. */
static size_t count_up_to(uint64_t address) {
    size_t low = 0, high = buffers_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (buffers[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool make_room(void) {
    if (buffers_count < capacity)
        return true;
    size_t grown = capacity ? capacity * 2 : 64;
    void *memory = capacity ? mremap(buffers, capacity * sizeof *buffers, grown * sizeof *buffers, MREMAP_MAYMOVE)
                            : pages_take(grown * sizeof *buffers);
    if (!memory || memory == MAP_FAILED)
        return false;
    buffers = memory;
    capacity = grown;
    return true;
}

static bool grant(const struct buffer *buffer, unsigned device) {
    CUmemAccessDesc access = {{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = (int)device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return driver.set_access(buffer->address, buffer->mapped_bytes, &access, 1) == CUDA_SUCCESS;
}

bool buffers_add(const struct buffer *buffer) {
    for (unsigned device = 0; buffer->context && device < CUDASPY_NO_DEVICE; device++)
        if ((device == buffer->device || peers[buffer->device][device]) && !grant(buffer, device))
            return false;
    record_lock();
    bool added = make_room();
    if (added) {
        size_t index = count_up_to(buffer->address);
        memmove(buffers + index + 1, buffers + index, (buffers_count++ - index) * sizeof *buffers);
        buffers[index] = *buffer;
        buffers_are_listed = true;
    }
    record_unlock();
    return added;
}

bool buffers_find(uint64_t address, struct buffer *buffer) {
    if (!buffers_exist())
        return false;
    record_lock();
    size_t count = count_up_to(address);
    bool found = count > 0 && address - buffers[count - 1].address < buffers[count - 1].bytes;
    if (found)
        *buffer = buffers[count - 1];
    record_unlock();
    return found;
}

static COLD bool unlist(uint64_t address, bool ours, struct buffer *buffer) {
    record_lock();
    size_t count = count_up_to(address);
    bool found = count > 0 && buffers[count - 1].address == address && (buffers[count - 1].context != NULL) == ours;
    if (found) {
        *buffer = buffers[count - 1];
        memmove(buffers + count - 1, buffers + count, (buffers_count-- - count) * sizeof *buffers);
        buffers_are_listed = buffers_count > 0;
    }
    record_unlock();
    return found;
}

bool buffers_take(uint64_t address, bool ours, struct buffer *buffer) {
    return buffers_exist() && unlist(address, ours, buffer);
}

/* Steps down through the list without holding the lock between steps. Start at UINT64_MAX. */
static bool next_below(uint64_t *address, struct buffer *buffer) {
    record_lock();
    size_t count = count_up_to(*address - 1);
    if (count > 0) {
        *buffer = buffers[count - 1];
        *address = buffer->address;
    }
    record_unlock();
    return count > 0;
}

void buffers_dismantle(const struct buffer *buffer) {
    if (buffer->mapped_bytes)
        driver.unmap(buffer->address, buffer->mapped_bytes);
    driver.address_free(buffer->address, buffer->reserved_bytes);
    buffers_unpin_host(buffer->host_bytes);
}

COLD CUresult buffers_free(const struct buffer *buffer) {
    CUcontext popped;
    CUresult result = driver.context_push(buffer->context);
    if (result == CUDA_SUCCESS) {
        result = driver.context_synchronize();
        driver.context_pop(&popped);
    }
    /* During a capture nothing was waited for, and cuMemFree would refuse as well. */
    if (result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        buffers_add(buffer);
    else
        buffers_dismantle(buffer);
    return result;
}

void buffers_free_context(CUcontext context, bool context_is_alive) {
    struct buffer buffer;
    for (uint64_t address = UINT64_MAX; context && buffers_exist() && next_below(&address, &buffer);) {
        if (buffer.context != context || !buffers_take(address, true, &buffer))
            continue;
        if (context_is_alive)
            buffers_free(&buffer);
        else
            buffers_dismantle(&buffer);
    }
}

void buffers_share(unsigned owner, unsigned peer) {
    peers[owner][peer] = true;
    struct buffer buffer;
    for (uint64_t address = UINT64_MAX; buffers_exist() && next_below(&address, &buffer);)
        if (buffer.context && buffer.device == owner)
            grant(&buffer, peer);
}

/* Pinned memory cannot be swapped or reclaimed. By default we take at most half of what would be available without
 * us; whatever the option says, a tenth of the host (or the cgroup) stays available. */
static uint64_t cap_bytes(uint64_t held_bytes) {
    struct shield shield;
    shield_raise(&shield);
    struct host_memory host = host_memory();
    shield_lower(&shield);
    uint64_t asked_bytes =
        options.host_max_bytes != OPTION_UNSET ? options.host_max_bytes : (host.available_bytes + held_bytes) / 2;
    return min_of(asked_bytes, held_bytes + excess(host.available_bytes, host.total_bytes / 10));
}

uint64_t buffers_host_room_bytes(void) {
    uint64_t held_bytes = pinned_bytes;
    return excess(cap_bytes(held_bytes), held_bytes);
}

bool buffers_pin_host(uint64_t bytes) {
    uint64_t held_bytes = atomic_fetch_add(&pinned_bytes, bytes);
    if (held_bytes + bytes <= cap_bytes(held_bytes))
        return true;
    pinned_bytes -= bytes;
    return false;
}

void buffers_unpin_host(uint64_t bytes) {
    pinned_bytes -= bytes;
}
