#include "swap/pager.h"

#include <pthread.h>

#include "common/proc.h"
#include "memory/idle.h"
#include "record/record.h"
#include "swap/kernels.h"
#include "swap/objects.h"
#include "swap/plan.h"
#include "swap/totals.h"

/* What a kernel streams from the host comes in only in place of memory that was not used once meanwhile. */
enum { STREAMED_LEAST = 4, STREAMED_MOST = 256 };

/* What the current launch names. */
static UNDER_LOCK VECTOR(struct object *) named;
static UNDER_LOCK VECTOR(uint64_t) named_in_graphs;

static UNDER_LOCK struct {
    _Atomic pthread_t thread;
    const void *handle;
    uint64_t setting;
    uint64_t started_us;
    size_t absent_chunks;
} timing;

bool pager_furnish(uint64_t address, uint64_t bytes, unsigned device) {
    EXTENT_EACH (chunks, chunk, address, address + bytes) {
        struct frame frame;
        if (chunk->frame.place != NOWHERE)
            continue;
        if (!stock_take(device, ON_DEVICE, &frame) && !stock_take(device, ON_HOST, &frame))
            return false;
        chunks_attach(chunk, frame);
    }
    totals_count_plan(0);
    return chunks_settle();
}

void pager_name(uint64_t address, uint32_t position, bool is_graph) {
    struct object *object = EXTENT_HOLDING(objects, address);
    if (object) {
        uint64_t record = object->history.record;
        forecast_use(&object->history, position);
        if (object->history.record != record)
            VECTOR_PUSH(named, &object);
    } else if (is_graph) {
        VECTOR_PUSH(named_in_graphs, &address);
    }
}

/* The tensor's size is gone, so it is taken to run to the end of the graph's memory. */
static size_t want_graph_memory(uint64_t address) {
    size_t absent = 0;
    for (struct chunk *chunk;
         (chunk = EXTENT_HOLDING(chunks, address)) != NULL && chunk->notes.is_in_graph && !plan_wants(chunk);) {
        address = chunk->address + CHUNK_BYTES;
        absent += plan_want(chunk->address, address);
    }
    return absent;
}

static unsigned device_of_first_absent(void) {
    VECTOR_EACH (chunks, chunk)
        if (plan_wants(chunk) && chunk->frame.place != ON_DEVICE)
            return chunk->device;
    return 0;
}

/* Returns how many chunks came in. */
static size_t bring_named(void) {
    size_t absent = 0;
    VECTOR_EACH (named, object)
        absent += plan_want((*object)->address, (*object)->address + (*object)->bytes);
    VECTOR_EACH (named_in_graphs, address)
        absent += want_graph_memory(*address);
    if (absent == 0)
        return 0;
    unsigned device = device_of_first_absent();
    stock_grow(device);
    if (!plan_can_gain(device) || !plan_stop())
        return 0;
    size_t count = plan_bring_wanted();
    plan_look_ahead(device);
    plan_finish(device);
    return count;
}

/* Counts a launch that streams the objects from the host. If they have now been streamed often, returns since when. */
static uint64_t count_streaming(void) {
    uint64_t since = 0;
    VECTOR_EACH (named, each) {
        struct object *object = *each;
        if (objects_absent_chunks(object) == 0)
            continue;
        if (object->streamed++ == 0)
            object->streamed_since = forecast_now();
        if (object->streamed < max_of(object->streamed_most, STREAMED_LEAST))
            continue;
        since = max_of(since, object->streamed_since);
        object->streamed_most = (uint32_t)min_of(2 * (uint64_t)object->streamed, STREAMED_MOST);
        object->streamed = 0;
    }
    return since;
}

static void bring_if_streamed_often(void) {
    uint64_t since = count_streaming();
    if (!since)
        return;
    plan_spare_used_since(since);
    if (bring_named() == 0)
        return;
    VECTOR_EACH (named, object)
        (*object)->streamed_most = 0;
}

static void start_timing(const void *handle, uint64_t setting, size_t absent_chunks) {
    timing.handle = handle;
    timing.setting = setting;
    timing.absent_chunks = absent_chunks;
    timing.started_us = clock_us(CLOCK_MONOTONIC);
    timing.thread = pthread_self();
}

