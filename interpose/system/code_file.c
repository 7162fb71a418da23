#include "system/code_file.h"

#include <sys/auxv.h>

#include "common/units.h"
#include "system/mapped_file.h"

/* struct dl_find_object and its function, which older C libraries and their headers lack. */
struct found_object {
    uint64_t flags;
    const void *start, *end;
    const struct link_map *map;
    const void *unwind_table;
    uint64_t rest[16];
};

int find_object(void *address, struct found_object *found) __asm__("_dl_find_object") __attribute__((weak));

struct search {
    uintptr_t address;
    struct code_file *file;
};

static int take_if_owner(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    struct search *search = data;
    struct code_file file = {.start = UINTPTR_MAX,
                             .bias = info->dlpi_addr,
                             .name = info->dlpi_name,
                             .segments = info->dlpi_phdr,
                             .segment_count = info->dlpi_phnum};
    for (const ElfW(Phdr) *segment = file.segments; segment < file.segments + file.segment_count; segment++) {
        uintptr_t start = file.bias + segment->p_vaddr;
        if (segment->p_type == PT_LOAD) {
            file.start = min_of(file.start, start);
            file.end = max_of(file.end, start + segment->p_memsz);
        } else if (segment->p_type == PT_GNU_EH_FRAME) {
            file.unwind_table = (const void *)start;
        }
    }
    *search->file = file;
    return search->address >= file.start && search->address < file.end;
}

static void find_segments(struct code_file *file) {
    const ElfW(Ehdr) *header = (const ElfW(Ehdr) *)file->start;
    if (!file->name[0]) {
        file->segments = (const ElfW(Phdr) *)getauxval(AT_PHDR);
        file->segment_count = getauxval(AT_PHNUM);
    } else if (memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 &&
               header->e_phoff + header->e_phnum * sizeof *file->segments <= getauxval(AT_PAGESZ)) {
        file->segments = (const ElfW(Phdr) *)(file->start + header->e_phoff);
        file->segment_count = header->e_phnum;
    }
}

bool code_file_find_whole(uintptr_t address, struct code_file *file) {
    return dl_iterate_phdr(take_if_owner, &(struct search){address, file}) != 0;
}

bool code_file_find(uintptr_t address, struct code_file *file) {
    if (!find_object)
        return code_file_find_whole(address, file);
    struct found_object found;
    if (find_object((void *)address, &found) != 0)
        return false;
    *file = (struct code_file){.start = (uintptr_t)found.start,
                               .end = (uintptr_t)found.end,
                               .bias = found.map->l_addr,
                               .name = found.map->l_name,
                               .unwind_table = found.unwind_table};
    find_segments(file);
    return true;
}

bool code_file_of_frame(uintptr_t address, struct code_file *file) {
    struct dl_phdr_info info;
    if (!find_object && mapped_file_find(address, &info))
        return take_if_owner(&info, sizeof info, &(struct search){address, file});
    return code_file_find(address, file);
}

static int take_unloads(struct dl_phdr_info *info, size_t size, void *unloads) {
    (void)size;
    *(uint64_t *)unloads = info->dlpi_subs;
    return 1;
}

uint64_t code_file_unloads(void) {
    uint64_t unloads = 0;
    dl_iterate_phdr(take_unloads, &unloads);
    return unloads;
}
