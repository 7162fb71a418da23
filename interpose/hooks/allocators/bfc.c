#include "hooks/allocators/bfc.h"

#include <errno.h>

#include "hooks/allocators/adapter.h"
#include "hooks/allocators/vtable.h"

enum function { ALLOCATE, DEALLOCATE, ALLOCATED_SIZE, MEMORY_TYPE, FUNCTIONS };

static const char *const function_names[FUNCTIONS] = {
    [ALLOCATE] = "_ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE",
    [DEALLOCATE] = "_ZN3tsl12BFCAllocator13DeallocateRawEPv",
    [ALLOCATED_SIZE] = "_ZNK3tsl12BFCAllocator13AllocatedSizeEPKv",
    [MEMORY_TYPE] = "_ZNK3tsl12BFCAllocator13GetMemoryTypeEv",
};

/* The start of tsl::AllocationAttributes. */
struct attributes {
    uint8_t retry_on_failure;
};

/* Of tsl::AllocatorMemoryType. */
enum { HOST_PAGEABLE = 2, HOST_PINNED = 3 };

typedef void *(*allocate_function)(void *pool, size_t alignment, size_t bytes, const struct attributes *attributes);
typedef void (*deallocate_function)(void *pool, void *address);

/* One library's copy of the class. */
struct copy {
    enum cudaspy_allocator_id id;
    const char *class_name;
    allocate_function our_allocate;
    deallocate_function our_deallocate;
    atomic_bool is_claimed;
    allocate_function allocate;
    deallocate_function deallocate;
    size_t (*allocated_size)(const void *pool, const void *address);
    int (*memory_type)(const void *pool);
};

/* A pool's device, which holds until the driver's blocks change: the pool may then be another at the same address. */
struct placement {
    const void *pool;
    uint64_t revision;
    unsigned device;
};

enum { PLACEMENTS = 32 };

static UNDER_LOCK struct placement placements[PLACEMENTS];

/* With the lock held. A pool that has none gets the first that is free, or else the last. */
static struct placement *placement_of(const void *pool) {
    struct placement *placement = placements;
    while (placement < &placements[PLACEMENTS - 1] && placement->pool && placement->pool != pool)
        placement++;
    return placement;
}

/* Without an address, this is the device that the pool last had. CUDASPY_NO_DEVICE for any other kind of memory. */
static unsigned device_of(const void *pool, const void *address) {
    uint64_t revision = blocks_revision();
    record_lock();
    struct placement known = *placement_of(pool);
    record_unlock();
    if (known.pool == pool && (known.revision == revision || !address))
        return known.device;
    if (!address)
        return adapter_likely_device();

    driver_attach();
    struct driver_place place = driver_place_of((CUdeviceptr)address, CUDASPY_NO_DEVICE);
    unsigned device = place.is_managed || place.is_on_host ? CUDASPY_NO_DEVICE : place.device;
    record_lock();
    *placement_of(pool) = (struct placement){pool, revision, device};
    record_unlock();
    return device;
}

static NOINLINE void note_answer(const struct copy *copy, const void *base, void *pool, void *address, size_t bytes,
                                 const struct attributes *attributes) {
    int memory_type = copy->memory_type(pool);
    if (memory_type == HOST_PAGEABLE || memory_type == HOST_PINNED)
        return;
    struct origin origin = adapter_origin(copy->id, base, device_of(pool, address));
    if (origin.device == CUDASPY_NO_DEVICE)
        return;
    if (address)
        adapter_granted(&origin, (uint64_t)address, copy->allocated_size(pool, address));
    else
        adapter_refused(&origin, bytes, !attributes->retry_on_failure);
}

/* Inlined, since a tail call would give up the frame that the stack is walked from. */
static inline __attribute__((always_inline)) void *allocate(const struct copy *copy, const void *base, void *pool,
                                                            size_t alignment, size_t bytes,
                                                            const struct attributes *attributes) {
    enum cudaspy_allocator_id before = adapter_mark_calls(copy->id);
    void *address = copy->allocate(pool, alignment, bytes, attributes);
    adapter_mark_calls(before);
    int saved_errno = errno;
    /* A request for nothing is answered with NULL too. */
    if (bytes && adapter_is_recording())
        note_answer(copy, base, pool, address, bytes, attributes);
    errno = saved_errno;
    return address;
}

static void deallocate(const struct copy *copy, void *pool, void *address) {
    int saved_errno = errno;
    if (address && adapter_is_recording())
        adapter_releasing(copy->id, (uint64_t)address);
    errno = saved_errno;
    copy->deallocate(pool, address);
}

#define DEFINE_COPY(name, id, class_name)                                                                           \
    static struct copy name;                                                                                        \
    static void *name##_allocate(void *pool, size_t alignment, size_t bytes, const struct attributes *attributes) { \
        return allocate(&(name), __builtin_frame_address(0), pool, alignment, bytes, attributes);                   \
    }                                                                                                               \
    static void name##_deallocate(void *pool, void *address) {                                                      \
        deallocate(&(name), pool, address);                                                                         \
    }                                                                                                               \
    static struct copy name = {id, class_name, name##_allocate, name##_deallocate};

DEFINE_COPY(xla, CUDASPY_XLA, "N3tsl12BFCAllocatorE")
DEFINE_COPY(tensorflow, CUDASPY_TENSORFLOW, "N10tensorflow15GPUBFCAllocatorE")

static const char *take_slots(struct copy *copy, const struct code_file *file) {
    void **slots[FUNCTIONS];
    const char *problem = vtable_find(file, copy->class_name, function_names, FUNCTIONS, slots);
    if (problem)
        return problem;
    copy->allocate = (allocate_function)*slots[ALLOCATE];
    copy->deallocate = (deallocate_function)*slots[DEALLOCATE];
    copy->allocated_size = (size_t(*)(const void *, const void *)) * slots[ALLOCATED_SIZE];
    copy->memory_type = (int (*)(const void *)) * slots[MEMORY_TYPE];
    /* Frees first, so that no block is seen to start and not to end. */
    bool is_replaced = vtable_replace(file, slots[DEALLOCATE], (void *)copy->our_deallocate) &&
                       vtable_replace(file, slots[ALLOCATE], (void *)copy->our_allocate);
    return is_replaced ? NULL : "its allocator's table of functions could not be written to";
}

/* `address` is any in the library, or NULL. */
static void attach(struct copy *copy, const void *address, const char *file_name_part) {
    struct code_file file;
    if (!address || !code_file_find_whole((uintptr_t)address, &file) || !strstr(basename(file.name), file_name_part))
        return;
    const char *problem = atomic_exchange(&copy->is_claimed, true) ? NULL : take_slots(copy, &file);
    if (problem)
        adapter_decline(copy->id, problem);
}

void bfc_attach_xla(void *handle, const char *symbol) {
    /* Other plugins drive other makers' devices. */
    attach(&xla, loader_symbol(handle, symbol, NULL), "xla_cuda");
}

void bfc_attach_tensorflow(void *handle, const char *symbol) {
    (void)handle;
    (void)symbol;
    const char *library = "libtensorflow_framework.so.2";
    attach(&tensorflow, loader_symbol_in(library, "_ZTVN10tensorflow15GPUBFCAllocatorE", NULL),
           "libtensorflow_framework");
}
