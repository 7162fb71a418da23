#include "system/mapped_file.h"

#include <stdatomic.h>
#include <sys/uio.h>

#include "common/hash.h"
#include "common/proc.h"
#include "common/table.h"
#include "common/units.h"
#include "system/shield.h"

enum { MAPPINGS_MAX = 32, PATH_BYTES = 1024, SAMPLE_BYTES = 1024, KNOWN_MAX = 4096 };

struct mapping {
    uintptr_t start, end;
    uint64_t offset;
};

/* The list is long to read, so answers are kept, and never changed. */
struct known {
    const struct known *earlier;
    struct mapping code;
    struct dl_phdr_info info; /* without segments if the code is in no file */
    /* Of the segments' table and what follows it, which is the build id. Another file may have come to these addresses.
     */
    size_t sample_bytes;
    uint64_t sample_hash;
    char path[PATH_BYTES];
};

static const struct known *_Atomic latest;
static atomic_size_t known_count;

struct search {
    uintptr_t address;
    struct known *known;
    /* The readable mappings of the file that is being listed. */
    struct mapping mappings[MAPPINGS_MAX];
    size_t count;
    uint64_t inode;
    bool is_over;
};

static const char *after_word(const char *text) {
    text = strchrnul(text, ' ');
    return text + strspn(text, " ");
}

/* A line is "start-end permissions offset device inode path". */
static bool take_line(const char *line, void *data) {
    struct search *search = data;
    if (search->is_over)
        return false;
    const char *permissions = after_word(line), *offset = after_word(permissions);
    const char *inode_text = after_word(after_word(offset));
    struct mapping mapping = {strtoull(line, NULL, 16), strtoull(strchrnul(line, '-') + 1, NULL, 16),
                              strtoull(offset, NULL, 16)};
    uint64_t inode = strtoull(inode_text, NULL, 10);
    bool holds_address = search->address >= mapping.start && search->address < mapping.end;
    if (inode != search->inode && (inode || holds_address)) {
        search->is_over = search->known->code.end != 0;
        if (search->is_over)
            return false;
        search->count = 0;
        search->inode = inode;
    }
    if (inode && permissions[0] == 'r' && search->count < MAPPINGS_MAX)
        search->mappings[search->count++] = mapping;
    if (holds_address) {
        search->known->code = mapping;
        search->is_over = inode == 0;
        snprintf(search->known->path, PATH_BYTES, "%s", after_word(inode_text));
    }
    return holds_address;
}

/* Where that part of the file is in memory, or NULL. */
static const struct mapping *mapping_of(const struct search *search, uint64_t offset, uint64_t bytes) {
    for (const struct mapping *mapping = search->mappings; mapping < search->mappings + search->count; mapping++)
        if (offset >= mapping->offset && offset - mapping->offset + bytes <= mapping->end - mapping->start)
            return mapping;
    return NULL;
}

/* Through the kernel, since the memory may be gone. */
static bool copy_safely(void *copy, uintptr_t address, size_t bytes) {
    struct iovec to = {copy, bytes}, from = {(void *)address, bytes};
    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == (ssize_t)bytes;
}

static uint64_t hash_sample(const void *start, size_t bytes) {
    char sample[SAMPLE_BYTES];
    return copy_safely(sample, (uintptr_t)start, bytes) ? hash_bytes(0, sample, bytes) | 1 : 0;
}

static void find_segments(const struct search *search, struct known *known) {
    ElfW(Ehdr) header;
    const struct mapping *first = mapping_of(search, 0, sizeof header);
    if (!first || !copy_safely(&header, first->start, sizeof header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return;
    const struct mapping *holder = mapping_of(search, header.e_phoff, header.e_phnum * sizeof(ElfW(Phdr)));
    if (!holder)
        return;
    const ElfW(Phdr) *segments = (const ElfW(Phdr) *)(holder->start + header.e_phoff - holder->offset);
    known->sample_bytes = min_of(SAMPLE_BYTES, holder->end - (uintptr_t)segments);
    known->sample_hash = hash_sample(segments, known->sample_bytes);
    uint64_t offset = known->code.offset + (search->address - known->code.start);
    for (const ElfW(Phdr) *segment = segments; known->sample_hash && segment < segments + header.e_phnum; segment++)
        if (segment->p_type == PT_LOAD && offset - segment->p_offset < segment->p_filesz)
            known->info = (struct dl_phdr_info){search->address - (offset - segment->p_offset + segment->p_vaddr),
                                                known->path, segments, header.e_phnum};
}

static const struct known *look_up(uintptr_t address) {
    struct known *known = known_count++ < KNOWN_MAX ? pages_take(sizeof *known) : NULL;
    if (!known)
        return NULL;
    struct search search = {address, known};
    struct shield shield;
    shield_raise(&shield);
    file_count("/proc/self/maps", '\n', take_line, &search);
    shield_lower(&shield);
    if (!known->code.end) {
        munmap(known, sizeof *known);
        return NULL;
    }
    find_segments(&search, known);
    known->earlier = latest;
    while (!atomic_compare_exchange_weak(&latest, &known->earlier, known))
        continue;
    return known;
}

static bool still_holds(const struct known *known, uintptr_t address) {
    if (address < known->code.start || address >= known->code.end)
        return false;
    return !known->info.dlpi_phdr || hash_sample(known->info.dlpi_phdr, known->sample_bytes) == known->sample_hash;
}

bool mapped_file_find(uintptr_t address, struct dl_phdr_info *info) {
    const struct known *known = latest;
    while (known && !still_holds(known, address))
        known = known->earlier;
    if (!known)
        known = look_up(address);
    if (known)
        *info = known->info;
    return known && info->dlpi_phdr;
}
