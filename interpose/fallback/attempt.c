#include "fallback/attempt.h"

#include "census/census.h"
#include "common/codec.h"
#include "common/proc.h"
#include "fallback/shrink.h"
#include "memory/captures.h"
#include "memory/limit.h"
#include "memory/room.h"
#include "memory/stock.h"
#include "record/log.h"
#include "record/options.h"
#include "record/snapshot.h"
#include "swap/swap.h"
#include "system/hot.h"
#include "system/loader.h"
#include "system/note.h"
#include "system/side_stack.h"

enum stage { NOT_TRIED, FIRST_TRY, RETRYING };
enum { POLL_LEAST_US = 500, POLL_MOST_US = 50000 };
/* Another thread or process may take the room that swap has made. */
enum { ROOM_TRIES_MAX = 8 };
/* Smaller requests may dip into the reserve: a rescue would cost each of them a whole page of host memory. */
#define RESERVE_GUARDED_LEAST_BYTES MIB

/* Once a device has run out, ordinary allocations could take the last of it and leave none for a launch. From then on
 * they are checked against the reserve first. */
static atomic_bool under_pressure[CUDASPY_NO_DEVICE + 1];

/* What the thread has been refused is followed whether or not a fallback is on, to tell which try is the last. */
static THREAD_LOCAL struct {
    uint64_t refused_bytes;
    uint64_t batch_bytes; /* in handles made since the last mapping or refusal */
    uint8_t refusals;     /* of that size, in a row */
    uint8_t device, shape;
    uint8_t last_try_modes; /* that would have rescued the latest refusal itself, and not only a later try */
} thread;

void attempt_batch_ended(void) {
    thread.batch_bytes = 0;
}

void attempt_tensor_made(void) {
    thread.refusals = 0;
    thread.last_try_modes = 0;
}

unsigned attempt_tensor_refused(uint64_t bytes) {
    /* Only now is the whole size known: an expandable segment asks for it a handle at a time. */
    struct request whole = {bytes, bytes, {.carves_tensors = true}, CUDASPY_KIND_LINEAR, thread.device, thread.shape};
    unsigned modes = thread.last_try_modes;
    if (modes && thread.shape == SHAPE_HANDLE)
        modes &= eligibility_modes(&whole);
    attempt_tensor_made();
    return modes;
}

static struct request request_of(const struct attempt *attempt) {
    return (struct request){.bytes = attempt->bytes,
                            .batch_bytes = attempt->shape == SHAPE_HANDLE ? thread.batch_bytes + attempt->bytes : 0,
                            .caller = caller_identify(attempt->origin),
                            .kind = attempt->origin->kind,
                            .device = attempt->origin->device,
                            .shape = attempt->shape};
}

/* Counts the refusal, and returns whether the caller will free its cache and ask again. */
static bool caller_will_retry(const struct request *request, const struct origin *origin) {
    if (thread.refused_bytes != request->bytes)
        thread.refusals = 0;
    thread.refused_bytes = request->bytes;
    thread.device = request->device;
    thread.shape = request->shape;
    /* PyTorch frees no cache during a capture. */
    if (thread.refusals >= request->caller.retries || (request->caller.carves_tensors && captures_exist()))
        return false;
    bool reports_tensors = request->caller.carves_tensors || origin->allocator;
    if (reports_tensors && swap_is_on() && eligibility_for_chunks(request) &&
        !swap_wants_cache_freed(request->device, request->bytes))
        return false;
    thread.refusals++;
    return true;
}

/* The program has its answer. PyTorch frees its cache once for a whole batch of handles, and gives them all back when
 * one is refused. */
static void note_answer(const struct attempt *attempt) {
    bool granted = attempt->result == CUDA_SUCCESS;
    if (attempt->shape == SHAPE_HANDLE)
        thread.batch_bytes = granted ? thread.batch_bytes + attempt->bytes : 0;
    else if (granted)
        thread.refusals = 0;
}

static void announce(const struct attempt *attempt, const struct cudaspy_rescue *rescue) {
    static atomic_uint announced_modes;
    if (atomic_fetch_or(&announced_modes, 1U << rescue->mode) & 1U << rescue->mode)
        return;
    const char *call = attempt->origin->via ? attempt->origin->via : attempt->origin->call;
    if (rescue->mode == CUDASPY_WAIT)
        note("wait: %s(%s) got its memory after %s", call, SIZE_TEXT(attempt->bytes),
             DURATION_TEXT(rescue->elapsed_us));
    else if (rescue->mode == CUDASPY_SWAP)
        note("swap: the card was full at %s(%s); memory now moves between it and the host as kernels need it", call,
             SIZE_TEXT(attempt->bytes));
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
    if (rescue.mode) {
        announce(attempt, &rescue);
        census_rescued();
    }
    note_answer(attempt);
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
        if (elapsed_us >= options.wait_us) {
            attempt->refusal = "no memory came free within CUDASPY_WAIT";
            return false;
        }
        uint64_t pause_us =
            min_of(min_of(max_of(elapsed_us / 8, POLL_LEAST_US), POLL_MOST_US), options.wait_us - elapsed_us);
        nanosleep(&(struct timespec){0, (long)pause_us * 1000}, NULL);
        /* A failing allocation holds the driver for milliseconds; a reading does not. */
        struct device_memory memory;
        if ((!room_read(attempt->origin->device, &memory) || memory.free_bytes >= attempt->bytes) && admit(attempt))
            return true;
    }
}

