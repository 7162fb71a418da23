#include "fallback/caller.h"

#include <stdlib.h>

#include "common/units.h"
#include "stack/stack.h"
#include "system/code_file.h"
#include "system/loader.h"

enum { FRAMES_EXAMINED = 16, NEAR_FRAMES = 3, REMEMBERED_MAX = 4096 };

struct known_caller {
    const char *path_part;   /* of the first frame */
    const char *unless_near; /* a file that must not be among the first NEAR_FRAMES */
    struct caller caller;
    unsigned least_frames;      /* in that first file, among the first FRAMES_EXAMINED */
    bool only_for_linear_calls; /* cuMemAlloc, and not cuMemCreate */
};

#define ASKS_FOR_LESS(name) .caller.refusal = name " asks for less when it is refused"

static const struct known_caller known_callers[] = {
    {"libc10_cuda", .caller = {.retries = 1, .carves_tensors = true}},
    /* CuPy's pool is several calls deep; its uncached allocator, which does not retry, is not. */
    {"cupy/cuda/memory", .least_frames = 6, .caller.retries = 2},
    /* ggml's pool of temporaries retries. Its buffers, which libggml-base asks for, do not. */
    {"libggml-cuda", .unless_near = "libggml-base", .only_for_linear_calls = true, .caller.retries = 1},
    {"libnccl", .caller = {.refusal = "NCCL probes with its allocations and shares them between processes",
                           .inspects_backing = true}},
    {"xla_cuda", ASKS_FOR_LESS("XLA")},
    {"libtensorflow", ASKS_FOR_LESS("TensorFlow")},
    {"libonnxruntime", ASKS_FOR_LESS("ONNX Runtime")},
    {"librmm", ASKS_FOR_LESS("RMM")},
    {"/rmm/", ASKS_FOR_LESS("RMM")},
    {"libcudf", ASKS_FOR_LESS("RMM")},
};

/* Not dladdr, which waits for any dlopen in progress and reads the file's whole symbol table. */
static const char *path_of(const struct stack *stack, size_t index) {
    struct code_file file;
    return code_file_of_frame(stack->native[index].return_address, &file) ? file.name : "";
}

static bool only_forwards(const struct stack *stack, size_t index) {
    const char *path = path_of(stack, index);
    return loader_is_ours((void *)stack->native[index].return_address) || strstr(path, "libcudart") ||
           strstr(path, "cupy_backends");
}

static unsigned count_frames(const struct stack *stack, size_t first, size_t count, const char *path_part) {
    unsigned frames = 0;
    for (size_t index = first; index < min_of(first + count, stack->native_depth); index++)
        frames += strstr(path_of(stack, index), path_part) != NULL;
    return frames;
}

static bool matches(const struct known_caller *known, const struct stack *stack, size_t first, unsigned kind) {
    if (known->only_for_linear_calls && kind != CUDASPY_KIND_LINEAR)
        return false;
    if (count_frames(stack, first, 1, known->path_part) == 0)
        return false;
    if (known->unless_near && count_frames(stack, first, NEAR_FRAMES, known->unless_near) > 0)
        return false;
    return count_frames(stack, first, FRAMES_EXAMINED, known->path_part) >= known->least_frames;
}

/* torch.compile warms a graph up in a private pool, and PyTorch frees no cache while it allocates for one. */
static bool is_in_compiled_graph(const struct stack *stack) {
    struct python_source *source = pages_take(sizeof *source);
    bool found = false;
    for (size_t index = 0; source && !found && index < stack->python_depth; index++) {
        python_describe(&stack->python[index], source);
        found = strstr(source->file, "_inductor/cudagraph_trees.py") != NULL;
    }
    if (source)
        munmap(source, sizeof *source);
    return found;
}

static bool pytorch_is_uncached(void) {
    const char *setting = getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
    return setting && strcmp(setting, "1") == 0;
}

static struct caller read_stack(const struct stack *stack, unsigned kind) {
    size_t first = 0;
    while (first < stack->native_depth && only_forwards(stack, first))
        first++;
    struct caller caller = {0};
    for (size_t index = 0; index < COUNT_OF(known_callers); index++)
        if (matches(&known_callers[index], stack, first, kind))
            caller = known_callers[index].caller;
    if (caller.carves_tensors && pytorch_is_uncached())
        return (struct caller){0};
    if (caller.carves_tensors && is_in_compiled_graph(stack))
        caller.retries = 0;
    return caller;
}

struct remembered {
    uint64_t hash;
    struct caller caller;
};

static UNDER_LOCK struct table remembered;

static bool recall(uint64_t hash, struct caller *caller) {
    record_lock();
    const struct remembered *entry = TABLE_FIND(&remembered, struct remembered, hash);
    if (entry)
        *caller = entry->caller;
    record_unlock();
    return entry != NULL;
}

static void remember(uint64_t hash, struct caller caller) {
    record_lock();
    if (remembered.count >= REMEMBERED_MAX)
        TABLE_CLEAR(&remembered, struct remembered);
    struct remembered *entry = TABLE_INSERT(&remembered, struct remembered, hash);
    if (entry)
        entry->caller = caller;
    record_unlock();
}

struct caller caller_identify(const struct origin *origin) {
    struct caller caller = {0};
    uint64_t hash = origin_hash(origin, origin->stack_hash ? origin->stack_hash : stack_hash(origin->base, false));
    if (recall(hash, &caller))
        return caller;
    struct stack *stack = stack_capture(origin->base, false);
    if (!stack)
        return caller;
    caller = read_stack(stack, origin->kind);
    stack_release(stack);
    remember(hash, caller);
    return caller;
}
