#include "model/iterations.h"

#include "model/places.h"

enum {
    /* Some dozens of a large network's steps, in 8 MiB. */
    EVENTS_MOST = 1 << 19,
    COMPARED_MOST = 60,
    LINE_TENSORS_MOST = 16,
    /* As in trends.c, growth takes three rises. */
    TREND_ITERATIONS_LEAST = 3,
};

struct event {
    int64_t bytes; /* negative for a free */
    uint32_t origin;
    uint32_t thread : 30;
    uint32_t follows_work : 1; /* a free or a launch came just before */
};

struct iterations {
    const struct process *process;
    const struct failure *failure;
    ARRAY(struct event) events;
    bool worked, is_whole_run;
    ARRAY(size_t) entries; /* the first event of each compared iteration, and then of the failing one */
};

/* How far each event's stack agrees with the failing one. */
struct matcher {
    const struct process *process;
    struct place_path path;
    uint32_t thread;
    uint16_t *depths; /* by origin, plus 1; 0 until it is needed */
};

struct iterations *iterations_start(const struct process *process) {
    struct iterations *iterations = NEW(struct iterations);
    iterations->process = process;
    iterations->failure = process->judged;
    iterations->is_whole_run = process->judged && process->judged->ordinal <= EVENTS_MOST;
    return iterations;
}

bool iterations_want(const struct iterations *iterations, uint64_t ordinal) {
    const struct failure *failure = iterations->failure;
    return failure && ordinal <= failure->ordinal && ordinal + EVENTS_MOST >= failure->ordinal;
}

static void keep(struct iterations *iterations, uint32_t number, uint32_t thread, int64_t bytes) {
    const struct process *process = iterations->process;
    const struct origin *origin = &process->origins.items[number];
    if (!origin_is_shown(process, origin) || origin->device != failure_origin(process, iterations->failure)->device)
        return;
    ARRAY_ADD(iterations->events, (struct event){bytes, number, thread & 0x3fffffff, iterations->worked});
    iterations->worked = bytes < 0;
}

void iterations_allocated(struct iterations *iterations, const struct block_event *event) {
    keep(iterations, event->block->origin, event->thread, (int64_t)event->block->bytes);
}

void iterations_freed(struct iterations *iterations, const struct block_event *event) {
    keep(iterations, event->block->origin, event->thread, -(int64_t)event->block->bytes);
}

void iterations_record(struct iterations *iterations, const struct cudaspy_record *record) {
    if (record->type != CUDASPY_WORK)
        return;
    iterations->worked = true;
    /* A fold has been here, so what came before is not whole. */
    if (record->work.dropped_allocations || record->work.flags & CUDASPY_WORK_FREED) {
        iterations->events.count = 0;
        iterations->is_whole_run = false;
    }
}

static enum activity activity_of(const struct process *process, const struct event *event) {
    return process->origins.items[event->origin].activity;
}

/* The autograd engine's stacks say nothing of where the program is. */
static bool tells_place(const struct process *process, const struct event *event) {
    return event->bytes >= 0 && activity_of(process, event) != ACTIVITY_BACKWARD;
}

static size_t shared_depth(struct matcher *matcher, uint32_t origin) {
    if (!matcher->depths[origin]) {
        struct place_path other;
        places_trace(matcher->process, matcher->process->origins.items[origin].stack, &other);
        size_t depth = 0;
        while (depth < min_of(other.depth, matcher->path.depth) && other.frames[depth] == matcher->path.frames[depth])
            depth++;
        matcher->depths[origin] = (uint16_t)(depth + 1);
    }
    return matcher->depths[origin] - 1U;
}

/* Lists the events that enter the failing stack's frame at that depth. One past its last frame stands for a loop
 * around the call itself, which shows only by the work between two calls. */
static void list_entries(struct iterations *iterations, struct matcher *matcher, size_t depth) {
    bool is_inside = false, worked = false;
    iterations->entries.count = 0;
    ARRAY_EACH (iterations->events, event) {
        worked |= event->follows_work;
        if (event->thread != matcher->thread || !tells_place(iterations->process, event))
            continue;
        bool was_inside = is_inside && !(worked && depth > matcher->path.depth);
        is_inside = shared_depth(matcher, event->origin) >= min_of(depth, matcher->path.depth);
        worked = false;
        if (is_inside && !was_inside)
            ARRAY_ADD(iterations->entries, (size_t)(event - iterations->events.items));
    }
}

