/* Verdicts about the failed request itself, such as its size. */
#include <math.h>

#include "diagnose/advice.h"

bool rule_injected(const struct shortage *shortage, struct finding *finding) {
    if (shortage->failure->cause != CUDASPY_BY_FAIL)
        return false;
    finding->summary = text_format("CUDASPY_FAIL made %s at %s fail; the driver was not asked.", shortage->call,
                                   shortage->site->label);
    finding_advise(finding, REMEDY_CHECK_INJECTED);
    return true;
}

bool rule_bogus_size(const struct shortage *shortage, struct finding *finding) {
    uint64_t bytes = shortage->failure->bytes;
    if (bytes < ABSURD_BYTES)
        return false;
    if ((int64_t)bytes < 0)
        finding->summary =
            text_format("%s asked for %" PRIu64 " bytes, which is %" PRId64 " as a signed number: an integer "
                        "overflowed or went negative.",
                        shortage->site->label, bytes, (int64_t)bytes);
    else
        finding->summary =
            text_format("%s asked for %s, more than any machine has: the size is uninitialised or miscalculated.",
                        shortage->site->label, SIZE_TEXT(bytes));
    finding_advise(finding, REMEDY_CHECK_SIZE, shortage->site);
    return true;
}

bool rule_oversized_request(const struct shortage *shortage, struct finding *finding) {
    uint64_t bytes = shortage->failure->bytes, total_bytes = shortage->moment->total_bytes;
    if (!total_bytes || bytes <= total_bytes || shortage->origin->kind == CUDASPY_KIND_MANAGED ||
        shortage->origin->kind == CUDASPY_KIND_NONE)
        return false;
    finding->summary = text_format("%s asked for %s at once, and the whole card has %s. Freeing memory cannot help.",
                                   shortage->site->label, SIZE_TEXT(bytes), SIZE_TEXT(total_bytes));
    uint64_t room_bytes = max_of(excess(total_bytes, shortage->ledger->own_bytes), total_bytes / 100 + 1);
    advise_on_size(shortage, finding);
    bool is_advised = site_purpose_is(shortage->site, PURPOSE_SET_BY_FLAGS) && finding->remedies.count;
    if (!is_advised && !advise_on_network(shortage, finding))
        finding_advise(finding, REMEDY_REDUCE_SIZE, shortage->site,
                       .value = text_format("%.1f", ceil(10 * (double)bytes / (double)room_bytes) / 10));
    advise_on_idle_card(shortage, finding);
    return true;
}

/* What the log shows of the largest single block. */
static void bound_largest_block(const struct shortage *shortage, struct finding *finding) {
    uint64_t bytes = shortage->failure->bytes, granted_bytes = shortage->moment->device->sizes.largest_granted_bytes;
    if (granted_bytes && granted_bytes < bytes)
        text_add(&finding->evidence, "the largest block lies between %s (granted in this run) and %s (refused)",
                 SIZE_TEXT(granted_bytes), SIZE_TEXT(bytes));
    else if (!shortage->short_bytes)
        text_add(&finding->evidence, "the largest block to be had was below %s (refused)", SIZE_TEXT(bytes));
}

bool rule_asked_for_all_free(const struct shortage *shortage, struct finding *finding) {
    uint64_t bytes = shortage->failure->bytes, reading_bytes = shortage->failure->reading_bytes;
    if (!is_all_of(bytes, reading_bytes))
        return false;
    /* A line that asks for one size again and again meets the falling reading sooner or later. */
    const struct group *own = moment_origin_group(shortage->moment, shortage->failure->origin);
    if (own && own->newest_bytes == bytes)
        return false;
    finding->summary =
        text_format("%s asked for the %s that the program had just read as free. The largest single block is smaller: "
                    "by %s here (it is %" PRIu64 " bytes), and by far more on older drivers.",
                    shortage->site->label, SIZE_TEXT(reading_bytes),
                    SIZE_TEXT(reading_bytes - largest_block_bytes(reading_bytes)), largest_block_bytes(reading_bytes));
    finding_advise(finding, REMEDY_LEAVE_MARGIN, shortage->site);
    bound_largest_block(shortage, finding);
    return true;
}

bool rule_no_single_block(const struct shortage *shortage, struct finding *finding) {
    const struct moment *moment = shortage->moment;
    enum cudaspy_kind kind = shortage->origin->kind;
    if (shortage->short_bytes || !moment->free_is_measured || shortage->failure->bytes <= GPU_PAGE_BYTES ||
        shortage->failure->cause != CUDASPY_BY_DRIVER ||
        (kind != CUDASPY_KIND_LINEAR && kind != CUDASPY_KIND_VMM && kind != CUDASPY_KIND_ARRAY))
        return false;
    bound_largest_block(shortage, finding);
    finding->measured = false;
    finding->summary =
        text_format("The driver refused %s with %s free, so that memory was not to be had in one block: %s.",
                    SIZE_TEXT(shortage->failure->bytes), SIZE_TEXT(moment->free_bytes), finding->evidence.items[0]);
    if (shortage->ledger->bytes_of[ROW_OTHER_PROCESS] > 0)
        text_add(&finding->evidence,
                 "another process may instead have freed memory just after the failure; a rerun would show which");
    finding_advise(finding, REMEDY_SPLIT_REQUEST, shortage->site);
    return true;
}
