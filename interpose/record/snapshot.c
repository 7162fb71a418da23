#include "record/snapshot.h"

#include <sys/resource.h>

#include "common/codec.h"
#include "common/nvml.h"
#include "record/blocks.h"
#include "record/cells.h"
#include "record/devices.h"
#include "record/identity.h"
#include "record/log.h"
#include "system/driver.h"
#include "system/host.h"
#include "system/loader.h"
#include "system/note.h"
#include "system/shield.h"
#include "system/side_stack.h"

/* A full snapshot takes a millisecond or more: a burst of eight, then four a second. The first failure from
 * each stack gets one regardless, since it may be the fatal one after a run of harmless retries. */
enum { SNAPSHOT_BURST = 8, SNAPSHOT_INTERVAL_US = 250000 };

static bool take_quota(uint32_t origin) {
    static uint64_t paid_until_us;
    static uint32_t newest_origin;
    record_lock();
    uint64_t now_us = clock_us(CLOCK_MONOTONIC);
    bool allowed = paid_until_us < now_us + (uint64_t)SNAPSHOT_BURST * SNAPSHOT_INTERVAL_US;
    if (allowed)
        paid_until_us = max_of(paid_until_us, now_us) + SNAPSHOT_INTERVAL_US;
    /* Origins are numbered as they first appear. */
    allowed |= origin > newest_origin;
    newest_origin = (uint32_t)max_of(newest_origin, origin);
    record_unlock();
    return allowed;
}

/* No thread waits for another to load it, which would mean waiting on the loader's lock. */
static bool load_nvml(struct nvml *nvml) {
    static atomic_bool missing;
    if (!missing && nvml_load(nvml))
        return true;
    missing = true;
    return false;
}

/* NVML's ordinals are not CUDA's. */
static nvml_card card_of(const struct nvml *nvml, unsigned device, bool *is_instance) {
    return device != CUDASPY_NO_DEVICE ? nvml_find_card(nvml, devices_uuid(device).text, is_instance) : NULL;
}

static bool read_card(const struct nvml *nvml, unsigned device, struct device_memory *memory) {
    nvml_card card = card_of(nvml, device, &(bool){false});
    if (!card || !nvml_card_memory(nvml, card, &memory->free_bytes, &memory->total_bytes))
        return false;
    *memory = devices_limited(*memory);
    return true;
}

/* For a thread with no context on the device, as when it could not make one. */
static bool sample_from_outside(unsigned device, struct device_memory *memory) {
    struct nvml nvml;
    if (device == CUDASPY_NO_DEVICE || !load_nvml(&nvml) || !read_card(&nvml, device, memory))
        return false;
    record_write(&(struct cudaspy_record){CUDASPY_SAMPLE, .sample = {device, memory->free_bytes, memory->total_bytes}});
    return true;
}

struct tenants {
    struct nvml_processes here, elsewhere;
    unsigned other_cards[NVML_HOLDERS_MAX];
};

static void count_other_cards(const struct nvml *nvml, nvml_card card, struct tenants *tenants) {
    unsigned count = 0;
    nvml_card other;
    for (unsigned index = 0; tenants->here.count > 1 && nvml->count(&count) == 0 && index < count; index++)
        if (nvml->by_index(index, &other) == 0 && other != card &&
            nvml_card_processes(nvml, other, &tenants->elsewhere))
            for (unsigned at = 0; at < tenants->here.count; at++)
                tenants->other_cards[at] += nvml_lists(&tenants->elsewhere, tenants->here.items[at].pid);
}

static void write_holders(const struct tenants *tenants, bool has_context) {
    long pid = getpid(), parent = getppid();
    bool lists_us = nvml_lists(&tenants->here, pid);
    for (unsigned index = 0; index < tenants->here.count; index++) {
        const struct nvml_process *process = &tenants->here.items[index];
        /* If we hold a context and are not listed, the pids are another namespace's. */
        struct nvml_holder holder =
            nvml_describe(process, lists_us || (!has_context && nvml_pid_is_local(process->pid)));
        if (holder.pid == pid)
            holder.flags |= CUDASPY_HOLDER_SELF;
        else if (holder.name[0] && (holder.parent == parent || holder.parent == pid || holder.pid == parent))
            holder.flags |= CUDASPY_HOLDER_SIBLING;
        record_write(&(struct cudaspy_record){CUDASPY_HOLDER, .holder = {process->pid, holder.bytes, holder.flags,
                                                                         holder.age_s, tenants->other_cards[index],
                                                                         text_of(holder.user), text_of(holder.name)}});
    }
}

static void write_other_cards(const struct nvml *nvml, unsigned device) {
    int count = 0;
    driver.device_count(&count);
    struct device_memory memory;
    for (unsigned other = 0; other < min_of((uint64_t)count, CUDASPY_NO_DEVICE); other++)
        if (other != device && read_card(nvml, other, &memory)) {
            devices_describe(other);
            record_write(
                &(struct cudaspy_record){CUDASPY_CARD, .card = {other, memory.free_bytes, memory.total_bytes}});
        }
}

static bool shadow_gap_is_protected(void) {
    if (!loader_symbol(RTLD_DEFAULT, "__asan_init", NULL))
        return false;
    const char *(*built_in)(void) = (const char *(*)(void))loader_symbol(RTLD_DEFAULT, "__asan_default_options", NULL);
    const char *sources[] = {getenv("ASAN_OPTIONS"), built_in ? built_in() : NULL};
    for (size_t index = 0; index < COUNT_OF(sources); index++)
        if (sources[index] &&
            (strstr(sources[index], "protect_shadow_gap=0") || strstr(sources[index], "protect_shadow_gap=false")))
            return false;
    return true;
}