/* Marks each depth at which some event's stack parts from the failing one: only there can a loop begin. */
static void find_partings(const struct iterations *iterations, struct matcher *matcher, bool *parts) {
    ARRAY_EACH (iterations->events, event)
        if (event->thread == matcher->thread && tells_place(iterations->process, event))
            parts[min_of(shared_depth(matcher, event->origin) + 1, matcher->path.depth)] = true;
    parts[matcher->path.depth + 1] = matcher->path.activity == ACTIVITY_NONE;
}

static void note_activities(const struct iterations *iterations, struct iteration *found) {
    const size_t *last = ARRAY_LAST(iterations->entries);
    found->ran_forward = found->ran_backward = false;
    for (size_t index = last[-1]; index < last[0]; index++) {
        const struct event *event = &iterations->events.items[index];
        enum activity activity = event->bytes < 0 ? ACTIVITY_NONE : activity_of(iterations->process, event);
        found->ran_forward |= activity == ACTIVITY_FORWARD;
        found->ran_backward |= activity == ACTIVITY_BACKWARD;
    }
}

/* The outermost loop, unless one inside it runs a network: then the outer one counts epochs or requests. Of the frames
 * that one loop enters, the deepest serves. Returns its depth. */
static size_t choose_loop(struct iterations *iterations, struct matcher *matcher) {
    bool parts[CUDASPY_STACK_MAX + 2] = {false};
    size_t chosen = matcher->path.depth, chosen_count = 1;
    find_partings(iterations, matcher, parts);
    for (size_t depth = 0; depth <= matcher->path.depth + 1; depth++) {
        if (!parts[depth])
            continue;
        list_entries(iterations, matcher, depth);
        if (iterations->entries.count < 2)
            continue;
        struct iteration last;
        note_activities(iterations, &last);
        if (chosen_count == 1 || chosen_count == iterations->entries.count || last.ran_forward || last.ran_backward) {
            chosen = depth;
            chosen_count = iterations->entries.count;
        }
    }
    return chosen;
}

/* An outer loop that makes no call of its own still shows, by giving back most of what the inner one built up. If that
 * has happened twice, only the entries that follow it stay. */
static void regroup_by_drains(struct iterations *iterations) {
    ARRAY(size_t) starts = {0};
    int64_t built_bytes = 0;
    size_t inner_count = 0;
    ARRAY_ADD(starts, iterations->entries.items[0]);
    for (size_t number = 1; number < iterations->entries.count && llabs(built_bytes) < (int64_t)ABSURD_BYTES;
         number++) {
        int64_t change_bytes = 0;
        for (size_t index = iterations->entries.items[number - 1];
             index < iterations->entries.items[number] && llabs(change_bytes) < (int64_t)ABSURD_BYTES; index++)
            change_bytes += iterations->events.items[index].bytes;
        bool drains = inner_count >= TREND_ITERATIONS_LEAST && built_bytes > 0 && -change_bytes > built_bytes / 4 * 3;
        inner_count = drains ? 0 : inner_count + (change_bytes > 0);
        built_bytes = drains ? 0 : built_bytes + change_bytes;
        if (drains)
            ARRAY_ADD(starts, iterations->entries.items[number]);
    }
    if (starts.count > 2) {
        memcpy(iterations->entries.items, starts.items, starts.count * sizeof *starts.items);
        iterations->entries.count = starts.count;
    }
    ARRAY_FREE(starts);
}

/* One iteration's rise above the level at which it began. */
struct rise {
    int64_t early_bytes;  /* at most, within so many allocations */
    int64_t inside_bytes; /* at most, before it left the loop's frame */
    int64_t most_bytes, net_bytes;
    size_t allocations;
};

static struct rise measure(const struct iterations *iterations, struct matcher *matcher, size_t depth, size_t number,
                           size_t early_allocations) {
    const struct event *events = iterations->events.items;
    size_t end =
        number + 1 < iterations->entries.count ? iterations->entries.items[number + 1] : iterations->events.count;
    struct rise rise = {0};
    bool is_inside = true;
    for (size_t index = iterations->entries.items[number]; index < end; index++) {
        const struct event *event = &events[index];
        if (event->thread == matcher->thread && tells_place(iterations->process, event))
            is_inside &= shared_depth(matcher, event->origin) >= min_of(depth, matcher->path.depth);
        if (llabs(rise.net_bytes) < (int64_t)ABSURD_BYTES)
            rise.net_bytes += event->bytes;
        rise.allocations += event->bytes >= 0;
        rise.most_bytes = rise.net_bytes > rise.most_bytes ? rise.net_bytes : rise.most_bytes;
        rise.inside_bytes = is_inside ? rise.most_bytes : rise.inside_bytes;
        rise.early_bytes = rise.allocations <= early_allocations ? rise.most_bytes : rise.early_bytes;
    }
    return rise;
}

