/* From addresses in modules to functions, files and lines. Shared by all the processes of a run. */
#ifndef SYMBOLS_SYMBOLS_H
#define SYMBOLS_SYMBOLS_H

#include <uthash.h>

#include "base/text.h"
#include "common/allocators.h"

/* Whose code it is, from most to least likely to be where a fix goes. */
enum role { ROLE_USER, ROLE_PACKAGE, ROLE_FRAMEWORK, ROLE_SYSTEM };

/* A library that takes memory on its callers' behalf. */
enum owner { OWNER_NONE, OWNER_CUDA_LIBRARY, OWNER_ALLOCATOR };

/* One call into a framework. Whatever repeats inside it, layers or parameters, is not the program's loop. */
enum activity {
    ACTIVITY_NONE,
    ACTIVITY_LOADING, /* building, reading or moving a model */
    ACTIVITY_FORWARD,
    ACTIVITY_BACKWARD,
    ACTIVITY_OPTIMIZER,
    ACTIVITY_CALLBACK, /* of a frame only: the optimizer calls the program back, so what follows is the program's */
};

enum frame_trait {
    TRAIT_RUNTIME_CALL = 1 << 0, /* cudaMalloc and its kin */
    TRAIT_CUDA_RUNTIME = 1 << 1,
    TRAIT_LAUNCH_STUB = 1 << 2, /* its caller has the kernel's name, and is nvcc's too */
    /* These only choose a site. */
    TRAIT_ALLOCATOR_NAME = 1 << 3,
    TRAIT_CONSTRUCTOR = 1 << 4,
    TRAIT_THIN = 1 << 5,
    /* These come from frameworks' own functions. */
    TRAIT_ATTENTION = 1 << 6,
    TRAIT_EAGER_ATTENTION = 1 << 7,
    TRAIT_LOSS = 1 << 8,
    TRAIT_KV_CACHE = 1 << 9,
    TRAIT_GENERATES = 1 << 10,
    TRAIT_CHECKPOINTED = 1 << 11,
    TRAIT_OPTIMIZER_STATE = 1 << 12,
    TRAIT_ADAM = 1 << 13,
    TRAIT_READS_CHECKPOINT = 1 << 14,
    TRAIT_GATHERS_PREDICTIONS = 1 << 15,
    TRAIT_TRANSFORMERS = 1 << 16,
    TRAIT_TORCH_BINDING = 1 << 17, /* native code of PyTorch's Python module */
    TRAIT_CONVOLUTION = 1 << 18,   /* it may take a workspace, and tries a smaller one if refused */
    TRAIT_COMPILES = 1 << 19,      /* a compiler, which may run kernels to time them */
    TRAIT_VECTORISED = 1 << 24,    /* inside jax.vmap */
    TRAIT_ONE_OPERATION = 1 << 25, /* one of JAX's own functions, as against one that the program has compiled */
};

enum purpose_trait {
    /* A model has one or two such buffers, so many of them are a leak, and a larger one is no leak. */
    PURPOSE_HAS_FEW_BUFFERS = 1 << 0,
    /* Its size follows from the model and its settings, never from the free memory. */
    PURPOSE_SIZED_BY_MODEL = 1 << 1,
    /* The user changes it through the library's flags, so advice about the code that allocates it is no use. */
    PURPOSE_SET_BY_FLAGS = 1 << 2,
};

/* What a library with no pool allocates for beneath one of its functions. It names the site and the ledger's row. */
struct purpose {
    const char *function_prefixes;
    enum cudaspy_role role;
    unsigned traits;
    const char *site_label;
    const char *topic;     /* NULL if the role is enough */
    const char *item_noun; /* what a buffer's label counts, or NULL */
};

struct module;

struct frame {
    const char *function, *file; /* NULL where unknown */
    unsigned line;
    const struct module *module; /* NULL for Python, and for code that belongs to no file */
    uint64_t offset;
    bool is_python;
    /* Set by roles_assign. */
    uint8_t role, owner, allocator, activity;
    unsigned traits;
    const char *owner_name;
    const struct purpose *purpose; /* or NULL */
};

/* One return address. Inlined calls give it several frames, innermost first. */
struct location {
    uint64_t offset;
    ARRAY(struct frame) frames;
    uint64_t function_bytes;
    UT_hash_handle hh;
};

struct module {
    const char *identity, *raw_path, *path, *name, *build_id;
    uint64_t file_bytes, modified_ns;
    const char *problem; /* why its file could not be used, to follow its name */
    struct location *locations;
    ARRAY(struct location *) unresolved;
    UT_hash_handle hh;
};

struct symbols {
    struct module *modules;
};

struct module *symbols_module(struct symbols *symbols, const struct cudaspy_module *record);

/* Has no frames until symbols_resolve. `module` may be NULL. */
struct location *symbols_location(struct module *module, uint64_t offset);

struct location *symbols_source_location(const struct cudaspy_source_frame *record);

/* Reads each module's file once, for all the addresses asked for so far. */
void symbols_resolve(struct symbols *symbols);

/* Everything resolved, as text, and back. A module is not looked for unless an address is new. */
const char *symbols_export(const struct symbols *symbols);
void symbols_import(struct symbols *symbols, const char *text);

void symbols_release(struct symbols *symbols);

/* "solve (main.cu:41)", "solve (app+0x1a2b)" or "app+0x1a2b". */
const char *frame_label(const struct frame *frame);

#endif
