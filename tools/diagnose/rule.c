#include "diagnose/rule.h"

const struct group *group_with_most(const struct moment *moment, enum memory_class memory, size_t offset) {
    const struct group *most = NULL;
    uint64_t most_bytes = 0, bytes;
    ARRAY_EACH (moment->by_site, group) {
        memcpy(&bytes, (const char *)group + offset, sizeof bytes);
        if (group->site->memory == memory && !group->site->is_managed && bytes > most_bytes &&
            (memory == HOST_MEMORY || group_is_shown(moment, group))) {
            most = group;
            most_bytes = bytes;
        }
    }
    return most;
}

const struct group *opaque_pool(const struct moment *moment) {
    uint64_t bytes = 0;
    const struct group *largest = NULL;
    ARRAY_EACH (moment->by_site, group)
        if (group->site->memory == DEVICE_MEMORY && group->site->allocator && !site_is_unpooled(group->site) &&
            group_is_shown(moment, group)) {
            largest = largest ? largest : group;
            bytes += group->bytes;
        }
    return bytes >= moment->total_bytes / 10 ? largest : NULL;
}

const struct moment *shortage_neighbour(const struct shortage *shortage, uint64_t pid, const struct process **found) {
    ARRAY_EACH (shortage->model->processes, process)
        if (process->pid == pid && process != shortage->process)
            EACH_DEVICE (process, device)
                if (device->at_other_failure.total_bytes && strcmp(device->uuid, shortage->moment->device->uuid) == 0) {
                    *found = process;
                    return &device->at_other_failure;
                }
    return NULL;
}

void finding_doubt(struct finding *finding, const char *format, ...) {
    finding->facts = finding->facts ? finding->facts : finding->summary;
    va_list arguments;
    va_start(arguments, format);
    finding->summary = text_format("%s %s", finding->summary, text_vformat(format, arguments));
    va_end(arguments);
    finding->measured = false;
}

void finding_blame(struct finding *finding, const struct group *group) {
    finding->site = group->site;
    finding->stack = group->stack;
    finding->part = group->part;
    /* The user would not know the names of the variables inside a pass. */
    bool is_variable = group->role == CUDASPY_HELD || group->role == CUDASPY_GARBAGE ||
                       group->role == CUDASPY_WEIGHTS || group->role == CUDASPY_KV_CACHE;
    finding->variable = is_variable && !group->topic && group->named && *group->named->name ? group->named->name : NULL;
}
