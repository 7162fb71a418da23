/* libdw's lookups by address scan the whole symbol table or compilation unit each time. With every address known in
 * advance, one pass over each serves them all. */
#include "symbols/elf.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <sys/stat.h>

#include "symbols/demangle.h"

enum { NESTING_MAX = 256 };

struct wanted {
    uint64_t address; /* inside the call instruction, in the file's own addresses */
    struct location *location;
    const char *symbol;
    ARRAY(Dwarf_Die) scopes; /* the function, then each call inlined into it */
};

struct lookup {
    ARRAY(struct wanted) wanted;
};

static struct wanted *first_from(const struct lookup *lookup, uint64_t address) {
    return lookup->wanted.items + ARRAY_INDEX_FROM(lookup->wanted, address);
}

#define EACH_WANTED(lookup, start, end, each)                 \
    for (struct wanted *each = first_from((lookup), (start)); \
         each < (lookup)->wanted.items + (lookup)->wanted.count && each->address < (end); each++)

static void read_symbols(Dwfl_Module *module, struct lookup *lookup) {
    for (int index = 1, count = dwfl_module_getsymtab(module); index < count; index++) {
        GElf_Sym symbol;
        GElf_Addr address;
        const char *name = dwfl_module_getsym_info(module, index, &symbol, &address, NULL, NULL, NULL);
        if (!name || !*name || GELF_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF)
            continue;
        /* Of two names for one function, the global one comes later. */
        EACH_WANTED (lookup, address, address + symbol.st_size, wanted) {
            wanted->symbol = name;
            wanted->location->function_bytes = symbol.st_size;
        }
    }
}

static void collect_scopes(Dwarf_Die *parent, struct lookup *lookup, unsigned depth) {
    Dwarf_Die die;
    for (int end = depth < NESTING_MAX ? dwarf_child(parent, &die) : 1; end == 0; end = dwarf_siblingof(&die, &die)) {
        int tag = dwarf_tag(&die);
        bool is_call = tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine;
        Dwarf_Addr base, start, stop;
        /* Code that the linker dropped is left at address 0. */
        for (ptrdiff_t at = 0; is_call && (at = dwarf_ranges(&die, at, &base, &start, &stop)) > 0 && start > 0;)
            EACH_WANTED (lookup, start, stop, wanted) {
                wanted->scopes.count = tag == DW_TAG_subprogram ? 0 : wanted->scopes.count;
                if (wanted->scopes.count < INLINE_DEPTH_MAX)
                    ARRAY_ADD(wanted->scopes, die);
            }
        if (dwarf_haschildren(&die) > 0)
            collect_scopes(&die, lookup, depth + 1);
    }
}