static struct swap_grant put_in_chunks(struct attempt *attempt, const struct request *request, bool may_use_host) {
    struct swap_request wanted = {.bytes = attempt->bytes,
                                  .properties = attempt->shape == SHAPE_HANDLE ? attempt->properties : NULL,
                                  .device = request->device,
                                  .may_use_host = may_use_host};
    return swap_allocate(&wanted);
}

static void substitute(struct attempt *attempt, uint64_t address, uint64_t absent_bytes) {
    attempt->result = CUDA_SUCCESS;
    attempt->substitute = address;
    attempt->absent_bytes = absent_bytes;
}

/* What swap cannot put in chunks it builds as shrink does. */
static struct rescue build(struct attempt *attempt, const struct request *request, enum cudaspy_fallback mode) {
    if (mode == CUDASPY_SWAP && swap_is_on() && eligibility_for_chunks(request)) {
        struct swap_grant grant = put_in_chunks(attempt, request, true);
        return (struct rescue){grant.refusal, grant.address, attempt->bytes - grant.absent_bytes, grant.absent_bytes,
                               1};
    }
    if (attempt->shape == SHAPE_HANDLE)
        return shrink_handle(attempt->origin, attempt->bytes, attempt->properties);
    return shrink_buffer(attempt->origin, attempt->bytes, mode == CUDASPY_TRUNCATE);
}

static bool swap_made_room(struct attempt *attempt, const struct request *request) {
    if (!swap_is_on() || eligibility_for_chunks(request) || !eligibility_for_room(request))
        return false;
    while (attempt->tries < ROOM_TRIES_MAX && swap_make_room(request->device, attempt->bytes + GPU_PAGE_BYTES)) {
        attempt->tries++;
        if (admit(attempt))
            return true;
    }
    return false;
}

static bool try_fallbacks(struct attempt *attempt) {
    struct request request = request_of(attempt);
    for (; attempt->modes_left; attempt->modes_left >>= 8) {
        enum cudaspy_fallback mode = attempt->modes_left & 0xff;
        if (attempt->for_reserve && mode != CUDASPY_SHRINK && mode != CUDASPY_SWAP)
            continue;
        if (mode == CUDASPY_SWAP && swap_made_room(attempt, &request))
            return true;
        attempt->refusal = eligibility_refusal(&request, mode);
        if (attempt->refusal)
            continue;
        if (mode == CUDASPY_WAIT) {
            if (!wait_for_memory(attempt))
                continue;
            attempt->tries++;
            return true;
        }
        struct rescue rescue = build(attempt, &request, mode);
        attempt->tries += rescue.attempts;
        attempt->refusal = rescue.refusal;
        if (rescue.refusal)
            continue;
        substitute(attempt, rescue.address, excess(attempt->bytes, rescue.device_bytes));
        return conclude(attempt, (struct cudaspy_rescue){mode, rescue.address, rescue.device_bytes, rescue.host_bytes});
    }
    /* The driver never refused this one, so it may have the reserve after all. */
    if (attempt->for_reserve && admit(attempt)) {
        attempt->for_reserve = false;
        return true;
    }
    return conclude(attempt, (struct cudaspy_rescue){0});
}

static unsigned chosen_modes(void) {
    unsigned modes = 0;
    for (uint64_t list = options.fallbacks; list; list >>= 8)
        modes |= 1U << (list & 0xff);
    return modes;
}

static COLD bool fail(struct attempt *attempt, enum cudaspy_failure_cause cause) {
    struct cudaspy_failure failure = {.result = (uint64_t)attempt->result, .cause = cause, .bytes = attempt->bytes};
    bool is_shortage = attempt->result == CUDA_ERROR_OUT_OF_MEMORY;
    bool will_retry = false;
    bool reports_itself = false; /* the caller will say so if it gives up */
    if (is_shortage) {
        struct request request = request_of(attempt);
        failure.rescuable = eligibility_modes(&request);
        will_retry = caller_will_retry(&request, attempt->origin);
        reports_itself = will_retry && request.caller.carves_tensors && attempt->shape != SHAPE_POOLED;
        thread.last_try_modes = will_retry ? 0 : (uint8_t)failure.rescuable;
    }
    snapshot_failure(attempt->origin, failure);
    if (is_shortage && !reports_itself)
        census_refused();
    if (!options.fallbacks || !is_shortage) {
        note_answer(attempt);
        return false;
    }
    attempt->stage = RETRYING;
    attempt->started_us = log_now_us();
    attempt->modes_left = (uint32_t)options.fallbacks;
    uint64_t usable_modes = failure.rescuable & chosen_modes();
    attempt->for_reserve = cause == CUDASPY_BY_RESERVE && usable_modes;
    if (usable_modes & 1U << CUDASPY_SHRINK && cause != CUDASPY_BY_FAIL)
        under_pressure[attempt->origin->device] = true;
    if (!usable_modes || !will_retry)
        return try_fallbacks(attempt);
    attempt->refusal = "the caller frees its cache and asks again";
    return conclude(attempt, (struct cudaspy_rescue){0});
}

