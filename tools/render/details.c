/* What `report --full` adds: the job, and each process and GPU in detail. */
#include "diagnose/job.h"
#include "render/text.h"
#include "render/words.h"

enum { INDENT = 9, ROWS_SHOWN = 10, FAILURES_SHOWN = 6, PHASES_SHOWN = 20, PROCESSES_DETAILED = 4, JOB_ROWS = 16 };

static void print_job(const struct screen *screen, const struct model *model) {
    struct job job = job_describe(model);
    screen_heading(screen, text_format("Job of %s on %s", text_count(model->processes.count, "process"),
                                       text_count(job.gpus.count, "GPU")));
    if (job.first_failed)
        screen_wrap(screen, "  First to fail", 19, process_label(job.first_failed));
    if (job.died_afterwards.count)
        screen_wrap(screen, "  Died afterwards", 19,
                    text_format("%s%s", process_label(job.died_afterwards.items[0]),
                                job.died_afterwards.count > 1
                                    ? text_format(" and %zu more", job.died_afterwards.count - 1)
                                    : ""));
    if (job.lightest != job.heaviest)
        screen_wrap(screen, "  Peaks", 19,
                    text_format("from %s in %s to %s in %s", SIZE_TEXT(job.lightest->usage[DEVICE_MEMORY].peak_bytes),
                                process_label(job.lightest), SIZE_TEXT(job.heaviest->usage[DEVICE_MEMORY].peak_bytes),
                                process_label(job.heaviest)));
    for (const struct job_gpu *gpu = job.gpus.items; gpu && gpu < job.gpus.items + min_of(job.gpus.count, JOB_ROWS);
         gpu++) {
        fprintf(screen->out, "  %s %s\n", gpu->host, gpu->device->uuid);
        screen_print(
            screen, DIM, "      %s%s, peaks adding to %s of %s\n", text_count(gpu->processes, "process"),
            gpu->context_only_processes ? text_format(" (%zu with only a context)", gpu->context_only_processes) : "",
            SIZE_TEXT(gpu->summed_peak_bytes), SIZE_TEXT(gpu->device->total_bytes));
    }
    screen_print(screen, DIM, "\n  %-5s %-16s %8s %-14s %9s %8s  %s\n", "rank", "program", "pid", "host", "peak",
                 "failures", "end");
    for (const struct process *process = model->processes.items;
         process < model->processes.items + min_of(model->processes.count, JOB_ROWS); process++)
        fprintf(
            screen->out, "  %s %s %8" PRIu64 " %s %9s %8" PRIu64 "  %s\n",
            screen_fit(process->rank ? process->rank : "-", 5), screen_fit(process_name(process), 16), process->pid,
            screen_fit(process->host, 14), SIZE_TEXT(process->usage[DEVICE_MEMORY].peak_bytes), process->failure_count,
            process->ended == ENDED_EXIT ? text_format("exit %d", process->exit_status) : ending_names[process->ended]);
    if (model->processes.count > JOB_ROWS)
        screen_print(screen, DIM, "  and %zu more; --json has them all\n", model->processes.count - JOB_ROWS);
}

static void print_failures(const struct screen *screen, const struct process *process) {
    size_t passed = 0;
    unsigned last_stack = 0;
    screen_heading(screen, text_format("  %s", text_count(process->failure_count, "failure")));
    ARRAY_EACH (process->failures, failure) {
        size_t index = (size_t)(failure - process->failures.items);
        if (index >= FAILURES_SHOWN / 2 && index + FAILURES_SHOWN / 2 < process->failures.count &&
            failure != process->judged) {
            passed += failure->count;
            continue;
        }
        if (passed)
            screen_print(screen, DIM, "    (%zu more; `cudaspy events --kind failure` lists them)\n", passed);
        passed = 0;
        screen_wrap(screen, text_format("    %s", DURATION_TEXT(failure->time_us)), 13,
                    words_failure(process, failure));
        if (failure->has_rescue)
            screen_wrap(screen, "", 13, words_rescue(&failure->rescue));
        unsigned stack = failure_origin(process, failure)->stack;
        if (stack != last_stack)
            text_stack(screen, process, stack, "               ", FRAMES_SHOWN);
        last_stack = stack;
    }
}