static struct cudaspy_snapshot read_limits(unsigned device) {
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    struct proc_status status = {0};
    char mapping_limit[24];
    getrlimit(RLIMIT_AS, &limit);
    proc_status(getpid(), &status);
    file_read("/proc/sys/vm/max_map_count", mapping_limit, sizeof mapping_limit);
    struct host_memory host = host_memory();
    return (struct cudaspy_snapshot){.device = device,
                                     .flags = shadow_gap_is_protected() ? CUDASPY_SNAPSHOT_SHADOW_GAP : 0,
                                     .address_limit_bytes = limit.rlim_cur == RLIM_INFINITY ? 0 : limit.rlim_cur,
                                     .address_used_bytes = status.address_bytes,
                                     .mapping_limit = strtoull(mapping_limit, NULL, 10),
                                     .mappings = file_count("/proc/self/maps", '\n', NULL, NULL),
                                     .host_available_bytes = host.available_bytes,
                                     .host_total_bytes = host.total_bytes,
                                     .host_room_bytes = devices_host_room_bytes(device)};
}

static void write_surroundings(unsigned device, bool has_context) {
    struct cudaspy_snapshot snapshot = read_limits(device);
    struct nvml nvml;
    bool is_instance = false;
    nvml_card card = device != CUDASPY_NO_DEVICE && load_nvml(&nvml) ? card_of(&nvml, device, &is_instance) : NULL;
    struct tenants *tenants = card ? pages_take(sizeof *tenants) : NULL;
    if (tenants && nvml_card_processes(&nvml, card, &tenants->here))
        snapshot.flags |= CUDASPY_SNAPSHOT_LISTED;
    record_lock();
    identity_write_settings();
    log_write(&(struct cudaspy_record){CUDASPY_SNAPSHOT, .snapshot = snapshot});
    record_unlock();
    if (!tenants)
        return;
    /* The card that an instance is part of lists the same processes again. */
    if (!is_instance)
        count_other_cards(&nvml, card, tenants);
    write_holders(tenants, has_context);
    write_other_cards(&nvml, device);
    munmap(tenants, sizeof *tenants);
}

static void announce(const struct origin *origin, const struct cudaspy_failure *failure,
                     const struct device_memory *memory) {
    char size[40] = "", room[80] = "", what[48] = "ran out of memory";
    if (failure->bytes)
        snprintf(size, sizeof size, "(%s)", SIZE_TEXT(failure->bytes));
    if (failure->result != CUDA_ERROR_OUT_OF_MEMORY)
        snprintf(what, sizeof what, "failed with error %" PRIu64, failure->result);
    else if (failure->cause == CUDASPY_BY_FAIL)
        snprintf(what, sizeof what, "was made to fail by CUDASPY_FAIL");
    if (memory)
        snprintf(room, sizeof room, " with %s free on GPU %u", SIZE_TEXT(memory->free_bytes), origin->device);
    const char *call = origin->via ? origin->via : origin->call, *path = log_quoted_path();
    if (!path)
        note("%s%s %s%s", call, size, what, room);
    else if (cells_were_seen())
        note("%s%s %s%s; to see why, run %%cudaspy in a cell", call, size, what, room);
    else
        note("%s%s %s%s; to see why, run: cudaspy report %s", call, size, what, room, path);
}

THREAD_LOCAL unsigned snapshot_failures;

struct failed_call {
    const struct origin *origin;
    const struct cudaspy_failure *failure;
};

static void write_failure(void *data) {
    const struct origin *origin = ((struct failed_call *)data)->origin;
    struct cudaspy_failure failure = *((struct failed_call *)data)->failure;
    struct shield shield;
    shield_raise(&shield);
    /* Free memory first, and the failure right after it: other threads go on freeing meanwhile. */
    uint32_t number = record_origin(origin);
    struct device_memory memory;
    bool has_context = devices_sample(origin->device, &memory);
    bool is_shortage = failure.result == CUDA_ERROR_OUT_OF_MEMORY || failure.bytes >= ABSURD_BYTES;
    bool is_within_quota = is_shortage && take_quota(number);
    bool sampled = has_context || (is_within_quota && sample_from_outside(origin->device, &memory));
    blocks_watch_launches();
    record_event(origin, &(struct cudaspy_record){CUDASPY_FAILURE, .failure = failure});
    if (is_within_quota)
        write_surroundings(origin->device, has_context);

    /* Frameworks try calls to learn what the driver supports, so of other errors only a failed start is news. */
    static _Atomic pid_t announced_by[2];
    bool is_news = is_shortage || failure.cause == CUDASPY_BY_RUNTIME || strcmp(origin->call, "cuInit") == 0;
    if (is_news && !failure.is_probe && atomic_exchange(&announced_by[is_shortage], getpid()) != getpid())
        announce(origin, &failure, sampled ? &memory : NULL);
    shield_lower(&shield);
}

void snapshot_failure(const struct origin *origin, struct cudaspy_failure failure) {
    snapshot_failures++;
    side_stack_call(write_failure, &(struct failed_call){origin, &failure});
}
