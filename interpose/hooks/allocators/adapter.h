/* What the adapters share. An adapter reports the tensors, or the labels, of one allocator of common/allocators.h.
 *
 * It checks a private layout before it touches it. Where the check fails it changes nothing, and says why with
 * adapter_decline. Its callers keep errno. */
#ifndef HOOKS_ALLOCATORS_ADAPTER_H
#define HOOKS_ALLOCATORS_ADAPTER_H

#include "common/allocators.h"
#include "hooks/hook.h"

/* The program is looking up a name, which may show that it has just loaded an allocator. */
void adapters_notice_lookup(void *handle, const char *symbol);

/* cuInit has succeeded. `base` is its hook's frame. */
void adapters_notice_start(const void *base);

static inline bool adapter_is_recording(void) {
    return record_started() && !hook_thread.in_driver_hook && !record_is_interrupted();
}

/* `base` is the frame of the adapter's outermost function, or NULL for no stack. */
static inline struct origin adapter_origin(enum cudaspy_allocator_id id, const void *base, unsigned device) {
    return (struct origin){.call = allocators[id].block_noun,
                           .base = base,
                           .kind = CUDASPY_KIND_TENSOR,
                           .device = (uint8_t)device,
                           .allocator = (uint8_t)id};
}

/* Marks the thread's driver calls as this allocator's. Returns the mark before, which the caller puts back. */
static inline enum cudaspy_allocator_id adapter_mark_calls(enum cudaspy_allocator_id id) {
    enum cudaspy_allocator_id before = hook_thread.allocator;
    hook_thread.allocator = (uint8_t)id;
    return before;
}

/* Logs, the first time, that this allocator's tensors on the device are seen. */
void adapter_introduce(enum cudaspy_allocator_id id, unsigned device);

/* Logs that none of them will be. `problem` completes "its pool was left alone, because". */
void adapter_decline(enum cudaspy_allocator_id id, const char *problem);

/* After the allocator has made the tensor. */
void adapter_granted(const struct origin *origin, uint64_t address, uint64_t bytes);

/* Before the allocator takes the tensor back. An address that was never granted is ignored. */
void adapter_releasing(enum cudaspy_allocator_id id, uint64_t address);

/* The allocator has given up on a request. A probe is one that its caller can do without. */
void adapter_refused(const struct origin *origin, uint64_t bytes, bool is_probe);

/* For an allocator with no pool. An address at which no block of the driver's starts is ignored. */
void adapter_label(struct cudaspy_label label);

/* For a refusal, which has no address to ask the driver about. */
unsigned adapter_likely_device(void);

#endif
