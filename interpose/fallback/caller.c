#include "fallback/caller.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "common/units.h"
#include "stack/stack.h"
#include "system/loader.h"

enum { FRAMES_EXAMINED = 16 };

struct known_caller {
    const char *path_part;
    unsigned least_frames; /* of that file, among the first few, the very first included */
    struct caller caller;
};

static const struct known_caller known_callers[] = {
    {"libc10_cuda", 1, {1, NULL}},
    /* CuPy's pool is several calls deep; its uncached allocator, which does not retry, is not. */
    {"cupy/cuda/memory", 6, {2, NULL}},
    {"libnccl", 1, {0, "NCCL probes with its allocations and shares them between processes"}},
    {"xla_cuda", 1, {0, "XLA asks for less when it is refused"}},
    {"libtensorflow", 1, {0, "TensorFlow asks for less when it is refused"}},
};

static const char *path_of(const struct stack *stack, size_t index) {
    Dl_info info;
    void *address = (void *)stack->native[index].return_address;
    return dladdr(address, &info) && info.dli_fname ? info.dli_fname : "";
}

static bool only_forwards(const struct stack *stack, size_t index) {
    const char *path = path_of(stack, index);
    return loader_is_ours((void *)stack->native[index].return_address) || strstr(path, "libcudart") ||
           strstr(path, "cupy_backends");
}

struct caller caller_identify(const void *base) {
    struct caller caller = {0};
    struct stack *stack = stack_capture(base, false);
    if (!stack)
        return caller;
    size_t first = 0;
    while (first < stack->native_depth && only_forwards(stack, first))
        first++;
    for (const struct known_caller *known = known_callers; known < known_callers + COUNT_OF(known_callers); known++) {
        unsigned frames = 0;
        for (size_t at = first; at < min_of(first + FRAMES_EXAMINED, stack->native_depth) && (frames || at == first) &&
                                frames < known->least_frames;
             at++)
            frames += strstr(path_of(stack, at), known->path_part) != NULL;
        if (frames == known->least_frames)
            caller = known->caller;
    }
    stack_release(stack);
    if (caller.retries == 1 && getenv("PYTORCH_NO_CUDA_MEMORY_CACHING"))
        caller.retries = 0;
    return caller;
}
