#include "fit/settling.h"

#include "common/hash.h"
#include "diagnose/rule.h"
#include "fit/moves.h"

enum {
    ITERATIONS_LEAST = 3,
    /* What grows or varies is watched this many times as long, since it may be a load, or have a longer period. */
    PATIENCE = 5,
    PATIENT_ITERATIONS_LEAST = 12,
    /* An optimizer makes its state at its first step. Loss scaling skips the first steps, up to one for each power of
     * two in its scale, and gradient accumulation puts that step off for as many passes as it likes. */
    SKIPPED_STEPS_MOST = 20,
    ACCUMULATED_PASSES_MOST = 256,
    /* Less than this, such as a list of losses, takes millions of iterations to matter. */
    GROWTH_LEAST_BYTES = 16 * KIB,
    /* A cache gives the same request blocks of slightly different sizes. */
    LIKENESS_DIVISOR = 100,
    PERIOD_CYCLES_MOST = 512,
    RETRY_MOST_US = 2000000,
};

typedef ARRAY(struct move) move_list;

struct cycle {
    uint64_t start_us, floor_bytes, peak_bytes;
    /* Hashes of its moves, in any order: of their origins, and of their sizes too. */
    uint64_t signature, sized_signature;
};

typedef ARRAY(struct cycle) cycle_list;

struct history {
    const struct process *process;
    move_list moves;
    size_t settled_from; /* the move after the last one from a new stack */
    bool trains;         /* since then */
    bool ran_backward, ran_optimizer, freed_gradients;
};

static void keep_move(const struct move *move, void *moves) {
    ARRAY_ADD(*(move_list *)moves, *move);
}

static const struct origin *origin_of(const struct history *history, const struct move *move) {
    return &history->process->origins.items[move->origin];
}

static void survey(struct history *history) {
    bool *seen = memory_new(history->process->origins.count);
    bool is_in_backward = false;
    /* Live blocks that backward passes have made: now, and when the last pass ended. */
    uint64_t gradients = 0, gradients_after_pass = 0;
    ARRAY_EACH (history->moves, move) {
        const struct origin *origin = origin_of(history, move);
        bool is_backward = origin->activity == ACTIVITY_BACKWARD;
        if (move->kind == MOVE_FREE && is_backward)
            gradients--;
        if (move->kind != MOVE_ALLOCATION)
            continue;
        history->trains |= is_backward;
        if (!seen[move->origin] || origin->traits & TRAIT_COMPILES) {
            history->settled_from = (size_t)(move - history->moves.items) + 1;
            history->trains = false;
        }
        seen[move->origin] = true;
        if (is_backward && !is_in_backward)
            history->freed_gradients = gradients < gradients_after_pass / 4;
        is_in_backward = is_backward;
        gradients += is_backward;
        gradients_after_pass = is_backward ? gradients : gradients_after_pass;
        history->ran_backward |= is_backward;
        history->ran_optimizer |= origin->activity == ACTIVITY_OPTIMIZER;
    }
}

/* A cycle runs from one allocation by a chosen origin to its next. Layers and parameters repeat inside one call into a
 * framework, so only the start of a forward pass will do. In training, a backward pass must come between two cycles. */
static bool can_start_cycle(const struct history *history, const struct origin *origin) {
    if (origin->activity != ACTIVITY_FORWARD || history->trains)
        return origin->activity == ACTIVITY_NONE || origin->activity == ACTIVITY_FORWARD;
    for (const struct origin *earlier = history->process->origins.items + 1; earlier < origin; earlier++)
        if (earlier->place == origin->place && earlier->memory == origin->memory)
            return false;
    return true;
}

/* The last of them is unfinished. */
static cycle_list cycles_from(const struct history *history, uint32_t head) {
    cycle_list cycles = {0};
    uint64_t level_bytes = 0;
    bool worked = true;
    ARRAY_EACH (history->moves, move) {
        bool allocates = move->kind == MOVE_ALLOCATION;
        if (allocates && worked && move->origin == head && move >= history->moves.items + history->settled_from) {
            ARRAY_ADD(cycles, (struct cycle){move->time_us, level_bytes});
            worked = false;
        }
        worked |= history->trains ? allocates && origin_of(history, move)->activity == ACTIVITY_BACKWARD : !allocates;
        level_bytes = allocates ? level_bytes + move->bytes : level_bytes - move->bytes;
        if (cycles.count == 0)
            continue;
        struct cycle *cycle = ARRAY_LAST(cycles);
        cycle->floor_bytes = min_of(cycle->floor_bytes, level_bytes);
        cycle->peak_bytes = max_of(cycle->peak_bytes, level_bytes);
        uint64_t hash = move->kind == MOVE_LAUNCHES ? 0 : hash_mix(move->origin, move->kind);
        cycle->signature += hash;
        cycle->sized_signature += hash * move->bytes;
    }
    return cycles;
}

