#include "render/json.h"

#include "common/options.h"
#include "diagnose/job.h"
#include "model/stack.h"
#include "render/remedies.h"

enum { SCHEMA = 1, FAILURES_MOST = 10000, SITES_MOST = 100, STACKS_MOST = 20, BRIEF_ABOVE_PROCESSES = 16 };

static void add_if_known(json_object *parent, const char *key, uint64_t bytes) {
    json_add(parent, key, bytes == UNKNOWN_BYTES ? NULL : json_object_new_uint64(bytes));
}

static void add_unless_zero(json_object *parent, const char *key, uint64_t number) {
    add_if_known(parent, key, number ? number : UNKNOWN_BYTES);
}

static void add_texts(json_object *array, const text_list *texts) {
    ARRAY_EACH (*texts, text)
        json_add_text(array, NULL, *text);
}

static json_object *frame_json(const struct frame *frame) {
    json_object *object = json_object_new_object();
    json_add_text(object, "function", frame->function);
    json_add_text(object, "file", frame->file);
    add_if_known(object, "line", frame->file ? frame->line : UNKNOWN_BYTES);
    const char *module_path = frame->module ? frame->module->path : NULL;
    json_add_text(object, "module", frame->is_python ? "python" : module_path);
    if (!frame->is_python)
        json_add_number(object, "offset", frame->offset);
    return object;
}

static json_object *json_stack(const struct process *process, unsigned stack) {
    json_object *frames = json_object_new_array();
    struct stack_walk walk = stack ? stack_walk(process, stack) : (struct stack_walk){0};
    for (const struct frame *frame; (frame = stack_next(&walk)) != NULL;)
        json_add(frames, NULL, frame_json(frame));
    return frames;
}

static void add_site(json_object *object, const struct site *site) {
    json_add_text(object, "site", site ? site->label : NULL);
    json_add(object, "frame", site && site->frame ? frame_json(site->frame) : NULL);
}

static void add_series(json_object *object, const struct series *series) {
    json_add_text(object, "series", shape_name(series->shape));
    if (series->shape == SHAPE_GROWING)
        json_add_number(object, "growth_bytes", series->rate_bytes);
}

static void add_part(json_object *object, const struct group *part) {
    json_add_text(object, "site", part->site->label);
    json_add_number(object, "blocks", part->blocks);
    add_series(object, &part->series);
    if (!part->named)
        return;
    json_add_text(object, "path", part->named->name);
    json_add_text(object, "element", part->named->element);
    json_add_text(object, "shape", part->named->shape);
}

static json_object *json_ledger(const struct ledger *ledger) {
    json_object *rows = json_object_new_array();
    ARRAY_EACH (ledger->rows, row) {
        json_object *object = json_add_object(rows, NULL);
        json_add_text(object, "kind", row_kind_names[row->kind]);
        json_add_text(object, "holder", row->label);
        json_add(object, "bytes", json_object_new_int64(row->bytes));
        if (row->detail)
            json_add_text(object, "detail", row->detail);
        json_add_text(object, "role", row->group ? role_name(row->group->role) : NULL);
        if (row->group)
            add_part(object, row->group);
        if (!row->neighbour)
            continue;
        bool named = *row->neighbour->name;
        json_add_number(object, "pid", row->neighbour->pid);
        json_add_text(object, "user", named ? row->neighbour->user : NULL);
        add_if_known(object, "age_s", named ? row->neighbour->age_s : UNKNOWN_BYTES);
        json_add(object, "launcher_gone",
                 named ? json_object_new_boolean((row->neighbour->flags & CUDASPY_HOLDER_ORPHAN) != 0) : NULL);
    }
    return rows;
}

static void add_remedies(json_object *object, const remedy_list *remedies) {
    json_object *advice = json_add_array(object, "advice"), *typed = json_add_array(object, "remedies");
    ARRAY_EACH (*remedies, remedy) {
        const char *text = remedy_text(remedy);
        json_object *item = json_add_object(typed, NULL);
        json_add_text(advice, NULL, text);
        json_add_text(item, "id", remedy_id(remedy));
        json_add_text(item, "text", text);
        add_unless_zero(item, "saves_bytes", remedy->saves_bytes);
        add_unless_zero(item, "needs_bytes", remedy->needs_bytes);
        add_unless_zero(item, "count", remedy->count);
        json_add(item, "adds_to_previous", json_object_new_boolean(remedy->adds_to_previous));
    }
}

