/* Verdicts about waste: memory that the process holds beyond what its data needs. */
#include "diagnose/rule.h"

bool rule_fragmentation(const struct shortage *shortage, struct finding *finding) {
    const struct group *pinning = GROUP_WITH_MOST(shortage->moment, DEVICE_MEMORY, trapped_bytes);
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
    finding_advise(finding, REMEDY_LONG_LIVED_FIRST, pinning->site, .saves_bytes = pinning->trapped_bytes);
    return true;
}

bool rule_rounding_waste(const struct shortage *shortage, struct finding *finding) {
    const struct group *rounded = GROUP_WITH_MOST(shortage->moment, DEVICE_MEMORY, rounding_bytes);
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
    finding_advise(finding, REMEDY_CARVE_BLOCKS, rounded->site, .saves_bytes = rounded->rounding_bytes);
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
        finding_advise(finding, REMEDY_TRIM_GRAPHS, .saves_bytes = idle_bytes);
    else if (is_own && moment_site_group(moment, filler))
        finding_advise(finding, REMEDY_SEPARATE_POOL, filler, .saves_bytes = idle_bytes);
    else if (moment->release_threshold >= idle_bytes)
        finding_advise(finding, REMEDY_TRIM_POOL, .saves_bytes = idle_bytes,
                       .value = moment->release_threshold >= ABSURD_BYTES
                                    ? "unlimited"
                                    : text_format("%s", SIZE_TEXT(moment->release_threshold)));
    else
        finding_advise(finding, REMEDY_SYNCHRONISE_POOL, .saves_bytes = idle_bytes);
    return true;
}

/* The driver takes its own process's idle pool back when it can, but never another's. */
bool rule_pool_retention(const struct shortage *shortage, struct finding *finding) {
    const char *whose = "";
    find_idle_pool(shortage->process, shortage->moment, (uint64_t)shortage->ledger->bytes_of[ROW_IDLE_POOL], true,
                   finding);
    ARRAY_EACH (shortage->ledger->rows, row) {
        const struct process *process;
        const struct moment *theirs =
            row->neighbour ? shortage_neighbour(shortage, row->neighbour->pid, &process) : NULL;
        if (theirs && find_idle_pool(process, theirs, theirs->footprint.idle_pool_bytes, false, finding))
            whose = text_format(" in %s", tenant_label(row->neighbour));
    }
    if (finding->summary)
        finding->summary = text_format("%s%s.", finding->summary, whose);
    return finding->summary != NULL;
}

bool rule_kernel_local_memory(const struct shortage *shortage, struct finding *finding) {
    const struct moment *moment = shortage->moment;
    const struct failure *failure = shortage->failure;
    bool wanted = excess(failure->stack_bytes, KIB) > moment->overhead.stack_bytes;
    uint64_t stack_bytes = wanted ? failure->stack_bytes : moment->overhead.stack_bytes + KIB;
    const char *kernel = wanted ? failure->kernel : moment->overhead.stack_kernel;
    finding->avoidable_bytes = wanted ? (stack_bytes - KIB) * moment->device->resident_threads
                                      : (uint64_t)shortage->ledger->bytes_of[ROW_LOCAL];
    if (!finding->avoidable_bytes)
        return false;
    if (!wanted) {
        const struct origin *origin = &shortage->process->origins.items[moment->overhead.stack_origin];
        finding->stack = origin->stack;
        finding->site = &shortage->process->sites.items[origin->site];
    }
    finding->summary = text_format("%s at %s %s %s with no allocation call: %s of stack for each of the %" PRIu64
                                   " threads that this GPU can hold.",
                                   kernel ? text_format("Kernel %s, launched", kernel) : "The stack limit set",
                                   finding->site->label, wanted ? "needs" : "took", SIZE_TEXT(finding->avoidable_bytes),
                                   SIZE_TEXT(stack_bytes), moment->device->resident_threads);
    if (kernel)
        finding_advise(finding, REMEDY_SHRINK_KERNEL_ARRAYS, .name = kernel);
    else
        finding_advise(finding, REMEDY_LOWER_STACK_LIMIT, finding->site);
    if (kernel && !wanted)
        finding_advise(finding, REMEDY_RESET_STACK_LIMIT, .saves_bytes = finding->avoidable_bytes);
    return true;
}

bool rule_realloc_peak(const struct shortage *shortage, struct finding *finding) {
    /* Two replacements may be a coincidence. */
    enum { REPLACEMENTS_SURE = 3 };
    const struct group *own = moment_origin_group(shortage->moment, shortage->failure->origin);
    uint64_t bytes = shortage->failure->bytes;
    /* Until a stack has replaced a block, a larger one beside a smaller may be two arrays. A pool's segments are left
     * out, since they do not follow its arrays' sizes. */
    if (!own || !own->series.replacements || shortage->origin->activity || shortage->site->owner == OWNER_ALLOCATOR)
        return false;
    /* A tensor that grows by concatenation will outgrow the card even without the second copy. */
    if (own->series.appends && shortage->origin->memory == TENSOR_MEMORY)
        return false;
    /* Where one line grows several arrays in turn, the oldest is next. */
    uint64_t previous_bytes = own->newest_bytes < bytes ? own->newest_bytes : own->oldest_bytes;
    if (previous_bytes >= bytes || previous_bytes < bytes / 8)
        return false;
    finding_blame(finding, own);
    finding->avoidable_bytes = previous_bytes;
    finding->summary = text_format(
        "%s asked for %s while its previous %s was still live. It has grown this way %s before.", own->site->label,
        SIZE_TEXT(bytes), SIZE_TEXT(previous_bytes), text_count(own->series.replacements, "time"));
    if (own->blocks > 1 || own->series.replacements < REPLACEMENTS_SURE || shortage->origin->memory == TENSOR_MEMORY)
        finding_doubt(finding, "If that is another array, the job is too large instead.");
    finding_advise(finding, REMEDY_FREE_BEFORE_GROWING, own->site, .saves_bytes = previous_bytes);
    return true;
}
