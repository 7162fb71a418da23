/* The verdicts that are about the run as a whole, and not about one shortage. */
#include "diagnose/verdict.h"

#include "common/options.h"
#include "diagnose/advice.h"
#include "diagnose/cause.h"
#include "diagnose/job.h"
#include "diagnose/rule.h"
#include "launch/installation.h"

#define RULE_NAME(name, function, title) name,

const char *const *verdict_names(void) {
    static const char *names[] = {"no-oom", "not-recorded", "recovered", "rescued",
                                  RULES(RULE_NAME, RULE_NAME, RULE_NAME) NULL};
    /* Two rules may reach one verdict. */
    const char **end = names;
    for (const char **name = names; *name; name++) {
        const char **same = names;
        while (same < end && strcmp(*same, *name) != 0)
            same++;
        if (same == end)
            *end++ = *name;
    }
    *end = NULL;
    return names;
}

const char *failure_error_text(const struct failure *failure) {
    /* The driver and the runtime share these numbers. */
    static const struct {
        unsigned number;
        const char *text;
    } errors[] = {{1, "invalid value"},
                  {3, "CUDA is not initialised"},
                  {34, "only the stub of the CUDA driver is loaded"},
                  {35, "no CUDA driver, or one too old for this runtime"},
                  {46, "the GPU is busy or unavailable"},
                  {100, "no CUDA device"},
                  {101, "invalid device"},
                  {201, "no valid context"},
                  {700, "illegal memory access in an earlier kernel"},
                  {709, "the context was destroyed"},
                  {803, "the driver's library and kernel module do not match"},
                  {900, "not allowed during stream capture"}};
    if (failure->result == OUT_OF_MEMORY)
        return "out of memory";
    for (size_t index = 0; index < COUNT_OF(errors); index++)
        if (errors[index].number == failure->result)
            return text_format("%s (error %u)", errors[index].text, failure->result);
    return text_format("error %u", failure->result);
}

const char *failure_call_text(const struct process *process, const struct failure *failure) {
    const char *call = failure_origin(process, failure)->call;
    const char *noun = allocators[failure->refused_by].block_noun;
    if (failure->cause == CUDASPY_BY_FRAMEWORK)
        return text_format("%s %s of %s", *noun == 'a' ? "an" : "a", noun, SIZE_TEXT(failure->bytes));
    if ((int64_t)failure->bytes < 0)
        return text_format("%s(%" PRId64 ")", call, (int64_t)failure->bytes);
    return failure->bytes ? text_format("%s(%s)", call, SIZE_TEXT(failure->bytes)) : call;
}

const char *verdict_iteration_noun(const struct process *process, const struct failure *failure,
                                   const struct need *need) {
    if (failure_origin(process, failure)->traits & TRAIT_GENERATES && need->growth_bytes)
        return "token";
    if (need->forecast.graph == GRAPH_TRAINS)
        return "step";
    return need->forecast.stage == ACTIVITY_FORWARD ? "batch" : "iteration";
}

const char *verdict_iteration_text(const struct process *process, const struct failure *failure,
                                   const struct need *need) {
    const struct iteration *iteration = &failure->iteration;
    bool is_first_step = need->forecast.graph == GRAPH_TRAINS && iteration->backward_passes <= 1;
    if (iteration->number < 2 && !is_first_step)
        return NULL;
    return text_format("%s %s%" PRIu64, verdict_iteration_noun(process, failure, need),
                       iteration->number_is_estimate ? "~" : "", iteration->number);
}

/* Of the process that lost most time. */
static const char *swapping_text(const struct model *model) {
    const struct process *worst = model->processes.items;
    ARRAY_EACH (model->processes, process)
        worst = process->swapping.total.lost_us > worst->swapping.total.lost_us ? process : worst;
    const struct swapping *swapping = &worst->swapping;
    const struct cudaspy_swap *moves = swapping->step.launches ? &swapping->step : &swapping->total;
    return text_format(
        "`swap` carried a peak of %s, with %s of host memory. %s it moved %s in and %s out, and lost %s. ",
        SIZE_TEXT(process_followed_peak_bytes(worst)), SIZE_TEXT(swapping->peak_pinned_bytes),
        swapping->step.launches ? "In each step" : "In all", SIZE_TEXT(moves->in_bytes), SIZE_TEXT(moves->out_bytes),
        DURATION_TEXT(moves->lost_us));
}