static void add_finding(json_object *object, const struct finding *finding) {
    json_add_text(object, "name", finding->name);
    json_add_text(object, "basis", finding->measured ? "measured" : "inferred");
    json_add_text(object, "summary", finding->summary);
    json_add_text(object, "holder", finding->variable);
    add_remedies(object, &finding->remedies);
    add_texts(json_add_array(object, "evidence"), &finding->evidence);
    json_add_number(object, "avoidable_bytes", finding->avoidable_bytes);
    add_site(object, finding->site);
    json_add(object, "stack", json_stack(finding->process, finding->stack));
}

static void add_rescue(json_object *object, const struct cudaspy_rescue *rescue) {
    json_add_text(object, "mode", rescue->mode ? fallback_names[rescue->mode] : NULL);
    json_add_number(object, "attempts", rescue->attempts);
    json_add_number(object, "device_bytes", rescue->device_bytes);
    json_add_number(object, "host_bytes", rescue->host_bytes);
    json_add_number(object, "elapsed_us", rescue->elapsed_us);
    json_add_text(object, "refusal", rescue->mode ? NULL : rescue->refusal.data);
}

static void add_failure(json_object *failures, const struct process *process, const struct failure *failure,
                        json_object *stack, json_object *ledger) {
    static const char *const causes[] = {"driver",        "runtime",      "framework",
                                         "CUDASPY_LIMIT", "CUDASPY_FAIL", "CUDASPY_RESERVE"};
    const struct origin *origin = failure_origin(process, failure);
    json_object *object = json_add_object(failures, NULL);
    json_add_number(object, "pid", process->pid);
    json_add_number(object, "thread", failure->thread);
    json_add_number(object, "time_us", failure->time_us);
    add_if_known(object, "device", origin->device == CUDASPY_NO_DEVICE ? UNKNOWN_BYTES : origin->device);
    json_add_text(object, "call", origin->call);
    json_add_text(object, "driver_call", origin->driver_call);
    json_add_number(object, "result", failure->result);
    json_add_text(object, "error", failure_error_text(failure));
    json_add_text(object, "refused_by", causes[failure->cause]);
    json_add(object, "injected", json_object_new_boolean(failure_is_injected(failure)));
    json_add_number(object, "count", failure->count);
    json_add_number(object, "requested_bytes", failure->bytes);
    add_if_known(object, "free_bytes", failure->moment.free_bytes);
    json_add_number(object, "total_bytes", failure->moment.total_bytes);
    add_if_known(object, "largest_block_bytes",
                 failure->moment.free_bytes == UNKNOWN_BYTES
                     ? UNKNOWN_BYTES
                     : min_of(largest_block_bytes(failure->moment.free_bytes),
                              failure->cause == CUDASPY_BY_DRIVER && origin->memory == DEVICE_MEMORY &&
                                      failure_is_shortage(failure)
                                  ? failure->bytes - 1
                                  : UNKNOWN_BYTES));
    json_add_text(object, "outcome", outcome_names[failure->episode.outcome]);
    json_add_text(object, "phase", failure->phase);
    json_add_text(object, "kernel", failure->kernel);
    if (failure->has_rescue)
        add_rescue(json_add_object(object, "rescue"), &failure->rescue);
    json_add_text(object, "site", failure_site(process, failure)->label);
    json_add(object, "stack", stack);
    json_add(object, "ledger", ledger);
}

