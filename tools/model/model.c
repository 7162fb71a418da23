#include "model/model.h"

#include "base/progress.h"
#include "model/replay.h"
#include "model/sites.h"
#include "model/survey.h"
#include "model/timeline.h"

/* With more processes than this, only the one that failed gets the detail. */
enum { DETAILED_PROCESSES_MOST = 16 };

const char *const outcome_names[] = {"fatal", "recovered", "rescued"};
const char *const ending_names[] = {"exit", "abrupt", "running"};

uint64_t *sites_bytes_at_peak(const struct process *process) {
    uint64_t *bytes = memory_new(process->sites.count * sizeof *bytes);
    EACH_DEVICE (process, device)
        ARRAY_EACH (device->peak.holdings, holding)
            bytes[holding->site - process->sites.items] = holding->bytes;
    return bytes;
}

struct device *process_device(struct process *process, uint64_t number) {
    if (!process->devices[number]) {
        process->devices[number] = NEW(struct device);
        *process->devices[number] = (struct device){(unsigned)number, "unknown", "", ""};
    }
    return process->devices[number];
}

const char *process_setting(const struct process *process, const char *name) {
    ARRAY_EACH (process->settings, setting)
        if (strcmp(setting->name, name) == 0)
            return setting->value;
    return NULL;
}

const char *process_name(const struct process *process) {
    return *process->script ? process->script : process->program;
}

const struct origin *failure_origin(const struct process *process, const struct failure *failure) {
    return &process->origins.items[failure->origin];
}

const struct site *failure_site(const struct process *process, const struct failure *failure) {
    return &process->sites.items[failure_origin(process, failure)->site];
}

bool failure_is_shortage(const struct failure *failure) {
    return failure->result == OUT_OF_MEMORY || (failure->bytes >= ABSURD_BYTES && failure->cause != CUDASPY_BY_RUNTIME);
}

const struct holding *moment_holding(const struct moment *moment, const struct site *site) {
    ARRAY_EACH (moment->holdings, holding)
        if (holding->site == site)
            return holding;
    return NULL;
}

static struct process process_of(const struct log *log) {
    const struct cudaspy_process *process = &log->process;
    return (struct process){.log = log,
                            .pid = process->pid,
                            .start_unix_us = process->start_unix_us,
                            .program = process->program.data,
                            .script = process->script.data,
                            .host = process->host.data,
                            .ended = log->header.exit_us ? ENDED_EXIT
                                     : log->running      ? ENDED_RUNNING
                                                         : ENDED_ABRUPT,
                            .exit_status = log->header.exit_status};
}

static void find_rank(struct process *process) {
    static const char *const names[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"};
    for (size_t index = 0; index < COUNT_OF(names) && !process->rank; index++)
        process->rank = process_setting(process, names[index]);
}

static uint64_t failed_at_us(const struct process *process) {
    return process->start_unix_us + process->judged->time_us;
}

/* A fatal failure before a rescued one before a recovered one; among equals, the first. */
static struct process *choose_judged(const struct model *model) {
    static const int gravity[] = {[OUTCOME_RECOVERED] = 0, [OUTCOME_RESCUED] = 1, [OUTCOME_FATAL] = 2};
    struct process *chosen = NULL;
    ARRAY_EACH (model->processes, process) {
        if (!process->judged)
            continue;
        int graver = chosen ? gravity[process->judged->outcome] - gravity[chosen->judged->outcome] : 1;
        if (graver > 0 || (graver == 0 && failed_at_us(process) < failed_at_us(chosen)))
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

static void replay_all(struct model *model, enum model_depth depth) {
    ARRAY_EACH (model->processes, process) {
        bool is_neighbour =
            model->judged && process != model->judged && strcmp(process->host, model->judged->host) == 0;
        uint64_t witness_us = is_neighbour ? failed_at_us(model->judged) : 0;
        bool is_shown = process == model->judged || process < model->processes.items + DETAILED_PROCESSES_MOST;
        enum model_depth own_depth = depth == MODEL_DETAILED && !is_shown ? MODEL_SUMMARY : depth;
        if (own_depth == MODEL_DETAILED) {
            replay_process(process, MODEL_TOTALS, 0);
            timeline_choose_series(process);
        }
        replay_process(process, own_depth, witness_us);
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
    progress_start("reading logs", total_bytes * (1U + (depth > MODEL_NAMES) + (depth == MODEL_DETAILED)));
    struct episodes *episodes = memory_new(model->processes.count * sizeof *episodes);
    ARRAY_EACH (model->processes, process) {
        episodes[process - model->processes.items].process = process;
        survey_process(process, &model->symbols, &episodes[process - model->processes.items]);
        find_rank(process);
        ARRAY_EACH (process->notes, note)
            text_add(&model->notes, "%s: %s", basename(process->log->path), *note);
    }
    symbols_resolve(&model->symbols);
    note_modules(model);
    ARRAY_EACH (model->processes, process) {
        sites_name(process);
        episodes_settle(&episodes[process - model->processes.items]);
    }
    memory_free(episodes);
    model->judged = choose_judged(model);
    if (depth > MODEL_NAMES)
        replay_all(model, depth);
    progress_end();
    return model;
}

void model_release(struct model *model) {
    logs_close(&model->found);
    symbols_release(&model->symbols);
}