static uint64_t setting_of_launch(void) {
    uint64_t hash = 0;
    VECTOR_EACH (named, object) {
        hash = hash_mix(hash, cudaspy_size_class((*object)->bytes));
        hash = hash_mix(hash, (uint64_t)(*object)->history.position << 1 | ((*object)->absent_chunks > 0));
    }
    return hash;
}

/* Returns whether the launch reads its memory from the host because that is known to be as fast. */
static bool treat_by_timing(const void *handle, size_t absent_chunks) {
    uint64_t setting = setting_of_launch();
    enum treatment treatment = kernels_treatment(handle, setting);
    if (treatment == TIME_IN_PLACE && !timing.thread && idle_wait())
        start_timing(handle, setting, absent_chunks);
    if (treatment == TIME_IN_PLACE || treatment == RUN_IN_PLACE)
        return treatment == RUN_IN_PLACE;
    size_t count = bring_named();
    if (treatment == TIME_MOVED && count > 0 && !timing.thread)
        start_timing(handle, setting, count);
    return false;
}

/* Whether each tensor that is absent would be among the first to go out again, unused. */
static bool absent_tensors_would_not_stay(void) {
    forecast_find_period();
    uint64_t soonest = UINT64_MAX;
    unsigned device = 0;
    VECTOR_EACH (named, object) {
        if ((*object)->absent_chunks == 0)
            continue;
        struct forecast forecast = forecast_next(&(*object)->history);
        if (!forecast.is_predicted)
            return false;
        soonest = min_of(soonest, forecast.next_use);
        device = (*object)->device;
    }
    return plan_would_not_keep(device, soonest);
}

void pager_prepare_launch(const void *handle) {
    size_t absent_chunks = 0;
    bool lacks_a_tensor = false;
    VECTOR_EACH (named, object) {
        size_t count = objects_absent_chunks(*object);
        absent_chunks += count;
        lacks_a_tensor |= count > 0 && (*object)->is_tensor;
    }
    plan_begin();
    if (named_in_graphs.count > 0 || (lacks_a_tensor && !absent_tensors_would_not_stay()))
        bring_named();
    else if (absent_chunks > 0 && treat_by_timing(handle, absent_chunks) && !lacks_a_tensor)
        bring_if_streamed_often();
    named.count = 0;
    named_in_graphs.count = 0;
}

bool pager_is_timing(void) {
    return atomic_load_explicit(&timing.thread, memory_order_relaxed) == pthread_self();
}

void pager_finish_timing(void) {
    idle_wait();
    kernels_timed(timing.handle, timing.setting, clock_us(CLOCK_MONOTONIC) - timing.started_us, timing.absent_chunks);
    timing.thread = 0;
}

bool pager_give_up_frames(unsigned device, size_t frames) {
    size_t held = stock_all_on_device(device);
    if (held == 0)
        return false;
    plan_begin();
    if (stock_free_on_device(device) < frames)
        plan_stop();
    plan_free_frames(device, frames);
    plan_finish(device);
    stock_shed(device, excess(frames, held - stock_all_on_device(device)));
    return stock_all_on_device(device) < held;
}

static bool dedicate(uint64_t address, const CUmemAllocationProp *properties) {
    unsigned device = (unsigned)properties->location.id;
    struct frame frame;
    plan_begin();
    plan_want(address, address + CHUNK_BYTES);
    if (!plan_stop())
        return false;
    size_t owed = stock_owed(device, CHUNK_BYTES);
    plan_free_frames(device, owed);
    stock_shed(device, max_of(owed, 1));
    bool is_done = stock_take_dedicated(properties, &frame) && chunks_move(EXTENT_HOLDING(chunks, address), frame);
    plan_finish(device);
    return is_done;
}

bool pager_fix(uint64_t address, uint64_t bytes, const CUmemAllocationProp *properties) {
    bool is_shareable = true;
    for (struct chunk *chunk = EXTENT_FIRST(chunks, address, address + bytes); chunk;) {
        uint64_t start = chunk->address, end = start + CHUNK_BYTES;
        if (!chunk->frame.is_dedicated && is_shareable)
            is_shareable = dedicate(start, properties);
        chunk = EXTENT_HOLDING(chunks, start);
        /* Failing that it stays where it is, since the caller may hold on to the frame whatever it is told. */
        chunk->frame.is_dedicated = true;
        chunk = end < address + bytes ? EXTENT_FIRST(chunks, end, address + bytes) : NULL;
    }
    return chunks_settle() && is_shareable;
}