static bool would_take_reserve(const struct attempt *attempt) {
    unsigned device = attempt->origin->device;
    if (!atomic_load_explicit(&under_pressure[device], memory_order_relaxed) ||
        attempt->bytes <= RESERVE_GUARDED_LEAST_BYTES)
        return false;
    struct device_memory memory;
    if (!room_read(device, &memory) || attempt->bytes > memory.free_bytes ||
        attempt->bytes <= room_beyond_reserve_bytes(memory))
        return false;
    struct request request = request_of(attempt);
    return !eligibility_refusal(&request, CUDASPY_SHRINK) && attempt->bytes <= devices_host_room_bytes(device);
}

/* Rescued handles leave room on the card, from which the driver would grant the last one. */
static bool would_fill_segment(const struct attempt *attempt) {
    if (attempt->shape != SHAPE_HANDLE || !(under_pressure[attempt->origin->device] || swap_is_on()))
        return false;
    struct request request = request_of(attempt);
    return eligibility_fills_segment(&request);
}

/* What would have refused the request, had it gone to the driver. */
static enum cudaspy_failure_cause cause_of_full_card(const struct attempt *attempt) {
    struct device_memory memory = {0};
    room_read_unlimited(attempt->origin->device, &memory);
    if (attempt->bytes + GPU_PAGE_BYTES > memory.free_bytes)
        return CUDASPY_BY_DRIVER;
    return attempt->bytes + GPU_PAGE_BYTES > devices_limited(memory).free_bytes ? CUDASPY_BY_LIMIT : CUDASPY_BY_RESERVE;
}

/* Memory can only be moved later if it lies in chunks from the start. Gives swap's refusal, or NULL if it was made. */
static const char *begin_in_chunks(struct attempt *attempt) {
    struct request request = request_of(attempt);
    if (!eligibility_for_chunks(&request))
        return "it is not for chunks";
    struct swap_grant grant = put_in_chunks(attempt, &request, false);
    if (!grant.refusal) {
        substitute(attempt, grant.address, grant.absent_bytes);
        note_answer(attempt);
    }
    return grant.refusal;
}

static COLD bool begin_with_options(struct attempt *attempt) {
    attempt->result = CUDA_ERROR_OUT_OF_MEMORY;
    if (options.fail_at && limit_injects_failure(attempt->origin, attempt->bytes))
        return fail(attempt, CUDASPY_BY_FAIL);
    if (swap_is_on() && attempt->bytes > GPU_PAGE_BYTES && driver_crash() == CUDA_SUCCESS) {
        const char *refusal = begin_in_chunks(attempt);
        if (!refusal || refusal == swap_card_is_full)
            return refusal && fail(attempt, cause_of_full_card(attempt));
    }
    if (would_fill_segment(attempt) || would_take_reserve(attempt))
        return fail(attempt, CUDASPY_BY_RESERVE);
    return admit(attempt) || fail(attempt, CUDASPY_BY_LIMIT);
}

static COLD bool after_retry(struct attempt *attempt) {
    if (attempt->result == CUDA_ERROR_OUT_OF_MEMORY)
        return try_fallbacks(attempt);
    if (attempt->result != CUDA_SUCCESS)
        attempt->refusal = "the driver answered another try with a different error";
    struct cudaspy_rescue rescue = {0};
    if (attempt->result == CUDA_SUCCESS && attempt->modes_left)
        rescue = (struct cudaspy_rescue){attempt->modes_left & 0xff, 0, attempt->bytes};
    return conclude(attempt, rescue);
}

struct step {
    struct attempt *attempt;
    bool tries_again;
};

static void take_step(void *data) {
    struct step *step = data;
    struct attempt *attempt = step->attempt;
    if (attempt->stage == NOT_TRIED) {
        attempt->stage = FIRST_TRY;
        step->tries_again = begin_with_options(attempt);
    } else {
        step->tries_again = attempt->stage == RETRYING ? after_retry(attempt) : fail(attempt, CUDASPY_BY_DRIVER);
    }
}

static COLD bool take_step_aside(struct attempt *attempt) {
    struct step step = {attempt};
    side_stack_call(take_step, &step);
    return step.tries_again;
}

bool attempt_next(struct attempt *attempt) {
    if (attempt->stage == NOT_TRIED) {
        if (options.fail_at | options.limit_bytes | options.fallbacks)
            return take_step_aside(attempt);
        attempt->stage = FIRST_TRY;
        return true;
    }
    if (UNLIKELY(attempt->claimed_bytes))
        limit_release(attempt->origin->device, &attempt->claimed_bytes);
    if (attempt->stage == RETRYING || attempt->result != CUDA_SUCCESS)
        return take_step_aside(attempt);
    census_allocated();
    note_answer(attempt);
    return false;
}
