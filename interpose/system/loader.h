/* The dynamic loader as it is without this library. */
#ifndef SYSTEM_LOADER_H
#define SYSTEM_LOADER_H

#include <stdbool.h>

#define EXPORTED __attribute__((visibility("default")))
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))
/* For code that runs while a sanitizer is still starting up, which it does through dlsym. */
#ifdef __clang__
#define BEFORE_SANITIZERS __attribute__((disable_sanitizer_instrumentation, no_sanitize("address", "undefined")))
#else
#define BEFORE_SANITIZERS __attribute__((no_sanitize("address", "thread", "undefined")))
#endif

typedef void *(*dlsym_function)(void *handle, const char *name);

/* The dlsym after ours, which may be another tool's hook. Needs no constructor and calls nothing interceptable. */
dlsym_function loader_dlsym(void);

/* A lookup of our own: a failure leaves no dlerror behind. `version` may be NULL. */
void *loader_symbol(void *handle, const char *name, const char *version);

/* The definition after ours, which may be another tool's hook but is no other copy's of this library. */
void *loader_next(const char *name, const char *version);

/* Whether the process has another copy of this library before this one. Only the first records. */
bool loader_is_second_copy(void);

/* Whether the program's calls can reach this library, as they do when it is preloaded or linked. */
bool loader_is_global(void);

/* A lookup of a CUDA name that fails, and leaves its dlerror. */
void *loader_fail(const char *name);

/* The definition that `path` or its dependencies give, if that file is already loaded. */
void *loader_symbol_in(const char *path, const char *name, const char *version);

/* The first definition in any loaded file but ours, RTLD_LOCAL ones included. */
void *loader_symbol_anywhere(const char *name, const char *version);

int loader_dlclose(void *handle);

/* The handle of the CUDA driver, or NULL while the program has not loaded it. */
void *loader_driver(void);

bool loader_is_ours(const void *address);

#endif
