/* Optional calls for programs that know about cudaspy.
 *
 * There is nothing to link: the functions are weak references, filled in when libcudaspy.so is preloaded, and the
 * macros of the same names do the harmless thing when it is not. */
#ifndef CUDASPY_H
#define CUDASPY_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Starts a phase, which lasts until the next mark. The report gives the peak of each phase. */
__attribute__((weak, visibility("default"))) void cudaspy_mark(const char *phase);

/* How many bytes of the buffer at `pointer` can be used, if the `truncate` fallback made it smaller than asked.
 * Returns 0 for any other pointer, and without the library: then the buffer is whole. */
__attribute__((weak, visibility("default"))) size_t cudaspy_granted_size(const void *pointer);

#ifdef __cplusplus
}
#endif

#ifndef CUDASPY_DEFINING_CALLS
/* Without -fPIC the linker settles a missing weak reference as null for good, so the address is read from the global
 * offset table by hand, where the loader can still fill it in. */
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
#define CUDASPY_FIND_(name, out) __asm__(".weak " #name "\n\tmovq " #name "@GOTPCREL(%%rip), %0" : "=r"(out))
#else
#define CUDASPY_FIND_(name, out) ((out) = (name))
#endif

static inline void cudaspy_mark_if_loaded(const char *phase) {
    void (*mark)(const char *);
    CUDASPY_FIND_(cudaspy_mark, mark);
    if (mark)
        mark(phase);
}

static inline size_t cudaspy_granted_size_if_loaded(const void *pointer) {
    size_t (*granted_size)(const void *);
    CUDASPY_FIND_(cudaspy_granted_size, granted_size);
    return granted_size ? granted_size(pointer) : 0;
}

#define cudaspy_mark(phase) cudaspy_mark_if_loaded(phase)
#define cudaspy_granted_size(pointer) cudaspy_granted_size_if_loaded(pointer)
#endif

#endif
