#include "system/loader.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __x86_64__
#define GLIBC_BASE_VERSION "GLIBC_2.2.5"
#else
#define GLIBC_BASE_VERSION "GLIBC_2.17"
#endif

/* The linker defines these at the two ends of our own code. */
extern const char __ehdr_start[] __attribute__((visibility("hidden")));
extern const char __etext[] __attribute__((visibility("hidden")));

BEFORE_SANITIZERS dlsym_function loader_dlsym(void) {
    static _Atomic dlsym_function next;
    dlsym_function found = atomic_load_explicit(&next, memory_order_relaxed);
    if (!found) {
        dlsym_function base = (dlsym_function)dlvsym(RTLD_NEXT, "dlsym", GLIBC_BASE_VERSION);
        found = (dlsym_function)base(RTLD_NEXT, "dlsym");
        /* Another hook that passes RTLD_NEXT on from C, or answers with the first dlsym, must not lead back here. */
        if (!found || loader_is_ours((void *)found))
            found = base;
        atomic_store_explicit(&next, found, memory_order_relaxed);
    }
    return found;
}

BEFORE_SANITIZERS void *loader_symbol(void *handle, const char *name, const char *version) {
    void *symbol = version ? dlvsym(handle, name, version) : loader_dlsym()(handle, name);
    if (!symbol)
        dlerror();
    return symbol;
}

/* Every copy of the library exports this. If `found` is this copy's or a later one's, it returns the definition after
 * them; otherwise `found`. */
EXPORTED void *cudaspy_look_past(void *found, const char *name, const char *version);

static void *look_past_copy(void *handle, void *found, const char *name, const char *version) {
    __typeof__(cudaspy_look_past) *look_past = found ? loader_symbol(handle, "cudaspy_look_past", NULL) : NULL;
    return look_past ? look_past(found, name, version) : found;
}

void *cudaspy_look_past(void *found, const char *name, const char *version) {
    return loader_is_ours(found) ? loader_next(name, version) : look_past_copy(RTLD_NEXT, found, name, version);
}

void *loader_next(const char *name, const char *version) {
    return look_past_copy(RTLD_NEXT, loader_symbol(RTLD_NEXT, name, version), name, version);
}

BEFORE_SANITIZERS bool loader_is_second_copy(void) {
    static void *_Atomic first;
    if (!first)
        first = loader_symbol(RTLD_DEFAULT, "cudaspy_look_past", NULL);
    return first && !loader_is_ours(first);
}

bool loader_is_global(void) {
    return loader_symbol(dlopen(NULL, RTLD_LAZY), "cudaspy_look_past", NULL) != NULL;
}

int loader_dlclose(void *handle) {
    static int (*_Atomic next)(void *);
    if (!next)
        next = (int (*)(void *))loader_symbol(RTLD_NEXT, "dlclose", NULL);
    return next(handle);
}

static void *open_if_loaded(const char *path) {
    void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle)
        dlerror();
    return handle;
}

void *loader_symbol_in(const char *path, const char *name, const char *version) {
    void *handle = path && *path ? open_if_loaded(path) : NULL;
    if (!handle)
        return NULL;
    void *symbol = loader_symbol(handle, name, version);
    bool is_a_copys = look_past_copy(handle, symbol, name, version) != symbol;
    loader_dlclose(handle);
    return is_a_copys ? NULL : symbol;
}

void *loader_fail(const char *name) {
    return loader_dlsym()(open_if_loaded(LIBC_SO), name);
}

struct nth_module {
    size_t remaining;
    char path[1024];
};

static int copy_nth_path(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    struct nth_module *wanted = data;
    if (wanted->remaining-- > 0)
        return 0;
    snprintf(wanted->path, sizeof wanted->path, "%s", info->dlpi_name);
    return 1;
}

void *loader_symbol_anywhere(const char *name, const char *version) {
    /* One pass a file, because dlopen inside the callback would take the loader's two locks in the wrong order. */
    void *symbol = NULL;
    for (size_t index = 0; !symbol; index++) {
        struct nth_module module = {.remaining = index};
        if (!dl_iterate_phdr(copy_nth_path, &module))
            break;
        symbol = loader_symbol_in(module.path, name, version);
    }
    return symbol;
}

void *loader_driver(void) {
    /* Never closed, so that the pointers taken from it stay good. */
    static void *_Atomic handle;
    if (!handle)
        handle = open_if_loaded("libcuda.so.1");
    return handle;
}

BEFORE_SANITIZERS bool loader_is_ours(const void *address) {
    return (uintptr_t)address >= (uintptr_t)__ehdr_start && (uintptr_t)address < (uintptr_t)__etext;
}
