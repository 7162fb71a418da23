/* Other processes hold the memory. */
#include "diagnose/rule.h"

static uint64_t neighbours_bytes(const struct shortage *shortage) {
    return (uint64_t)shortage->ledger->bytes_of[ROW_OTHER_PROCESS];
}

/* A neighbour's own log says which of its lines holds the memory. */
static void cite_log(const struct shortage *shortage, const struct tenant *tenant, struct finding *finding) {
    const struct process *process;
    const struct moment *theirs = shortage_neighbour(shortage, tenant->pid, &process);
    const struct group *largest =
        theirs ? GROUP_WITH_MOST(theirs, theirs->tensor_bytes ? TENSOR_MEMORY : DEVICE_MEMORY, bytes) : NULL;
    if (!largest)
        return;
    finding->process = process;
    finding_blame(finding, largest);
    text_add(&finding->evidence, "its own log shows %s holding %s", largest->site->label, SIZE_TEXT(largest->bytes));
    struct finding leak = {.process = process};
    if (leak_find(theirs, &leak) && leak.site == largest->site) {
        finding->summary = text_format("%s It may be leaking: %s", finding->summary, leak.summary);
        ARRAY_EACH (leak.remedies, remedy)
            ARRAY_ADD(finding->remedies, *remedy);
    }
}

static void describe_tenant(const struct shortage *shortage, const struct row *row, size_t count,
                            struct finding *finding) {
    const struct tenant *tenant = row->neighbour;
    bool orphan = tenant->flags & CUDASPY_HOLDER_ORPHAN;
    finding->summary = text_format(
        "%s%s holds %s of this GPU%s.%s", tenant_label(tenant),
        *tenant->user
            ? text_format(", run by %s for %s,", tenant->user, DURATION_TEXT(max_of(tenant->age_s, 1) * 1000000))
            : "",
        SIZE_TEXT((uint64_t)row->bytes),
        count > 1 ? text_format("; other processes hold %s in all", SIZE_TEXT(neighbours_bytes(shortage))) : "",
        orphan ? " The process that launched it is gone." : "");
    if (orphan)
        finding_advise(finding, REMEDY_STOP_ORPHAN, .count = tenant->pid, .saves_bytes = (uint64_t)row->bytes);
    else if (tenant->flags & CUDASPY_HOLDER_SIBLING)
        finding_advise(finding, REMEDY_FEWER_SIBLINGS, .saves_bytes = (uint64_t)row->bytes);
    else
        finding_advise(finding, REMEDY_WAIT_FOR_TENANT, .saves_bytes = (uint64_t)row->bytes);
    cite_log(shortage, tenant, finding);
}

bool rule_other_process(const struct shortage *shortage, struct finding *finding) {
    const struct moment *moment = shortage->moment;
    const struct row *largest = NULL;
    size_t count = 0;
    ARRAY_EACH (shortage->ledger->rows, row)
        if (row->kind == ROW_OTHER_PROCESS && (count++, !largest || row->bytes > largest->bytes))
            largest = row;
    finding->avoidable_bytes = neighbours_bytes(shortage);
    finding->measured = shortage->ledger->neighbours_measured;
    finding->stack = 0;
    finding->site = NULL;
    if (largest && largest->neighbour) {
        describe_tenant(shortage, largest, count, finding);
        return true;
    }
    /* With no context and no NVML there is no reading, but only others can have filled the card. */
    if (!largest && moment->free_bytes == UNKNOWN_BYTES && !moment->overhead.contexts &&
        moment->total_bytes > 2 * shortage->need->call_bytes && moment->footprint.block_bytes == 0) {
        finding->avoidable_bytes = moment->total_bytes - shortage->need->call_bytes;
        finding->measured = false;
    }
    finding->summary = text_format("Other processes hold about %s of this GPU. They could not be listed from here.",
                                   SIZE_TEXT(finding->avoidable_bytes));
    finding_advise(finding, REMEDY_LIST_TENANTS);
    return finding->avoidable_bytes > 0;
}