static void print_live(const struct screen *screen, const struct process *process, const struct device *device) {
    const struct usage *usage = &device->usage[DEVICE_MEMORY];
    size_t shown = 0;
    if (!usage->live_blocks)
        return;
    screen_heading(screen, text_format("  Live %s: %s in %s", process->ended == ENDED_RUNNING ? "now" : "at exit",
                                       SIZE_TEXT(usage->live_bytes), text_count(usage->live_blocks, "block")));
    ARRAY_EACH (device->end.by_site, group)
        if (group_is_shown(&device->end, group) && shown++ < ROWS_SHOWN)
            fprintf(screen->out, "  %s %9s  %s\n", screen_fit(group->site->label, 47), SIZE_TEXT(group->bytes),
                    text_count(group->blocks, site_noun(group->site)));
    if (shown > ROWS_SHOWN)
        screen_print(screen, DIM, "  and %s\n", text_count(shown - ROWS_SHOWN, "smaller site"));
}

static void print_histogram(const struct screen *screen, const struct device *device) {
    uint64_t most = 0;
    for (size_t size = 0; size < SIZE_CLASSES; size++)
        most = max_of(most, device->sizes.histogram_blocks[size]);
    if (most)
        screen_heading(screen, "  Sizes asked for");
    for (size_t size = 0; size < SIZE_CLASSES - 1; size++)
        if (device->sizes.histogram_blocks[size])
            fprintf(screen->out, "  up to %-9s %s %10" PRIu64 "  %9s in all\n", SIZE_TEXT(UINT64_C(1) << size),
                    screen_bar(device->sizes.histogram_blocks[size], most, 24), device->sizes.histogram_blocks[size],
                    SIZE_TEXT(device->sizes.histogram_bytes[size]));
}

static void print_curve(const struct screen *screen, const char *label, const struct device *device, size_t offset) {
    uint64_t values[48] = {0}, most = 0, value;
    for (size_t at = 0; at < device->timeline.count; at++) {
        memcpy(&value, (const char *)&device->timeline.items[at] + offset, sizeof value);
        uint64_t *column = &values[at * COUNT_OF(values) / device->timeline.count];
        most = max_of(most, *column = max_of(*column, value));
    }
    if (most < GPU_PAGE_BYTES)
        return;
    fprintf(screen->out, "  %-11s", label);
    for (size_t column = 0; column < COUNT_OF(values); column++)
        fputs(screen_spark(values[column], most), screen->out);
    fprintf(screen->out, " up to %s\n", SIZE_TEXT(most));
}

static void print_steps(const struct screen *screen, const struct device *device) {
    if (device->readings.probe_count < 2)
        return;
    screen_heading(screen, text_format("  Requests that followed a reading of free memory%s",
                                       device->readings.probe_count > device->readings.probes.count
                                           ? text_format(" (the last %zu of %" PRIu64 ")",
                                                         device->readings.probes.count, device->readings.probe_count)
                                           : ""));
    screen_print(screen, DIM, "  %12s %12s %14s\n", "free", "requested", "share of free");
    ARRAY_EACH (device->readings.probes, step)
        fprintf(screen->out, "  %12s %12s %13.1f%%%s\n", SIZE_TEXT(step->free_bytes), SIZE_TEXT(step->requested_bytes),
                100.0 * (double)step->requested_bytes / (double)max_of(step->free_bytes, 1),
                step->failed ? text_format("  failed, leaving %s stranded", SIZE_TEXT(step->free_bytes)) : "");
}

