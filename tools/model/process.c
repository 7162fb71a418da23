#include "model/process.h"

const char *const ending_names[] = {"exit", "abrupt", "running"};

uint64_t *sites_bytes_at_peak(const struct process *process) {
    uint64_t *bytes = memory_new(process->sites.count * sizeof *bytes);
    EACH_DEVICE (process, device)
        ARRAY_EACH (device->peak.by_site, group)
            bytes[group->site - process->sites.items] = group->bytes;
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

uint64_t process_followed_peak_bytes(const struct process *process) {
    uint64_t bytes = 0;
    EACH_DEVICE (process, device)
        bytes = max_of(bytes, device->usage[device_followed_memory(device)].peak_bytes);
    return bytes;
}