/* Origins are numbered as they first appear, so the first that recurs is in the outermost loop that does. */
static cycle_list find_cycles(const struct history *history) {
    const struct process *process = history->process;
    uint64_t *counts = memory_new(process->origins.count * sizeof *counts);
    for (size_t index = history->settled_from; index < history->moves.count; index++)
        counts[history->moves.items[index].origin] += history->moves.items[index].kind == MOVE_ALLOCATION;
    cycle_list cycles = {0};
    for (uint32_t head = 1; head < process->origins.count && cycles.count <= ITERATIONS_LEAST; head++)
        if (counts[head] > ITERATIONS_LEAST && can_start_cycle(history, &process->origins.items[head])) {
            ARRAY_FREE(cycles);
            cycles = cycles_from(history, head);
        }
    return cycles;
}

/* Whole cycles; the one at `first[count]` follows them. */
struct tail {
    const struct cycle *first;
    size_t count;
};

/* The fewest of the latest cycles that are that many and that long; none if there are not enough. */
static struct tail tail_of(const cycle_list *cycles, size_t least_count, uint64_t least_us) {
    for (size_t count = least_count; count < cycles->count; count++) {
        const struct cycle *first = ARRAY_LAST(*cycles) - count;
        if (ARRAY_LAST(*cycles)->start_us - first->start_us >= least_us)
            return (struct tail){first, count};
    }
    return (struct tail){0};
}

static bool has_period(struct tail tail, size_t period, bool with_sizes) {
    for (const struct cycle *cycle = tail.first + period; cycle < tail.first + tail.count; cycle++)
        if (with_sizes ? cycle->sized_signature != (cycle - period)->sized_signature
                       : cycle->signature != (cycle - period)->signature)
            return false;
    return true;
}

/* After how many cycles the latest ones repeat, or 0. */
static size_t find_period(const cycle_list *cycles, uint64_t settle_us, bool with_sizes) {
    for (size_t period = 1; period <= PERIOD_CYCLES_MOST; period++) {
        struct tail tail = tail_of(cycles, ITERATIONS_LEAST * period, settle_us);
        if (!tail.count || has_period(tail, period, with_sizes))
            return tail.count ? period : 0;
    }
    return 0;
}

/* A loop's first block may come from a loop inside it, as a layer's does. Then an iteration is several cycles. */
static void join_cycles(cycle_list *cycles, uint64_t settle_us) {
    size_t period = find_period(cycles, settle_us, true);
    period = period ? period : find_period(cycles, settle_us, false);
    if (period < 2)
        return;
    size_t skipped = (cycles->count - 1) % period, count = 0;
    for (size_t index = skipped; index < cycles->count; index++) {
        struct cycle cycle = cycles->items[index];
        if ((index - skipped) % period == 0) {
            cycles->items[count++] = cycle;
            continue;
        }
        struct cycle *joined = &cycles->items[count - 1];
        joined->floor_bytes = min_of(joined->floor_bytes, cycle.floor_bytes);
        joined->peak_bytes = max_of(joined->peak_bytes, cycle.peak_bytes);
        joined->signature += cycle.signature;
    }
    cycles->count = count;
}

struct range {
    uint64_t least_bytes, most_bytes;
};

static struct range range_of(const struct cycle *first, size_t count, bool of_floors) {
    struct range range = {UINT64_MAX, 0};
    for (const struct cycle *cycle = first; cycle < first + count; cycle++) {
        uint64_t bytes = of_floors ? cycle->floor_bytes : cycle->peak_bytes;
        range = (struct range){min_of(range.least_bytes, bytes), max_of(range.most_bytes, bytes)};
    }
    return range;
}

/* The rise in each cycle, if each third of the tail lies above the one before; otherwise 0. */
static uint64_t rise_bytes(struct tail tail, bool of_floors) {
    size_t third = tail.count / 3;
    const struct cycle *first = tail.first + tail.count % 3;
    struct range early = range_of(first, third, of_floors);
    struct range middle = range_of(first + third, third, of_floors);
    struct range late = range_of(first + 2 * third, third, of_floors);
    bool rises = middle.least_bytes >= early.most_bytes && late.least_bytes >= middle.most_bytes &&
                 middle.most_bytes > early.most_bytes && late.most_bytes > middle.most_bytes;
    return rises ? (late.most_bytes - early.most_bytes) / max_of(2 * third, 1) : 0;
}

static uint64_t growth_bytes(struct tail tail) {
    uint64_t bytes = max_of(rise_bytes(tail, true), rise_bytes(tail, false));
    return bytes >= GROWTH_LEAST_BYTES ? bytes : 0;
}

static bool peaks_vary(struct tail tail) {
    struct range peaks = range_of(tail.first, tail.count, false);
    return peaks.most_bytes - peaks.least_bytes > peaks.most_bytes / LIKENESS_DIVISOR;
}

