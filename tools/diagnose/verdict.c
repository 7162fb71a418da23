/* The verdicts that are about the run as a whole, and not about one shortage. */
#include "diagnose/verdict.h"

#include "common/options.h"
#include "diagnose/cause.h"
#include "diagnose/rule.h"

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
    if (failure->cause == CUDASPY_BY_FRAMEWORK)
        return text_format("a tensor of %s", SIZE_TEXT(failure->bytes));
    if ((int64_t)failure->bytes < 0)
        return text_format("%s(%" PRId64 ")", call, (int64_t)failure->bytes);
    return failure->bytes ? text_format("%s(%s)", call, SIZE_TEXT(failure->bytes)) : call;
}

static void describe_rescues(const struct model *model, struct finding *finding) {
    uint64_t counts[COUNT_OF(fallback_names)] = {0}, waited_us = 0, host_bytes = 0;
    ARRAY_EACH (model->processes, process) {
        host_bytes += process->peak_rescued_host_bytes;
        ARRAY_EACH (process->failures, failure) {
            counts[failure->rescue.mode]++;
            waited_us += failure->rescue.mode == CUDASPY_WAIT ? failure->rescue.elapsed_us : 0;
        }
    }
    finding->summary = text_format(
        "%s%s%s",
        counts[CUDASPY_WAIT] ? text_format("%s waited for memory, %s in all. ",
                                           text_count(counts[CUDASPY_WAIT], "call"), DURATION_TEXT(waited_us))
                             : "",
        counts[CUDASPY_TRUNCATE]
            ? text_format("%s got less than was asked for. ", text_count(counts[CUDASPY_TRUNCATE], "call"))
            : "",
        !counts[CUDASPY_SHRINK]
            ? ""
            : text_format("`shrink` built %s from pieces%s. ", text_count(counts[CUDASPY_SHRINK], "allocation"),
                          host_bytes ? text_format(", with up to %s in slower host memory", SIZE_TEXT(host_bytes))
                                     : ""));
}

/* The cause of a failure that was survived is still worth knowing, and its advice still holds. */
static void demote_cause(const struct model *model, struct verdict *verdict) {
    struct finding cause = verdict->lead;
    bool rescued = verdict->failure->outcome == OUTCOME_RESCUED;
    ARRAY_ADD(verdict->also, cause);
    memmove(verdict->also.items + 1, verdict->also.items, (verdict->also.count - 1) * sizeof cause);
    *verdict->also.items = cause;
    verdict->lead.name = rescued ? "rescued" : "recovered";
    verdict->lead.title = rescued ? "a fallback got the program past it" : "the program got past it";
    bool ended_badly = verdict->process->ended == ENDED_ABRUPT || verdict->process->exit_status;
    bool in_doubt = !rescued && ended_badly && verdict->failure->settled_for_less;
    verdict->lead.measured = rescued || (verdict->failure->retried && !in_doubt);
    verdict->lead.avoidable_bytes = 0;
    if (rescued) {
        describe_rescues(model, &verdict->lead);
    } else {
        verdict->lead.summary = text_format(
            "%s ran out of memory, and the program %s. ", text_count(verdict->process->failure_count, "call"),
            in_doubt ? "then got a smaller block at that line; if that was another buffer, the failure stood"
            : verdict->failure->retried ? "went on to get what it needed"
                                        : "carried on without it");
        verdict->lead.advice = (text_list){0};
        text_add(&verdict->lead.advice, "nothing, if the retry is by design; otherwise see the cause below");
    }
    verdict->lead.summary = text_format("%sThe shortage: %s.", verdict->lead.summary, cause.title);
    if (ended_badly)
        text_add(&verdict->notes,
                 "the program did not end cleanly, but it went on after its last failure: look for another cause");
}

static void note_circumstances(struct verdict *verdict) {
    const struct process *process = verdict->process;
    const struct failure *failure = verdict->failure;
    if (failure->cause == CUDASPY_BY_LIMIT ||
        (failure->cause == CUDASPY_BY_FRAMEWORK && failure > process->failures.items &&
         failure[-1].cause == CUDASPY_BY_LIMIT))
        text_add(&verdict->notes, "this failure was injected: CUDASPY_LIMIT made the card act as one of %s",
                 SIZE_TEXT(failure->moment.total_bytes));
    if (failure->outcome != OUTCOME_FATAL || !failure->bytes)
        return;
    if (failure->settled_for_less) {
        verdict->lead.measured = false;
        text_add(&verdict->notes,
                 "that line then got a smaller block; if it was a retry, the error exit has another cause");
    }
    verdict->lead.measured &= !failure->granted_elsewhere;
    if (failure->granted_elsewhere)
        text_add(
            &verdict->notes,
            "another thread then got that size, and the program exited with 0; if that was a retry, nothing is wrong");
    else if (process_exited_well(process) && !process->crash_result)
        text_add(&verdict->notes, "the program still exited with 0; if it expects this refusal, nothing is wrong");
    if (process->crash_result && process->crash_ordinal > failure->ordinal)
        text_add(&verdict->lead.advice,
                 "check that call's result: it went unchecked, and a kernel then crashed (error %u)",
                 process->crash_result);
    else if (failure->launched_after)
        text_add(
            &verdict->notes,
            "kernels were launched after the failure; if it went unchecked, an illegal address is its consequence");
}

