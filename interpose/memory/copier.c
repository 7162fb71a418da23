#include "memory/copier.h"

#include "common/proc.h"
#include "memory/copy_out.h"
#include "memory/frames.h"
#include "memory/idle.h"
#include "record/record.h"

/* An event that has been recorded again stands for a later copy in the same stream, which is as safe to wait for. */
enum { EVENTS = 32 };

/* Copies take the lane of the place that they read. */
struct lane {
    CUcontext context;
    CUstream stream;
    CUevent events[EVENTS];
    bool is_busy;
};

struct lanes {
    struct lane from[PLACE_COUNT];
};

static UNDER_LOCK struct lanes *lanes; /* by device */
static UNDER_LOCK unsigned devices_used;
static UNDER_LOCK uint64_t queued, finished;
/* A copy is queued that no event stands for, so no other can be ordered behind it. */
static UNDER_LOCK bool is_unordered;

/* Since copier_finish last succeeded. */
static UNDER_LOCK struct {
    uint64_t started_us;
    bool has_new_frames; /* whose making takes far longer than a copy */
} round_of_copies;

static bool give_alias(unsigned device, struct frame *frame) {
    CUdeviceptr alias;
    if (frame->alias)
        return true;
    round_of_copies.has_new_frames = true;
    if (driver.address_reserve(&alias, CHUNK_BYTES, 0, 0, 0) != CUDA_SUCCESS)
        return false;
    if (driver.map(alias, CHUNK_BYTES, 0, frame->handle, 0) == CUDA_SUCCESS) {
        if (frames_grant(alias, CHUNK_BYTES, device)) {
            frame->alias = alias;
            return true;
        }
        driver.unmap(alias, CHUNK_BYTES);
    }
    driver.address_free(alias, CHUNK_BYTES);
    return false;
}

/* With the lane's context current. */
static bool queue(struct lanes *own, struct frame *to, struct frame *from) {
    struct lane *lane = &own->from[from->place];
    CUevent *event = &lane->events[(queued + 1) % EVENTS];
    if (!lane->stream && driver.stream_create(&lane->stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS)
        return false;
    if (!*event && driver.event_create(event, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS)
        return false;
    if (copier_is_reading(to) &&
        driver.stream_wait(lane->stream, own->from[to->place].events[to->last_reader % EVENTS], 0) != CUDA_SUCCESS)
        return false;
    CUresult result = to->place == ON_HOST ? copy_out_queue(lane->context, to->alias, from->alias, lane->stream)
                                           : driver.copy(to->alias, from->alias, CHUNK_BYTES, lane->stream);
    if (result != CUDA_SUCCESS)
        return false;
    if (queued == finished)
        round_of_copies.started_us = clock_us(CLOCK_MONOTONIC);
    lane->is_busy = true;
    from->last_reader = ++queued;
    is_unordered = driver.event_record(*event, lane->stream) != CUDA_SUCCESS;
    return true;
}

bool copier_copy(unsigned device, struct frame *to, struct frame *from) {
    if (!lanes)
        lanes = pages_take(CUDASPY_NO_DEVICE * sizeof *lanes);
    if (!lanes || (is_unordered && !copier_finish()) || !give_alias(device, to) || !give_alias(device, from))
        return false;
    devices_used = (unsigned)max_of(devices_used, device + 1);
    struct lane *lane = &lanes[device].from[from->place];
    if (!lane->context)
        lane->context = idle_context_on(device);
    if (!lane->context || driver.context_push(lane->context) != CUDA_SUCCESS)
        return false;
    bool is_queued = queue(&lanes[device], to, from);
    driver.context_pop(&(CUcontext){NULL});
    return is_queued;
}

bool copier_is_reading(const struct frame *frame) {
    return frame->last_reader > finished;
}

static bool finish_lane(struct lane *lane) {
    if (lane->is_busy && driver.context_push(lane->context) == CUDA_SUCCESS) {
        lane->is_busy = driver.stream_synchronize(lane->stream) != CUDA_SUCCESS;
        driver.context_pop(&(CUcontext){NULL});
    }
    return !lane->is_busy;
}

bool copier_finish(void) {
    if (finished == queued)
        return true;
    for (unsigned device = 0; device < devices_used; device++)
        for (unsigned place = ON_DEVICE; place < PLACE_COUNT; place++)
            if (!finish_lane(&lanes[device].from[place]))
                return false;
    uint64_t elapsed_us = clock_us(CLOCK_MONOTONIC) - round_of_copies.started_us;
    copy_out_round_ended(round_of_copies.has_new_frames ? 0 : queued - finished, elapsed_us);
    round_of_copies.has_new_frames = false;
    finished = queued;
    is_unordered = false;
    return true;
}

bool copier_let_go(struct frame *frame) {
    if (!frame->alias)
        return true;
    if (!copier_finish() || driver.unmap(frame->alias, CHUNK_BYTES) != CUDA_SUCCESS)
        return false;
    driver.address_free(frame->alias, CHUNK_BYTES);
    frame->alias = 0;
    return true;
}

void copier_forget(CUcontext context) {
    for (unsigned device = 0; device < devices_used; device++)
        for (unsigned place = ON_DEVICE; place < PLACE_COUNT; place++)
            if (lanes[device].from[place].context == context)
                lanes[device].from[place] = (struct lane){0};
}
