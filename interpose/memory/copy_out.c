#include "memory/copy_out.h"

#include "memory/chunks.h"
#include "record/record.h"
#include "system/side_stack.h"

/* The source assumes this many. Each waits for one load at a time, which sets the pace. */
enum { THREADS = 1024 };
enum { TIMED_ROUNDS = 4, TIMED_COPIES_LEAST = 8 };
enum way { BY_KERNEL, BY_ENGINE, WAY_COUNT };

static const char source[] = ".version 6.0\n.target sm_50\n.address_size 64\n"
                             ".visible .entry cudaspy_swap_out(.param .u64 to, .param .u64 from, .param .u64 bytes) {\n"
                             "  .reg .b64 %to, %from, %bytes, %offset, %address;\n"
                             "  .reg .b32 %thread, %word<4>;\n"
                             "  .reg .pred %more;\n"
                             "  ld.param.u64 %to, [to];\n"
                             "  ld.param.u64 %from, [from];\n"
                             "  ld.param.u64 %bytes, [bytes];\n"
                             "  mov.u32 %thread, %tid.x;\n"
                             "  mul.wide.u32 %offset, %thread, 16;\n"
                             "next:\n"
                             "  .pragma \"nounroll\";\n"
                             "  add.u64 %address, %from, %offset;\n"
                             "  ld.global.v4.u32 {%word0, %word1, %word2, %word3}, [%address];\n"
                             "  add.u64 %address, %to, %offset;\n"
                             "  st.global.v4.u32 [%address], {%word0, %word1, %word2, %word3};\n"
                             "  add.u64 %offset, %offset, 16384;\n"
                             "  setp.lt.u64 %more, %offset, %bytes;\n"
                             "  @%more bra next;\n"
                             "  ret;\n"
                             "}\n";

struct kernel {
    uint64_t context;
    CUfunction function;
};

struct timings {
    unsigned rounds;
    uint64_t best_us; /* for one copy */
};

static UNDER_LOCK struct table kernels;
static UNDER_LOCK struct timings timings[WAY_COUNT];
static UNDER_LOCK enum way way;

static void load(void *data) {
    struct kernel *kernel = data;
    CUmodule module;
    if (driver.context_push((CUcontext)kernel->context) != CUDA_SUCCESS)
        return;
    if (driver.module_load(&module, source) != CUDA_SUCCESS ||
        driver.module_function(&kernel->function, module, "cudaspy_swap_out") != CUDA_SUCCESS)
        kernel->function = NULL;
    driver.context_pop(&(CUcontext){NULL});
}

void copy_out_context_opened(CUcontext context) {
    struct kernel loaded = {(uint64_t)context};
    CUstreamCaptureMode mode = driver_relax();
    side_stack_call(load, &loaded);
    driver_restore(mode);
    chunks_lock();
    struct kernel *kernel = loaded.function ? TABLE_INSERT(&kernels, struct kernel, loaded.context) : NULL;
    if (kernel)
        *kernel = loaded;
    chunks_unlock();
}

void copy_out_context_closing(CUcontext context) {
    struct kernel *kernel = TABLE_FIND(&kernels, struct kernel, (uint64_t)context);
    if (kernel)
        TABLE_REMOVE(&kernels, kernel);
}

CUresult copy_out_queue(CUcontext context, CUdeviceptr to, CUdeviceptr from, CUstream stream) {
    const struct kernel *kernel = TABLE_FIND(&kernels, struct kernel, (uint64_t)context);
    uint64_t bytes = CHUNK_BYTES;
    void *values[] = {&to, &from, &bytes};
    /* A launch can need memory, which may be what this copy is to free. */
    if (kernel && way == BY_KERNEL &&
        driver.launch(kernel->function, 1, 1, 1, THREADS, 1, 1, 0, stream, values, NULL) == CUDA_SUCCESS)
        return CUDA_SUCCESS;
    return driver.copy(to, from, bytes, stream);
}

void copy_out_round_ended(uint64_t copies, uint64_t elapsed_us) {
    if (timings[BY_ENGINE].rounds == TIMED_ROUNDS || copies < TIMED_COPIES_LEAST)
        return;
    struct timings *own = &timings[way];
    own->best_us = min_of(elapsed_us / copies, own->rounds ? own->best_us : UINT64_MAX);
    own->rounds++;
    if (timings[BY_ENGINE].rounds == TIMED_ROUNDS)
        way = timings[BY_KERNEL].best_us < timings[BY_ENGINE].best_us ? BY_KERNEL : BY_ENGINE;
    else
        way = way == BY_KERNEL ? BY_ENGINE : BY_KERNEL;
}
