#include "fallback/attempt.h"

#include "common/codec.h"
#include "common/proc.h"
#include "fallback/caller.h"
#include "fallback/limit.h"
#include "fallback/shrink.h"
#include "record/devices.h"
#include "record/log.h"
#include "record/options.h"
#include "record/snapshot.h"
#include "system/hot.h"
#include "system/loader.h"
#include "system/note.h"

enum stage { NOT_TRIED, FIRST_TRY, RETRYING };
enum { POLL_LEAST_US = 500, POLL_MOST_US = 50000 };
/* Smaller requests may dip into the reserve: a rescue would cost each of them a whole page of host memory. */
#define RESERVE_GUARDED_LEAST_BYTES MIB

HOT_READ atomic_int attempt_captures;

/* Once a device has run out, ordinary allocations could take the last of it and leave none for a launch. From then on
 * they are checked against the reserve first. */
static atomic_bool under_pressure[CUDASPY_NO_DEVICE + 1];

static THREAD_LOCAL struct {
    unsigned refusals; /* given to a caller that frees its cache and asks again */
    uint64_t refused_bytes;
} thread;

void attempt_batch_ended(void) {
    thread.refusals = 0;
}

static void log_failure(const struct attempt *attempt, enum cudaspy_failure_cause cause) {
    snapshot_failure(
        attempt->origin,
        (struct cudaspy_failure){.result = (uint64_t)attempt->result, .cause = cause, .bytes = attempt->bytes});
}

static const char *reason_not_to_rescue(const struct attempt *attempt) {
    size_t total_bytes = 0;
    if (!cudaspy_kind_on_device(attempt->origin->kind) || attempt->origin->kind == CUDASPY_KIND_MANAGED ||
        driver.device_total(&total_bytes, attempt->origin->device) != CUDA_SUCCESS)
        return "only device memory is rescued";
    if (attempt->bytes >= ABSURD_BYTES)
        return "the size is absurd";
    if (attempt->shape == SHAPE_POOLED)
        return "stream-ordered pools are not rescued";
    if (attempt_captures > 0)
        return "a stream is being captured";
    if (attempt->bytes < options.fallback_min_bytes)
        return "the request is below CUDASPY_FALLBACK_MIN";
    return NULL;
}

static const char *reason_to_leave_to_caller(const struct attempt *attempt) {
    struct caller caller = caller_identify(attempt->origin->base);
    if (caller.refusal)
        return caller.refusal;
    if (thread.refused_bytes != attempt->bytes)
        thread.refusals = 0;
    thread.refused_bytes = attempt->bytes;
    if (thread.refusals >= caller.retries)
        return NULL;
    thread.refusals++;
    return "the caller frees its cache and asks again";
}

static void announce(const struct attempt *attempt, const struct cudaspy_rescue *rescue) {
    static atomic_uint announced_modes;
    if (atomic_fetch_or(&announced_modes, 1U << rescue->mode) & 1U << rescue->mode)
        return;
    const char *call = attempt->origin->via ? attempt->origin->via : attempt->origin->call;
    if (rescue->mode == CUDASPY_WAIT)
        note("wait: %s(%s) got its memory after %s", call, SIZE_TEXT(attempt->bytes),
             DURATION_TEXT(rescue->elapsed_us));
    else if (rescue->mode == CUDASPY_SHRINK)
        note("shrink: %s(%s) got %s on the GPU and %s of slower host memory; later rescues are in the log", call,
             SIZE_TEXT(attempt->bytes), SIZE_TEXT(rescue->device_bytes), SIZE_TEXT(rescue->host_bytes));
    else
        note("truncate: %s(%s) got only %s; using more than that is an error", call, SIZE_TEXT(attempt->bytes),
             SIZE_TEXT(rescue->device_bytes));
}

/* Always false, as the attempt is over. */
static bool conclude(struct attempt *attempt, struct cudaspy_rescue rescue) {
    rescue.attempts = attempt->tries;
    rescue.elapsed_us = log_now_us() - attempt->started_us;
    rescue.refusal = text_of(rescue.mode ? NULL : attempt->refusal);
    record_write(&(struct cudaspy_record){CUDASPY_RESCUE, .rescue = rescue});
    if (rescue.mode)
        announce(attempt, &rescue);
    /* PyTorch's handles come in batches, and it has freed its cache for the whole batch. */
    if (attempt->shape != SHAPE_HANDLE && (rescue.mode || attempt->modes_left == 0))
        thread.refusals = 0;
    return false;
}

static bool admit(struct attempt *attempt) {
    attempt->result = CUDA_ERROR_OUT_OF_MEMORY;
    CUmemoryPool pool = attempt->shape == SHAPE_POOLED ? attempt->pool : NULL;
    return !options.limit_bytes || limit_claim(attempt->origin, attempt->bytes, pool, &attempt->claimed_bytes);
}

/* Returns when another try may succeed; false when the time is up. */
static bool wait_for_memory(struct attempt *attempt) {
    for (;;) {
        uint64_t elapsed_us = log_now_us() - attempt->started_us;
        struct device_memory memory;
        bool known = devices_read(attempt->origin->device, &memory);
        attempt->refusal = known && attempt->bytes > memory.total_bytes ? "the request exceeds the whole card"
                           : elapsed_us >= options.wait_us              ? "no memory came free within CUDASPY_WAIT"
                                                                        : NULL;
        if (attempt->refusal)
            return false;
        uint64_t pause_us =
            min_of(min_of(max_of(elapsed_us / 8, POLL_LEAST_US), POLL_MOST_US), options.wait_us - elapsed_us);
        nanosleep(&(struct timespec){0, (long)pause_us * 1000}, NULL);
        /* A failing allocation holds the driver for milliseconds; a reading does not. */
        if ((!devices_read(attempt->origin->device, &memory) || memory.free_bytes >= attempt->bytes) && admit(attempt))
            return true;
    }
}

