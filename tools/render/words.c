#include "render/words.h"

#include "common/options.h"
#include "diagnose/job.h"
#include "model/sites.h"
#include "render/screen.h"

static const char *injection_text(const struct failure *failure) {
    if (failure->cause == CUDASPY_BY_LIMIT)
        return " (by the limit)";
    return failure->cause == CUDASPY_BY_FAIL ? " (injected)" : "";
}

const char *words_failed_call(const struct verdict *verdict) {
    const struct failure *failure = verdict->failure;
    return text_format("%s %s%s%s", failure_call_text(verdict->process, failure),
                       site_phrase(failure_site(verdict->process, failure)),
                       failure->phase ? text_format(", in phase \"%s\"", failure->phase) : "", injection_text(failure));
}

static const char *room_text(const struct verdict *verdict) {
    const struct moment *moment = &verdict->failure->moment;
    if (moment->free_bytes == UNKNOWN_BYTES || !moment->total_bytes)
        return "";
    if (failure_is_capped(verdict->failure) && verdict->need.least_bytes <= moment->total_bytes)
        return text_format("; %s free, but outside the %s", SIZE_TEXT(moment->free_bytes),
                           allocators[verdict->failure->refused_by].pool_noun);
    if (verdict->need.short_bytes)
        return text_format("; %s free: %s short", SIZE_TEXT(moment->free_bytes), SIZE_TEXT(verdict->need.short_bytes));
    return text_format("; %s free on the GPU", SIZE_TEXT(moment->free_bytes));
}

const char *words_failed_when(const struct model *model, const struct verdict *verdict) {
    const struct process *process = verdict->process;
    const char *iteration = verdict_iteration_text(process, verdict->failure, &verdict->need);
    return text_format("%spid %" PRIu64 "%s, %safter %s%s",
                       process->rank ? text_format("rank %s, ", process->rank) : "", process->pid,
                       model->processes.count > 1 ? text_format(" on %s", process->host) : "",
                       iteration ? text_format("in %s, ", iteration) : "", DURATION_TEXT(verdict->failure->time_us),
                       room_text(verdict));
}

const char *words_ledger_title(const struct moment *moment, const struct ledger *ledger) {
    return text_format("GPU %u (%s) %s", moment->device->number, card_name_text(moment->device->name),
                       ledger->roles_are_guessed ? "then, with roles guessed" : "at that moment");
}

bool row_is_blamed(const struct row *row, const struct finding *culprit) {
    /* Some verdicts are about a row that is no part of the program's. */
    static const char *const verdicts[ROW_KIND_COUNT] = {[ROW_OTHER_PROCESS] = "other-process stray-contexts",
                                                         [ROW_LOCAL] = "kernel-local-memory",
                                                         [ROW_TRAPPED] = "fragmentation",
                                                         [ROW_ROUNDING] = "rounding-waste",
                                                         [ROW_IDLE_POOL] = "pool-retention",
                                                         [ROW_IDLE_CACHE] = "cache-starves-library preallocation",
                                                         [ROW_PINNED_CACHE] = "cache-fragmentation"};
    if (culprit && verdicts[row->kind])
        return word_among(culprit->name, strlen(culprit->name), verdicts[row->kind]) &&
               (uint64_t)row->bytes >= culprit->avoidable_bytes / 16;
    if (!row->group || !culprit)
        return false;
    return culprit->part ? row->group->part == culprit->part : row->group->site == culprit->site && !row->group->role;
}

const char *words_finding_label(const struct verdict *verdict, const struct finding *finding) {
    if (verdict->survived && finding == verdict->also.items)
        return "Cause";
    return verdict->failure ? "Also" : "Beware";
}

const char *words_finding(const struct finding *finding) {
    return text_format("%s [%s]. %s", finding->title, finding->name, finding->summary);
}

const char *words_failure(const struct process *process, const struct failure *failure) {
    const struct moment *moment = &failure->moment;
    return text_format("%s%s: %s%s%s; %s", failure_call_text(process, failure),
                       failure->count > 1 ? text_format(" %" PRIu64 " times", failure->count) : "",
                       failure->cause == CUDASPY_BY_RESERVE ? "would take the reserve" : failure_error_text(failure),
                       injection_text(failure),
                       moment->free_is_measured ? text_format(", %s free", SIZE_TEXT(moment->free_bytes)) : "",
                       outcome_names[failure->episode.outcome]);
}

const char *words_rescue(const struct cudaspy_rescue *rescue) {
    if (!rescue->mode)
        return text_format("not rescued: %s", rescue->refusal.data);
    return text_format("%s: %s on the GPU, %s on the host, %s, %s", fallback_names[rescue->mode],
                       SIZE_TEXT(rescue->device_bytes), SIZE_TEXT(rescue->host_bytes),
                       text_count(rescue->attempts, "attempt"), DURATION_TEXT(rescue->elapsed_us));
}

const char *words_process(const struct process *process) {
    return text_format("%s, pid %" PRIu64 " on %s, %s after %s", process_name(process), process->pid, process->host,
                       process_ending(process), DURATION_TEXT(process->duration_us));
}

const char *words_folded(const struct process *process) {
    return text_format("the first %s were folded to fit CUDASPY_LOG_MAX: totals, peaks and live blocks are exact, "
                       "and the curves miss short-lived blocks",
                       DURATION_TEXT(process->folded_until_us));
}

const char *words_blocks(const struct device *device) {
    const struct usage *usage = &device->usage[DEVICE_MEMORY];
    return text_format("%s, %s%s; peak %s after %s", text_count(usage->allocations, "allocation"),
                       text_count(usage->frees, "free"),
                       usage->released ? text_format(", %" PRIu64 " ended without one", usage->released) : "",
                       SIZE_TEXT(usage->peak_bytes), DURATION_TEXT(device->sizes.peak_time_us));
}

const char *words_tensors(const struct device *device) {
    const struct usage *tensors = &device->usage[TENSOR_MEMORY];
    const char *names = NULL, *noun = NULL;
    EACH_ALLOCATOR (id) {
        if (!device->sees[id])
            continue;
        names = names ? text_format("%s and %s", names, allocators[id].name) : allocators[id].name;
        noun = noun ? noun : allocators[id].block_noun;
    }
    return text_format("%s; at most %s allocated and %s reserved by %s", text_count(tensors->allocations, noun),
                       SIZE_TEXT(tensors->peak_bytes), SIZE_TEXT(device->sizes.peak_cache_bytes), names);
}