static const char *string_attribute(Dwarf_Die *die, unsigned name) {
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static unsigned number_attribute(Dwarf_Die *die, unsigned name) {
    Dwarf_Attribute attribute;
    Dwarf_Word value = 0;
    dwarf_formudata(dwarf_attr(die, name, &attribute), &value);
    return (unsigned)value;
}

static const char *full_path(Dwarf_Die *unit, const char *file) {
    const char *directory = string_attribute(unit, DW_AT_comp_dir);
    if (!file)
        return NULL;
    bool is_relative = file[0] != '/' && directory && directory[0] == '/';
    return CLEAN(is_relative ? text_format("%s/%s", directory, file) : file);
}

static void add_frames(Dwarf_Die *unit, struct wanted *wanted) {
    Dwarf_Line *line = dwarf_getsrc_die(unit, wanted->address);
    Dwarf_Files *files = NULL;
    int number = 0;
    dwarf_getsrcfiles(unit, &files, NULL);
    dwarf_lineno(line, &number);
    struct frame frame = {.file = full_path(unit, dwarf_linesrc(line, NULL, NULL)), .line = (unsigned)number};
    for (size_t depth = wanted->scopes.count; depth-- > 0;) {
        Dwarf_Die *scope = &wanted->scopes.items[depth];
        const char *name = string_attribute(scope, DW_AT_linkage_name);
        /* A static C++ function has no linkage name here, and only its symbol knows its namespace. */
        if (!name && depth == 0 && wanted->symbol && text_starts(wanted->symbol, "_Z"))
            name = wanted->symbol;
        frame.function = demangle(name ? name : string_attribute(scope, DW_AT_name));
        ARRAY_ADD(wanted->location->frames, frame);
        frame.file =
            depth ? full_path(unit, dwarf_filesrc(files, number_attribute(scope, DW_AT_call_file), NULL, NULL)) : NULL;
        frame.line = number_attribute(scope, DW_AT_call_line);
    }
    if (wanted->scopes.count == 0 && frame.file) {
        frame.function = demangle(wanted->symbol);
        ARRAY_ADD(wanted->location->frames, frame);
    }
}

/* Unit by unit, since not every compiler writes .debug_aranges. */
static void read_debug_information(Dwfl_Module *module, struct lookup *lookup) {
    Dwarf_Addr bias, base, start, stop;
    for (Dwarf_Die *unit = NULL; (unit = dwfl_module_nextcu(module, unit, &bias)) != NULL;) {
        bool collected = false;
        for (ptrdiff_t at = 0; (at = dwarf_ranges(unit, at, &base, &start, &stop)) > 0;)
            EACH_WANTED (lookup, start, start ? stop : 0, wanted) {
                if (!collected)
                    collect_scopes(unit, lookup, 0);
                collected = true;
                if (wanted->location->frames.count == 0)
                    add_frames(unit, wanted);
            }
    }
}

static bool is_same_build(const struct module *module, Dwfl_Module *opened, const struct stat *file) {
    if (!*module->build_id)
        return (uint64_t)file->st_size == module->file_bytes &&
               (uint64_t)file->st_mtim.tv_sec * 1000000000 + (uint64_t)file->st_mtim.tv_nsec == module->modified_ns;
    const unsigned char *bits;
    GElf_Addr unused;
    int length = dwfl_module_build_id(opened, &bits, &unused);
    char digits[3];
    for (int index = 0; index < length; index++)
        if (snprintf(digits, sizeof digits, "%02x", bits[index]) < 0 ||
            strlen(module->build_id) != 2 * (size_t)length ||
            strncmp(digits, module->build_id + 2 * (size_t)index, 2) != 0)
            return false;
    return length > 0;
}

static void resolve_all(struct module *module, Dwfl_Module *opened) {
    struct lookup lookup = {0};
    ARRAY_EACH (module->unresolved, location)
        ARRAY_ADD(lookup.wanted, (struct wanted){(*location)->offset - 1, *location});
    ARRAY_SORT_BY_KEY(lookup.wanted);
    read_symbols(opened, &lookup);
    /* These are under every stack, nobody needs their lines, and reading them takes longer than most reports. */
    if (!text_starts_any(module->name, "libc.so libpython3. python3."))
        read_debug_information(opened, &lookup);
    ARRAY_EACH (lookup.wanted, wanted) {
        if (wanted->location->frames.count == 0)
            ARRAY_ADD(wanted->location->frames, (struct frame){demangle(wanted->symbol)});
        ARRAY_FREE(wanted->scopes);
    }
    ARRAY_FREE(lookup.wanted);
}

const char *elf_resolve(struct module *module) {
    static const Dwfl_Callbacks callbacks = {.find_elf = dwfl_build_id_find_elf,
                                             .find_debuginfo = dwfl_standard_find_debuginfo,
                                             .section_address = dwfl_offline_section_address};
    struct stat file;
    if (stat(module->raw_path, &file) != 0 || !S_ISREG(file.st_mode))
        return "is not on this machine";
    /* libdw would send the build ids of someone's programs to a server, and wait for it. */
    unsetenv("DEBUGINFOD_URLS");
    Dwfl *session = memory_required(dwfl_begin(&callbacks));
    Dwfl_Module *opened = dwfl_report_elf(session, module->name, module->raw_path, -1, 0, true);
    dwfl_report_end(session, NULL, NULL);
    const char *problem = NULL;
    if (!opened)
        problem = "cannot be read";
    else if (!is_same_build(module, opened, &file))
        problem = "has been rebuilt since the run";
    else
        resolve_all(module, opened);
    dwfl_end(session);
    return problem;
}
