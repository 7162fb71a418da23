/* The driver's hooks do all the accounting. These add the name that the program used, and failures that never reach
 * the driver. */
#include "hooks/runtime.h"

#include <dlfcn.h>
#include <errno.h>

#include "census/census.h"
#include "common/hash.h"
#include "hooks/entry.h"
#include "hooks/hook.h"
#include "record/snapshot.h"
#include "system/code_file.h"
#include "system/side_stack.h"

enum { CUDA_RUNTIME_UNLOADING = 4, CUDA_RUNTIME_MISSING_SYMBOL = 302 };

/* Where a caller's call would have gone without us. Racing threads can mix two entries' halves, so `check` ties the
 * function to its key. */
struct route {
    void *_Atomic real;
    _Atomic uint64_t check;
};

enum { ROUTES = 1024 };
static struct route routes[ROUTES];
static _Atomic uint64_t unload_count;

void runtime_forget_callers(void) {
    unload_count++;
}

struct search {
    const char *symbol, *version;
    void *caller, *real;
};

static void find_aside(void *data) {
    struct search *search = data;
    struct code_file file;
    search->real = loader_next(search->symbol, search->version);
    if (!search->real && search->caller && code_file_find((uintptr_t)search->caller, &file))
        search->real = loader_symbol_in(file.name, search->symbol, search->version);
    /* A tail call leaves no trace of the file that made it. */
    if (!search->real)
        search->real = loader_symbol_anywhere(search->symbol, search->version);
}

void *runtime_route(const char *symbol, const char *version, void *caller) {
    uint64_t key = hash_mix(hash_mix(hash_mix(unload_count, (uintptr_t)symbol), (uintptr_t)version), (uintptr_t)caller);
    struct route *cached = &routes[key % ROUTES];
    void *real = atomic_load_explicit(&cached->real, memory_order_relaxed);
    if (real && (atomic_load_explicit(&cached->check, memory_order_relaxed) ^ (uintptr_t)real) == key)
        return real;
    int saved_errno = errno;
    struct search search = {symbol, version, caller};
    side_stack_call(find_aside, &search);
    real = search.real;
    cached->real = real;
    cached->check = key ^ (uintptr_t)real;
    errno = saved_errno;
    return real;
}

static void *find_any(struct entry *entry) {
    return runtime_route(entry->symbol, NULL, NULL);
}

static void log_failure(const char *name, const void *base, uint64_t bytes, int result) {
    int saved_errno = errno;
    hook_thread.in_driver_hook = true;
    hook_start();
    struct origin origin = {name, NULL, base, bytes ? CUDASPY_KIND_LINEAR : CUDASPY_KIND_NONE,
                            (uint8_t)driver_current_device()};
    snapshot_failure(&origin,
                     (struct cudaspy_failure){.result = (uint64_t)result, .cause = CUDASPY_BY_RUNTIME, .bytes = bytes});
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        census_refused();
    hook_thread.in_driver_hook = false;
    errno = saved_errno;
}

/* `reports` says whether an error that the driver's hooks did not log is a failure to get memory. */
#define FUNCTION(attributes, function, found, name, parameters, arguments, bytes, reports)                 \
    attributes int function parameters {                                                                   \
        int(*real) parameters = (int(*) parameters)(found);                                                \
        if (!real)                                                                                         \
            return CUDA_RUNTIME_MISSING_SYMBOL;                                                            \
        if (hook_thread.via || hook_thread.in_driver_hook || record_is_interrupted())                      \
            return real arguments;                                                                         \
        hook_thread.via = #name;                                                                           \
        hook_thread.via_bytes = (bytes);                                                                   \
        unsigned failures = snapshot_failures;                                                             \
        int result = real arguments;                                                                       \
        hook_thread.via = NULL;                                                                            \
        hook_thread.via_bytes = 0;                                                                         \
        if (result != 0 && result != CUDA_RUNTIME_UNLOADING && (reports) && snapshot_failures == failures) \
            log_failure(#name, __builtin_frame_address(0), (bytes), result);                               \
        return result;                                                                                     \
    }

/* The runtime's symbols carry its soname as their version. An export for each version has the loader tell us which
 * runtime a caller was linked with; one linked with a version that is not here goes straight to its own. */
#define EXPORT(tag, at, version, wanted, name, ...)                                                            \
    FUNCTION(EXPORTED, export_##tag##_##name, runtime_route(#name, wanted, __builtin_return_address(0)), name, \
             __VA_ARGS__)                                                                                      \
    __asm__(".symver export_" #tag "_" #name ", " #name at version);

#define DEFINE(name, ...)                                                        \
    static struct entry entry_##name;                                            \
    EXPORT(any, "@@", "CUDASPY", NULL, name, __VA_ARGS__)                        \
    EXPORT(11, "@", "libcudart.so.11.0", "libcudart.so.11.0", name, __VA_ARGS__) \
    EXPORT(12, "@", "libcudart.so.12", "libcudart.so.12", name, __VA_ARGS__)     \
    EXPORT(13, "@", "libcudart.so.13", "libcudart.so.13", name, __VA_ARGS__)     \
    FUNCTION(static, first_##name, entry_##name.reals[0], name, __VA_ARGS__)     \
    FUNCTION(static, second_##name, entry_##name.reals[1], name, __VA_ARGS__)    \
    FUNCTION(static, third_##name, entry_##name.reals[2], name, __VA_ARGS__)     \
    static struct entry entry_##name = {                                         \
        #name, #name, 0, find_any, {(void *)first_##name, (void *)second_##name, (void *)third_##name}};

DEFINE(cudaMalloc, (void **out, size_t bytes), (out, bytes), bytes, true)
DEFINE(cudaMemGetInfo, (size_t * free_bytes, size_t *total_bytes), (free_bytes, total_bytes), 0, true)
DEFINE(cudaFree, (void *address), (address), 0, result == CUDA_ERROR_OUT_OF_MEMORY)

struct entry *const runtime_entries[] = {&entry_cudaMalloc, &entry_cudaMemGetInfo, &entry_cudaFree, NULL};
