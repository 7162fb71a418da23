#include "kernels.h"

#include <unistd.h>

#include "sim.h"

static uint64_t *word_at(uint64_t address, int device) {
    if (!memory_is_usable(address, sizeof(uint64_t), device))
        work_fault("a kernel met an illegal address", address);
    return (uint64_t *)address;
}

/* CUDASPY_SIM_HOST_DELAY makes it a kernel that, like a matrix product, is far slower on the host's memory. */
static void delay_if_on_host(const struct stir_job *job) {
    const char *setting = getenv("CUDASPY_SIM_HOST_DELAY");
    uint64_t delay_us;
    if (!setting || !duration_parse(setting, &delay_us))
        return;
    for (uint64_t index = 0; index < job->count; index++) {
        const struct range *range = range_holding(job->target + index * STIR_STRIDE_BYTES);
        if (range->handle && handle_is_on_host(range->handle)) {
            usleep((useconds_t)delay_us);
            return;
        }
    }
}

static void stir(const struct work *work, int device) {
    const struct stir_job *job = (const struct stir_job *)word_at(work->words[0], device);
    for (uint64_t offset = 0; offset < job->count * STIR_STRIDE_BYTES; offset += STIR_STRIDE_BYTES) {
        uint64_t *target = word_at(job->target + offset, device);
        *target = stir_word(job, *target, job->source ? *word_at(job->source + offset, device) : 0);
    }
    if (job->factor != 0)
        delay_if_on_host(job);
}

static bool stir_touches(const struct work *work, uint64_t address, uint64_t bytes) {
    const struct stir_job *job = (const struct stir_job *)work->words[0];
    uint64_t length = (job->count - 1) * STIR_STRIDE_BYTES + sizeof(uint64_t);
    return ranges_overlap(job->target, length, address, bytes) ||
           (job->source && ranges_overlap(job->source, length, address, bytes));
}

static void await(const struct work *work, int device) {
    word_at(work->words[0], device);
}

static bool flag_is_set(const struct work *work) {
    return __atomic_load_n((const uint64_t *)work->words[0], __ATOMIC_ACQUIRE) != 0;
}

bool kernel_work(const char *name, void **values, struct work *work) {
    if (strcmp(name, "stir") == 0)
        *work = (struct work){stir, stir_touches, NULL, {*(uint64_t *)values[0], *(uint64_t *)values[1]}};
    else if (strcmp(name, "await") == 0)
        *work = (struct work){await, NULL, flag_is_set, {*(uint64_t *)values[0]}};
    else if (strcmp(name, "cudaspy_swap_out") == 0)
        *work = memory_copy_work(*(uint64_t *)values[0], *(uint64_t *)values[1], *(uint64_t *)values[2]);
    else
        return false;
    return true;
}