/* A retry loop's failures share one stack, which is built once. */
static void add_failures(json_object *failures, const struct process *process, const struct verdict *verdict,
                         size_t most) {
    json_object *stack = NULL;
    unsigned last_stack = 0;
    ARRAY_EACH (process->failures, failure) {
        size_t index = (size_t)(failure - process->failures.items);
        if (index >= most / 2 && index + most / 2 < process->failures.count && failure != process->judged)
            continue;
        unsigned number = failure_origin(process, failure)->stack;
        stack = stack && number == last_stack ? json_object_get(stack) : json_stack(process, number);
        last_stack = number;
        struct ledger ledger =
            failure == verdict->failure ? verdict->ledger : ledger_make(&failure->moment, failure, JSON_LEDGER_SITES);
        add_failure(failures, process, failure, stack, json_ledger(&ledger));
    }
}

static void add_usage(json_object *object, const struct usage *usage) {
    json_add_number(object, "allocations", usage->allocations);
    json_add_number(object, "frees", usage->frees);
    json_add_number(object, "released", usage->released);
    json_add_number(object, "allocated_bytes", usage->allocated_bytes);
    json_add_number(object, "peak_bytes", usage->peak_bytes);
    json_add_number(object, "live_bytes", usage->live_bytes);
    json_add_number(object, "live_blocks", usage->live_blocks);
}

static void add_moment(json_object *object, const struct process *process, const struct moment *moment, bool brief) {
    json_add_number(object, "time_us", moment->time_us);
    add_if_known(object, "free_bytes", moment->free_bytes);
    json_add_number(object, "footprint_bytes", footprint_bytes(&moment->footprint));
    struct ledger ledger = ledger_make(moment, NULL, JSON_LEDGER_SITES);
    json_add(object, "ledger", json_ledger(&ledger));
    json_object *sites = json_add_array(object, "sites");
    ARRAY_EACH (moment->by_site, group) {
        size_t count = json_object_array_length(sites);
        if (!group_is_shown(moment, group) || count == (brief ? 5 : SITES_MOST))
            continue;
        json_object *site = json_add_object(sites, NULL);
        add_site(site, group->site);
        json_add_number(site, "bytes", group->bytes);
        json_add_number(site, "blocks", group->blocks);
        add_series(site, &group->series);
        json_add_number(site, "pinned_bytes", group->trapped_bytes);
        if (!brief && count < STACKS_MOST)
            json_add(site, "stack", json_stack(process, group->stack));
    }
}

static void add_history(json_object *object, const struct process *process, const struct device *device) {
    json_object *timeline = json_add_array(object, "timeline"), *steps = json_add_array(object, "steps");
    for (size_t at = 0; at < device->timeline.count; at++) {
        const struct point *point = &device->timeline.items[at];
        json_object *item = json_add_object(timeline, NULL);
        json_add_number(item, "time_us", at * timeline_slice_us(process, device));
        json_add_number(item, "live_bytes", point->most_live_bytes);
        json_add_number(item, "tensor_bytes", point->tensor_bytes);
        json_add_number(item, "trapped_bytes", point->footprint.trapped_bytes);
        json_add_number(item, "idle_pool_bytes", point->footprint.idle_pool_bytes);
        add_if_known(item, "largest_block_bytes",
                     point->reached && point->free_bytes != UNKNOWN_BYTES ? largest_block_bytes(point->free_bytes)
                                                                          : UNKNOWN_BYTES);
    }
    ARRAY_EACH (device->readings.probes, step) {
        json_object *item = json_add_object(steps, NULL);
        json_add_number(item, "free_bytes", step->free_bytes);
        json_add_number(item, "requested_bytes", step->requested_bytes);
        json_add(item, "failed", json_object_new_boolean(step->failed));
    }
}

