#include "swap/plan.h"

#include "common/proc.h"
#include "memory/idle.h"
#include "record/record.h"
#include "swap/objects.h"
#include "swap/totals.h"

/* A stop costs far less than a chunk's copy, so these only need to be large enough to keep both lanes busy. */
enum { EARLY_CHUNKS = 12 };
/* A chunk comes early only in place of one that is needed this many times later. */
enum { EARLY_FACTOR = 4 };
/* A tensor that could be streamed comes in only if something else is needed this many times later. */
enum { KEEPING_FACTOR = 2 };
/* Nothing that is needed within so many launches is moved out merely to have a frame in hand. */
enum { SOON_LAUNCHES = 8 };

static UNDER_LOCK struct {
    uint64_t number, spared_since;
    uint64_t stopped_us; /* 0 unless the GPUs are idle */
} plan;

void plan_begin(void) {
    plan.number++;
    plan.spared_since = UINT64_MAX;
    plan.stopped_us = 0;
}

static bool is_absent(const struct chunk *chunk) {
    return chunk->frame.place != ON_DEVICE && !chunk->frame.is_dedicated && chunk->users > 0;
}

bool plan_wants(const struct chunk *chunk) {
    return chunk->notes.wanted_by == plan.number;
}

static bool is_untouched(const struct chunk *chunk, unsigned device, enum place place) {
    return chunk->device == device && chunk->frame.place == place && !chunk->frame.is_dedicated && !plan_wants(chunk) &&
           chunk->notes.moved_by != plan.number;
}

size_t plan_want(uint64_t start, uint64_t end) {
    size_t absent = 0;
    EXTENT_EACH (chunks, chunk, start, end) {
        absent += !plan_wants(chunk) && is_absent(chunk);
        chunk->notes.wanted_by = plan.number;
        chunk->notes.last_use = forecast_now();
    }
    return absent;
}

void plan_spare_used_since(uint64_t time) {
    plan.spared_since = time;
}

static void take_earlier(struct chunk_notes *notes, struct forecast forecast) {
    if (forecast.next_use < notes->next_use) {
        notes->next_use = forecast.next_use;
        notes->is_predicted = forecast.is_predicted;
    }
}

static void expect_birth(uint64_t address, uint64_t bytes, struct forecast first_use) {
    EXTENT_EACH (chunks, chunk, address, address + bytes)
        take_earlier(&chunk->notes, first_use);
}

static void forecast_chunks(void) {
    forecast_find_period();
    VECTOR_EACH (chunks, chunk)
        chunk->notes.next_use = UINT64_MAX;
    VECTOR_EACH (objects, object) {
        struct forecast forecast = forecast_next(&object->history);
        EXTENT_EACH (chunks, chunk, object->address, object->address + object->bytes) {
            take_earlier(&chunk->notes, forecast);
            chunk->notes.last_use = max_of(chunk->notes.last_use, object->history.last_use);
        }
    }
    forecast_visit_births(expect_birth);
    VECTOR_EACH (chunks, chunk)
        if (chunk->notes.next_use == UINT64_MAX || chunk->notes.is_in_graph)
            take_earlier(&chunk->notes, forecast_from_age(chunk->notes.last_use));
}

static bool may_move_out(const struct chunk *chunk, unsigned device) {
    return is_untouched(chunk, device, ON_DEVICE) && chunk->notes.last_use < plan.spared_since;
}

bool plan_can_gain(unsigned device) {
    if (plan.spared_since != UINT64_MAX)
        forecast_chunks();
    VECTOR_EACH (chunks, chunk)
        if (may_move_out(chunk, device))
            return true;
    return stock_free_on_device(device) > 0;
}

bool plan_stop(void) {
    if (!chunks_settle())
        return false;
    /* Before the wait, while the GPU still has work to do. */
    forecast_chunks();
    if (!idle_wait())
        return false;
    plan.stopped_us = clock_us(CLOCK_MONOTONIC);
    return true;
}

static struct chunk *needed_latest(unsigned device) {
    struct chunk *best = NULL;
    VECTOR_EACH (chunks, chunk)
        if (may_move_out(chunk, device) && (!best || chunk->notes.next_use > best->notes.next_use))
            best = chunk;
    return best;
}

static bool move_one_out(unsigned device, uint64_t needed_after) {
    struct chunk *chunk = plan.stopped_us ? needed_latest(device) : NULL;
    struct frame frame;
    if (!chunk || chunk->notes.next_use <= needed_after || !stock_take(device, ON_HOST, &frame))
        return false;
    chunk->notes.moved_by = plan.number;
    return chunks_move(chunk, frame);
}

static void free_frames(unsigned device, size_t count, uint64_t needed_after) {
    while (stock_free_on_device(device) < count && move_one_out(device, needed_after))
        continue;
}

void plan_free_frames(unsigned device, size_t count) {
    free_frames(device, count, 0);
}

static bool bring_in(struct chunk *chunk, uint64_t needed_after) {
    free_frames(chunk->device, 1, needed_after);
    /* The copy out that frees the next frame runs beside this copy in. */
    if (stock_free_on_device(chunk->device) == 1)
        move_one_out(chunk->device, max_of(needed_after, forecast_now() + SOON_LAUNCHES));
    struct frame frame;
    if (!plan.stopped_us || !stock_take(chunk->device, ON_DEVICE, &frame))
        return false;
    chunk->notes.moved_by = plan.number;
    return chunks_move(chunk, frame);
}

size_t plan_bring_wanted(void) {
    size_t count = 0;
    VECTOR_EACH (chunks, chunk) {
        if (!plan_wants(chunk) || !is_absent(chunk))
            continue;
        if (!bring_in(chunk, 0))
            break;
        count++;
    }
    return count;
}

bool plan_would_not_keep(unsigned device, uint64_t next_use) {
    stock_grow(device);
    if (next_use <= forecast_now() + SOON_LAUNCHES || stock_free_on_device(device) > 1)
        return false;
    forecast_chunks();
    const struct chunk *latest = needed_latest(device);
    return !latest || latest->notes.next_use - forecast_now() <= KEEPING_FACTOR * (next_use - forecast_now());
}

static struct chunk *needed_soonest(unsigned device) {
    struct chunk *best = NULL;
    VECTOR_EACH (chunks, chunk)
        if (is_untouched(chunk, device, ON_HOST) && chunk->notes.is_predicted &&
            (!best || chunk->notes.next_use < best->notes.next_use))
            best = chunk;
    return best;
}

void plan_look_ahead(unsigned device) {
    for (unsigned count = 0; count < EARLY_CHUNKS; count++) {
        struct chunk *early = needed_soonest(device);
        const struct chunk *latest = needed_latest(device);
        if (!early || !latest)
            return;
        uint64_t needed_after = forecast_now() + EARLY_FACTOR * (early->notes.next_use - forecast_now());
        if (latest->notes.next_use <= needed_after || !bring_in(early, needed_after))
            return;
    }
}

void plan_finish(unsigned device) {
    /* One frame's worth of the reserve may be used, or a stop would follow each small allocation and each free. */
    size_t owed = plan.stopped_us ? excess(stock_owed(device, 0), 1) : 0;
    plan_free_frames(device, owed);
    chunks_settle();
    if (owed)
        stock_shed(device, owed);
    totals_count_plan(plan.stopped_us ? clock_us(CLOCK_MONOTONIC) - plan.stopped_us + 1 : 0);
    plan.stopped_us = 0;
}
