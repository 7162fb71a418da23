/* Other processes hold the memory. */
#include "diagnose/rule.h"

static uint64_t neighbours_bytes(const struct shortage *shortage) {
    return (uint64_t)shortage->ledger->bytes_of[ROW_OTHER_PROCESS];
}

/* A neighbour's own log says which of its lines holds the memory. */
static void cite_log(const struct shortage *shortage, const struct holder *holder, struct finding *finding) {
    const struct process *process;
    const struct moment *witness = shortage_witness(shortage, holder->pid, &process);
    const struct holding *largest =
        witness ? HOLDING_WITH_MOST(witness, witness->tensor_bytes ? TENSOR_MEMORY : DEVICE_MEMORY, bytes) : NULL;
    if (!largest)
        return;
    finding->process = process;
    finding_blame(finding, largest);
    text_add(&finding->evidence, "its own log shows %s holding %s", largest->site->label, SIZE_TEXT(largest->bytes));
    struct finding leak = {.process = process};
    if (leak_find(witness, false, &leak) && leak.measured && leak.site == largest->site) {
        finding->summary = text_format("%s It leaks: %s", finding->summary, leak.summary);
        finding->advice = leak.advice;
    }
}

static void describe_holder(const struct shortage *shortage, const struct row *row, size_t count,
                            struct finding *finding) {
    const struct holder *holder = row->neighbour;
    bool orphan = holder->flags & CUDASPY_HOLDER_ORPHAN;
    finding->summary = text_format(
        "%s%s holds %s of this GPU%s.%s", holder_label(holder),
        *holder->user
            ? text_format(", run by %s for %s,", holder->user, DURATION_TEXT(max_of(holder->age_s, 1) * 1000000))
            : "",
        SIZE_TEXT((uint64_t)row->bytes),
        count > 1 ? text_format("; other processes hold %s in all", SIZE_TEXT(neighbours_bytes(shortage))) : "",
        orphan ? " The process that launched it is gone." : "");
    if (orphan)
        text_add(&finding->advice, "if it is left over from a job that has ended, stop it: kill %" PRIu64, holder->pid);
    else if (holder->flags & CUDASPY_HOLDER_SIBLING)
        text_add(&finding->advice,
                 "it was started along with this process: run fewer at once on this GPU, or give each its own");
    else
        text_add(&finding->advice, "wait for it to end, ask its owner, or use another GPU (`cudaspy gpus` lists them)");
    cite_log(shortage, holder, finding);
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
        describe_holder(shortage, largest, count, finding);
        return true;
    }
    /* With no context and no NVML there is no reading, but only others can have filled the card. */
    if (!largest && moment->free_bytes == UNKNOWN_BYTES && !moment->contexts &&
        moment->total_bytes > 2 * shortage->needed_bytes && moment->footprint.block_bytes == 0) {
        finding->avoidable_bytes = moment->total_bytes - shortage->needed_bytes;
        finding->measured = false;
    }
    finding->summary = text_format("Other processes hold about %s of this GPU. They could not be listed from here.",
                                   SIZE_TEXT(finding->avoidable_bytes));
    text_add(&finding->advice,
             "run `cudaspy gpus` or nvidia-smi on the host, outside any container, to see who they are");
    return finding->avoidable_bytes > 0;
}

bool rule_stray_contexts(const struct shortage *shortage, struct finding *finding) {
    size_t count = 0, elsewhere = 0;
    const struct holder *first = NULL;
    ARRAY_EACH (shortage->ledger->rows, row) {
        const struct holder *holder = row->neighbour;
        if (!holder || !(holder->flags & CUDASPY_HOLDER_SIBLING) ||
            holder->bytes > ledger_context_bytes(shortage->moment->device) * 2)
            continue;
        first = first ? first : holder;
        count++;
        elsewhere += holder->other_cards > 0;
        finding->avoidable_bytes += (uint64_t)row->bytes;
    }
    /* One small sibling that works nowhere else may be nothing but a neighbour. */
    if (!first || (count < 2 && !elsewhere))
        return false;
    finding->measured = elsewhere > 0;
    finding->stack = 0;
    finding->site = NULL;
    finding->summary =
        text_format("%s of this job, such as %s, each %s little but a context on this GPU: %s in all.%s",
                    text_count(count, "other process"), holder_label(first), count > 1 ? "hold" : "holds",
                    SIZE_TEXT(finding->avoidable_bytes),
                    elsewhere ? " Their work is on other GPUs." : " If they do work here, run fewer at once instead.");
    text_add(&finding->advice,
             "give each rank its own CUDA_VISIBLE_DEVICES, or set its device before any other CUDA call");
    if (shortage->moment->device->has_tensors)
        text_add(&finding->advice, "call torch.cuda.set_device(local_rank) first, and pass map_location to torch.load");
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
    const struct cudaspy_card *idle = idle_card(shortage, shortage->needed_bytes);
    if (idle)
        text_add(&finding->advice, "or put this request on GPU %" PRIu64 ", which stood idle with %s free",
                 idle->device, SIZE_TEXT(idle->free_bytes));
}

bool rule_wrong_device(const struct shortage *shortage, struct finding *finding) {
    uint64_t whole_need_bytes = shortage->ledger->own_bytes + shortage->needed_bytes;
    const struct cudaspy_card *idle = idle_card(shortage, whole_need_bytes);
    if (!idle)
        return false;
    bool crowded = neighbours_bytes(shortage) >= shortage->enough_bytes;
    finding->avoidable_bytes = crowded                                             ? neighbours_bytes(shortage)
                               : idle->total_bytes > shortage->moment->total_bytes ? shortage->enough_bytes
                                                                                   : 0;
    finding->summary = text_format(
        "GPU %" PRIu64 " stood idle with %s free, enough for all that this process needed (%s), while it %s.",
        idle->device, SIZE_TEXT(idle->free_bytes), SIZE_TEXT(whole_need_bytes),
        crowded ? text_format("shared GPU %u with processes holding %s", shortage->origin->device,
                              SIZE_TEXT(neighbours_bytes(shortage)))
                : text_format("ran on the smaller GPU %u", shortage->origin->device));
    text_add(&finding->advice,
             "use that GPU: cudaSetDevice(%" PRIu64
             ") or CUDA_VISIBLE_DEVICES; with several ranks, pick it by local rank",
             idle->device);
    return finding->avoidable_bytes > 0;
}
