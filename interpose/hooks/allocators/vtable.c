#include "hooks/allocators/vtable.h"

#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "hooks/allocators/symbol_table.h"

/* The Itanium ABI: before the slots come an offset, which is 0 in a class's main table, and its type_info. */
struct vtable {
    intptr_t offset_to_top;
    const struct type_info *type;
    void *slots[];
};

struct type_info {
    const void *vtable;
    const char *name;
};

static const ElfW(Phdr) *
    segment_holding(const struct code_file *file, unsigned type, uintptr_t address, size_t bytes) {
    for (const ElfW(Phdr) *segment = file->segments; segment < file->segments + file->segment_count; segment++) {
        uintptr_t offset = address - file->bias - segment->p_vaddr;
        if (segment->p_type == type && offset < segment->p_memsz && bytes <= segment->p_memsz - offset)
            return segment;
    }
    return NULL;
}

static bool is_loaded(const struct code_file *file, const void *address, size_t bytes, unsigned flags) {
    const ElfW(Phdr) *segment = segment_holding(file, PT_LOAD, (uintptr_t)address, bytes);
    return segment && (segment->p_flags & flags) == flags;
}

/* By its type_info in memory. The symbols' own names are spread over a hundred megabytes that nothing has read. */
static bool is_vtable_of(const struct code_file *file, const ElfW(Sym) * symbol, const char *class_name, size_t slots) {
    const struct vtable *table = (const struct vtable *)(file->bias + symbol->st_value);
    size_t name_bytes = strlen(class_name) + 1;
    if (ELF64_ST_TYPE(symbol->st_info) != STT_OBJECT || symbol->st_size < sizeof *table + slots * sizeof(void *))
        return false;
    if ((uintptr_t)table % sizeof(void *) != 0 || !is_loaded(file, table, symbol->st_size, PF_R | PF_W))
        return false;
    if (table->offset_to_top != 0 || (uintptr_t)table->type % sizeof(void *) != 0)
        return false;
    return is_loaded(file, table->type, sizeof *table->type, PF_R | PF_W) &&
           is_loaded(file, table->type->name, name_bytes, PF_R) &&
           memcmp(table->type->name, class_name, name_bytes) == 0;
}

static const char *find_slots(const struct code_file *file, const struct symbol_table *symbols, const char *class_name,
                              const char *const *names, size_t count, void ***slots) {
    const ElfW(Sym) *found = symbols->first;
    while (found < symbols->end && !is_vtable_of(file, found, class_name, count))
        found++;
    if (found == symbols->end)
        return "its library does not name the allocator's class; it may have been stripped";
    struct vtable *table = (struct vtable *)(file->bias + found->st_value);
    size_t slot_count = (found->st_size - sizeof *table) / sizeof *table->slots;

    memset(slots, 0, count * sizeof *slots);
    for (const ElfW(Sym) *symbol = symbols->first; symbol < symbols->end; symbol++)
        for (size_t slot = 0; ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && slot < slot_count; slot++) {
            if ((uintptr_t)table->slots[slot] != file->bias + symbol->st_value)
                continue;
            for (size_t index = 0; index < count; index++)
                if (symbol_table_has_name(symbols, symbol, names[index]))
                    slots[index] = &table->slots[slot];
        }
    for (size_t index = 0; index < count; index++)
        if (!slots[index])
            return "its allocator's functions are not the known ones, or another tool has replaced them";
    return NULL;
}

const char *vtable_find(const struct code_file *file, const char *class_name, const char *const *names, size_t count,
                        void ***slots) {
    struct symbol_table symbols;
    if (!symbol_table_open(&symbols, file->name))
        return "its library's file could not be read";
    const char *problem = find_slots(file, &symbols, class_name, names, count, slots);
    symbol_table_close(&symbols);
    return problem;
}

bool vtable_replace(const struct code_file *file, void **slot, void *function) {
    size_t page_bytes = getauxval(AT_PAGESZ);
    void *page = (void *)((uintptr_t)slot / page_bytes * page_bytes);
    /* The loader protects each page whose last byte is in that segment. */
    bool is_protected = segment_holding(file, PT_GNU_RELRO, (uintptr_t)page + page_bytes - 1, 1) != NULL;
    if (mprotect(page, page_bytes, PROT_READ | PROT_WRITE) != 0)
        return false;
    __atomic_store_n(slot, function, __ATOMIC_RELEASE);
    if (is_protected)
        mprotect(page, page_bytes, PROT_READ);
    return true;
}
