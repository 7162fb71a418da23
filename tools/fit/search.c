#include "fit/search.h"

#include <math.h>

/* The answer is at least this much of the true largest value. */
#define CLOSE_ENOUGH 0.95
/* How much of the predicted limit to try. It is below 1 because a cache's gaps are not predicted, and because a run
 * that fits is more useful than one that fails. */
#define AIM 0.99
#define AIM_WITH_GAPS 0.96
/* A prediction is believed once it has been this close, as a share of the room, for the largest value so far. */
#define TRUSTED_ERROR 0.02

enum {
    PROBE_FACTOR = 30,
    LEAP_FACTOR_MOST = 4096,
    NO_EFFECT_RUNS = 3,
    /* An opaque pool hides the effect, so only a failure can show it. */
    NO_EFFECT_RUNS_WITH_POOL = 5,
    /* After this many runs that did not end as predicted, bisection takes over. */
    SURPRISES_MOST = 3,
};

/* What the runs so far show. Values are counted in steps here. */
struct search_state {
    const struct search *search;
    const struct trial *best;
    uint64_t low;  /* the largest that fitted, or 0 */
    uint64_t high; /* the least that did not, or one beyond the range */
    bool has_refusal;
    size_t fitted, surprises;
    struct growth *growth;
};

static bool is_within(struct demand demand) {
    return demand.need_bytes <= demand.total_bytes;
}

static struct search_state state_of(const struct search *search) {
    struct search_state state = {search, .high = search->most / search->step + 1};
    ARRAY_EACH (search->trials, trial) {
        bool fits = trial->outcome == TRIAL_FITS;
        state.surprises += trial->predicted.total_bytes && is_within(trial->predicted) != fits;
        if (fits && trial->value / search->step > state.low) {
            state.best = trial;
            state.low = trial->value / search->step;
        }
        state.fitted += fits;
        if (trial->outcome == TRIAL_TOO_LARGE) {
            state.has_refusal = true;
            state.high = min_of(state.high, trial->value / search->step);
        }
    }
    if (state.best)
        state.growth = growth_find(&search->trials, state.best);
    return state;
}

/* The largest, from `low` to `most`, that is predicted to fit with that much more room. */
static uint64_t predicted_limit(const struct search_state *state, uint64_t most, int64_t more_bytes) {
    uint64_t least = state->low;
    while (least < most) {
        uint64_t middle = most - (most - least) / 2;
        struct demand demand = growth_predict(state->growth, middle * state->search->step);
        if ((int64_t)demand.need_bytes <= (int64_t)demand.total_bytes + more_bytes)
            least = middle;
        else
            most = middle - 1;
    }
    return least;
}

/* Gaps in a cache, or a cap that the program sets, make a run fail with room to spare. */
static uint64_t unusable_bytes(const struct search_state *state) {
    uint64_t bytes = 0;
    ARRAY_EACH (state->search->trials, trial)
        if (trial->outcome == TRIAL_TOO_LARGE && trial->demand.need_bytes > state->best->demand.need_bytes)
            bytes = max_of(bytes, excess(trial->demand.total_bytes + 1, trial->demand.need_bytes));
    return bytes;
}

static bool is_close(uint64_t low, uint64_t limit) {
    return (double)low >= CLOSE_ENOUGH * (double)limit;
}

static bool is_trusted(const struct trial *best) {
    double error_bytes = fabs((double)best->predicted.need_bytes - (double)best->demand.need_bytes);
    double room_bytes = (double)excess(best->demand.total_bytes, best->demand.overhead_bytes);
    return best->predicted.total_bytes && error_bytes <= TRUSTED_ERROR * room_bytes;
}

static uint64_t share_of(double share, uint64_t limit) {
    return (uint64_t)ceil(share * (double)limit);
}

static uint64_t without_a_model(const struct search_state *state) {
    if (!state->has_refusal)
        return state->low * 2;
    return (uint64_t)sqrt((double)state->low * (double)state->high);
}

/* As far as would fit even if every block grew in proportion. */
static uint64_t second_probe(const struct search_state *state) {
    struct demand demand = state->best->demand;
    double factor = (double)excess(demand.total_bytes, demand.overhead_bytes) /
                    (double)max_of(demand.need_bytes - demand.overhead_bytes, 1);
    if (state->best->trace->has_opaque_pool)
        factor = PROBE_FACTOR;
    return (uint64_t)(fmin(CLOSE_ENOUGH * factor, PROBE_FACTOR) * (double)state->low);
}

static uint64_t by_prediction(const struct search_state *state) {
    uint64_t most = min_of(state->high - 1, state->low * LEAP_FACTOR_MOST);
    uint64_t limit = predicted_limit(state, most, 0);
    if (is_trusted(state->best) && is_close(state->low, limit) && limit < most)
        return 0;
    bool is_back_on_course = is_trusted(state->best) && state->best == ARRAY_LAST(state->search->trials);
    if (state->surprises >= SURPRISES_MOST && !is_back_on_course)
        return without_a_model(state);
    if (limit == most && !state->has_refusal)
        return limit;
    double aim = state->best->trace->has_cache || limit == most ? AIM_WITH_GAPS : AIM;
    uint64_t usable_limit = predicted_limit(state, most, -(int64_t)unusable_bytes(state));
    uint64_t value = min_of(share_of(aim, limit), share_of(AIM, usable_limit));
    /* If sizes are padded, go up to the largest value that is padded to the same size. */
    struct demand demand = growth_predict(state->growth, value * state->search->step);
    value = predicted_limit(state, limit, (int64_t)demand.need_bytes - (int64_t)demand.total_bytes);
    /* With nothing more predicted, try the largest value whose failure would settle it. */
    bool is_settled = value <= state->low || is_close(state->low, limit);
    return is_settled ? (uint64_t)((double)state->low / CLOSE_ENOUGH) + 1 : value;
}

