/* Programs for swap to carry through. They work in what a neighbouring allocation, which swap cannot move, leaves. */
#include <pthread.h>

#include "common/proc.h"
#include "stirring.h"

enum { THREADS = 6, SLOTS = 5, DMA_BUF = 1 };

static CUmemGenericAllocationHandle ballast;

/* Leaves about this much beyond the reserve, which the tests set to 40 MiB. */
static void leave_room(size_t mebibytes) {
    CUmemAllocationProp properties = on_device(0);
    PERSIST(cuMemCreate(&ballast, whole_pages(free_memory()) - (mebibytes + 50) * MIB, &properties, 0));
}

static void expect_nothing_left(void) {
    void (*stop_failing)(void) = (void (*)(void))dlsym(RTLD_DEFAULT, "sim_stop_failing");
    if (stop_failing)
        stop_failing();
    MUST(cuMemRelease(ballast));
    /* What could not be freed during a capture or a failure goes with the next free. */
    MUST(cuMemFree(TAKE(4 * MIB)));
    struct sim_census held = census();
    EXPECT(held.handles == 0 && held.mappings == 0 && held.host_handle_bytes == 0 && held.device_bytes == 0);
    EXPECT(held.reservations == 0 || allocator == EXPANDABLE);
}

static size_t below(struct worker *worker, size_t limit) {
    return next_random(&worker->seed) % limit;
}

static void renew(struct worker *worker, struct buffer *buffer) {
    free_tensor(buffer);
    if (allocator == PLAIN || below(worker, 4) == 0) {
        close_segment(worker, buffer);
        open_segment(buffer, (3 + below(worker, 70)) * MIB);
    }
    size_t whole = buffer->segment_bytes / MIB, first = below(worker, whole);
    make_tensor(worker, buffer, first, 1 + below(worker, whole - first));
}

/* One word is filled, and another copied. */
struct patch {
    size_t filled, copied_to, copied_from;
};

static struct patch queue_patch(struct worker *worker, const struct buffer *target, const struct buffer *source) {
    struct patch patch = {.filled = below(worker, target->count)};
    patch.copied_to = below(worker, target->count);
    patch.copied_from = below(worker, source->count);
    PERSIST(cuMemsetD8Async(target->address + patch.filled * MIB, 0x5a, sizeof(uint64_t), worker->stream));
    PERSIST(cuMemcpyDtoDAsync(target->address + patch.copied_to * MIB, source->address + patch.copied_from * MIB,
                              sizeof(uint64_t), worker->stream));
    return patch;
}

static void apply_patch(struct patch patch, struct buffer *target, const struct buffer *source) {
    target->words[patch.filled] = 0x5a5a5a5a5a5a5a5a;
    target->words[patch.copied_to] = source->words[patch.copied_from];
}

static CUgraphExec end_capture(struct worker *worker) {
    CUgraph graph;
    CUgraphExec executable;
    MUST(cuStreamEndCapture(worker->stream, &graph));
    PERSIST(cuGraphInstantiateWithFlags(&executable, graph, 0));
    MUST(cuGraphDestroy(graph));
    return executable;
}

