#include "model/history.h"

#include "model/stack.h"
#include "symbols/names.h"

/* A block counts as kept once it has lived this many times longer than those that its site frees. */
enum { OUTLIVES_FACTOR = 2 };
enum { RISING_GAP_FACTOR = 4, RISING_SLACK_CYCLES = 8, ONE_OFF_FACTOR = 4, STRAY_FREE_FACTOR = 8 };
enum { OUTLIER_FREES_LEAST = 8, BACKLOG_BLOCKS_LEAST = 32, REPEATS_LEAST = 4 };

/* A site that is being refused cannot rise, nor can one whose loop is abandoned at another's refusal. So its rhythm
 * is judged as of the first refusal. */
static uint32_t cycles_since(uint32_t cycle, const struct site *site, const struct state *state) {
    uint32_t cycles = state->cycle - cycle;
    const struct site *refused[] = {site, state->last_refused};
    for (size_t index = 0; index < COUNT_OF(refused); index++)
        if (refused[index] && site_is_refused(refused[index]))
            cycles = (uint32_t)min_of(cycles, refused[index]->refused_cycle - cycle);
    return cycles;
}

static bool is_in_rhythm(uint64_t since_cycles, uint64_t span_cycles, uint64_t steps, uint64_t slack_cycles) {
    return since_cycles <= RISING_GAP_FACTOR * (span_cycles / steps) + RISING_SLACK_CYCLES + slack_cycles;
}

static bool is_setting_highs(const struct site *site, const struct state *state) {
    const struct climb *climb = &site->climb;
    return is_in_rhythm(cycles_since(climb->highest_cycle, site, state), climb->highest_cycle - climb->first_cycle,
                        max_of(climb->most_blocks, 2) - 1, 0);
}

static bool are_stray(uint64_t frees, const struct holding *holding) {
    return frees * STRAY_FREE_FACTOR < holding->blocks;
}

/* Stray frees in a growing pile say nothing of how long its blocks are meant to live, and nor does one long life among
 * many. A ring that has just begun to turn has few frees too, but has stopped growing. */
static uint64_t usual_life_cycles(const struct holding *holding, const struct state *state) {
    const struct site *site = holding->site;
    if (are_stray(site->usage.frees, holding) && (site->usage.frees < REPEATS_LEAST || is_setting_highs(site, state)))
        return 0;
    return site->longest_lives[site->usage.frees >= OUTLIER_FREES_LEAST];
}

void history_add(struct history *history, struct holding *holding, const struct state *state, const struct block *block,
                 const struct stack_bytes *of_its_origin) {
    holding->oldest_bytes = holding->oldest_bytes ? holding->oldest_bytes : block->bytes;
    holding->newest_bytes = block->bytes;
    uint64_t life_cycles = usual_life_cycles(holding, state);
    if (life_cycles > 0 && state->cycle - block->cycle <= OUTLIVES_FACTOR * life_cycles)
        return;
    /* A one-off of another size, made by the same line for another caller, is no part of what piles up. */
    if (of_its_origin->blocks * ONE_OFF_FACTOR < history->busiest.blocks &&
        block->bytes != history->busiest.bytes / history->busiest.blocks)
        return;
    const struct block *last = history->last_kept;
    holding->kept_bytes += block->bytes;
    holding->kept_blocks++;
    holding->kept_cycles += !last || last->cycle != block->cycle;
    holding->kept_free_cycles += !last || last->free_cycle != block->free_cycle;
    holding->kept_steps += !last || last->step != block->step;
    history->first_kept = last ? history->first_kept : block;
    history->last_kept = block;
    holding->kept_span_cycles = block->cycle - history->first_kept->cycle;
}

/* Whether the newest kept block is about as recent as the site's rhythm would have it. */
static bool is_rising(const struct history *history, const struct holding *holding, const struct state *state) {
    return holding->kept_cycles >= 2 &&
           is_in_rhythm(cycles_since(history->last_kept->cycle, holding->site, state), holding->kept_span_cycles,
                        holding->kept_cycles - 1, OUTLIVES_FACTOR * usual_life_cycles(holding, state));
}

/* A set that is only warming up grows more and more slowly; a backlog keeps at least half its early pace. */
static bool is_backlog(const struct holding *holding, const struct state *state) {
    const struct climb *climb = &holding->site->climb;
    if (holding->blocks < max_of(BACKLOG_BLOCKS_LEAST, climb->most_blocks / 10 * 9) ||
        are_stray(holding->site->usage.frees - climb->frees_before, holding) || !is_setting_highs(holding->site, state))
        return false;
    uint64_t earlier_blocks = UINT64_C(1) << (62 - __builtin_clzll(climb->most_blocks));
    uint64_t early_cycles = climb->earlier_cycle - climb->first_cycle,
             late_cycles = climb->highest_cycle - climb->earlier_cycle;
    return late_cycles >= BACKLOG_BLOCKS_LEAST &&
           2 * (climb->most_blocks - earlier_blocks) * early_cycles >= earlier_blocks * late_cycles;
}

static bool is_named_as_load(const struct holding *holding, const struct state *state) {
    const struct frame *frame = holding->site->frame;
    if (frame && frame->function && name_is_setup(frame->function))
        return true;
    struct stack_walk walk = stack_walk(state->process, holding->busiest_stack);
    while ((frame = stack_next(&walk)) != NULL && !(frame->traits & TRAIT_LOADER_NAME))
        continue;
    return frame != NULL;
}

void history_finish(const struct history *history, struct holding *holding, const struct state *state) {
    const struct site *site = holding->site;
    holding->still_rising = is_rising(history, holding, state);
    holding->named_as_load = holding->still_rising && is_named_as_load(holding, state);
    holding->is_backlog = is_backlog(holding, state);
    holding->stacks_repeat = history->busiest.blocks >= REPEATS_LEAST;
    holding->was_refused = site_is_refused(site);
    holding->frees = site->usage.frees;
    holding->drains = site->drains;
    holding->most_drained_blocks = site->most_drained_blocks;
    holding->own_cycles = site->own_cycles;
    holding->growths = site->growths;
}
