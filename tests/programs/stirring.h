/* Buffers whose contents are known, and kernels that change them through pointers which they find in memory. Buffers
 * come from the allocator that $ALLOCATOR names: `cached` or `expandable`, as in PyTorch, or otherwise cuMemAlloc. */
#ifndef PROGRAMS_STIRRING_H
#define PROGRAMS_STIRRING_H

#include <dlfcn.h>

#include "../sim/census.h"
#include "../sim/kernels.h"
#include "program.h"

enum { WORDS_MAX = 256, JOBS_MAX = 4096, TRIES_MAX = 200 };
#define HANDLE_BYTES (20 * MIB)

/* An injected failure is passed on as an ordinary shortage, and the call can then be made again. */
#define PERSIST(call)                                                                         \
    __extension__({                                                                           \
        CUresult answer = (call);                                                             \
        for (int tries = 0; answer == CUDA_ERROR_OUT_OF_MEMORY && tries < TRIES_MAX; tries++) \
            answer = (call);                                                                  \
        must_succeed(answer, #call);                                                          \
    })

static const char stirring_source[] =
    ".version 7.0\n.target sm_70\n.address_size 64\n"
    ".visible .entry stir(.param .u64 job, .param .u64 named) {\n"
    "  .reg .b64 %job, %target, %source, %count, %factor, %salt, %word, %other; .reg .pred %has_source, %more;\n"
    "  ld.param.u64 %job, [job]; ld.global.u64 %target, [%job]; ld.global.u64 %source, [%job+8];\n"
    "  ld.global.u64 %count, [%job+16]; ld.global.u64 %factor, [%job+24]; ld.global.u64 %salt, [%job+32];\n"
    "  setp.ne.u64 %has_source, %source, 0;\n"
    "next:\n"
    "  ld.global.u64 %word, [%target]; mov.u64 %other, 0; @%has_source ld.global.u64 %other, [%source];\n"
    "  mad.lo.u64 %word, %word, %factor, %other; add.u64 %word, %word, %salt; st.global.u64 [%target], %word;\n"
    "  add.u64 %target, %target, 1048576; add.u64 %source, %source, 1048576; sub.u64 %count, %count, 1;\n"
    "  setp.ne.u64 %more, %count, 0; @%more bra next; ret; }\n"
    ".visible .entry await(.param .u64 flag) {\n"
    "  .reg .b64 %flag, %word; .reg .pred %waits; ld.param.u64 %flag, [flag];\n"
    "again:\n"
    "  ld.volatile.global.u64 %word, [%flag]; setp.eq.u64 %waits, %word, 0; @%waits bra again; ret; }\n";

static CUcontext context;
static CUfunction stir_kernel, await_kernel;
static enum { PLAIN, CACHED, EXPANDABLE } allocator;
static CUresult (*torch_allocate)(CUdeviceptr *, size_t);
static CUresult (*torch_create)(CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *);
static void (*torch_report)(CUdeviceptr, int64_t);

static inline void start_stirring(void) {
    CUmodule module;
    context = use_device(0);
    MUST(cuModuleLoadData(&module, stirring_source));
    MUST(cuModuleGetFunction(&stir_kernel, module, "stir"));
    MUST(cuModuleGetFunction(&await_kernel, module, "await"));
    const char *name = getenv("ALLOCATOR");
    if (!name || strcmp(name, "plain") == 0)
        return;
    allocator = strcmp(name, "cached") == 0 ? CACHED : EXPANDABLE;
    void *library = dlopen("./libc10_cuda.so", RTLD_NOW);
    EXPECT(library);
    torch_allocate = (CUresult(*)(CUdeviceptr *, size_t))dlsym(library, "torch_allocate");
    torch_create = (__typeof__(torch_create))dlsym(library, "torch_create");
    torch_report = (void (*)(CUdeviceptr, int64_t))dlsym(library, "torch_report");
}

struct worker {
    CUstream stream;
    struct stir_job *jobs; /* pinned */
    uint64_t *words;       /* likewise */
    size_t job_count;
    uint64_t seed;
};

static inline struct worker start_worker(uint64_t seed) {
    struct worker worker = {.seed = seed};
    MUST(cuCtxSetCurrent(context));
    PERSIST(cuStreamCreate(&worker.stream, CU_STREAM_NON_BLOCKING));
    MUST(cuMemAllocHost((void **)&worker.jobs, JOBS_MAX * sizeof *worker.jobs));
    MUST(cuMemAllocHost((void **)&worker.words, WORDS_MAX * sizeof *worker.words));
    return worker;
}

struct buffer {
    CUdeviceptr segment, address;
    size_t segment_bytes, count;
    bool is_freed;
    CUmemGenericAllocationHandle handles[WORDS_MAX * MIB / HANDLE_BYTES + 1];
    uint64_t words[WORDS_MAX]; /* what each stride must begin with */
};

static inline void open_segment(struct buffer *buffer, size_t bytes) {
    CUmemAllocationProp properties = on_device(0);
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    buffer->segment_bytes = allocator == EXPANDABLE ? round_up(bytes, HANDLE_BYTES) : bytes;
    if (allocator != EXPANDABLE) {
        PERSIST((allocator == CACHED ? torch_allocate : cuMemAlloc)(&buffer->segment, bytes));
        return;
    }
    PERSIST(cuMemAddressReserve(&buffer->segment, buffer->segment_bytes, 0, 0, 0));
    for (size_t index = 0; index < buffer->segment_bytes / HANDLE_BYTES; index++) {
        PERSIST(torch_create(&buffer->handles[index], HANDLE_BYTES, &properties));
        PERSIST(cuMemMap(buffer->segment + index * HANDLE_BYTES, HANDLE_BYTES, 0, buffer->handles[index], 0));
    }
    PERSIST(cuMemSetAccess(buffer->segment, buffer->segment_bytes, &access, 1));
}

static inline void close_segment(struct worker *worker, struct buffer *buffer) {
    if (allocator != EXPANDABLE) {
        MUST(cuMemFree(buffer->segment));
        return;
    }
    PERSIST(cuStreamSynchronize(worker->stream));
    for (size_t index = 0; index < buffer->segment_bytes / HANDLE_BYTES; index++) {
        PERSIST(cuMemUnmap(buffer->segment + index * HANDLE_BYTES, HANDLE_BYTES));
        MUST(cuMemRelease(buffer->handles[index]));
    }
    cuMemAddressFree(buffer->segment, buffer->segment_bytes);
}

static inline void apply(const struct stir_job *job, struct buffer *target, const struct buffer *source) {
    for (size_t index = 0; index < job->count; index++)
        target->words[index] = stir_word(job, target->words[index], source ? source->words[index] : 0);
}

/* Launches it without noting its effect. With a factor of 0 the old contents do not matter. */
static inline const struct stir_job *launch_stir(struct worker *worker, const struct buffer *target,
                                                 const struct buffer *source, CUdeviceptr named, uint64_t factor) {
    EXPECT(worker->job_count < JOBS_MAX);
    struct stir_job *job = &worker->jobs[worker->job_count++];
    *job = (struct stir_job){target->address, source ? source->address : 0,
                             source ? min_of(target->count, source->count) : target->count, factor,
                             next_random(&worker->seed)};
    PERSIST(cuLaunchKernel(stir_kernel, 1, 1, 1, 1, 1, 1, 0, worker->stream, (void *[]){&job, &named}, NULL));
    return job;
}

static inline void stir(struct worker *worker, struct buffer *target, const struct buffer *source, CUdeviceptr named) {
    apply(launch_stir(worker, target, source, named, 3), target, source);
}

static inline void make_tensor(struct worker *worker, struct buffer *buffer, size_t first, size_t count) {
    buffer->address = buffer->segment + first * MIB;
    buffer->count = count;
    buffer->is_freed = false;
    if (allocator != PLAIN)
        torch_report(buffer->address, (int64_t)(count * MIB));
    apply(launch_stir(worker, buffer, NULL, 0, 0), buffer, NULL);
}

/* As PyTorch does, it does not wait for the work that is pending on the tensor. */
static inline void free_tensor(struct buffer *buffer) {
    if (allocator != PLAIN && !buffer->is_freed)
        torch_report(buffer->address, -(int64_t)(buffer->count * MIB));
    buffer->is_freed = true;
}

static inline void open_buffer(struct worker *worker, struct buffer *buffer, size_t mebibytes) {
    open_segment(buffer, mebibytes * MIB);
    make_tensor(worker, buffer, 0, mebibytes);
}

static inline void verify(struct worker *worker, const struct buffer *buffer) {
    for (size_t index = 0; index < buffer->count; index++)
        PERSIST(
            cuMemcpyDtoHAsync(&worker->words[index], buffer->address + index * MIB, sizeof(uint64_t), worker->stream));
    PERSIST(cuStreamSynchronize(worker->stream));
    EXPECT(memcmp(worker->words, buffer->words, buffer->count * sizeof(uint64_t)) == 0);
}

static inline void close_buffer(struct worker *worker, struct buffer *buffer) {
    verify(worker, buffer);
    free_tensor(buffer);
    close_segment(worker, buffer);
}

/* Zeroed on a real driver. */
static inline struct sim_census census(void) {
    struct sim_census (*read)(void) = (struct sim_census(*)(void))dlsym(RTLD_DEFAULT, "sim_census");
    return read ? read() : (struct sim_census){0};
}

#endif