static bool shows_no_effect(const struct search_state *state) {
    return state->fitted > 1 && !state->has_refusal && !growth_has_effect(state->growth);
}

/* 0 if the search is over. */
static uint64_t choose(const struct search_state *state) {
    bool has_pool = state->best->trace->has_opaque_pool;
    if (state->low + 1 >= state->high || (state->has_refusal && is_close(state->low, state->high - 1)))
        return 0;
    if (state->fitted == 1 && !state->has_refusal)
        return max_of(second_probe(state), 1);
    if (shows_no_effect(state)) {
        size_t runs_most = has_pool ? NO_EFFECT_RUNS_WITH_POOL : NO_EFFECT_RUNS;
        return state->fitted < runs_most ? state->low * PROBE_FACTOR : 0;
    }
    return growth_has_effect(state->growth) ? by_prediction(state) : without_a_model(state);
}

uint64_t search_next(const struct search *search, struct demand *predicted) {
    *predicted = (struct demand){0};
    if (search->trials.count == 0)
        return search->first;
    const struct trial *last = ARRAY_LAST(search->trials);
    if (last->outcome != TRIAL_FITS && last->outcome != TRIAL_TOO_LARGE)
        return 0;
    struct search_state state = state_of(search);
    if (!state.best)
        return last->value > search->least ? search->least : 0;
    uint64_t chosen = choose(&state);
    if (!chosen)
        return 0;
    uint64_t value = min_of(max_of(chosen, state.low + 1), state.high - 1) * search->step;
    if (growth_has_effect(state.growth))
        *predicted = growth_predict(state.growth, value);
    return value;
}

static enum result result_of(const struct search_state *state) {
    enum trial_outcome last = ARRAY_LAST(state->search->trials)->outcome;
    if (last == TRIAL_GROWING)
        return RESULT_GROWING;
    if (last == TRIAL_FAILED)
        return RESULT_PROGRAM_FAILED;
    if (!state->best)
        return RESULT_LEAST_FAILS;
    if (shows_no_effect(state))
        return RESULT_NO_EFFECT;
    return state->search->card_bytes > state->best->demand.total_bytes ? RESULT_PREDICTED : RESULT_CONFIRMED;
}

static void predict_for_card(const struct search_state *state, struct answer *answer) {
    const struct search *search = state->search;
    struct demand here = state->best->demand;
    uint64_t more_bytes = search->card_bytes - here.total_bytes;
    /* A fixed pool is a share of its card. */
    uint64_t outside_bytes = 0;
    if (here.has_fixed_pool)
        outside_bytes = (uint64_t)((__uint128_t)more_bytes * here.overhead_bytes / here.total_bytes);
    int64_t room_bytes = (int64_t)(more_bytes - outside_bytes) - (int64_t)unusable_bytes(state);
    uint64_t limit = predicted_limit(state, search->most / search->step, room_bytes);
    if (answer->has_cache && limit < search->most / search->step)
        limit = max_of(share_of(AIM_WITH_GAPS, limit), state->low);
    if (growth_has_effect(state->growth))
        answer->largest = limit * search->step;
    answer->demand = growth_predict(state->growth, answer->largest);
    answer->demand.total_bytes = search->card_bytes;
    answer->demand.overhead_bytes += outside_bytes;
    answer->demand.need_bytes += outside_bytes;
}

struct answer search_answer(const struct search *search) {
    struct search_state state = state_of(search);
    struct answer answer = {result_of(&state), .largest_fitted = state.low * search->step,
                            .least_refused = state.has_refusal ? state.high * search->step : 0};
    if (!state.best || (answer.result != RESULT_CONFIRMED && answer.result != RESULT_PREDICTED))
        return answer;
    answer.largest = answer.largest_fitted;
    answer.demand = state.best->demand;
    answer.varies = state.best->was_stopped && state.best->settling.varies;
    answer.has_cache = state.best->trace->has_cache;
    answer.has_opaque_pool = state.best->trace->has_opaque_pool;
    if (answer.result == RESULT_PREDICTED)
        predict_for_card(&state, &answer);
    answer.is_most = answer.largest == search->most;
    answer.terms = growth_terms(state.growth, answer.largest);
    answer.fixed_bytes = answer.demand.overhead_bytes;
    ARRAY_EACH (answer.terms, term) {
        answer.fixed_bytes += term->degree == 0 ? term->bytes : 0;
        answer.unit_bytes += term->degree * term->bytes;
    }
    answer.unit_bytes /= answer.largest;
    return answer;
}
