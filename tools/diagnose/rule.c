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
        if (holding->site->memory == DEVICE_MEMORY && holding->site->owner >= OWNER_PYTORCH &&
            holding_is_shown(moment, holding)) {
            largest = largest ? largest : holding;
            bytes += holding->bytes;
        }
    return bytes >= moment->total_bytes / 10 ? largest : NULL;
}

const struct moment *shortage_witness(const struct shortage *shortage, uint64_t pid, const struct process **found) {
    ARRAY_EACH (shortage->model->processes, process)
        if (process->pid == pid && process != shortage->process)
            EACH_DEVICE (process, device)
                if (device->witness.total_bytes && strcmp(device->uuid, shortage->moment->device->uuid) == 0) {
                    *found = process;
                    return &device->witness;
                }
    return NULL;
}

bool torch_option_is_on(const struct process *process, const char *option) {
    const char *settings = process_setting(process, "PYTORCH_CUDA_ALLOC_CONF");
    settings = settings ? settings : process_setting(process, "PYTORCH_ALLOC_CONF");
    const char *at = settings ? strstr(settings, option) : NULL;
    if (!at)
        return false;
    at += strlen(option);
    at += strspn(at, ": ");
    return !word_among(at, strcspn(at, ", "), "false 0");
}

const char *site_place(const struct site *site) {
    return site->frame && site->frame->file ? text_format("%s:%u", basename(site->frame->file), site->frame->line)
                                            : site->label;
}
