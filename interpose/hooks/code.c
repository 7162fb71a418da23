/* Memory that goes without an allocation call: a module's code and data when it is first used, and a stack for every
 * thread that the GPU can hold when a kernel needs a larger one. It is measured as the drop in free memory. */
#include "common/codec.h"
#include "common/hash.h"
#include "common/units.h"
#include "hooks/families.h"
#include "record/devices.h"
#include "swap/swap.h"

/* Kernels, modules and libraries already measured. Every launch looks here, so the first probe stays in one page. */
enum { SEEN_BITS = 14, FIRST_PROBE_SLOTS = 512, PROBES_MAX = 8 };
static _Atomic uintptr_t seen[1 << SEEN_BITS];
static HOT_READ atomic_bool several_contexts;

/* One CUkernel is launched in every context, and each pays for its own copy. */
static uintptr_t key_of(const void *handle) {
    return atomic_load_explicit(&several_contexts, memory_order_relaxed)
               ? hash_mix((uintptr_t)driver_current_context(), (uintptr_t)handle)
               : (uintptr_t)handle;
}

static bool is_first_use(const void *handle) {
    uintptr_t key = key_of(handle);
    size_t home = key * 0x9e3779b97f4a7c15U >> (64 - SEEN_BITS);
    for (size_t probe = 0; probe < PROBES_MAX; probe++) {
        _Atomic uintptr_t *slot = &seen[probe ? (home + probe) % COUNT_OF(seen) : home % FIRST_PROBE_SLOTS];
        uintptr_t holder = atomic_load_explicit(slot, memory_order_relaxed);
        if (holder == key)
            return false;
        if (!holder && atomic_compare_exchange_strong(slot, &holder, key))
            return true;
    }
    return false;
}

static void forget_handles(void) {
    for (size_t index = 0; index < COUNT_OF(seen); index++)
        if (atomic_load_explicit(&seen[index], memory_order_relaxed))
            seen[index] = 0;
}

void code_context_made(bool has_company) {
    several_contexts = has_company;
    forget_handles();
}

static size_t stack_limit_bytes(void) {
    size_t bytes = 0;
    driver.context_limit(&bytes, CU_LIMIT_STACK_SIZE);
    return bytes;
}

void code_loading(struct hook_call *call) {
    if (!record_started())
        return;
    struct device_memory memory;
    call->origin.device = (uint8_t)driver_current_device();
    call->loading.revision = blocks_revision();
    call->pending = devices_read_unlimited(call->origin.device, &memory);
    call->loading.free_bytes = call->pending ? memory.free_bytes : 0;
    call->loading.stack_bytes = stack_limit_bytes();
}

void code_loading_once(struct hook_call *call, const void *handle) {
    if (is_first_use(handle))
        code_loading(call);
}

/* The runtime launches a CUkernel in a CUfunction's place; each query refuses the other's handle. */
static const char *kernel_name(CUfunction kernel) {
    const char *name = NULL;
    if (kernel && driver.function_name(&name, kernel) != CUDA_SUCCESS &&
        driver.kernel_name(&name, kernel) != CUDA_SUCCESS)
        return NULL;
    return name;
}

static uint64_t kernel_stack_bytes(CUfunction kernel) {
    int bytes = 0;
    if (driver.function_attribute(&bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, kernel) != CUDA_SUCCESS)
        driver.kernel_attribute(&bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, kernel, (CUdevice)driver_current_device());
    return (uint64_t)bytes;
}

static void log_change(struct hook_call *call, CUfunction kernel) {
    struct device_memory memory;
    if (!devices_read_unlimited(call->origin.device, &memory))
        return;
    /* If another thread allocated meanwhile, the drop is not this call's. */
    uint64_t bytes = blocks_revision() == call->loading.revision ? call->loading.free_bytes - memory.free_bytes : 0;
    size_t stack_bytes = stack_limit_bytes();
    if (bytes == 0 && stack_bytes == call->loading.stack_bytes)
        return;
    CUstreamCaptureMode mode = driver_relax();
    const char *name = kernel_name(kernel);
    driver_restore(mode);
    record_event(&call->origin, &(struct cudaspy_record){CUDASPY_CODE, .code = {0, bytes, stack_bytes, text_of(name)}});
    devices_sample(call->origin.device, &memory);
}

CUresult code_loaded(struct hook_call *call, CUresult result) {
    if (call->pending)
        log_change(call, NULL);
    return hook_watched(call, result);
}

void code_unloading(struct hook_call *call) {
    if (swap_is_on())
        swap_code_unloading();
    code_loading(call);
}

CUresult code_unloaded(struct hook_call *call, CUresult result) {
    /* The next module's kernels may get the same handles. */
    forget_handles();
    return code_loaded(call, result);
}

static NOINLINE void log_failed_launch(struct hook_call *call, CUfunction kernel) {
    hook_start();
    CUstreamCaptureMode mode = driver_relax();
    struct cudaspy_failure failure = {.result = CUDA_ERROR_OUT_OF_MEMORY,
                                      .stack_bytes = kernel_stack_bytes(kernel),
                                      .kernel = text_of(kernel_name(kernel))};
    driver_restore(mode);
    hook_failed(call, failure);
    /* So that the launch which does succeed is measured. */
    forget_handles();
}

CUresult code_launched(struct hook_call *call, CUfunction kernel, CUresult result) {
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        log_failed_launch(call, kernel);
        return result;
    }
    if (call->pending)
        log_change(call, kernel);
    blocks_note_launch();
    return result == CUDA_SUCCESS ? result : hook_watched(call, result);
}

CUresult code_limited(struct hook_call *call, CUresult result, CUlimit limit, size_t value) {
    if (result != CUDA_ERROR_OUT_OF_MEMORY)
        return code_loaded(call, result);
    bool per_thread = limit == CU_LIMIT_STACK_SIZE;
    hook_failed(call, (struct cudaspy_failure){
                          .result = result, .bytes = per_thread ? 0 : value, .stack_bytes = per_thread ? value : 0});
    return result;
}
