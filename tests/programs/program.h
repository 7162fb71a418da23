/* For the test programs, which use the driver API so that they run on the simulated driver and on a GPU alike. */
#ifndef PROGRAMS_PROGRAM_H
#define PROGRAMS_PROGRAM_H

#include <cuda.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/units.h"

/* A function that must appear in stacks as itself. */
#ifdef __clang__
#define SITE __attribute__((noinline, disable_tail_calls)) static
#else
#define SITE __attribute__((noipa, optimize("no-optimize-sibling-calls"))) static
#endif

static inline void must_succeed(CUresult result, const char *call) {
    if (result != CUDA_SUCCESS) {
        fprintf(stderr, "%s: error %d\n", call, (int)result);
        exit(1);
    }
}

#define MUST(call) must_succeed((call), #call)
#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: not so: %s\n", __LINE__, #condition), exit(3)))
/* A macro, so that the line that uses it is the site. */
#define TAKE(bytes)                      \
    __extension__({                      \
        CUdeviceptr taken;               \
        MUST(cuMemAlloc(&taken, bytes)); \
        taken;                           \
    })

static inline CUcontext use_device(int device) {
    CUcontext context;
    MUST(cuInit(0));
    MUST(cuDevicePrimaryCtxRetain(&context, device));
    MUST(cuCtxSetCurrent(context));
    return context;
}

static inline size_t free_memory(void) {
    size_t free_bytes, total_bytes;
    MUST(cuMemGetInfo(&free_bytes, &total_bytes));
    return free_bytes;
}

static inline size_t card_size(void) {
    size_t bytes;
    MUST(cuDeviceTotalMem(&bytes, 0));
    return bytes;
}

static inline size_t whole_pages(size_t bytes) {
    return bytes / GPU_PAGE_BYTES * GPU_PAGE_BYTES;
}

static inline CUmemAllocationProp on_device(int device) {
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
}

/* `idle` does nothing, `touch` stores through its argument, and `deep_stack` has 64 KiB of local memory. */
static inline CUfunction load_kernel(const char *name) {
    static const char source[] =
        ".version 7.0\n.target sm_50\n.address_size 64\n"
        ".visible .entry idle(.param .u64 out) { ret; }\n"
        ".visible .entry touch(.param .u64 out) {\n"
        "  .reg .b64 %a; ld.param.u64 %a, [out]; st.global.u64 [%a], %a; ret; }\n"
        ".visible .entry deep_stack(.param .u64 out) {\n"
        "  .local .align 8 .b8 scratch[65536];\n"
        "  .reg .b64 %a, %b, %c; .reg .b32 %t;\n"
        "  mov.u32 %t, %tid.x; mul.wide.u32 %b, %t, 8; mov.u64 %c, scratch; add.u64 %b, %b, %c;\n"
        "  ld.param.u64 %a, [out]; st.local.u64 [%b], %a; ld.local.u64 %c, [%c];\n"
        "  st.global.u64 [%a], %c; ret; }\n";
    CUmodule module;
    CUfunction kernel;
    MUST(cuModuleLoadData(&module, source));
    MUST(cuModuleGetFunction(&kernel, module, name));
    return kernel;
}

#define LAUNCH(kernel, stream, pointer) \
    cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&(CUdeviceptr){pointer}}, NULL)

static inline uint64_t next_random(uint64_t *state) {
    uint64_t mixed = *state += 0x9e3779b97f4a7c15U;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebU;
    return mixed ^ mixed >> 31;
}

/* A program is a table of these, chosen by its first argument. */
struct mode {
    const char *name;
    void (*run)(void);
};

static char **mode_arguments;

/* The nth argument after the mode's name, as a size or a number. */
static inline uint64_t argument(int index, uint64_t otherwise) {
    for (int at = 0; at <= index; at++)
        if (!mode_arguments[at])
            return otherwise;
    EXPECT(size_parse(mode_arguments[index], &otherwise));
    return otherwise;
}

static inline int run_mode(const struct mode *modes, size_t count, char **arguments) {
    for (size_t index = 0; arguments[1] && index < count; index++)
        if (strcmp(arguments[1], modes[index].name) == 0) {
            mode_arguments = arguments + 2;
            modes[index].run();
            return 0;
        }
    fprintf(stderr, "%s: no such mode\n", arguments[0]);
    return 2;
}

#define MODE(function) \
    { #function, function }
#define MAIN(...)                                           \
    int main(int count, char **arguments) {                 \
        static const struct mode modes[] = {__VA_ARGS__};   \
        (void)count;                                        \
        return run_mode(modes, COUNT_OF(modes), arguments); \
    }

#endif
