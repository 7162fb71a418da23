#include "record/modules.h"

#include <limits.h>

#include "common/codec.h"
#include "common/hash.h"
#include "common/proc.h"
#include "common/table.h"
#include "common/units.h"
#include "record/log.h"
#include "record/record.h"
#include "system/code_file.h"
#include "system/shield.h"

enum { LOADED_MAX = 1024, BUILD_ID_MAX = 40 };

struct loaded {
    uintptr_t start, end, bias;
    uint32_t number;
};

struct known_file {
    uint64_t identity;
    uint32_t number;
};

static struct loaded loaded[LOADED_MAX];

static UNDER_LOCK struct {
    size_t loaded_count, last_hit;
    struct table files;
    uint64_t unloads;
    uint64_t written_bytes;
    bool met_python;
} state;

/* The file being described. */
static struct { char name[PATH_MAX], path[PATH_MAX], build_id[2 * BUILD_ID_MAX + 1]; } scratch;

static void read_build_id(const char *notes, size_t bytes, size_t alignment) {
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= bytes;) {
        const ElfW(Nhdr) *header = (const void *)(notes + at);
        size_t data = round_up(at + sizeof *header + header->n_namesz, alignment);
        if (header->n_type == NT_GNU_BUILD_ID && header->n_namesz == sizeof "GNU" && data + header->n_descsz <= bytes &&
            memcmp(header + 1, "GNU", sizeof "GNU") == 0)
            for (size_t index = 0; index < min_of(header->n_descsz, BUILD_ID_MAX); index++)
                snprintf(scratch.build_id + 2 * index, 3, "%02x", (unsigned char)notes[data + index]);
        at = round_up(data + header->n_descsz, alignment);
    }
}

static void describe(const struct code_file *file) {
    snprintf(scratch.name, sizeof scratch.name, "%s", file->name);
    scratch.build_id[0] = '\0';
    for (const ElfW(Phdr) *segment = file->segments; segment < file->segments + file->segment_count; segment++)
        if (segment->p_type == PT_NOTE)
            read_build_id((const char *)(file->bias + segment->p_vaddr), segment->p_memsz,
                          segment->p_align == 8 ? 8 : 4);
}

static bool take_mapped_path(const char *line, void *start) {
    const char *path = strchr(line, '/');
    if (strtoull(line, NULL, 16) != *(uintptr_t *)start || !path)
        return false;
    snprintf(scratch.path, sizeof scratch.path, "%s", path);
    return true;
}

/* The loader's name is empty for the program, and may be relative to a directory that the program has left. */
static void find_path(uintptr_t start) {
    if (scratch.name[0] == '/') {
        memcpy(scratch.path, scratch.name, sizeof scratch.path);
        return;
    }
    ssize_t length = scratch.name[0] ? 0 : readlink("/proc/self/exe", scratch.path, sizeof scratch.path - 1);
    scratch.path[length > 0 ? length : 0] = '\0';
    start &= ~((uintptr_t)sysconf(_SC_PAGESIZE) - 1);
    if (length <= 0 && !file_count("/proc/self/maps", '\n', take_mapped_path, &start))
        memcpy(scratch.path, scratch.name, sizeof scratch.path);
}

static uint32_t number_file(uintptr_t start, bool may_add) {
    struct shield shield;
    shield_raise(&shield);
    find_path(start);
    shield_lower(&shield);
    struct stat status = {0};
    stat(scratch.path, &status);
    struct cudaspy_module module = {(uint64_t)status.st_size,
                                    (uint64_t)status.st_mtim.tv_sec * 1000000000 + (uint64_t)status.st_mtim.tv_nsec,
                                    text_of(scratch.build_id), text_of(scratch.path)};
    uint64_t identity = hash_bytes(hash_bytes(module.modified_ns, module.path.data, module.path.length),
                                   module.build_id.data, module.build_id.length);
    struct known_file *file = may_add ? TABLE_INSERT(&state.files, struct known_file, identity | 1)
                                      : TABLE_FIND(&state.files, struct known_file, identity | 1);
    if (file && !file->number) {
        file->number = (uint32_t)state.files.count;
        state.met_python |= strstr(scratch.path, "python") != NULL;
        state.written_bytes += log_write(&(struct cudaspy_record){CUDASPY_MODULE, .module = module});
    }
    return file ? file->number : 0;
}

static bool holds(size_t index, uintptr_t address) {
    return index < state.loaded_count && address >= loaded[index].start && address < loaded[index].end;
}

struct cudaspy_frame modules_locate(uintptr_t address, bool may_add) {
    if (!holds(state.last_hit, address))
        for (state.last_hit = 0; state.last_hit < state.loaded_count && !holds(state.last_hit, address);)
            state.last_hit++;
    if (state.last_hit == state.loaded_count) {
        struct code_file file;
        if (!code_file_of_frame(address, &file))
            return (struct cudaspy_frame){0, address};
        describe(&file);
        uint32_t number = number_file(file.start, may_add);
        if (!number)
            return (struct cudaspy_frame){0, address};
        state.last_hit = state.loaded_count % LOADED_MAX;
        state.loaded_count = state.last_hit + 1;
        loaded[state.last_hit] = (struct loaded){file.start, file.end, file.bias, number};
    }
    const struct loaded *module = &loaded[state.last_hit];
    return (struct cudaspy_frame){module->number, address - module->bias};
}

uint64_t modules_written_bytes(void) {
    return state.written_bytes;
}

bool modules_met_python(void) {
    bool met = state.met_python;
    state.met_python = false;
    return met;
}

bool modules_note_unloads(uint64_t unloads) {
    if (unloads <= state.unloads)
        return false;
    state.unloads = unloads;
    state.loaded_count = state.last_hit = 0;
    return true;
}
