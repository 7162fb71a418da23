#include "model/loops.h"

#include "model/process.h"

enum { STARTS_MOST = 2000, VISITS_LEAST = 3, THREAD_SLOTS = 61 };

struct place {
    uint64_t key;
    uint64_t visits, visits_at_failure, allocations;
    uint64_t first_serial, last_serial; /* of its first and last visits, among all allocations */
    enum activity activity;
};

/* Where a thread last allocated, and how much had happened by then. */
struct position {
    const struct place *place;
    uint64_t works, backward_allocations;
};

struct loops {
    const struct process *process;
    struct loop loop;
    struct table places;
    struct place **by_origin;
    struct position positions[THREAD_SLOTS];
    uint64_t serial, works, backward_allocations;
};

static uint64_t key_of(const struct origin *origin) {
    return origin->place << 1 | 1;
}

struct loops *loops_start(const struct process *process) {
    struct loops *loops = NEW(struct loops);
    loops->process = process;
    loops->loop = process->loop;
    loops->by_origin = memory_new(process->origins.count * sizeof(struct place *));
    ARRAY_EACH (process->origins, origin)
        TABLE_PUT(&loops->places, struct place, key_of(origin))->activity = origin->activity;
    /* The table has stopped growing, so its entries stay where they are. */
    ARRAY_EACH (process->origins, origin)
        if (!process->judged || origin->device == failure_origin(process, process->judged)->device)
            loops->by_origin[origin - process->origins.items] =
                TABLE_FIND(&loops->places, struct place, key_of(origin));
    return loops;
}

static void note_start(struct loop *loop, uint64_t visit, uint64_t time_us) {
    int64_t number = (int64_t)visit + loop->shift;
    uint64_t stride = 1;
    while (loop->count / stride > STARTS_MOST)
        stride *= 10;
    if (number == 1 || (number > 0 && (uint64_t)number % stride == 0))
        ARRAY_ADD(loop->starts, (struct iteration_start){(uint64_t)number, time_us});
}

void loops_allocated(struct loops *loops, uint32_t origin, uint32_t thread, uint64_t time_us) {
    struct place *place = loops->by_origin[origin];
    if (!place || time_us < loops->process->folded_until_us)
        return;
    if (place->activity == ACTIVITY_BACKWARD) {
        loops->backward_allocations++;
        return;
    }
    struct position *last = &loops->positions[thread % THREAD_SLOTS];
    /* Inside a framework's activity, work between two allocations is only the next layer. */
    bool is_back = last->place != place || last->backward_allocations != loops->backward_allocations ||
                   (place->activity == ACTIVITY_NONE && last->works != loops->works);
    *last = (struct position){place, loops->works, loops->backward_allocations};
    place->allocations++;
    loops->serial++;
    if (!is_back)
        return;
    if (place->visits++ == 0)
        place->first_serial = loops->serial;
    place->last_serial = loops->serial;
    if (loops->loop.count && place->key == loops->loop.place)
        note_start(&loops->loop, place->visits, time_us);
}

void loops_worked(struct loops *loops) {
    loops->works++;
}

void loops_failed(struct loops *loops, const struct failure *failure) {
    loops_allocated(loops, failure->origin, failure->thread, failure->time_us);
    TABLE_EACH (&loops->places, struct place, place)
        place->visits_at_failure = place->visits;
}

static uint64_t span_of(const struct place *place) {
    return place->last_serial - place->first_serial;
}

/* A network's pass comes first. Otherwise the loop that covers the run, and of two such, the outer one. */
static bool is_better(const struct place *one, const struct place *other) {
    bool is_forward = one->activity == ACTIVITY_FORWARD;
    if (is_forward != (other->activity == ACTIVITY_FORWARD))
        return is_forward;
    if (is_forward)
        return one->allocations > other->allocations;
    if (10 * min_of(span_of(one), span_of(other)) < 8 * max_of(span_of(one), span_of(other)))
        return span_of(one) > span_of(other);
    return one->visits != other->visits ? one->visits < other->visits : one->first_serial < other->first_serial;
}

/* The failing iteration, if the verdict can speak of it. */
static const struct iteration *numbered_iteration(const struct process *process) {
    const struct failure *failure = process->judged;
    if (!failure || !failure->iteration.number)
        return NULL;
    return failure->iteration.number > 1 || failure_origin(process, failure)->activity ? &failure->iteration : NULL;
}

static bool can_mark(const struct loops *loops, const struct place *place, bool may_miss_first) {
    const struct iteration *iteration = numbered_iteration(loops->process);
    if (!iteration || loops->process->folded_until_us)
        return place->visits >= VISITS_LEAST;
    if (iteration->number == 1 && place->activity != ACTIVITY_FORWARD)
        return false;
    if (may_miss_first)
        return place->visits_at_failure >= VISITS_LEAST && place->visits_at_failure + 1 == iteration->number;
    uint64_t error = iteration->number_is_estimate ? iteration->number / 10 : 0;
    return place->visits_at_failure + error >= iteration->number &&
           place->visits_at_failure <= iteration->number + error;
}

/* Of the places in the same loop, the one that an iteration reaches first. */
static const struct place *first_in_loop(const struct loops *loops, const struct place *member) {
    const struct place *first = member;
    TABLE_EACH (&loops->places, struct place, place)
        if (place->visits == member->visits && place->visits_at_failure == member->visits_at_failure &&
            place->last_serial > member->first_serial && place->first_serial < first->first_serial)
            first = place;
    return first;
}

static const struct place *best_place(const struct loops *loops, bool may_miss_first) {
    const struct place *best = NULL;
    TABLE_EACH (&loops->places, struct place, place)
        if (can_mark(loops, place, may_miss_first) && (!best || is_better(place, best)))
            best = place;
    return best;
}

static struct loop choose_loop(const struct loops *loops) {
    const struct place *best = best_place(loops, false);
    /* A first iteration that compiles or warms up can take another path. */
    if (!best)
        best = best_place(loops, true);
    if (!best)
        return (struct loop){0};
    best = first_in_loop(loops, best);
    struct loop loop = {.place = best->key,
                        .count = best->visits,
                        .is_approximate = loops->process->folded_until_us != 0,
                        .trains = loops->backward_allocations != 0};
    const struct iteration *iteration = numbered_iteration(loops->process);
    if (iteration) {
        loop.shift = (int64_t)min_of(iteration->number, INT64_MAX / 2) - (int64_t)best->visits_at_failure;
        loop.is_approximate |= iteration->number_is_estimate;
    }
    return loop;
}

void loops_finish(struct loops *loops, struct loop *loop) {
    *loop = loops->loop.count ? loops->loop : choose_loop(loops);
    TABLE_CLEAR(&loops->places, struct place);
    memory_free(loops->by_origin);
    memory_free(loops);
}
