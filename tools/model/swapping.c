#include "model/swapping.h"

#include "common/units.h"

/* The library writes its totals a whole number of periods apart, for as long as the period holds. */
static uint64_t count_steps(const struct cudaspy_swap *before, const struct cudaspy_swap *after) {
    uint64_t launches = excess(after->launches, before->launches), period = after->period_launches;
    return period && period == before->period_launches && launches % period == 0 ? launches / period : 0;
}

void swapping_add(struct swapping *swapping, const struct cudaspy_swap *totals) {
    const struct cudaspy_swap *before = &swapping->total;
    uint64_t steps = count_steps(before, totals);
    /* Until a step has repeated, the library takes a shorter loop inside it for the step. */
    if (totals->period_launches > swapping->step.launches)
        swapping->step = (struct cudaspy_swap){0};
    if (steps > 0)
        swapping->step = (struct cudaspy_swap){.launches = totals->period_launches,
                                               .in_bytes = excess(totals->in_bytes, before->in_bytes) / steps,
                                               .out_bytes = excess(totals->out_bytes, before->out_bytes) / steps,
                                               .stops = excess(totals->stops, before->stops) / steps,
                                               .lost_us = excess(totals->lost_us, before->lost_us) / steps,
                                               .mapping_us = excess(totals->mapping_us, before->mapping_us) / steps};
    swapping->total = *totals;
    swapping->peak_pinned_bytes = max_of(swapping->peak_pinned_bytes, totals->pinned_bytes);
}