static const char *rescues_text(const struct model *model) {
    uint64_t counts[COUNT_OF(fallback_names)] = {0}, waited_us = 0, host_bytes = 0;
    ARRAY_EACH (model->processes, process) {
        host_bytes += process->peak_rescued_host_bytes;
        ARRAY_EACH (process->failures, failure) {
            counts[failure->rescue.mode]++;
            waited_us += failure->rescue.mode == CUDASPY_WAIT ? failure->rescue.elapsed_us : 0;
        }
    }
    const char *text = counts[CUDASPY_SWAP] ? swapping_text(model) : "";
    if (counts[CUDASPY_WAIT])
        text = text_format("%s%s waited for memory, %s in all. ", text, text_count(counts[CUDASPY_WAIT], "call"),
                           DURATION_TEXT(waited_us));
    if (counts[CUDASPY_TRUNCATE])
        text = text_format("%s%s got less than was asked for. ", text, text_count(counts[CUDASPY_TRUNCATE], "call"));
    if (counts[CUDASPY_SHRINK])
        text =
            text_format("%s`shrink` built %s from pieces%s. ", text, text_count(counts[CUDASPY_SHRINK], "allocation"),
                        host_bytes ? text_format(", with up to %s in slower host memory", SIZE_TEXT(host_bytes)) : "");
    return text;
}

static const char *recovery_text(const struct verdict *verdict) {
    static const char *const deeds[] = {[FOLLOW_UP_NONE] = "carried on",
                                        [FOLLOW_UP_WORKED_ON] = "carried on without it",
                                        [FOLLOW_UP_GOT_LESS] = "took a smaller block at that line",
                                        [FOLLOW_UP_USED_LESS] = "went on with a smaller block",
                                        [FOLLOW_UP_GRANTED_ELSEWHERE] = "got that size on another thread",
                                        [FOLLOW_UP_GOT_IT] = "went on to get what it needed"};
    return text_format("%s ran out of memory, and the program %s. ",
                       text_count(verdict->process->failure_count, "call"), deeds[verdict->failure->episode.follow_up]);
}

/* The cause of a failure that was survived is still worth knowing, and its remedies still hold. */
static void demote_cause(const struct model *model, struct verdict *verdict) {
    const struct process *process = verdict->process;
    const struct episode *episode = &verdict->failure->episode;
    struct finding cause = verdict->lead, *lead = &verdict->lead;
    ARRAY_ADD(verdict->also, cause);
    memmove(verdict->also.items + 1, verdict->also.items, (verdict->also.count - 1) * sizeof cause);
    *verdict->also.items = cause;
    verdict->survived = true;
    lead->avoidable_bytes = 0;
    if (episode->outcome == OUTCOME_RESCUED) {
        lead->name = "rescued";
        lead->title =
            process->ended == ENDED_RUNNING ? "a fallback has carried it so far" : "a fallback got the program past it";
        lead->measured = true;
        lead->summary = text_format("%sThe shortage: %s.", rescues_text(model), cause.title);
        return;
    }
    lead->name = "recovered";
    lead->title = "the program got past it";
    lead->measured = episode->follow_up == FOLLOW_UP_GOT_IT ||
                     (episode->follow_up == FOLLOW_UP_USED_LESS && process_exited_well(process));
    lead->summary = text_format("%sThe shortage: %s.", recovery_text(verdict), cause.title);
    lead->remedies = (remedy_list){0};
    if (!process_ended_badly(process))
        return;
    lead->title = "got past it, then ended badly";
    finding_doubt(lead, "It then %s, which may have another cause.", process_ending(process));
    const struct origin *origin = failure_origin(process, verdict->failure);
    if (process->ended == ENDED_EXIT && text_starts(origin->call, "cuda") && !process->has_python)
        finding_advise(lead, REMEDY_CLEAR_LAST_ERROR, origin_site(process, origin));
}

static void note_aftermath(struct verdict *verdict) {
    const struct process *process = verdict->process;
    const struct failure *failure = verdict->failure;
    bool crashed = process->crash_result && process->crash_ordinal > failure->ordinal;
    if (crashed) {
        finding_advise(&verdict->lead, REMEDY_CHECK_RESULT, failure_site(process, failure),
                       .count = process->crash_result);
    } else if (failure->episode.follow_up != FOLLOW_UP_NONE) {
        verdict->lead.measured = false;
        text_add(&verdict->notes, "%s; if it had dealt with the failure, its bad end has another cause",
                 failure->episode.follow_up == FOLLOW_UP_GOT_LESS ? "that line then got a smaller block"
                                                                  : "the program worked on for a while");
    } else if (failure->episode.is_probe) {
        verdict->lead.measured = false;
        text_add(&verdict->notes,
                 "the request was marked as optional, but the program did little after it and ended badly");
    } else if (process_exited_well(process)) {
        text_add(&verdict->notes, "the program still exited with 0; if it expects this refusal, nothing is wrong");
    } else if (failure->launched_after) {
        text_add(
            &verdict->notes,
            "kernels were launched after the failure; if it went unchecked, an illegal address is its consequence");
    }
}

