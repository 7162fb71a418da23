/* Symbols as people know their functions. */
#ifndef SYMBOLS_DEMANGLE_H
#define SYMBOLS_DEMANGLE_H

/* The qualified name, clean, without return type, parameters or a compiler's suffix. NULL for NULL. */
const char *demangle(const char *symbol);

#endif