static bool try_fallbacks(struct attempt *attempt) {
    for (; attempt->modes_left; attempt->modes_left >>= 8) {
        enum cudaspy_fallback mode = attempt->modes_left & 0xff;
        if (mode == CUDASPY_WAIT) {
            if (attempt->for_reserve || !wait_for_memory(attempt))
                continue;
            attempt->tries++;
            return true;
        }
        if (attempt->for_reserve && mode != CUDASPY_SHRINK)
            continue;
        struct rescue rescue = {.refusal = "this kind of allocation cannot be built from pieces"};
        if (attempt->shape == SHAPE_LINEAR)
            rescue = shrink_buffer(attempt->origin, attempt->bytes, mode == CUDASPY_TRUNCATE);
        else if (attempt->shape == SHAPE_HANDLE && mode == CUDASPY_SHRINK)
            rescue = shrink_handle(attempt->origin, attempt->bytes, attempt->properties);
        attempt->tries += rescue.attempts;
        attempt->refusal = rescue.refusal;
        if (rescue.refusal)
            continue;
        attempt->result = CUDA_SUCCESS;
        attempt->substitute = rescue.address;
        attempt->absent_bytes = excess(attempt->bytes, rescue.device_bytes);
        return conclude(attempt, (struct cudaspy_rescue){mode, rescue.address, rescue.device_bytes, rescue.host_bytes});
    }
    /* The driver never refused this one, so it may have the reserve after all. */
    if (attempt->for_reserve && admit(attempt)) {
        attempt->for_reserve = false;
        return true;
    }
    return conclude(attempt, (struct cudaspy_rescue){0});
}

static bool shrinks(void) {
    return memchr(&options.fallbacks, CUDASPY_SHRINK, sizeof options.fallbacks) != NULL;
}

static COLD bool fail(struct attempt *attempt, enum cudaspy_failure_cause cause) {
    log_failure(attempt, cause);
    if (!options.fallbacks || attempt->result != CUDA_ERROR_OUT_OF_MEMORY)
        return false;
    attempt->stage = RETRYING;
    attempt->started_us = log_now_us();
    attempt->modes_left = (uint32_t)options.fallbacks;
    attempt->for_reserve = cause == CUDASPY_BY_RESERVE;
    attempt->refusal = reason_not_to_rescue(attempt);
    if (!attempt->refusal && cause != CUDASPY_BY_FAIL && shrinks())
        under_pressure[attempt->origin->device] = true;
    if (!attempt->refusal)
        attempt->refusal = reason_to_leave_to_caller(attempt);
    return attempt->refusal ? conclude(attempt, (struct cudaspy_rescue){0}) : try_fallbacks(attempt);
}

static bool would_take_reserve(const struct attempt *attempt) {
    struct device_memory memory;
    return atomic_load_explicit(&under_pressure[attempt->origin->device], memory_order_relaxed) &&
           (attempt->shape == SHAPE_LINEAR || attempt->shape == SHAPE_HANDLE) &&
           attempt->bytes > RESERVE_GUARDED_LEAST_BYTES && devices_read(attempt->origin->device, &memory) &&
           attempt->bytes <= memory.free_bytes &&
           memory.free_bytes - attempt->bytes < shrink_reserve_bytes(memory.total_bytes) &&
           !reason_not_to_rescue(attempt) && !caller_identify(attempt->origin->base).refusal &&
           shrink_host_has_room(attempt->origin->device, attempt->bytes);
}

static COLD bool begin_with_options(struct attempt *attempt) {
    attempt->result = CUDA_ERROR_OUT_OF_MEMORY;
    if (options.fail_at && limit_injects_failure(attempt->origin, attempt->bytes))
        return fail(attempt, CUDASPY_BY_FAIL);
    if (would_take_reserve(attempt))
        return fail(attempt, CUDASPY_BY_RESERVE);
    return admit(attempt) || fail(attempt, CUDASPY_BY_LIMIT);
}

static COLD bool after_retry(struct attempt *attempt) {
    if (attempt->result == CUDA_ERROR_OUT_OF_MEMORY)
        return try_fallbacks(attempt);
    if (attempt->result != CUDA_SUCCESS)
        attempt->refusal = "the driver answered another try with a different error";
    bool waited = attempt->result == CUDA_SUCCESS && attempt->modes_left;
    return conclude(attempt,
                    waited ? (struct cudaspy_rescue){CUDASPY_WAIT, 0, attempt->bytes} : (struct cudaspy_rescue){0});
}

bool attempt_next(struct attempt *attempt) {
    if (attempt->stage == NOT_TRIED) {
        attempt->stage = FIRST_TRY;
        return !(options.fail_at | options.limit_bytes | options.fallbacks) || begin_with_options(attempt);
    }
    if (UNLIKELY(attempt->claimed_bytes))
        limit_release(attempt->origin->device, &attempt->claimed_bytes);
    if (attempt->stage == RETRYING)
        return after_retry(attempt);
    if (attempt->result != CUDA_SUCCESS)
        return fail(attempt, CUDASPY_BY_DRIVER);
    if (attempt->shape != SHAPE_HANDLE)
        thread.refusals = 0;
    return false;
}