static void add_device(json_object *object, const struct process *process, const struct device *device, bool brief) {
    json_add_number(object, "device", device->number);
    json_add_text(object, "name", device->name);
    json_add_text(object, "uuid", device->uuid);
    json_add_text(object, "bus_id", device->bus_id);
    json_add_number(object, "total_bytes", device->total_bytes);
    add_usage(object, &device->usage[DEVICE_MEMORY]);
    json_add_number(object, "peak_time_us", device->sizes.peak_time_us);
    json_add_number(object, "peak_trapped_bytes", device->peak_trapped_bytes);
    json_add_number(object, "readings", device->readings.count);
    if (device->has_tensors) {
        json_object *tensors = json_add_object(object, "tensors");
        add_usage(tensors, &device->usage[TENSOR_MEMORY]);
        json_add_number(tensors, "reserved_bytes", device->sizes.cache_bytes);
        json_add_number(tensors, "peak_reserved_bytes", device->sizes.peak_cache_bytes);
    }
    add_moment(json_add_object(object, "peak"), process, &device->peak, brief);
    add_moment(json_add_object(object, "end"), process, &device->end, brief);
    json_object *histogram = json_add_array(object, "histogram");
    for (unsigned size = 0; size < SIZE_CLASSES - 1; size++) {
        json_object *item = device->sizes.histogram_blocks[size] ? json_add_object(histogram, NULL) : NULL;
        if (!item)
            continue;
        json_add_number(item, "up_to_bytes", UINT64_C(1) << size);
        json_add_number(item, "blocks", device->sizes.histogram_blocks[size]);
        json_add_number(item, "bytes", device->sizes.histogram_bytes[size]);
    }
    if (!brief)
        add_history(object, process, device);
}

static void add_moves(json_object *object, const struct cudaspy_swap *moves) {
    json_add_number(object, "launches", moves->launches);
    json_add_number(object, "in_bytes", moves->in_bytes);
    json_add_number(object, "out_bytes", moves->out_bytes);
    json_add_number(object, "stops", moves->stops);
    json_add_number(object, "lost_us", moves->lost_us);
    json_add_number(object, "mapping_us", moves->mapping_us);
}

void json_add_swapping(json_object *parent, const struct process *process) {
    const struct swapping *swapping = &process->swapping;
    json_object *object = json_add(parent, "swap", swapping->total.launches ? json_object_new_object() : NULL);
    if (!object)
        return;
    json_add_number(object, "true_peak_bytes", process_followed_peak_bytes(process));
    json_add_number(object, "peak_pinned_bytes", swapping->peak_pinned_bytes);
    json_add_number(object, "host_bytes", swapping->total.host_bytes);
    add_moves(object, &swapping->total);
    json_object *step = json_add(object, "per_step", swapping->step.launches ? json_object_new_object() : NULL);
    if (step)
        add_moves(step, &swapping->step);
}

static void add_process(json_object *object, const struct process *process, bool brief) {
    json_add_number(object, "pid", process->pid);
    json_add_text(object, "program", process->program);
    json_add_text(object, "script", *process->script ? process->script : NULL);
    json_add_text(object, "host", process->host);
    json_add_text(object, "rank", process->rank);
    json_add_text(object, "log", process->log->path);
    json_add_text(object, "ended", ending_names[process->ended]);
    json_add(object, "exit_status", process->ended == ENDED_EXIT ? json_object_new_int(process->exit_status) : NULL);
    json_add_number(object, "start_unix_us", process->start_unix_us);
    json_add_number(object, "duration_us", process->duration_us);
    json_add(object, "complete", json_object_new_boolean(!process->damaged));
    json_add_number(object, "folded_until_us", process->folded_until_us);
    json_add_number(object, "failures", process->failure_count);
    add_usage(object, &process->usage[DEVICE_MEMORY]);
    add_usage(json_add_object(object, "pinned_host"), &process->usage[HOST_MEMORY]);
    add_usage(json_add_object(object, "imported"), &process->usage[IMPORTED_MEMORY]);
    json_add_swapping(object, process);
    json_object *settings = json_add_object(object, "settings"), *phases = json_add_array(object, "phases"),
                *devices = json_add_array(object, "devices");
    ARRAY_EACH (process->settings, setting)
        json_add_text(settings, setting->name, setting->value);
    ARRAY_EACH (process->phases, phase) {
        json_object *item = json_add_object(phases, NULL);
        json_add_text(item, "name", phase->name);
        json_add_number(item, "visits", phase->visits);
        json_add_number(item, "peak_bytes", phase->peak_bytes);
        json_add_number(item, "peak_tensor_bytes", phase->peak_tensor_bytes);
    }
    EACH_DEVICE (process, device)
        add_device(json_add_object(devices, NULL), process, device, brief);
}