static void judge_shortage(const struct model *model, struct verdict *verdict) {
    const struct process *process = verdict->process;
    const struct failure *failure = verdict->failure;
    const struct episode *episode = &failure->episode;
    cause_find(model, verdict);
    if (process->failures.items[episode->first].cause == CUDASPY_BY_LIMIT)
        text_add(&verdict->notes, "CUDASPY_LIMIT made the card act as one of %s",
                 SIZE_TEXT(failure->moment.total_bytes));
    if (episode->census && *episode->census->problem)
        text_add(&verdict->notes, "the census of the Python heap is not whole: %s", episode->census->problem);

    bool went_wrong = process_ended_badly(process) || process->crash_result;
    verdict->is_unsettled = episode->outcome == OUTCOME_FATAL ||
                            (went_wrong && episode->follow_up != FOLLOW_UP_GOT_IT) ||
                            (went_wrong && episode->outcome == OUTCOME_RESCUED);
    if (episode->outcome == OUTCOME_FATAL) {
        note_aftermath(verdict);
    } else if (episode->outcome == OUTCOME_RESCUED && went_wrong) {
        const char *end = process->crash_result ? text_format("had a kernel crash (error %u)", process->crash_result)
                                                : process_ending(process);
        verdict->lead.summary = text_format("%s %sThe program then %s, so it did not finish.", verdict->lead.summary,
                                            rescues_text(model), end);
    } else {
        demote_cause(model, verdict);
    }
}

static const struct failure *first_error(const struct model *model, const struct process **found) {
    ARRAY_EACH (model->processes, process)
        ARRAY_EACH (process->failures, failure)
            if (failure->episode.outcome == OUTCOME_FATAL) {
                *found = process;
                return failure;
            }
    return NULL;
}

static bool find_not_recorded(const struct model *model, struct finding *finding) {
    const char *missing = model_missing_text(model);
    if (model_saw_cuda(model) && !missing)
        return false;
    const struct failure *error = first_error(model, &finding->process);
    *finding = (struct finding){"not-recorded", "nothing can be said about memory", .measured = true,
                                .process = finding->process};
    if (missing) {
        finding->title = "the logs are incomplete";
        finding->summary = text_format("Nothing ran out of memory in what was read, but %s.", missing);
        finding_advise(finding, REMEDY_FIND_LOGS);
    } else if (error) {
        finding->stack = failure_origin(finding->process, error)->stack;
        finding->summary =
            text_format("CUDA never started: %s at %s failed with: %s.", failure_call_text(finding->process, error),
                        failure_site(finding->process, error)->label, failure_error_text(error));
        finding_advise(finding, REMEDY_CHECK_DRIVER);
    } else {
        finding->summary = "No call to the CUDA driver was seen.";
        finding_advise(finding, REMEDY_CHECK_LOADING);
    }
    return true;
}

/* An allocator can refuse a request inside its own pool, and the driver never hears of it. */
static bool find_hidden_failure(const struct model *model, struct finding *finding) {
    ARRAY_EACH (model->processes, process)
        EACH_DEVICE (process, device)
            ARRAY_EACH (device->peak.by_site, pool) {
                enum cudaspy_allocator_id id = pool->site->allocator;
                bool is_large = opaque_pool(&device->peak) == pool || !allocator_is(id, ALLOCATOR_PREALLOCATES);
                if (!process_ended_badly(process) || pool->site->memory != DEVICE_MEMORY || device->sees[id] ||
                    !is_large)
                    continue;
                *finding = (struct finding){"unexplained", "a framework's pool may have run out", .process = process};
                advise_in_terms_of(id, TROUBLE_HIDDEN, NULL, finding);
                if (!finding->remedies.count)
                    continue;
                finding_blame(finding, pool);
                finding->summary =
                    text_format("The driver refused nothing, but the program ended with an error while %s held %s. "
                                "A request refused inside that pool cannot be seen from here.",
                                pool->site->label, SIZE_TEXT(pool->bytes));
                return true;
            }
    return false;
}

