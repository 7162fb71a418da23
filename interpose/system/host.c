#include "system/host.h"

#include "common/proc.h"
#include "common/units.h"

struct field {
    const char *label;
    uint64_t value;
};

static bool take_field(const char *line, void *data) {
    struct field *field = data;
    size_t length = strlen(field->label);
    if (strncmp(line, field->label, length) != 0)
        return false;
    field->value = strtoull(line + length, NULL, 10);
    return true;
}

/* The number after `label` in a file of lines; 0 if there is none, as for a limit of "max". */
static uint64_t read_field(const char *directory, const char *file, const char *label) {
    char path[384];
    snprintf(path, sizeof path, "%s/%s", directory, file);
    struct field field = {label, 0};
    file_count(path, '\n', take_field, &field);
    return field.value;
}

struct hierarchy {
    const char *line_marker, *root, *limit, *usage, *reclaimable;
};

static const struct hierarchy hierarchies[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file "},
};

static bool apply_cgroup(const char *line, void *data) {
    struct host_memory *memory = data;
    for (const struct hierarchy *kind = hierarchies; kind < hierarchies + COUNT_OF(hierarchies); kind++) {
        const char *marker = strstr(line, kind->line_marker);
        if (!marker)
            continue;
        char directory[320];
        snprintf(directory, sizeof directory, "%s%s", kind->root, marker + strlen(kind->line_marker));
        for (; strlen(directory) >= strlen(kind->root); *strrchr(directory, '/') = '\0') {
            uint64_t limit = read_field(directory, kind->limit, "");
            if (limit == 0)
                continue;
            uint64_t used =
                excess(read_field(directory, kind->usage, ""), read_field(directory, "memory.stat", kind->reclaimable));
            memory->available_bytes = min_of(memory->available_bytes, excess(limit, used));
            memory->total_bytes = min_of(memory->total_bytes, limit);
        }
    }
    return false;
}

struct host_memory host_memory(void) {
    struct host_memory memory = {read_field("/proc", "meminfo", "MemAvailable:") * KIB,
                                 read_field("/proc", "meminfo", "MemTotal:") * KIB};
    file_count("/proc/self/cgroup", '\n', apply_cgroup, &memory);
    return memory;
}
