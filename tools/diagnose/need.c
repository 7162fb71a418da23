#include "diagnose/need.h"

#include "common/options.h"

/* Fewer blocks from one line are separate arrays, and say nothing of more to come. */
enum { LOAD_BLOCKS_LEAST = 4 };
/* The steps in which a pool, or PyTorch's cache, takes memory from the driver. */
#define POOL_STEP_BYTES (32 * MIB)

static uint64_t call_bytes(const struct failure *failure, const struct origin *origin) {
    const struct moment *moment = &failure->moment;
    const struct overhead *overhead = &moment->overhead;
    if ((!overhead->contexts && origin->kind != CUDASPY_KIND_VMM) || text_starts(origin->call, "cuCtxCreate"))
        return ledger_context_bytes(moment->device) + (failure->bytes < ABSURD_BYTES ? failure->bytes : 0);
    if (excess(failure->stack_bytes, KIB) > overhead->stack_bytes)
        return (failure->stack_bytes - KIB - overhead->stack_bytes) * moment->device->resident_threads;
    /* How much a module wanted is not known, only that a nearly full card did not have it. */
    if (!failure->bytes)
        return moment->free_bytes < moment->total_bytes / 16 ? moment->free_bytes + GPU_PAGE_BYTES : 0;
    bool pooled =
        origin->kind == CUDASPY_KIND_POOL || origin->kind == CUDASPY_KIND_GRAPH || origin->memory == TENSOR_MEMORY;
    bool is_close = moment->free_bytes < failure->bytes + 2 * POOL_STEP_BYTES;
    return round_up(min_of(failure->bytes, ABSURD_BYTES), pooled && is_close ? POOL_STEP_BYTES : GPU_PAGE_BYTES);
}

uint64_t need_reserve_bytes(const struct process *process, uint64_t total_bytes) {
    const char *setting = process_setting(process, "CUDASPY_RESERVE");
    uint64_t value = OPTION_UNSET;
    if (setting)
        size_parse(setting, &value);
    return option_reserve_bytes(value, total_bytes);
}

static uint64_t short_bytes(const struct process *process, const struct failure *failure, uint64_t wanted_bytes) {
    const struct moment *moment = &failure->moment;
    uint64_t free_bytes = moment->free_bytes == UNKNOWN_BYTES ? 0 : moment->free_bytes;
    /* The reading was taken just after the failure, and so after any free that raced with it. */
    if (largest_block_bytes(free_bytes) >= wanted_bytes)
        free_bytes = excess(free_bytes, failure->overlap.just_freed_bytes);
    if (failure->cause == CUDASPY_BY_RESERVE)
        free_bytes = excess(free_bytes, need_reserve_bytes(process, moment->total_bytes));
    /* The driver sometimes keeps back a second page. It did, if it refused what is usually the largest block. */
    if (failure->cause != CUDASPY_BY_FAIL && wanted_bytes && largest_block_bytes(free_bytes) == wanted_bytes)
        return GPU_PAGE_BYTES;
    return excess(wanted_bytes, largest_block_bytes(free_bytes));
}

/* Under a cap, the card's free memory cannot serve the request. What is missing is room in the pool, or on the card if
 * that is short too. */
static uint64_t short_of_cap_bytes(const struct failure *failure, const struct need *need) {
    const struct moment *moment = &failure->moment;
    if (need->least_bytes > moment->total_bytes)
        return need->least_bytes - need->room_bytes;
    return max_of(excess(min_of(failure->bytes, ABSURD_BYTES), moment->caches[failure->refused_by].idle_bytes), 1);
}

static void find_growth(const struct failure *failure, struct need *need) {
    const struct moment *moment = &failure->moment;
    uint64_t bytes = 0, rate_bytes = 0;
    ARRAY_EACH (moment->by_origin, group)
        if (group->series.shape == SHAPE_GROWING && (group->role != CUDASPY_WEIGHTS || group->series.spans_training)) {
            bytes += group->bytes;
            rate_bytes += group->series.rate_bytes;
        }
    /* Most programs keep a few small things from each iteration. A loop that is over grows no more. */
    if (bytes < moment->total_bytes / 32 || failure->iteration.number == 1)
        return;
    need->growth_bytes = rate_bytes;
    need->unfinished_bytes = bytes;
}

static void look_ahead(const struct process *process, const struct failure *failure, struct need *need) {
    const struct moment *moment = &failure->moment;
    const struct forecast *forecast = &need->forecast;
    const struct group *own = moment_site_group(moment, failure_site(process, failure));
    if (forecast->is_whole)
        need->likely_bytes = max_of(need->least_bytes, forecast_peak_bytes(forecast));
    else if (forecast->stage == ACTIVITY_LOADING)
        need->unfinished_bytes = forecast->weight_bytes;
    else if (forecast->applies)
        need->unfinished_bytes = forecast->saved_bytes + forecast->head_bytes + forecast->working_bytes;
    else if (own && own->blocks >= LOAD_BLOCKS_LEAST && (own->series.iterations || failure->iteration.size_ratio == 0))
        need->unfinished_bytes = own->bytes;
    else if (failure->iteration.size_ratio > 0)
        need->likely_bytes = need->least_bytes + failure->iteration.to_come_bytes;
}

struct need need_find(const struct process *process, const struct failure *failure, const struct ledger *ledger) {
    const struct moment *moment = &failure->moment;
    const struct origin *origin = failure_origin(process, failure);
    const int64_t *rows = ledger->bytes_of;
    struct need need = {call_bytes(failure, origin)};
    need.short_bytes = short_bytes(process, failure, need.call_bytes);
    need.room_bytes = excess(moment->total_bytes, (uint64_t)rows[ROW_OTHER_PROCESS]);
    uint64_t idle_bytes = (uint64_t)(rows[ROW_IDLE_CACHE] + rows[ROW_PINNED_CACHE] + rows[ROW_IDLE_POOL]);
    uint64_t held_bytes = excess(ledger->own_bytes + moment->footprint.absent_bytes, idle_bytes);
    need.least_bytes =
        held_bytes + (origin->memory == TENSOR_MEMORY ? min_of(failure->bytes, ABSURD_BYTES) : need.call_bytes);
    if (failure_is_capped(failure))
        need.short_bytes = short_of_cap_bytes(failure, &need);
    need.forecast = forecast_make(process, failure, held_bytes);

    /* A fallback lets the job go on, and so shows more of what it needs. */
    if (failure->episode.outcome == OUTCOME_RESCUED) {
        const struct device *device = moment->device;
        uint64_t live_bytes =
            device->has_tensors ? moment->tensor_bytes : moment->footprint.block_bytes + moment->footprint.absent_bytes;
        uint64_t peak_bytes = excess(held_bytes, live_bytes) + device->usage[device_followed_memory(device)].peak_bytes;
        need.least_bytes = max_of(need.least_bytes, peak_bytes);
        if (process_exited_well(process)) {
            need.likely_bytes = need.least_bytes;
            return need;
        }
    }
    find_growth(failure, &need);
    if (!need.growth_bytes)
        look_ahead(process, failure, &need);
    return need;
}