static void note_allocators(const struct process *process, text_list *notes) {
    EACH_ALLOCATOR (id)
        if (process->unseen_because[id] && allocator_is(id, ALLOCATOR_HAS_NO_POOL))
            text_add(notes, "%s's %ss have no labels, because %s", allocators[id].name, allocators[id].block_noun,
                     process->unseen_because[id]);
        else if (process->unseen_because[id])
            text_add(notes, "%s was left alone, because %s", ledger_cache_name(id), process->unseen_because[id]);
    const char *range_tool = process_setting(process, NVTX_VARIABLE);
    if (installation_ranges_are_taken(range_tool))
        text_add(notes, "NVTX ranges are not shown as phases, because they go to %s", basename(range_tool));
    uint64_t probes = 0;
    ARRAY_EACH (process->failures, failure)
        probes += failure->cause == CUDASPY_BY_FRAMEWORK && failure_is_harmless(failure) ? failure->count : 0;
    if (probes)
        text_add(notes,
                 "the framework turned down %s for memory that it could do without, such as a faster kernel's scratch",
                 text_count(probes, "request"));
}

static void find_healthy(const struct model *model, struct verdict *verdict) {
    const struct process *failed = NULL, *crashed = NULL;
    const struct failure *error = first_error(model, &failed);
    uint64_t allocations = 0, peak_bytes = 0;
    bool running = false;
    ARRAY_EACH (model->processes, process) {
        allocations += process->usage[DEVICE_MEMORY].allocations;
        peak_bytes = max_of(peak_bytes, process->usage[DEVICE_MEMORY].peak_bytes);
        crashed = process->crash_result ? process : crashed;
        running |= process->ended == ENDED_RUNNING;
        EACH_DEVICE (process, device) {
            const struct group *pool = opaque_pool(&device->peak);
            if (pool)
                text_add(&verdict->notes,
                         "%s's pool is seen only from outside: its arrays, and how much of it is idle, are not",
                         pool->site->owner_name);
        }
    }
    verdict->lead = (struct finding){"no-oom", NULL, .measured = true};
    verdict->lead.summary = text_format("%s%s, with a peak of %s%s.", text_count(allocations, "device allocation"),
                                        running ? " so far" : "", SIZE_TEXT(peak_bytes),
                                        model->processes.count > 1 ? " in one process" : "");
    if (error)
        verdict->lead.summary = text_format("%s %s at %s failed for another reason: %s.", verdict->lead.summary,
                                            failure_call_text(failed, error), failure_site(failed, error)->label,
                                            failure_error_text(error));
    ARRAY_EACH (model->processes, process)
        if (process_ended_badly(process)) {
            verdict->lead.summary =
                text_format("%s %s %s.", verdict->lead.summary, process_name(process), process_ending(process));
            break;
        }
    if (!crashed)
        return;
    finding_doubt(&verdict->lead,
                  "A kernel crashed (error %u). Memory that kernels allocate for themselves is not seen here.",
                  crashed->crash_result);
    finding_advise(&verdict->lead, REMEDY_RAISE_DEVICE_HEAP);
}

/* Leaks that were still growing when the run ended. */
static void find_late_leaks(const struct model *model, struct verdict *verdict) {
    enum { FINDINGS_MOST = 3 };
    ARRAY_EACH (verdict->also, finding)
        if (strcmp(finding->name, "leak") == 0)
            return;
    ARRAY_EACH (model->processes, process)
        EACH_DEVICE (process, device) {
            struct finding leak = {"leak", "a leak that has not yet filled the card", .process = process};
            if (verdict->also.count < FINDINGS_MOST && leak_find(&device->end, &leak))
                ARRAY_ADD(verdict->also, leak);
        }
}

struct verdict verdict_reach(const struct model *model) {
    struct verdict verdict = {.process = model->judged, .failure = model->judged ? model->judged->judged : NULL};
    struct finding hidden;
    if (verdict.failure)
        judge_shortage(model, &verdict);
    if ((!verdict.failure || verdict.survived) && find_hidden_failure(model, &hidden))
        verdict = (struct verdict){hidden, .is_unsettled = true};
    else if (!verdict.failure && !find_not_recorded(model, &verdict.lead))
        find_healthy(model, &verdict);
    if (!verdict.failure || verdict.survived)
        find_late_leaks(model, &verdict);
    ARRAY_EACH (model->processes, process)
        note_allocators(process, &verdict.notes);
    const char *missing = model_missing_text(model);
    verdict.is_incomplete = missing || strcmp(verdict.lead.name, "not-recorded") == 0;
    if (missing && verdict.failure)
        text_add(&verdict.notes, "%s, so there may have been another failure", missing);
    return verdict;
}