static void replay(struct worker *worker, struct buffer *target, struct buffer *source) {
    PERSIST(cuStreamBeginCapture(worker->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    const struct stir_job *job = launch_stir(worker, target, source, target->address, 5);
    struct patch patch = queue_patch(worker, target, source);
    CUgraphExec graph = end_capture(worker);
    for (int round = 0; round < 2; round++) {
        PERSIST(cuGraphLaunch(graph, worker->stream));
        apply(job, target, source);
        apply_patch(patch, target, source);
        stir(worker, source, NULL, source->address);
    }
    MUST(cuGraphExecDestroy(graph));
}

static void take_step(struct worker *worker, struct buffer *buffers) {
    size_t index = below(worker, SLOTS), choice = below(worker, 40);
    struct buffer *target = &buffers[index], *source = &buffers[(index + 1 + below(worker, SLOTS - 1)) % SLOTS];
    if (choice < 7)
        renew(worker, target);
    else if (choice < 11)
        apply_patch(queue_patch(worker, target, source), target, source);
    else if (choice < 13)
        verify(worker, target);
    else if (choice < 14)
        replay(worker, target, source);
    else if (choice < 17) /* It stays in use, as through a stale pointer. */
        free_tensor(target);
    else /* It names a buffer at random, so most of what it touches is hidden. */
        stir(worker, target, source, buffers[below(worker, SLOTS)].address);
}

/* All the threads hold their buffers at once: on a busy machine they might fit one by one. */
static pthread_barrier_t together;

static void *churn(void *seed) {
    struct worker worker = start_worker((uintptr_t)seed);
    struct buffer buffers[SLOTS];
    for (size_t index = 0; index < SLOTS; index++)
        open_buffer(&worker, &buffers[index], 3 + below(&worker, 70));
    pthread_barrier_wait(&together);
    for (uint64_t step = argument(1, 100); step > 0; step--)
        take_step(&worker, buffers);
    pthread_barrier_wait(&together);
    for (size_t index = 0; index < SLOTS; index++)
        close_buffer(&worker, &buffers[index]);
    return NULL;
}

/* Takes a seed, and a number of steps for each thread. */
SITE void many_threads(void) {
    pthread_t threads[THREADS];
    start_stirring();
    leave_room(400);
    pthread_barrier_init(&together, NULL, THREADS);
    for (size_t index = 0; index < THREADS; index++)
        pthread_create(&threads[index], NULL, churn, (void *)(argument(0, 1) * THREADS + index));
    for (size_t index = 0; index < THREADS; index++)
        pthread_join(threads[index], NULL);
    expect_nothing_left();
}

static struct worker worker;
static struct buffer buffers[20];

static void open_buffers(size_t room_mebibytes, size_t count) {
    start_stirring();
    worker = start_worker(1);
    leave_room(room_mebibytes);
    for (size_t index = 0; index < count; index++)
        open_buffer(&worker, &buffers[index], 40);
}

static void use_in_turn(size_t count, uint64_t rounds) {
    for (size_t index = 0; index < count * rounds; index++)
        stir(&worker, &buffers[index % count], NULL, buffers[index % count].address);
}

/* A tensor that is used twice running is always brought in. */
static void use_repeatedly(struct buffer *buffer) {
    for (size_t use = 0; use < 2; use++)
        stir(&worker, buffer, NULL, buffer->address);
}

static void close_buffers(size_t count) {
    for (size_t index = 0; index < count; index++)
        close_buffer(&worker, &buffers[index]);
    expect_nothing_left();
}

/* 800 MiB used in turn, with that much room and so many times. */
SITE void loop(void) {
    open_buffers(argument(0, 0), 20);
    CUfunction idle = load_kernel("idle");
    for (uint64_t round = argument(1, 0); round > 0; round--) {
        use_in_turn(20, 1);
        MUST(LAUNCH(idle, worker.stream, 0));
        usleep(20000);
    }
    close_buffers(20);
}

/* Half of the cache is never used again, and the rest fits. */
SITE void gaps(void) {
    open_buffers(440, 20);
    for (size_t index = 10; index < 20; index++)
        free_tensor(&buffers[index]);
    use_in_turn(10, 10);
    for (size_t index = 10; index < 20; index++)
        make_tensor(&worker, &buffers[index], 0, 40);
    close_buffers(20);
}

/* Tensors are freed at once, but their segments stay. Prints how many MiB those held at each refusal. */
SITE void growing_cache(void) {
    size_t kept = argument(0, 0);
    open_buffers(200, 0);
    for (size_t index = 0; index < COUNT_OF(buffers); index++) {
        struct buffer *buffer = &buffers[index];
        while (torch_allocate(&buffer->segment, 40 * MIB) != CUDA_SUCCESS)
            printf("%zu ", index * 40);
        make_tensor(&worker, buffer, 0, 40);
        if (index >= kept)
            free_tensor(buffer);
    }
    close_buffers(COUNT_OF(buffers));
}

/* A graph's temporary is freed during the capture, and comes back as a tensor that holds the graph's result. */
SITE void graph_temporary(void) {
    struct buffer temporary = {0};
    open_buffers(200, 10);
    MUST(cuStreamBeginCapture(worker.stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    open_buffer(&worker, &temporary, 60);
    free_tensor(&temporary);
    CUgraphExec graph = end_capture(&worker);
    use_in_turn(10, 2);
    MUST(cuGraphLaunch(graph, worker.stream));
    use_in_turn(10, 2);
    torch_report(temporary.address, (int64_t)(60 * MIB));
    close_buffer(&worker, &temporary);
    close_buffers(10);
}

/* A graph's copies and fills find their memory wherever it has gone since they were captured. */
SITE void graph_copies(void) {
    struct patch patches[10];
    open_buffers(200, 10);
    MUST(cuStreamBeginCapture(worker.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (size_t index = 0; index < 10; index++)
        patches[index] = queue_patch(&worker, &buffers[index], &buffers[(index + 3) % 10]);
    CUgraphExec graph = end_capture(&worker);
    for (size_t round = 0; round < 10; round++) {
        for (size_t index = 0; index < 4; index++)
            use_repeatedly(&buffers[(round + index) % 10]);
        MUST(cuGraphLaunch(graph, worker.stream));
        for (size_t index = 0; index < 10; index++)
            apply_patch(patches[index], &buffers[index], &buffers[(index + 3) % 10]);
    }
    close_buffers(10);
}

/* Plain memory lets a program go on using what it has freed, until the allocator's next user writes to it. */
SITE void stale_pointers(void) {
    open_buffers(200, 12);
    for (size_t index = 8; index < 12; index++)
        free_tensor(&buffers[index]);
    use_in_turn(8, 3);
    stir(&worker, &buffers[0], &buffers[8], buffers[8].address);
    stir(&worker, &buffers[9], &buffers[1], buffers[1].address);
    verify(&worker, &buffers[10]);
    use_in_turn(8, 3);
    for (size_t index = 8; index < 12; index++) {
        torch_report(buffers[index].address, (int64_t)(40 * MIB));
        stir(&worker, &buffers[index], NULL, buffers[index].address);
    }
    close_buffers(12);
}

/* A kernel waits for this thread, which first has work for memory on the host. */
SITE void never_idle(void) {
    CUstream other;
    uint64_t *flag;
    open_buffers(200, 10);
    MUST(cuStreamCreate(&other, CU_STREAM_NON_BLOCKING));
    MUST(cuMemAllocHost((void **)&flag, sizeof *flag));
    *flag = 0;
    MUST(LAUNCH(await_kernel, other, (CUdeviceptr)flag));
    use_in_turn(10, 3);
    __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
    MUST(cuStreamSynchronize(other));
    for (size_t index = 0; index < 30; index++)
        use_repeatedly(&buffers[index % 10]);
    close_buffers(10);
}

/* Prints how many MiB it got before an ordinary refusal. */
SITE void until_refused(void) {
    CUdeviceptr more[100];
    size_t count = 0;
    open_buffers(200, 8);
    while (count < COUNT_OF(more) && cuMemAlloc(&more[count], 40 * MIB) == CUDA_SUCCESS)
        count++;
    printf("%zu\n", (8 + count) * 40);
    use_in_turn(8, 2);
    while (count > 0)
        MUST(cuMemFree(more[--count]));
    close_buffers(8);
}

/* Memory that only the driver can give, on a card that chunks have filled. */
SITE void make_way(void) {
    CUdeviceptr pooled, small[50];
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = on_device(0);
    open_buffers(400, 12);
    MUST(cuMemCreate(&handle, 100 * MIB, &properties, 0));
    MUST(cuMemAllocAsync(&pooled, 100 * MIB, worker.stream));
    for (size_t index = 0; index < COUNT_OF(small); index++)
        small[index] = TAKE(2 * MIB);
    use_in_turn(12, 2);
    for (size_t index = 0; index < COUNT_OF(small); index++)
        MUST(cuMemFree(small[index]));
    MUST(cuMemFreeAsync(pooled, worker.stream));
    MUST(cuMemRelease(handle));
    close_buffers(12);
}

/* Threads' stacks, which take 264 MiB and which no allocation call asks for. */
SITE void deep_stacks(void) {
    open_buffers(400, 10);
    MUST(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 2048));
    use_in_turn(10, 2);
    close_buffers(10);
}

/* The neighbour goes, and the loop takes its room. */
SITE void room_returns(void) {
    open_buffers(200, 10);
    use_in_turn(10, 2);
    size_t before = free_memory();
    MUST(cuMemRelease(ballast));
    size_t with_room = free_memory();
    use_in_turn(10, 8);
    EXPECT(with_room > before && with_room - free_memory() >= 200 * MIB);
    leave_room(0);
    close_buffers(10);
}

static CUmemGenericAllocationHandle frame_behind(CUdeviceptr address) {
    CUmemGenericAllocationHandle handle;
    MUST(cuMemRetainAllocationHandle(&handle, (void *)address));
    return handle;
}

/* What has been shared stays in its frame, whatever else moves. */
SITE void shared(void) {
    int descriptor;
    CUipcMemHandle legacy;
    open_buffers(200, 10);
    EXPECT(cuIpcGetMemHandle(&legacy, buffers[1].address) != CUDA_SUCCESS);
    if (allocator == EXPANDABLE)
        MUST(cuMemExportToShareableHandle(&descriptor, buffers[0].handles[0], CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                          0));
    else if (census().handles)
        MUST(
            cuMemGetHandleForAddressRange(&descriptor, buffers[0].address, 40 * MIB, (CUmemRangeHandleType)DMA_BUF, 0));
    CUmemGenericAllocationHandle first = frame_behind(buffers[0].address);
    use_in_turn(10, 3);
    stir(&worker, &buffers[1], NULL, buffers[1].address);
    EXPECT(frame_behind(buffers[0].address) == first);
    MUST(cuMemRelease(first));
    MUST(cuMemRelease(first));
    close_buffers(10);
}

/* Another device's kernels use the memory as it moves. */
SITE void peer(void) {
    open_buffers(200, 10);
    CUcontext owner = context;
    context = use_device(1);
    MUST(cuCtxEnablePeerAccess(owner, 0));
    worker = start_worker(2);
    MUST(cuCtxSetCurrent(owner));
    MUST(cuCtxSynchronize());
    MUST(cuCtxSetCurrent(context));
    use_in_turn(10, 3);
    close_buffers(10);
}

/* A reset frees what the context had, and the next context swaps as well. */
SITE void reset(void) {
    open_buffers(200, 10);
    use_in_turn(10, 6);
    MUST(cuMemRelease(ballast));
    MUST(cuDevicePrimaryCtxReset(0));
    EXPECT(census().handles == 0);
    open_buffers(200, 10);
    use_in_turn(10, 6);
    close_buffers(10);
}

/* The mistake that swap must never make. */
SITE void careless(void) {
    uint64_t *flag;
    open_buffers(200, 1);
    MUST(cuMemAllocHost((void **)&flag, sizeof *flag));
    *flag = 0;
    MUST(LAUNCH(await_kernel, worker.stream, (CUdeviceptr)flag));
    use_in_turn(1, 1);
    cuMemUnmap(buffers[0].segment, HANDLE_BYTES);
}

MAIN(MODE(careless), MODE(many_threads), MODE(loop), MODE(gaps), MODE(graph_temporary), MODE(graph_copies),
     MODE(stale_pointers), MODE(growing_cache), MODE(never_idle), MODE(until_refused), MODE(make_way),
     MODE(deep_stacks), MODE(room_returns), MODE(shared), MODE(peer), MODE(reset))