bool rule_stray_contexts(const struct shortage *shortage, struct finding *finding) {
    size_t count = 0, elsewhere = 0;
    const struct tenant *first = NULL;
    ARRAY_EACH (shortage->ledger->rows, row) {
        const struct tenant *tenant = row->neighbour;
        if (!tenant || !(tenant->flags & CUDASPY_HOLDER_SIBLING) ||
            tenant->bytes > ledger_context_bytes(shortage->moment->device) * 2)
            continue;
        first = first ? first : tenant;
        count++;
        elsewhere += tenant->other_cards > 0;
        finding->avoidable_bytes += (uint64_t)row->bytes;
    }
    /* A single small sibling that uses no other GPU may be meant to be here. */
    if (!first || (count < 2 && !elsewhere))
        return false;
    finding->measured = elsewhere > 0;
    finding->stack = 0;
    finding->site = NULL;
    finding->summary =
        text_format("%s of this job, such as %s, each %s little but a context on this GPU: %s in all.%s",
                    text_count(count, "other process"), tenant_label(first), count > 1 ? "hold" : "holds",
                    SIZE_TEXT(finding->avoidable_bytes),
                    elsewhere ? " Their work is on other GPUs." : " If they do work here, run fewer at once instead.");
    finding_advise(finding, REMEDY_SET_DEVICE_FIRST, .saves_bytes = finding->avoidable_bytes);
    if (shortage->moment->device->sees[CUDASPY_PYTORCH])
        finding_advise(finding, REMEDY_SET_TORCH_DEVICE);
    return true;
}

/* The emptiest other GPU that the process may use, if it has that much room. */
static const struct cudaspy_card *idle_card(const struct shortage *shortage, uint64_t bytes) {
    const struct cudaspy_card *idle = NULL;
    if (!shortage->failure->snapshot || !shortage->short_bytes)
        return NULL;
    ARRAY_EACH (shortage->failure->snapshot->cards, card)
        if (card->free_bytes >= bytes && card->free_bytes >= card->total_bytes / 10 * 9 &&
            (!idle || card->free_bytes > idle->free_bytes))
            idle = card;
    /* A process that already works on that card has chosen what goes where. */
    const struct device *used = idle ? shortage->process->devices[idle->device] : NULL;
    return used && used->usage[DEVICE_MEMORY].allocations ? NULL : idle;
}

void advise_on_idle_card(const struct shortage *shortage, struct finding *finding) {
    const struct cudaspy_card *idle = idle_card(shortage, shortage->need->call_bytes);
    if (idle)
        finding_advise(finding, REMEDY_USE_IDLE_CARD, .count = idle->device, .bytes = idle->free_bytes);
}

bool rule_wrong_device(const struct shortage *shortage, struct finding *finding) {
    uint64_t whole_need_bytes = need_bytes(shortage->need);
    const struct cudaspy_card *idle = idle_card(shortage, whole_need_bytes);
    if (!idle)
        return false;
    bool crowded = neighbours_bytes(shortage) >= shortage->over_bytes;
    finding->avoidable_bytes = crowded ? neighbours_bytes(shortage) : 0;
    finding->avoidable_bytes += excess(idle->total_bytes, shortage->moment->total_bytes);
    finding->summary = text_format(
        "GPU %" PRIu64 " stood idle with %s free, enough for all that this process needed (%s), while it %s.",
        idle->device, SIZE_TEXT(idle->free_bytes), SIZE_TEXT(whole_need_bytes),
        crowded ? text_format("shared GPU %u with processes holding %s", shortage->origin->device,
                              SIZE_TEXT(neighbours_bytes(shortage)))
                : text_format("ran on the smaller GPU %u", shortage->origin->device));
    finding_advise(finding, REMEDY_MOVE_TO_CARD, .count = idle->device);
    return finding->avoidable_bytes > 0;
}
