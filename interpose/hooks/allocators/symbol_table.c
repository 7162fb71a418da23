#include "hooks/allocators/symbol_table.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static const void *part_of(struct file_image image, uint64_t offset, uint64_t bytes) {
    return offset <= image.bytes && bytes <= image.bytes - offset ? image.data + offset : NULL;
}

static struct symbol_table symbols_of(struct file_image image) {
    struct symbol_table table = {.file = image};
    const ElfW(Ehdr) *header = part_of(image, 0, sizeof *header);
    const ElfW(Shdr) *sections = header ? part_of(image, header->e_shoff, header->e_shnum * sizeof *sections) : NULL;
    for (size_t index = 0; sections && index < header->e_shnum; index++) {
        const ElfW(Shdr) *section = &sections[index];
        bool is_wanted = section->sh_type == SHT_SYMTAB || (section->sh_type == SHT_DYNSYM && !table.first);
        if (!is_wanted || section->sh_link >= header->e_shnum)
            continue;
        const ElfW(Shdr) *strings = &sections[section->sh_link];
        const ElfW(Sym) *first = part_of(image, section->sh_offset, section->sh_size);
        const char *names = part_of(image, strings->sh_offset, strings->sh_size);
        if (first && names)
            table = (struct symbol_table){
                first, first + section->sh_size / sizeof *first, {names, strings->sh_size}, image};
    }
    return table;
}

bool symbol_table_open(struct symbol_table *table, const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    struct stat status;
    void *data = MAP_FAILED;
    if (fstat(descriptor, &status) == 0)
        data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    close(descriptor);
    if (data == MAP_FAILED)
        return false;
    *table = symbols_of((struct file_image){data, (size_t)status.st_size});
    return true;
}

void symbol_table_close(struct symbol_table *table) {
    munmap((void *)table->file.data, table->file.bytes);
}

bool symbol_table_has_name(const struct symbol_table *table, const ElfW(Sym) * symbol, const char *name) {
    size_t bytes = strlen(name) + 1;
    const char *own = part_of(table->names, symbol->st_name, bytes);
    return own && memcmp(own, name, bytes) == 0;
}

uintptr_t symbol_table_function(const struct symbol_table *table, const char *name) {
    for (const ElfW(Sym) *symbol = table->first; symbol < table->end; symbol++)
        if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF &&
            symbol_table_has_name(table, symbol, name))
            return symbol->st_value;
    return 0;
}
