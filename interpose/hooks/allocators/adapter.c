#include "hooks/allocators/adapter.h"

#include <dlfcn.h>
#include <errno.h>

#include "census/census.h"
#include "common/codec.h"
#include "hooks/allocators/bfc.h"
#include "hooks/allocators/cupy.h"
#include "hooks/allocators/kokkos.h"
#include "hooks/entry.h"
#include "record/options.h"
#include "record/snapshot.h"
#include "swap/swap.h"
#include "system/shield.h"
#include "system/side_stack.h"

/* A bit for each allocator. Read without the lock. */
static UNDER_LOCK _Atomic uint16_t introduced[CUDASPY_NO_DEVICE + 1];
_Static_assert(CUDASPY_ALLOCATOR_COUNT <= 16, "`introduced` has room for 16 allocators");

struct sighting {
    void (*attach)(void *handle, const char *symbol);
    void *handle;
    const char *symbol;
};

static void attach_aside(void *data) {
    const struct sighting *sighting = data;
    struct shield shield;
    shield_raise(&shield);
    if (!loader_is_second_copy() && options_peek(offsetof(struct options, adapters)))
        sighting->attach(sighting->handle, sighting->symbol);
    shield_lower(&shield);
}

static COLD void attach(struct sighting sighting) {
    int saved_errno = errno;
    if (!record_is_interrupted())
        side_stack_call(attach_aside, &sighting);
    errno = saved_errno;
}

BEFORE_SANITIZERS void adapters_notice_lookup(void *handle, const char *symbol) {
    if (!symbol || handle == RTLD_NEXT || handle == RTLD_DEFAULT)
        return;
    if (entry_name_after(symbol, "GetPjrtApi"))
        attach((struct sighting){bfc_attach_xla, handle, symbol});
    else if (entry_name_after(symbol, "PyInit_"))
        attach((struct sighting){cupy_attach, handle, symbol});
    else if (entry_name_after(symbol, "cuInit"))
        attach((struct sighting){bfc_attach_tensorflow, handle, symbol});
    else if (entry_name_after(symbol, "kokkosp_allocate_data"))
        attach((struct sighting){kokkos_give_way, handle, symbol});
}

void adapters_notice_start(const void *base) {
    attach((struct sighting){kokkos_attach, (void *)base});
}

static COLD void write_allocator(enum cudaspy_allocator_id id, unsigned device, const char *problem) {
    record_write(&(struct cudaspy_record){CUDASPY_ALLOCATOR, .allocator = {device, id, text_of(problem)}});
}

void adapter_introduce(enum cudaspy_allocator_id id, unsigned device) {
    if (atomic_load_explicit(&introduced[device], memory_order_acquire) & 1U << id)
        return;
    /* Two threads may both write it, but neither logs a tensor before it. */
    write_allocator(id, device, NULL);
    introduced[device] |= (uint16_t)(1U << id);
}

void adapter_decline(enum cudaspy_allocator_id id, const char *problem) {
    record_start();
    write_allocator(id, CUDASPY_NO_DEVICE, problem);
}

void adapter_granted(const struct origin *origin, uint64_t address, uint64_t bytes) {
    adapter_introduce(origin->allocator, origin->device);
    attempt_tensor_made();
    census_allocated();
    blocks_add(origin, address, bytes, 0);
    if (UNLIKELY(swap_is_on()))
        swap_tensor_made(address, bytes);
}

void adapter_releasing(enum cudaspy_allocator_id id, uint64_t address) {
    struct origin origin = adapter_origin(id, NULL, CUDASPY_NO_DEVICE);
    blocks_remove(&origin, address, NULL);
    if (UNLIKELY(swap_is_on()))
        swap_tensor_freed(address);
}

COLD void adapter_refused(const struct origin *origin, uint64_t bytes, bool is_probe) {
    hook_thread.in_driver_hook = true;
    hook_start();
    adapter_introduce(origin->allocator, origin->device);
    snapshot_failure(origin, (struct cudaspy_failure){.result = CUDA_ERROR_OUT_OF_MEMORY,
                                                      .cause = CUDASPY_BY_FRAMEWORK,
                                                      .bytes = bytes,
                                                      .rescuable = attempt_tensor_refused(bytes),
                                                      .is_probe = is_probe});
    if (!is_probe)
        census_refused();
    hook_thread.in_driver_hook = false;
}

void adapter_label(struct cudaspy_label label) {
    struct block block;
    if (!label.address || blocks_find(CUDASPY_KIND_LINEAR, label.address, &block))
        record_write(&(struct cudaspy_record){CUDASPY_LABEL, .label = label});
}

unsigned adapter_likely_device(void) {
    driver_attach();
    unsigned device = driver_current_device();
    return device == CUDASPY_NO_DEVICE ? 0 : device;
}
