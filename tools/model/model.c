#include "model/model.h"

#include "base/progress.h"
#include "common/ranks.h"
#include "model/places.h"
#include "model/replay.h"
#include "model/sites.h"
#include "model/survey.h"

/* With more processes than this, only the one that failed gets the detail. */
enum { DETAILED_PROCESSES_MOST = 16 };
/* Slices of a history: for the process that a reader sees first, for the others in detail, and for the rest. */
enum { MAIN_SLICES = 2048, DETAILED_SLICES = 256, BRIEF_SLICES = 24 };
/* Blocks in the sampled moments of the first of those processes, and as many again for all the others. */
enum { SAMPLED_BLOCKS_MOST = 200000 };

static enum ending ending_of(const struct log *log) {
    if (log->header.exit_us)
        return ENDED_EXIT;
    return log->running ? ENDED_RUNNING : ENDED_ABRUPT;
}

static struct process process_of(const struct log *log) {
    const struct cudaspy_process *process = &log->process;
    return (struct process){.log = log,
                            .pid = process->pid,
                            .start_unix_us = process->start_unix_us,
                            .program = process->program.data,
                            .script = process->script.data,
                            .host = process->host.data,
                            .ended = ending_of(log),
                            .exit_status = log->header.exit_status};
}

static void find_rank(struct process *process) {
#define RANK_VARIABLE(rank, size) rank,
    static const char *const names[] = {RANK_VARIABLES(RANK_VARIABLE)};
    for (size_t index = 0; index < COUNT_OF(names) && !process->rank; index++)
        process->rank = process_setting(process, names[index]);
}

static uint64_t failed_at_us(const struct process *process) {
    return process->start_unix_us + process->judged->time_us;
}

/* A failure that its process got past matters less than one that ended a process. */
static int severity_of(const struct process *process) {
    if (process->judged->episode.outcome != OUTCOME_FATAL)
        return 2 * process_ended_badly(process) + (process->judged->episode.outcome == OUTCOME_RESCUED);
    return 4 + !process_exited_well(process) + process_ended_badly(process);
}

/* The process with the most severe failure; among equals, the one that failed first. */
static struct process *choose_judged(const struct model *model) {
    struct process *chosen = NULL;
    ARRAY_EACH (model->processes, process) {
        if (!process->judged)
            continue;
        int order = chosen ? severity_of(process) - severity_of(chosen) : 1;
        if (order > 0 || (order == 0 && failed_at_us(process) < failed_at_us(chosen)))
            chosen = process;
    }
    return chosen;
}

static void note_modules(struct model *model) {
    size_t missing = 0;
    for (const struct module *module = model->symbols.modules; module; module = module->hh.next)
        if (module->problem && ++missing <= 3)
            text_add(&model->notes, "%s %s, so its frames show as offsets", module->path, module->problem);
    if (missing > 3)
        text_add(&model->notes, "%s could not be used either; `cudaspy pack` keeps names with the logs",
                 text_count(missing - 3, "more module"));
}

/* The first of the two replays that a history takes. */
static void plan_history(const struct model *model, struct process *process, enum model_depth depth) {
    bool is_main = process == (model->judged ? model->judged : model->processes.items);
    uint64_t device_count = 0, limit_divisor = is_main ? 1 : min_of(model->processes.count, DETAILED_PROCESSES_MOST);
    size_t slices = is_main ? MAIN_SLICES : DETAILED_SLICES;
    /* The moments are chosen from a first history, but bands need only the sites' peaks. */
    process->history_slices = depth == MODEL_MOMENTS ? slices : 0;
    replay_process(process, MODEL_TOTALS, 0);
    process->history_slices = slices;
    EACH_DEVICE (process, device)
        device_count++;
    EACH_DEVICE (process, device)
        history_plan(process, device, depth == MODEL_MOMENTS ? SAMPLED_BLOCKS_MOST / limit_divisor / device_count : 0);
}

static void replay_all(struct model *model, enum model_depth depth) {
    ARRAY_EACH (model->processes, process) {
        bool is_neighbour =
            model->judged && process != model->judged && strcmp(process->host, model->judged->host) == 0;
        uint64_t other_failure_us = is_neighbour ? failed_at_us(model->judged) : 0;
        bool is_shown = process == model->judged || process < model->processes.items + DETAILED_PROCESSES_MOST;
        enum model_depth own_depth = depth >= MODEL_DETAILED && !is_shown ? MODEL_SUMMARY : depth;
        if (own_depth >= MODEL_DETAILED)
            plan_history(model, process, depth);
        else if (depth >= MODEL_DETAILED)
            process->history_slices = BRIEF_SLICES;
        replay_process(process, own_depth, other_failure_us);
    }
}

struct model *model_build(const struct found_logs *found, enum model_depth depth) {
    struct model *model = NEW(struct model);
    model->found = *found;
    model->notes = found->notes;
    ARRAY_EACH (found->packed_symbols, text)
        symbols_import(&model->symbols, *text);
    uint64_t total_bytes = 0;
    ARRAY_EACH (found->logs, log) {
        ARRAY_ADD(model->processes, process_of(log));
        total_bytes += log->end_offset - log->base_offset;
    }
    progress_start("reading logs", total_bytes * (1U + (depth > MODEL_NAMES) + (depth >= MODEL_DETAILED)));
    struct episodes **episodes = memory_new(model->processes.count * sizeof *episodes);
    for (size_t index = 0; index < model->processes.count; index++) {
        struct process *process = &model->processes.items[index];
        episodes[index] = episodes_start(process);
        survey_process(process, &model->symbols, episodes[index]);
        find_rank(process);
    }
    symbols_resolve(&model->symbols);
    for (size_t index = 0; index < model->processes.count; index++) {
        struct process *process = &model->processes.items[index];
        places_assign(process);
        sites_name(process);
        episodes_finish(episodes[index], process);
        ARRAY_EACH (process->notes, note)
            text_add(&model->notes, "%s: %s", basename(process->log->path), *note);
    }
    memory_free(episodes);
    note_modules(model);
    model->judged = choose_judged(model);
    if (depth > MODEL_NAMES)
        replay_all(model, depth);
    progress_end();
    return model;
}

const char *model_missing_text(const struct model *model) {
    ARRAY_EACH (model->processes, process)
        if (process->damaged)
            return text_format("part of %s is missing", basename(process->log->path));
    if (model->found.unread)
        return text_format("%s could not be read", text_count(model->found.unread, "log"));
    uint64_t ranks = model->found.missing_ranks;
    return ranks ? text_format("there is no log here for %s of the job", text_count(ranks, "rank")) : NULL;
}

bool model_saw_cuda(const struct model *model) {
    ARRAY_EACH (model->processes, process)
        if (process->driver_started || process->usage[DEVICE_MEMORY].allocations)
            return true;
    return false;
}

void model_release(struct model *model) {
    logs_close(&model->found);
    symbols_release(&model->symbols);
}