static bool is_regular(struct tail tail) {
    for (size_t index = 1; index < tail.count; index++)
        if (tail.first[index].signature != tail.first->signature)
            return false;
    struct range floors = range_of(tail.first, tail.count, true);
    return !peaks_vary(tail) && !growth_bytes(tail) &&
           tail.first[tail.count - 1].floor_bytes - floors.least_bytes < GROWTH_LEAST_BYTES * tail.count;
}

static size_t cycles_for_optimizer(const struct history *history) {
    if (!history->ran_backward || history->ran_optimizer)
        return 0;
    return history->freed_gradients ? SKIPPED_STEPS_MOST : ACCUMULATED_PASSES_MOST;
}

static struct settling judge_cycles(const struct history *history, uint64_t settle_us, uint64_t now_us) {
    cycle_list cycles = find_cycles(history);
    if (cycles.count <= cycles_for_optimizer(history))
        return (struct settling){UNSETTLED};
    join_cycles(&cycles, settle_us);
    struct tail tail = tail_of(&cycles, ITERATIONS_LEAST, settle_us);
    if (tail.count && !is_regular(tail))
        tail = tail_of(&cycles, PATIENT_ITERATIONS_LEAST, PATIENCE * settle_us);
    if (!tail.count)
        return (struct settling){UNSETTLED};
    /* If the loop ended a while ago, the program has moved on to something else. */
    uint64_t end_us = ARRAY_LAST(cycles)->start_us;
    if (excess(now_us, end_us) > end_us - tail.first->start_us)
        return (struct settling){UNSETTLED};
    uint64_t bytes = growth_bytes(tail);
    return (struct settling){bytes ? SETTLED_GROWING : SETTLED_REPEATING, cycles.count, bytes, peaks_vary(tail)};
}

static bool only_launches(const struct history *history, uint64_t settle_us) {
    const struct move *last = ARRAY_LAST(history->moves), *first = last;
    while (first > history->moves.items && first[-1].kind == MOVE_LAUNCHES)
        first--;
    if (first > history->moves.items && origin_of(history, first - 1)->traits & TRAIT_COMPILES)
        return false;
    /* What goes on inside such a pool may be a compiler's trials. */
    EACH_DEVICE (history->process, device)
        if (opaque_pool(&device->end))
            return last->kind == MOVE_LAUNCHES && last->time_us - first->time_us > PATIENCE * settle_us;
    return last->kind == MOVE_LAUNCHES && last->time_us - first->time_us > settle_us;
}

/* `is_quiet` is set unless the process is still showing new stacks. */
static struct settling judge_process(const struct process *process, uint64_t settle_us, uint64_t now_us,
                                     bool *is_quiet) {
    struct history history = {process};
    moves_visit(process, NULL, keep_move, &history.moves);
    survey(&history);
    uint64_t novelty_us = history.settled_from ? history.moves.items[history.settled_from - 1].time_us : 0;
    *is_quiet = excess(now_us, novelty_us) > PATIENCE * settle_us;
    if (!history.settled_from)
        return (struct settling){UNSETTLED};
    struct settling settling = judge_cycles(&history, settle_us, now_us);
    if (settling.state == UNSETTLED && only_launches(&history, settle_us))
        settling.state = SETTLED_REPEATING;
    ARRAY_FREE(history.moves);
    return settling;
}

bool settling_refusal_is_routine(const struct process *process, const struct failure *failure) {
    for (size_t index = failure->episode.first; index-- > 0;) {
        const struct failure *earlier = &process->failures.items[index];
        if (earlier->origin == failure->origin && earlier->episode.outcome != OUTCOME_FATAL)
            return earlier->episode.follow_up != FOLLOW_UP_GOT_IT;
    }
    return false;
}

struct settling settling_find(const struct model *model, uint64_t settle_us, uint64_t now_unix_us) {
    /* A framework that is emptying its cache for another try looks, for now, like one that has failed. So does a
     * program that is refused in each iteration, but for that one the wait would never end. */
    const struct process *failed = model->judged;
    if (failed && failed->judged->episode.outcome == OUTCOME_FATAL) {
        uint64_t failed_us = failed->start_unix_us + failed->failures.items[failed->judged->episode.first].time_us;
        if (excess(now_unix_us, failed_us) > max_of(PATIENCE * settle_us, RETRY_MOST_US))
            return (struct settling){SETTLED_STUCK};
        if (!settling_refusal_is_routine(failed, failed->judged))
            return (struct settling){UNSETTLED};
    }
    struct settling found = {UNSETTLED};
    ARRAY_EACH (model->processes, process) {
        if (process->ended != ENDED_RUNNING)
            continue;
        bool is_quiet;
        struct settling own = judge_process(process, settle_us, excess(now_unix_us, process->start_unix_us), &is_quiet);
        if (own.state == UNSETTLED && !is_quiet)
            return own;
        found = own.state > found.state ? own : found;
    }
    return found;
}