static const struct failure *first_error(const struct model *model, const struct process **found) {
    ARRAY_EACH (model->processes, process)
        ARRAY_EACH (process->failures, failure)
            if (failure->outcome == OUTCOME_FATAL) {
                *found = process;
                return failure;
            }
    return NULL;
}

static bool find_not_recorded(const struct model *model, struct finding *finding) {
    const struct process *damaged = NULL;
    bool started = false;
    ARRAY_EACH (model->processes, process) {
        started |= process->driver_started || process->usage[DEVICE_MEMORY].allocations;
        damaged = !damaged && process->damaged ? process : damaged;
    }
    if (started && !damaged)
        return false;
    const struct failure *error = first_error(model, &finding->process);
    *finding = (struct finding){"not-recorded", "nothing can be said about memory", .measured = true,
                                .process = finding->process};
    if (damaged) {
        finding->title = "the log is incomplete";
        finding->summary =
            text_format("Nothing ran out of memory in the part of %s that could be read, but the rest is missing.",
                        basename(damaged->log->path));
        text_add(&finding->advice, "copy the log again if it was cut; if recording stopped, the run's stderr says why");
    } else if (error) {
        finding->stack = failure_origin(finding->process, error)->stack;
        finding->summary =
            text_format("CUDA never started: %s at %s failed with: %s.", failure_call_text(finding->process, error),
                        failure_site(finding->process, error)->label, failure_error_text(error));
        text_add(&finding->advice,
                 "check that nvidia-smi works here; a container needs the GPU passed in (--gpus all)");
    } else {
        finding->summary = "No call to the CUDA driver was seen.";
        text_add(&finding->advice,
                 "if the program does use CUDA, see that it is not loaded with RTLD_DEEPBIND or dlmopen");
    }
    return true;
}

/* JAX and a capped CuPy refuse requests inside their own pools, and the driver never hears of it. */
static bool find_hidden_failure(const struct model *model, struct finding *finding) {
    ARRAY_EACH (model->processes, process)
        EACH_DEVICE (process, device) {
            const struct holding *pool = opaque_pool(&device->peak);
            const char *cupy_limit = process_setting(process, "CUPY_GPU_MEMORY_LIMIT");
            if (!pool && cupy_limit)
                pool = HOLDING_WITH_MOST(&device->peak, DEVICE_MEMORY, bytes);
            if (!pool || (pool->site->owner < OWNER_XLA && !cupy_limit) || process->ended == ENDED_RUNNING ||
                process_exited_well(process))
                continue;
            *finding = (struct finding){"unexplained", "a framework's pool may have run out", .process = process};
            finding_blame(finding, pool);
            finding->summary =
                text_format("The driver refused nothing, but the program ended with an error while %s held %s. "
                            "A request refused inside that pool cannot be seen from here.",
                            pool->site->label, SIZE_TEXT(pool->bytes));
            if (cupy_limit)
                text_add(&finding->advice, "if its error was OutOfMemoryError, raise CUPY_GPU_MEMORY_LIMIT (now %s)",
                         cupy_limit);
            else
                text_add(&finding->advice,
                         "if its error was RESOURCE_EXHAUSTED, rerun with %s, which makes every array visible here",
                         pool->site->owner == OWNER_XLA ? "XLA_PYTHON_CLIENT_ALLOCATOR=platform"
                                                        : "TF_GPU_ALLOCATOR=cuda_malloc_async");
            return true;
        }
    return false;
}

static void find_healthy(const struct model *model, struct verdict *verdict) {
    const struct process *failed = NULL;
    const struct failure *error = first_error(model, &failed);
    uint64_t allocations = 0, peak_bytes = 0;
    bool running = false;
    ARRAY_EACH (model->processes, process) {
        allocations += process->usage[DEVICE_MEMORY].allocations;
        peak_bytes = max_of(peak_bytes, process->usage[DEVICE_MEMORY].peak_bytes);
        running |= process->ended == ENDED_RUNNING;
        EACH_DEVICE (process, device) {
            struct finding leak = {"leak", "a leak that has not yet filled the card", .process = process};
            const struct holding *pool = opaque_pool(&device->peak);
            if (leak_find(&device->end, false, &leak) && leak.measured && verdict->also.count < 3)
                ARRAY_ADD(verdict->also, leak);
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
}

struct verdict verdict_reach(const struct model *model) {
    struct verdict verdict = {.process = model->judged, .failure = model->judged ? model->judged->judged : NULL};
    struct finding hidden;
    if (verdict.failure) {
        cause_find(model, &verdict);
        note_circumstances(&verdict);
        if (verdict.failure->outcome != OUTCOME_FATAL)
            demote_cause(model, &verdict);
    }
    bool settled = verdict.failure && verdict.failure->outcome == OUTCOME_FATAL;
    if (!settled && find_hidden_failure(model, &hidden))
        verdict = (struct verdict){hidden};
    else if (!verdict.failure && !find_not_recorded(model, &verdict.lead))
        find_healthy(model, &verdict);
    return verdict;
}
