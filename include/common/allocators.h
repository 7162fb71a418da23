/* The allocators that take blocks from the driver and hand them on: their names, and what each does when memory is
 * short. An adapter in interpose/hooks reports an allocator's tensors or labels; all else reads its row here. */
#ifndef COMMON_ALLOCATORS_H
#define COMMON_ALLOCATORS_H

#include <stdbool.h>

#include "cudaspy/format.h"

enum allocator_trait {
    /* When the driver refuses it, it gives back its idle segments and asks again. */
    ALLOCATOR_RELEASES_IDLE = 1 << 0,
    /* When the driver refuses it, it asks for less. */
    ALLOCATOR_ASKS_FOR_LESS = 1 << 1,
    /* Unless told otherwise, it takes most of the card as it starts. */
    ALLOCATOR_PREALLOCATES = 1 << 2,
    /* Its library also allocates outside the pool, so only the driver calls that its adapter marks are segments. */
    ALLOCATOR_MARKS_SEGMENTS = 1 << 3,
    /* It reads free memory for the text of its errors, and sizes nothing by that. */
    ALLOCATOR_READS_FOR_ERRORS = 1 << 4,
    /* It reports the size of its own cache, in CACHE records. */
    ALLOCATOR_COUNTS_CACHE = 1 << 5,
    /* It keeps pools for CUDA graphs, whose idle segments it cannot give back. */
    ALLOCATOR_HAS_GRAPH_POOLS = 1 << 6,
    /* Each of its blocks is one of the driver's, so its adapter only adds labels. */
    ALLOCATOR_HAS_NO_POOL = 1 << 7,
};

struct allocator {
    const char *name;
    const char *block_noun, *pool_noun; /* as its users say them */
    const char *path_parts;             /* of its libraries, separated by spaces */
    unsigned traits;
    const char *function_prefixes; /* for one that may be linked statically, or NULL */
};

static const struct allocator allocators[CUDASPY_ALLOCATOR_COUNT] = {
    [CUDASPY_NO_ALLOCATOR] = {.name = "", .block_noun = "block", .pool_noun = "pool", .path_parts = ""},
    [CUDASPY_PYTORCH] = {.name = "PyTorch",
                         .block_noun = "tensor",
                         .pool_noun = "cache",
                         .path_parts = "/libc10_cuda",
                         .traits = ALLOCATOR_RELEASES_IDLE | ALLOCATOR_READS_FOR_ERRORS | ALLOCATOR_COUNTS_CACHE |
                                   ALLOCATOR_HAS_GRAPH_POOLS},
    [CUDASPY_CUPY] = {.name = "CuPy",
                      .block_noun = "array",
                      .pool_noun = "pool",
                      .path_parts = "/cupy/cuda/memory",
                      .traits = ALLOCATOR_RELEASES_IDLE | ALLOCATOR_MARKS_SEGMENTS},
    [CUDASPY_XLA] = {.name = "XLA",
                     .block_noun = "array",
                     .pool_noun = "pool",
                     .path_parts = "/xla_cuda /jaxlib/",
                     .traits = ALLOCATOR_ASKS_FOR_LESS | ALLOCATOR_PREALLOCATES},
    [CUDASPY_TENSORFLOW] = {.name = "TensorFlow",
                            .block_noun = "tensor",
                            .pool_noun = "pool",
                            .path_parts = "/libtensorflow /_pywrap_tensorflow",
                            .traits = ALLOCATOR_ASKS_FOR_LESS | ALLOCATOR_PREALLOCATES | ALLOCATOR_MARKS_SEGMENTS},
    [CUDASPY_GGML] = {.name = "ggml",
                      .block_noun = "buffer",
                      .pool_noun = "pool",
                      .path_parts = "/libggml /libllama. /libmtmd",
                      .traits = ALLOCATOR_HAS_NO_POOL,
                      .function_prefixes = "ggml_"},
    [CUDASPY_KOKKOS] = {.name = "Kokkos",
                        .block_noun = "View",
                        .pool_noun = "pool",
                        .path_parts = "/libkokkoscore /libtrilinos_kokkoscore",
                        .traits = ALLOCATOR_HAS_NO_POOL,
                        .function_prefixes = "Kokkos::"},
};

static inline bool allocator_is(enum cudaspy_allocator_id id, enum allocator_trait trait) {
    return allocators[id].traits & trait;
}

#define EACH_ALLOCATOR(id) \
    for (enum cudaspy_allocator_id id = CUDASPY_NO_ALLOCATOR + 1; id < CUDASPY_ALLOCATOR_COUNT; id++)

#endif
