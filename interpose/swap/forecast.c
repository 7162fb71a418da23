#include "swap/forecast.h"

#include "common/units.h"
#include "record/record.h"

enum { LAUNCHES_KEPT = 1 << 16, USES_KEPT = 1 << 19, BIRTHS_KEPT = 1 << 16 };

struct launch {
    uint32_t kernel; /* a hash */
    uint32_t use_count;
    uint64_t first_use;
};

struct use {
    uint32_t position;
    uint32_t gap : 31; /* until the object's next use or its end; 0 while neither has come */
    uint32_t was_last : 1;
};

struct birth {
    uint64_t time, address, bytes;
};

struct trace {
    struct launch launches[LAUNCHES_KEPT];
    struct use uses[USES_KEPT];
    struct birth births[BIRTHS_KEPT];
    uint32_t match_lengths[LAUNCHES_KEPT];
};

static UNDER_LOCK struct trace *trace;
static UNDER_LOCK uint64_t launches, uses, births, period;
static UNDER_LOCK bool period_holds;

uint64_t forecast_now(void) {
    return launches + 1;
}

uint64_t forecast_period(void) {
    return period;
}

static struct launch *launch_at(uint64_t time) {
    return &trace->launches[time % LAUNCHES_KEPT];
}

static uint32_t kernel_before(uint64_t distance) {
    return launch_at(forecast_now() - distance)->kernel;
}

void forecast_launch(const void *kernel) {
    launches++;
    if (!trace)
        trace = pages_take(sizeof *trace);
    if (!trace)
        return;
    *launch_at(forecast_now()) = (struct launch){(uint32_t)hash_mix(0, (uintptr_t)kernel), 0, uses + 1};
    period_holds = period_holds && kernel_before(0) == kernel_before(period);
}

static bool use_is_kept(uint64_t record) {
    return record > 0 && uses - record < USES_KEPT;
}

static uint32_t close_last_use(const struct history *history, bool was_last) {
    uint32_t gap = (uint32_t)min_of(max_of(forecast_now() - history->last_use, 1), INT32_MAX);
    if (use_is_kept(history->record))
        trace->uses[history->record % USES_KEPT] = (struct use){history->position, gap & INT32_MAX, was_last};
    return gap;
}

void forecast_use(struct history *history, uint32_t position) {
    if (!trace || (history->record && history->last_use == forecast_now()))
        return;
    if (history->record)
        history->longest_gap = (uint32_t)max_of(history->longest_gap, close_last_use(history, false));
    history->last_use = forecast_now();
    history->record = ++uses;
    history->position = position;
    trace->uses[uses % USES_KEPT] = (struct use){position};
    launch_at(forecast_now())->use_count++;
}

void forecast_birth(uint64_t address, uint64_t bytes) {
    if (trace)
        trace->births[births++ % BIRTHS_KEPT] = (struct birth){forecast_now(), address, bytes};
}

void forecast_end(const struct history *history) {
    close_last_use(history, true);
}

/* The Z algorithm, on the kernels read backwards. A match that has held since the last search is still the longest. */
void forecast_find_period(void) {
    if (!trace || period_holds)
        return;
    uint32_t count = (uint32_t)min_of(launches, LAUNCHES_KEPT);
    uint32_t *lengths = trace->match_lengths;
    uint32_t window_start = 0, window_end = 0, longest = 0;
    period = 0;
    for (uint32_t distance = 1; distance + longest < count; distance++) {
        uint32_t length = 0;
        if (distance < window_end)
            length = (uint32_t)min_of(lengths[distance - window_start], window_end - distance);
        while (distance + length < count && kernel_before(length) == kernel_before(distance + length))
            length++;
        lengths[distance] = length;
        if (distance + length > window_end) {
            window_start = distance;
            window_end = distance + length;
        }
        if (length > longest) {
            longest = length;
            period = distance;
        }
    }
    period_holds = period > 0;
}

static const struct use *use_a_period_before(const struct history *history) {
    if (!history->record || !period || history->last_use <= period)
        return NULL;
    uint64_t time = history->last_use - period;
    const struct launch *launch = launch_at(time);
    if (forecast_now() - time >= LAUNCHES_KEPT || launch->kernel != launch_at(history->last_use)->kernel ||
        !use_is_kept(launch->first_use))
        return NULL;
    for (uint64_t record = launch->first_use; record < launch->first_use + launch->use_count; record++)
        if (trace->uses[record % USES_KEPT].position == history->position)
            return &trace->uses[record % USES_KEPT];
    return NULL;
}

struct forecast forecast_from_age(uint64_t last_use) {
    return (struct forecast){forecast_now() + 2 * (forecast_now() - last_use) + 1, false};
}

struct forecast forecast_next(const struct history *history) {
    const struct use *before = use_a_period_before(history);
    if (before && before->gap && history->last_use + before->gap >= forecast_now())
        return (struct forecast){before->was_last ? UINT64_MAX : history->last_use + before->gap, true};
    if (history->last_use + history->longest_gap > forecast_now())
        return (struct forecast){history->last_use + history->longest_gap, true};
    return forecast_from_age(history->last_use);
}

void forecast_visit_births(void (*visit)(uint64_t address, uint64_t bytes, struct forecast first_use)) {
    for (uint64_t age = 1; period && age <= min_of(births, BIRTHS_KEPT); age++) {
        const struct birth *birth = &trace->births[(births - age) % BIRTHS_KEPT];
        if (birth->time + period < forecast_now())
            return;
        visit(birth->address, birth->bytes, (struct forecast){birth->time + period + 1, true});
    }
}