static void print_device(const struct screen *screen, const struct process *process, const struct device *device) {
    const struct usage *usage = &device->usage[DEVICE_MEMORY];
    screen_heading(screen, text_format("  GPU %u: %s, %s", device->number, card_name_text(device->name),
                                       SIZE_TEXT(device->total_bytes)));
    screen_wrap(screen, "", 2, words_blocks(device));
    if (device->has_tensors)
        screen_wrap(screen, "", 2, words_tensors(device));
    if (!usage->allocations)
        return;
    print_curve(screen, "live", device, offsetof(struct point, most_live_bytes));
    print_curve(screen, "tensors", device, offsetof(struct point, tensor_bytes));
    print_curve(screen, "trapped", device, offsetof(struct point, footprint.trapped_bytes));
    print_curve(screen, "idle pools", device, offsetof(struct point, footprint.idle_pool_bytes));
    struct ledger ledger = ledger_make(&device->peak, NULL, ROWS_SHOWN);
    screen_heading(screen, text_format("  At the peak%s",
                                       device->peak.free_bytes == UNKNOWN_BYTES
                                           ? ""
                                           : text_format(", when the largest block to be had was about %s",
                                                         SIZE_TEXT(largest_block_bytes(device->peak.free_bytes)))));
    text_ledger(screen, &ledger, device->peak.total_bytes, ROWS_SHOWN + 4, NULL);
    print_live(screen, process, device);
    print_histogram(screen, device);
    print_steps(screen, device);
}

static int by_peak(const void *left, const void *right) {
    const struct phase *one = left, *other = right;
    if (one->peak_tensor_bytes != other->peak_tensor_bytes)
        return ORDER(other->peak_tensor_bytes, one->peak_tensor_bytes);
    return one->peak_bytes != other->peak_bytes ? ORDER(other->peak_bytes, one->peak_bytes)
                                                : strcmp(one->name, other->name);
}

/* In order of appearance, unless there are so many that only the highest are shown. */
static void print_phases(const struct screen *screen, const struct process *process) {
    phase_list phases = {0};
    ARRAY_EACH (process->phases, phase)
        ARRAY_ADD(phases, *phase);
    if (phases.count > PHASES_SHOWN)
        ARRAY_SORT(phases, by_peak);
    if (phases.count)
        screen_heading(screen, "  Peak of each phase");
    phases.count = min_of(phases.count, PHASES_SHOWN);
    ARRAY_EACH (phases, phase)
        fprintf(screen->out, "  %s %9s  %s%s\n", screen_fit(phase->name, 30), SIZE_TEXT(phase->peak_bytes),
                text_count(phase->visits, "time"),
                phase->peak_tensor_bytes ? text_format(", %s in tensors", SIZE_TEXT(phase->peak_tensor_bytes)) : "");
    if (process->phases.count > phases.count)
        screen_print(screen, DIM, "  and %zu with lower peaks; --json has them all\n",
                     process->phases.count - phases.count);
}

static void print_process(const struct screen *screen, const struct process *process) {
    const struct usage *host = &process->usage[HOST_MEMORY];
    screen_heading(screen, words_process(process));
    screen_print(screen, DIM, "  %s\n", process->log->path);
    if (process->folded_until_us)
        screen_wrap(screen, "  Note", INDENT, words_folded(process));
    if (host->allocations)
        fprintf(screen->out, "  Pinned host memory: %s, peak %s, %s live\n",
                text_count(host->allocations, "allocation"), SIZE_TEXT(host->peak_bytes), SIZE_TEXT(host->live_bytes));
    if (process->failures.count)
        print_failures(screen, process);
    print_phases(screen, process);
    EACH_DEVICE (process, device)
        print_device(screen, process, device);
}

static void print_layers(const struct screen *screen, const struct moment *moment) {
    uint64_t most_bytes = 0;
    ARRAY_EACH (moment->layers, layer)
        most_bytes = max_of(most_bytes, layer->saved_bytes);
    if (most_bytes)
        screen_heading(screen, "Saved for backward, by layer");
    ARRAY_EACH (moment->layers, layer)
        if (layer->saved_bytes)
            fprintf(screen->out, "  %s %s %9s\n", screen_fit(layer->name, 36),
                    screen_bar(layer->saved_bytes, most_bytes, 10), SIZE_TEXT(layer->saved_bytes));
}

void text_details(const struct screen *screen, const struct model *model, const struct verdict *verdict) {
    if (verdict->failure)
        print_layers(screen, &verdict->failure->moment);
    if (model->processes.count > 1)
        print_job(screen, model);
    if (model->judged)
        print_process(screen, model->judged);
    size_t shown = model->judged != NULL;
    ARRAY_EACH (model->processes, process)
        if (process != model->judged &&
            shown++ < (model->processes.count <= PROCESSES_DETAILED ? PROCESSES_DETAILED : 1))
            print_process(screen, process);
}
