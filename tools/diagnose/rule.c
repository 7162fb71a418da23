#include "diagnose/rule.h"

const struct holding *holding_with_most(const struct moment *moment, enum memory_class memory, size_t offset) {
    const struct holding *most = NULL;
    uint64_t most_bytes = 0, bytes;
    ARRAY_EACH (moment->holdings, holding) {
        memcpy(&bytes, (const char *)holding + offset, sizeof bytes);
        if (holding->site->memory == memory && !holding->site->is_managed && bytes > most_bytes &&
            (memory == HOST_MEMORY || holding_is_shown(moment, holding))) {
            most = holding;
            most_bytes = bytes;
        }
    }
    return most;
}

const struct holding *opaque_pool(const struct moment *moment) {
    uint64_t bytes = 0;
    const struct holding *largest = NULL;
    ARRAY_EACH (moment->holdings, holding)
        if (holding->site->memory == DEVICE_MEMORY && holding->site->allocator && !site_is_unpooled(holding->site) &&
            holding_is_shown(moment, holding)) {
            largest = largest ? largest : holding;
            bytes += holding->bytes;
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
    va_list arguments;
    va_start(arguments, format);
    finding->summary = text_format("%s %s", finding->summary, text_vformat(format, arguments));
    va_end(arguments);
    finding->measured = false;
}

void finding_blame(struct finding *finding, const struct holding *holding) {
    finding->site = holding->site;
    finding->stack = holding->stack;
    finding->part = holding->part;
    /* A pass's own variables are nothing that its user would know. */
    bool is_variable =
        holding->role >= CUDASPY_HELD || holding->role == CUDASPY_WEIGHTS || holding->role == CUDASPY_KV_CACHE;
    finding->holder =
        is_variable && !holding->topic && holding->named && *holding->named->holder ? holding->named->holder : NULL;
}
