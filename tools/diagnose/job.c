#include "diagnose/job.h"
#include "common/hash.h"

struct gpu_number {
    uint64_t key;
    size_t index;
};

const char *process_label(const struct process *process) {
    return text_format("%s (pid %" PRIu64 " on %s)",
                       process->rank ? text_format("rank %s", process->rank) : process_name(process), process->pid,
                       process->host);
}

const char *process_ending(const struct process *process) {
    if (process->ended == ENDED_EXIT)
        return text_format("exited with %d", process->exit_status);
    return process->ended == ENDED_RUNNING ? "is running" : "ended abruptly";
}

static void count_gpus(struct job *job, const struct process *process, struct table *numbers) {
    EACH_DEVICE (process, device) {
        uint64_t key =
            hash_bytes(hash_bytes(0, process->host, strlen(process->host)), device->uuid, strlen(device->uuid)) | 1;
        struct gpu_number *number = TABLE_PUT(numbers, struct gpu_number, key);
        if (!number->index || !job->gpus.items) {
            ARRAY_ADD(job->gpus, (struct job_gpu){process->host, device});
            number->index = job->gpus.count;
        }
        struct job_gpu *gpu = &job->gpus.items[number->index - 1];
        gpu->processes++;
        gpu->context_only_processes += device->usage[DEVICE_MEMORY].allocations == 0;
        gpu->summed_peak_bytes += device->usage[DEVICE_MEMORY].peak_bytes;
    }
}

static int by_place(const void *left, const void *right) {
    const struct job_gpu *one = left, *other = right;
    return strcmp(one->host, other->host) ? strverscmp(one->host, other->host)
                                          : strcmp(one->device->bus_id, other->device->bus_id);
}

/* The log does not say when a process was killed, and it may have been waiting without a call. So it counts if it was
 * still at work when the one that failed began, or if the two are different ranks, which run together. */
static bool died_after(const struct process *process, const struct process *failed) {
    if (process->ended == ENDED_ABRUPT && process->rank && failed->rank && strcmp(process->rank, failed->rank) != 0)
        return true;
    uint64_t since_unix_us = failed->start_unix_us + (process->ended == ENDED_EXIT ? failed->judged->time_us : 0);
    return process_ended_badly(process) && process->start_unix_us + process->duration_us >= since_unix_us;
}

struct job job_describe(const struct model *model) {
    const struct process *judged = model->judged;
    struct job job = {judged && judged->judged->episode.outcome == OUTCOME_FATAL ? judged : NULL};
    struct table numbers = {0};
    ARRAY_EACH (model->processes, process) {
        uint64_t peak_bytes = process->usage[DEVICE_MEMORY].peak_bytes;
        if (peak_bytes && (!job.lightest || peak_bytes < job.lightest->usage[DEVICE_MEMORY].peak_bytes))
            job.lightest = process;
        if (peak_bytes && (!job.heaviest || peak_bytes > job.heaviest->usage[DEVICE_MEMORY].peak_bytes))
            job.heaviest = process;
        if (judged && job.first_failed && process != judged && died_after(process, judged))
            ARRAY_ADD(job.died_afterwards, process);
        count_gpus(&job, process, &numbers);
    }
    ARRAY_SORT(job.gpus, by_place);
    TABLE_CLEAR(&numbers, struct gpu_number);
    return job;
}
