/* The driver holds it for the process, beyond what the process asked for. */
#include "diagnose/rule.h"

bool rule_fragmentation(const struct shortage *shortage, struct finding *finding) {
    const struct holding *pinning = HOLDING_WITH_MOST(shortage->moment, DEVICE_MEMORY, trapped_bytes);
    finding->avoidable_bytes = (uint64_t)shortage->ledger->bytes_of[ROW_TRAPPED];
    if (!pinning || !finding->avoidable_bytes)
        return false;
    finding_blame(finding, pinning);
    finding->summary = text_format(
        "%s that the program freed is trapped in 2 MiB pages that still hold small blocks. %s from %s, only %s, pin %s "
        "of it.",
        SIZE_TEXT(finding->avoidable_bytes), text_count(pinning->blocks, "block"), pinning->site->label,
        SIZE_TEXT(pinning->bytes),
        pinning->trapped_bytes >= finding->avoidable_bytes / 100 * 99 ? "all" : SIZE_TEXT(pinning->trapped_bytes));
    text_add(&finding->advice,
             "allocate the long-lived blocks from %s before the temporary ones, or out of one large buffer",
             site_place(pinning->site));
    return true;
}

bool rule_rounding_waste(const struct shortage *shortage, struct finding *finding) {
    const struct holding *rounded = HOLDING_WITH_MOST(shortage->moment, DEVICE_MEMORY, rounding_bytes);
    finding->avoidable_bytes = (uint64_t)shortage->ledger->bytes_of[ROW_ROUNDING];
    /* A few blocks' tails are not worth a change of code. */
    if (!rounded || rounded->rounding_bytes < rounded->bytes / 50 || finding->avoidable_bytes < 8 * GPU_PAGE_BYTES)
        return false;
    finding_blame(finding, rounded);
    finding->summary =
        text_format("The driver's rounding to 2 MiB pages wastes %s. The %s from %s average %s and cost %s each.",
                    SIZE_TEXT(finding->avoidable_bytes), text_count(rounded->blocks, "block"), rounded->site->label,
                    SIZE_TEXT(rounded->bytes / rounded->blocks),
                    SIZE_TEXT((rounded->bytes + rounded->rounding_bytes) / rounded->blocks));
    text_add(&finding->advice, "carve the blocks at %s out of one large buffer, or size them to divide or fill 2 MiB",
             site_place(rounded->site));
    return true;
}

static bool find_idle_pool(const struct process *process, const struct moment *moment, uint64_t idle_bytes, bool is_own,
                           struct finding *finding) {
    const struct site *filler = NULL;
    ARRAY_EACH (process->sites, site)
        if (site->uses_pool && site->device == moment->device->number &&
            (!filler || site->usage.peak_bytes > filler->usage.peak_bytes))
            filler = site;
    if (!filler || idle_bytes <= finding->avoidable_bytes)
        return false;
    bool graphs = moment->idle_graph_bytes > idle_bytes / 2;
    *finding = (struct finding){finding->name,      finding->title,         NULL,          true, idle_bytes,
                                .process = process, .stack = filler->stack, .site = filler};
    finding->summary = text_format("%s that %s allocated and freed is still held by %s", SIZE_TEXT(idle_bytes),
                                   filler->label, graphs ? "the device's graph memory pool" : "a stream-ordered pool");
    if (graphs)
        text_add(&finding->advice, "call cudaDeviceGraphMemTrim once the graphs have run");
    else if (is_own && moment_holding(moment, filler))
        text_add(&finding->advice,
                 "its live blocks keep the pool from shrinking: give the long-lived ones at %s a pool of their own",
                 site_place(filler));
    else if (moment->release_threshold >= idle_bytes)
        text_add(&finding->advice,
                 "call cudaMemPoolTrimTo after that phase, or lower cudaMemPoolAttrReleaseThreshold (now %s)",
                 moment->release_threshold >= ABSURD_BYTES ? "unlimited" : SIZE_TEXT(moment->release_threshold));
    else
        text_add(&finding->advice, "synchronise the stream after cudaFreeAsync: a pool gives memory back only then");
    return true;
}

/* The driver takes its own process's idle pool back when it can, but never another's. */
bool rule_pool_retention(const struct shortage *shortage, struct finding *finding) {
    const char *whose = "";
    find_idle_pool(shortage->process, shortage->moment, (uint64_t)shortage->ledger->bytes_of[ROW_IDLE_POOL], true,
                   finding);
    ARRAY_EACH (shortage->ledger->rows, row) {
        const struct process *process;
        const struct moment *witness =
            row->neighbour ? shortage_witness(shortage, row->neighbour->pid, &process) : NULL;
        if (witness && find_idle_pool(process, witness, witness->footprint.idle_pool_bytes, false, finding))
            whose = text_format(" in %s", holder_label(row->neighbour));
    }
    if (finding->summary)
        finding->summary = text_format("%s%s.", finding->summary, whose);
    return finding->summary != NULL;
}

bool rule_kernel_local_memory(const struct shortage *shortage, struct finding *finding) {
    const struct moment *moment = shortage->moment;
    const struct failure *failure = shortage->failure;
    bool wanted = excess(failure->stack_bytes, KIB) > moment->stack_bytes;
    uint64_t stack_bytes = wanted ? failure->stack_bytes : moment->stack_bytes + KIB;
    const char *kernel = wanted ? failure->kernel : moment->stack_kernel;
    finding->avoidable_bytes = wanted ? (stack_bytes - KIB) * moment->device->resident_threads
                                      : (uint64_t)shortage->ledger->bytes_of[ROW_LOCAL];
    if (!finding->avoidable_bytes)
        return false;
    if (!wanted) {
        const struct origin *origin = &shortage->process->origins.items[moment->stack_origin];
        finding->stack = origin->stack;
        finding->site = &shortage->process->sites.items[origin->site];
    }
    finding->summary = text_format("%s at %s %s %s with no allocation call: %s of stack for each of the %" PRIu64
                                   " threads that this GPU can hold.",
                                   kernel ? text_format("Kernel %s, launched", kernel) : "The stack limit set",
                                   finding->site->label, wanted ? "needs" : "took", SIZE_TEXT(finding->avoidable_bytes),
                                   SIZE_TEXT(stack_bytes), moment->device->resident_threads);
    if (kernel)
        text_add(&finding->advice,
                 "shrink the per-thread arrays in %s, or pass it a buffer sized for the threads that it launches",
                 kernel);
    else
        text_add(&finding->advice, "set cudaLimitStackSize at %s no higher than the kernels need",
                 site_place(finding->site));
    if (kernel && !wanted)
        text_add(&finding->advice,
                 "cudaDeviceSetLimit(cudaLimitStackSize, 1024) gives it back once the kernel has run");
    return true;
}
