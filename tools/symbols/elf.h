/* Names from a module's file and its separate debug file, through libdw. */
#ifndef SYMBOLS_ELF_H
#define SYMBOLS_ELF_H

#include "symbols/symbols.h"

enum { INLINE_DEPTH_MAX = 64 };

/* Fills in the frames of module->unresolved. Returns NULL, or why the file could not be used: a file that has been
 * rebuilt since the run never is. */
const char *elf_resolve(struct module *module);

#endif