static void compare(const struct iterations *iterations, struct matcher *matcher, size_t depth,
                    struct iteration *found) {
    struct rise now = measure(iterations, matcher, depth, found->compared, SIZE_MAX), largest = {0};
    for (size_t number = 0; number < found->compared; number++) {
        struct rise earlier = measure(iterations, matcher, depth, number, now.allocations);
        largest = earlier.early_bytes >= largest.early_bytes ? earlier : largest;
    }
    if (largest.early_bytes <= 0)
        return;
    found->size_ratio = (double)now.most_bytes / (double)largest.early_bytes;
    /* Only the failing frame's own work is known to scale. What an iteration left behind is in the level already. */
    double inside_bytes = found->size_ratio * (double)largest.inside_bytes;
    double beyond_bytes = (double)(largest.most_bytes - (largest.net_bytes > 0 ? largest.net_bytes : 0));
    double to_come_bytes = (inside_bytes > beyond_bytes ? inside_bytes : beyond_bytes) - (double)now.net_bytes;
    if (to_come_bytes > 0)
        found->to_come_bytes = to_come_bytes < (double)ABSURD_BYTES ? (uint64_t)to_come_bytes : ABSURD_BYTES;
}

/* The iterations before the kept events are counted by how often the failing stack allocates in one. */
static void estimate_number(const struct iterations *iterations, uint64_t earlier_allocations,
                            struct iteration *found) {
    uint64_t allocations = 0;
    for (size_t index = iterations->entries.items[0]; index < *ARRAY_LAST(iterations->entries); index++) {
        const struct event *event = &iterations->events.items[index];
        allocations += event->bytes >= 0 && event->origin == iterations->failure->origin;
    }
    found->number_is_estimate = true;
    if (allocations)
        found->number = max_of(found->number, earlier_allocations * found->compared / allocations + 1);
}

static int64_t level_before_backward(const struct iterations *iterations) {
    int64_t level_bytes = 0, found_bytes = 0;
    bool is_in_backward = false;
    for (size_t index = iterations->events.count - 1; index-- > 0 && llabs(level_bytes) < (int64_t)ABSURD_BYTES;) {
        const struct event *event = &iterations->events.items[index];
        level_bytes -= event->bytes;
        if (event->bytes < 0)
            continue;
        if (is_in_backward && tells_place(iterations->process, event))
            break;
        is_in_backward = !tells_place(iterations->process, event);
        found_bytes = is_in_backward ? level_bytes : found_bytes;
    }
    return found_bytes;
}

/* The latest event that says where the program is. In `model(x).mean()` the line's own tensors stand for the pass. */
static const struct event *find_locating_event(const struct iterations *iterations) {
    const struct process *process = iterations->process;
    const struct event *latest = NULL;
    struct place_path line, other;
    for (size_t index = iterations->events.count, tried = 0; index-- > 0 && tried < LINE_TENSORS_MOST;) {
        const struct event *event = &iterations->events.items[index];
        if (!tells_place(process, event) || (latest && event->thread != latest->thread))
            continue;
        places_trace(process, process->origins.items[event->origin].stack, latest ? &other : &line);
        if (!latest && line.activity)
            return event;
        if (latest &&
            (other.depth < line.depth || memcmp(other.frames, line.frames, line.depth * sizeof *line.frames) != 0))
            break;
        if (latest && other.activity == ACTIVITY_FORWARD)
            return event;
        latest = latest ? latest : event;
        tried++;
    }
    return latest;
}

struct iteration iterations_find(struct iterations *iterations, uint64_t earlier_allocations) {
    const struct process *process = iterations->process;
    const struct failure *failure = iterations->failure;
    struct iteration found = {.number = 1};
    ARRAY_ADD(iterations->events, (struct event){(int64_t)min_of(failure->bytes, ABSURD_BYTES), failure->origin,
                                                 failure->thread & 0x3fffffff, iterations->worked});
    found.before_backward_bytes = level_before_backward(iterations);
    const struct event *last = find_locating_event(iterations);
    if (!last)
        return found;
    struct matcher matcher = {process, .thread = last->thread,
                              .depths = memory_new(process->origins.count * sizeof *matcher.depths)};
    places_trace(process, process->origins.items[last->origin].stack, &matcher.path);
    size_t depth = choose_loop(iterations, &matcher);
    list_entries(iterations, &matcher, depth);
    size_t inner_count = iterations->entries.count;
    if (!matcher.path.activity)
        regroup_by_drains(iterations);
    /* Such an iteration is all one frame's work. */
    depth = iterations->entries.count < inner_count ? 0 : depth;

