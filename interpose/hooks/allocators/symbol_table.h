/* The symbols in a library's or a program's file, those that it does not export included. */
#ifndef HOOKS_ALLOCATORS_SYMBOL_TABLE_H
#define HOOKS_ALLOCATORS_SYMBOL_TABLE_H

#include <link.h>
#include <stdbool.h>

struct file_image {
    const char *data;
    size_t bytes;
};

struct symbol_table {
    const ElfW(Sym) * first, *end;
    struct file_image names, file;
};

/* Gives the full table if the file has one, or else that of its exports, or else an empty one. Returns false if the
 * file cannot be read. */
bool symbol_table_open(struct symbol_table *table, const char *path);
void symbol_table_close(struct symbol_table *table);

bool symbol_table_has_name(const struct symbol_table *table, const ElfW(Sym) * symbol, const char *name);

/* The address in the file of the function with that name, or 0. */
uintptr_t symbol_table_function(const struct symbol_table *table, const char *name);

#endif
