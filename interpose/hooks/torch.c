/* PyTorch's tensors. Its CUDA allocator, in libc10_cuda.so, reports each block and each final failure to two
 * functions of libc10.so, whether or not a profiler is on. It holds its mutex meanwhile, and often not the GIL. */
#include <dlfcn.h>
#include <errno.h>

#include "census/census.h"
#include "hooks/allocators/adapter.h"
#include "swap/swap.h"
#include "system/side_stack.h"

#define REPORT_USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define REPORT_FAILURE "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"

enum { DEVICE_TYPE_CUDA = 1 };

struct torch_device {
    int8_t type, index;
};

typedef void (*usage_function)(void *, int64_t, size_t, size_t, struct torch_device);
typedef void (*failure_function)(int64_t, size_t, size_t, struct torch_device);

EXPORTED void torch_report_usage(void *address, int64_t bytes, size_t allocated_bytes, size_t reserved_bytes,
                                 struct torch_device device) __asm__(REPORT_USAGE);
EXPORTED void torch_report_failure(int64_t bytes, size_t allocated_bytes, size_t reserved_bytes,
                                   struct torch_device device) __asm__(REPORT_FAILURE);

struct search {
    const char *symbol;
    void *found;
};

static void find_aside(void *data) {
    struct search *search = data;
    /* Python loads libc10.so RTLD_LOCAL, where RTLD_NEXT does not look. */
    void *found = loader_next(search->symbol, NULL);
    found = found ? found : loader_symbol_in("libc10.so", search->symbol, NULL);
    search->found = found ? found : loader_symbol_anywhere(search->symbol, NULL);
}

static COLD void *find_original(const char *symbol) {
    struct search search = {symbol};
    side_stack_call(find_aside, &search);
    return search.found;
}

static void *original(void *_Atomic *cached, const char *symbol) {
    void *found = atomic_load_explicit(cached, memory_order_relaxed);
    if (!found)
        *cached = found = find_original(symbol);
    return found;
}

/* A forked data loader, which has no log, drops its copies of the parent's tensors. */
static bool is_recorded(struct torch_device device) {
    return device.type == DEVICE_TYPE_CUDA && adapter_is_recording();
}

static HOT_READ _Atomic uint64_t logged_cache_bytes[CUDASPY_NO_DEVICE + 1];

static NOINLINE void log_new_cache(unsigned device, uint64_t reserved_bytes) {
    logged_cache_bytes[device] = reserved_bytes;
    adapter_introduce(CUDASPY_PYTORCH, device);
    record_write(&(struct cudaspy_record){CUDASPY_CACHE, .cache = {device, reserved_bytes}});
}

static void log_cache(unsigned device, uint64_t reserved_bytes) {
    if (UNLIKELY(atomic_load_explicit(&logged_cache_bytes[device], memory_order_relaxed) != reserved_bytes))
        log_new_cache(device, reserved_bytes);
}

static NOINLINE void tell_swap(uint64_t address, int64_t bytes) {
    hook_thread.in_driver_hook = true;
    if (bytes > 0)
        swap_tensor_made(address, (uint64_t)bytes);
    else
        swap_tensor_freed(address);
    hook_thread.in_driver_hook = false;
}

HOT void torch_report_usage(void *address, int64_t bytes, size_t allocated_bytes, size_t reserved_bytes,
                            struct torch_device device) {
    static HOT_READ void *_Atomic cached;
    int saved_errno = errno;
    if (is_recorded(device) && address) {
        struct origin origin = adapter_origin(CUDASPY_PYTORCH, bytes > 0 ? __builtin_frame_address(0) : NULL,
                                              driver_device_number(device.index));
        log_cache(origin.device, reserved_bytes);
        if (bytes > 0) {
            attempt_tensor_made();
            census_allocated();
            blocks_add_tensor(&origin, (uint64_t)address, (uint64_t)bytes);
        } else {
            blocks_remove_tensor(&origin, (uint64_t)address, -(uint64_t)bytes);
        }
        if (UNLIKELY(swap_is_on()))
            tell_swap((uint64_t)address, bytes);
    }
    usage_function real = (usage_function)original(&cached, REPORT_USAGE);
    errno = saved_errno;
    if (real)
        real(address, bytes, allocated_bytes, reserved_bytes, device);
}

void torch_report_failure(int64_t bytes, size_t allocated_bytes, size_t reserved_bytes, struct torch_device device) {
    static void *_Atomic cached;
    int saved_errno = errno;
    if (is_recorded(device)) {
        struct origin origin =
            adapter_origin(CUDASPY_PYTORCH, __builtin_frame_address(0), driver_device_number(device.index));
        log_cache(origin.device, reserved_bytes);
        adapter_refused(&origin, (uint64_t)bytes, false);
    }
    failure_function real = (failure_function)original(&cached, REPORT_FAILURE);
    errno = saved_errno;
    if (real)
        real(bytes, allocated_bytes, reserved_bytes, device);
}