    found.number = iterations->entries.count;
    /* Where the events start in mid-run, so may the first iteration. */
    size_t whole = iterations->entries.count - 1 - (!iterations->is_whole_run && iterations->entries.count > 1);
    found.compared = min_of(whole, COMPARED_MOST);
    memmove(iterations->entries.items, ARRAY_LAST(iterations->entries) - found.compared,
            (found.compared + 1) * sizeof(size_t));
    iterations->entries.count = found.compared + 1;
    if (found.compared)
        note_activities(iterations, &found);
    if (found.compared && !iterations->is_whole_run)
        estimate_number(iterations, earlier_allocations, &found);
    compare(iterations, &matcher, depth, &found);
    memory_free(matcher.depths);
    return found;
}

/* Whether another stack made a block of about that size in the last whole iteration. */
static bool matches_another_block(const struct iterations *iterations, uint32_t origin, uint64_t bytes) {
    const size_t *last = ARRAY_LAST(iterations->entries);
    for (size_t index = last[-1]; index < last[0]; index++) {
        const struct event *event = &iterations->events.items[index];
        if (event->origin != origin && event->bytes > 0 && llabs(event->bytes - (int64_t)bytes) <= event->bytes / 8)
            return true;
    }
    return false;
}

void iterations_refine(const struct iterations *iterations, uint32_t origin, uint64_t live_bytes,
                       struct series *series) {
    if (iterations->entries.count < 2 || series->shape == SHAPE_GROWING)
        return;
    /* Backwards from now, through each iteration's least and greatest level. The last event is the refused one. */
    uint64_t level_bytes = live_bytes, latest_floor_bytes = 0, later_floor_bytes = 0, second_floor_bytes = 0,
             earlier_peak_bytes = 0;
    size_t compared = iterations->entries.count - 1, index = iterations->events.count - 1, rises = 0;
    bool is_rising = true, swings = false;
    for (size_t number = compared + 1; number-- > 0;) {
        uint64_t floor_bytes = level_bytes, peak_bytes = level_bytes;
        while (index > iterations->entries.items[number]) {
            const struct event *event = &iterations->events.items[--index];
            level_bytes -= event->origin == origin ? (uint64_t)event->bytes : 0;
            floor_bytes = min_of(floor_bytes, level_bytes);
            peak_bytes = max_of(peak_bytes, level_bytes);
        }
        if (number == compared)
            continue;
        earlier_peak_bytes = max_of(earlier_peak_bytes, peak_bytes);
        swings |= number + 1 == compared && number > 0 && floor_bytes <= peak_bytes / 2;
        if (number + 1 == compared)
            latest_floor_bytes = floor_bytes;
        else if ((is_rising &= floor_bytes < later_floor_bytes))
            rises++;
        second_floor_bytes = is_rising ? later_floor_bytes : second_floor_bytes;
        later_floor_bytes = is_rising ? floor_bytes : later_floor_bytes;
    }
    if (rises + 1 >= TREND_ITERATIONS_LEAST && series->replacements >= rises) {
        series->shape = SHAPE_GROWING;
        series->by_replacing = true;
        series->iterations = rises + 1;
        /* The first rise is often a prompt or a first batch, and unlike the rest. */
        series->rate_bytes = (latest_floor_bytes - second_floor_bytes) / (rises - 1);
        series->appends = matches_another_block(iterations, origin, series->rate_bytes);
        series->kept_bytes = live_bytes;
    } else if (compared > 1 && earlier_peak_bytes && (double)live_bytes > SPIKE_RATIO * (double)earlier_peak_bytes) {
        series->shape = SHAPE_SPIKE;
    } else if (swings) {
        series->shape = SHAPE_SAWTOOTH;
    }
}

void iterations_release(struct iterations *iterations) {
    ARRAY_FREE(iterations->events);
    ARRAY_FREE(iterations->entries);
    memory_free(iterations);
}