/* Processes are given by their place in "processes", since pids repeat across hosts. */
static void add_job(json_object *object, const struct model *model) {
    struct job job = job_describe(model);
    const struct process *first = model->processes.items;
    add_if_known(object, "first_failed", job.first_failed ? (uint64_t)(job.first_failed - first) : UNKNOWN_BYTES);
    add_if_known(object, "lightest", job.lightest ? (uint64_t)(job.lightest - first) : UNKNOWN_BYTES);
    add_if_known(object, "heaviest", job.heaviest ? (uint64_t)(job.heaviest - first) : UNKNOWN_BYTES);
    json_object *died = json_add_array(object, "died_afterwards"), *gpus = json_add_array(object, "gpus");
    ARRAY_EACH (job.died_afterwards, process)
        json_add_number(died, NULL, (uint64_t)(*process - first));
    ARRAY_EACH (job.gpus, gpu) {
        json_object *item = json_add_object(gpus, NULL);
        json_add_text(item, "host", gpu->host);
        json_add_text(item, "uuid", gpu->device->uuid);
        json_add_number(item, "total_bytes", gpu->device->total_bytes);
        json_add_number(item, "processes", gpu->processes);
        json_add_number(item, "context_only_processes", gpu->context_only_processes);
        json_add_number(item, "summed_peak_bytes", gpu->summed_peak_bytes);
    }
}

static void add_progress(json_object *lead, const struct verdict *verdict) {
    static const char *const stages[] = {NULL, "loading", "forward", "backward", "optimizer"};
    const struct need *need = &verdict->need;
    json_object *object = json_add_object(lead, "need");
    json_add_number(object, "least_bytes", need->least_bytes);
    add_unless_zero(object, "likely_bytes", need->likely_bytes);
    add_unless_zero(object, "growth_bytes", need->growth_bytes);
    add_unless_zero(lead, "iteration", verdict->failure ? verdict->failure->iteration.number : 0);
    json_add_text(lead, "stage", stages[need->forecast.stage]);
    json_add_text(lead, "roles_from", verdict->failure && verdict->failure->episode.census ? "census" : "stacks");
    json_object *layers = json_add_array(lead, "layers");
    if (!verdict->failure)
        return;
    ARRAY_EACH (verdict->failure->moment.layers, layer) {
        json_object *item = json_add_object(layers, NULL);
        json_add_text(item, "name", layer->name);
        json_add_number(item, "saved_bytes", layer->saved_bytes);
        json_add_number(item, "weight_bytes", layer->weight_bytes);
    }
}

json_object *json_verdict(const struct verdict *verdict) {
    json_object *lead = json_object_new_object();
    add_finding(lead, &verdict->lead);
    add_if_known(lead, "pid", verdict->process ? verdict->process->pid : UNKNOWN_BYTES);
    json_add_number(lead, "short_bytes", verdict->need.short_bytes);
    add_progress(lead, verdict);
    json_object *also = json_add_array(lead, "also");
    ARRAY_EACH (verdict->also, finding)
        add_finding(json_add_object(also, NULL), finding);
    return lead;
}

json_object *json_notes(const struct model *model, const struct verdict *verdict) {
    json_object *notes = json_object_new_array();
    add_texts(notes, &verdict->notes);
    add_texts(notes, &model->notes);
    return notes;
}

json_object *json_report(const struct model *model, const struct verdict *verdict) {
    json_object *report = json_object_new_object();
    json_add_number(report, "schema", SCHEMA);
    json_add(report, "verdict", json_verdict(verdict));
    json_add(report, "notes", json_notes(model, verdict));
    json_object *failures = json_add_array(report, "failures"), *processes = json_add_array(report, "processes");
    ARRAY_EACH (model->processes, process) {
        add_failures(failures, process, verdict, max_of(FAILURES_MOST / model->processes.count, 2));
        add_process(json_add_object(processes, NULL), process,
                    model->processes.count > BRIEF_ABOVE_PROCESSES && process != model->judged);
    }
    add_job(json_add_object(report, "job"), model);
    return report;
}
