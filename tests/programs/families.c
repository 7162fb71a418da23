/* Each family of entry points, with sizes that the tests know. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>

#include "cudaspy/cudaspy.h"
#include "program.h"

SITE void linear(void) {
    CUdeviceptr pitched, managed;
    size_t pitch;
    use_device(0);
    MUST(cuMemFree(TAKE(1000)));
    TAKE(3 * MIB);
    MUST(cuMemAllocPitch(&pitched, &pitch, 1000, 10, 4));
    MUST(cuMemAllocManaged(&managed, 5000, CU_MEM_ATTACH_GLOBAL));
    MUST(cuMemFree(managed));
    MUST(cuMemFree(0));
    free_memory();
}

SITE void refused_calls(void) {
    CUdeviceptr block;
    void *pinned;
    EXPECT(cuMemAlloc(&block, 8) == CUDA_ERROR_NOT_INITIALIZED);
    MUST(cuInit(0));
    EXPECT(cuMemAlloc(&block, 8) == CUDA_ERROR_INVALID_CONTEXT);
    use_device(0);
    EXPECT(cuMemAlloc(NULL, 8) == CUDA_ERROR_INVALID_VALUE && cuMemAlloc(&block, 0) == CUDA_ERROR_INVALID_VALUE);
    EXPECT(cuMemFree(4096) == CUDA_ERROR_INVALID_VALUE && cuArrayCreate(NULL, NULL) != CUDA_SUCCESS);
    MUST(cuMemAllocHost(&pinned, 100));
    EXPECT(cuMemFree((CUdeviceptr)pinned) == CUDA_ERROR_INVALID_VALUE);
    block = TAKE(700);
    EXPECT(cuMemFreeHost((void *)block) == CUDA_ERROR_INVALID_VALUE);
}

SITE void pinned(void) {
    void *first, *second, *own = aligned_alloc(4096, 8192);
    use_device(0);
    MUST(cuMemAllocHost(&first, 1000));
    MUST(cuMemHostAlloc(&second, 2000, 0));
    MUST(cuMemHostRegister(own, 8192, 0));
    MUST(cuMemFreeHost(first));
    MUST(cuMemHostUnregister(own));
    free(own);
}

SITE void pools(void) {
    CUstream stream;
    CUmemoryPool pool;
    CUdeviceptr first, second, third;
    use_device(0);
    MUST(cuStreamCreate(&stream, 0));
    MUST(cuMemPoolCreate(&pool, &(CUmemPoolProps){CU_MEM_ALLOCATION_TYPE_PINNED, .location = on_device(0).location}));
    MUST(cuMemAllocAsync(&first, 1000, stream));
    MUST(cuMemAllocAsync(&second, 2000, stream));
    MUST(cuMemAllocFromPoolAsync(&third, 40 * MIB, pool, stream));
    MUST(cuMemFreeAsync(third, stream));
    MUST(cuStreamSynchronize(stream));
    MUST(cuMemFree(first));
    MUST(cuMemPoolTrimTo(pool, 0));
    MUST(cuMemPoolDestroy(pool));
    free_memory();
}

SITE void vmm(void) {
    CUmemAllocationProp properties = on_device(0);
    CUmemGenericAllocationHandle handles[3], retained;
    CUdeviceptr range;
    use_device(0);
    MUST(cuMemAddressReserve(&range, 16 * MIB, 0, 0, 0));
    for (size_t index = 0; index < 3; index++) {
        MUST(cuMemCreate(&handles[index], 4 * MIB, &properties, 0));
        MUST(cuMemMap(range + index * 4 * MIB, 4 * MIB, 0, handles[index], 0));
    }
    MUST(cuMemRetainAllocationHandle(&retained, (void *)range));
    for (size_t index = 0; index < 3; index++)
        MUST(cuMemRelease(handles[index]));
    /* The first lives on through its retained handle, and the third through its mapping. */
    MUST(cuMemUnmap(range, 8 * MIB));
}

SITE void graphs(void) {
    CUstream stream;
    CUgraph graph;
    CUgraphExec runnable;
    CUdeviceptr scratch, result;
    use_device(0);
    MUST(cuStreamCreate(&stream, 0));
    MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    MUST(cuMemAllocAsync(&scratch, 50 * MIB, stream));
    MUST(cuMemFreeAsync(scratch, stream));
    MUST(cuMemAllocAsync(&result, 10 * MIB, stream));
    MUST(cuStreamEndCapture(stream, &graph));
    MUST(cuGraphInstantiateWithFlags(&runnable, graph, 0));
    for (uint64_t launches = argument(0, 2); launches > 0; launches--) {
        MUST(cuGraphLaunch(runnable, stream));
        MUST(cuStreamSynchronize(stream));
        if (launches > 1)
            MUST(cuMemFree(result));
    }
    MUST(cuGraphExecDestroy(runnable));
    MUST(cuGraphDestroy(graph));
    MUST(cuDeviceGraphMemTrim(0));
}

SITE void graph_nodes(void) {
    CUgraph graph;
    CUgraphNode node;
    CUgraphExec runnable;
    CUDA_MEM_ALLOC_NODE_PARAMS parameters = {{CU_MEM_ALLOCATION_TYPE_PINNED, .location = on_device(0).location},
                                             .bytesize = 7000};
    use_device(0);
    MUST(cuGraphCreate(&graph, 0));
    MUST(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &parameters));
    MUST(cuGraphInstantiateWithFlags(&runnable, graph, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH));
    MUST(cuGraphUpload(runnable, 0));
    for (int launch = 0; launch < 3; launch++)
        MUST(cuGraphLaunch(runnable, 0));
    MUST(cuCtxSynchronize());
}

SITE void arrays(void) {
    CUarray flat, solid;
    CUmipmappedArray levels;
    use_device(0);
    MUST(cuArrayCreate(&flat, &(CUDA_ARRAY_DESCRIPTOR){100, 10, CU_AD_FORMAT_FLOAT, 4}));
    MUST(cuArray3DCreate(&solid, &(CUDA_ARRAY3D_DESCRIPTOR){10, 10, 10, CU_AD_FORMAT_UNSIGNED_INT16, 1, 0}));
    MUST(cuMipmappedArrayCreate(&levels, &(CUDA_ARRAY3D_DESCRIPTOR){16, 16, 0, CU_AD_FORMAT_UNSIGNED_INT8, 1, 0}, 3));
    MUST(cuArrayDestroy(flat));
}

SITE void ipc(void) {
    int channel[2], status;
    CUipcMemHandle handle;
    CUdeviceptr opened;
    EXPECT(pipe(channel) == 0);
    pid_t importer = fork();
    use_device(0);
    if (importer == 0) {
        EXPECT(read(channel[0], &handle, sizeof handle) == sizeof handle);
        MUST(cuIpcOpenMemHandle(&opened, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
        MUST(cuIpcCloseMemHandle(opened));
        return;
    }
    MUST(cuIpcGetMemHandle(&handle, TAKE(4 * MIB)));
    EXPECT(write(channel[1], &handle, sizeof handle) == sizeof handle && wait(&status) == importer && status == 0);
}

SITE void contexts(void) {
    CUcontext own;
    CUdeviceptr pooled;
    void *host;
    CUresult (*create)(CUcontext *, unsigned, CUdevice) =
        (CUresult(*)(CUcontext *, unsigned, CUdevice))dlsym(RTLD_DEFAULT, "cuCtxCreate_v2");
    use_device(0);
    TAKE(100);
    MUST(cuMemAllocHost(&host, 50));
    MUST(cuMemAllocAsync(&pooled, 200, 0));
    MUST(cuCtxSynchronize());
    MUST(create(&own, 0, 0));
    TAKE(400);
    MUST(cuCtxDestroy(own));
    MUST(cuDevicePrimaryCtxReset(0));
    use_device(0);
    TAKE(800);
    MUST(cuDevicePrimaryCtxRelease(0));
    TAKE(1600);
    MUST(cuDevicePrimaryCtxRelease(0));
}

SITE void two_devices(void) {
    for (int device = 0; device < 2; device++) {
        use_device(device);
        TAKE((device ? 6 : 10) * MIB);
    }
}

SITE void phases(void) {
    cudaspy_mark("load");
    use_device(0);
    TAKE(10 * MIB);
    for (uint64_t step = argument(0, 3); step > 0; step--) {
        cudaspy_mark("forward");
        CUdeviceptr activations = TAKE((step == 2 ? 30 : 20) * MIB);
        MUST(cuMemFree(activations));
        cudaspy_mark("update");
    }
}

/* Random sizes come and go. Prints by how much the driver's free memory fell. */
SITE void footprint(void) {
    static CUdeviceptr blocks[600];
    uint64_t seed = argument(0, 1);
    use_device(0);
    size_t before = free_memory();
    for (int step = 0; step < 5000; step++) {
        CUdeviceptr *block = &blocks[next_random(&seed) % COUNT_OF(blocks)];
        MUST(cuMemFree(*block));
        *block = next_random(&seed) % 4 ? TAKE(1 + next_random(&seed) % (UINT64_C(16) << next_random(&seed) % 21)) : 0;
    }
    printf("%zu\n", before - free_memory());
}

static atomic_bool finished;

static void *allocate_meanwhile(void *context) {
    CUstream stream;
    CUdeviceptr pooled;
    MUST(cuCtxSetCurrent(context));
    MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    while (!finished) {
        /* Its allocations are safe beside a capture; it is back in the strict mode when it reads free memory. */
        CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        MUST(cuThreadExchangeStreamCaptureMode(&mode));
        MUST(cuMemAllocAsync(&pooled, 64 * MIB, stream));
        MUST(cuMemFreeAsync(pooled, stream));
        MUST(cuMemFree(TAKE(64 * MIB)));
        MUST(cuThreadExchangeStreamCaptureMode(&mode));
        free_memory();
    }
    MUST(cuStreamDestroy(stream));
    return NULL;
}

SITE void capture_beside_allocations(void) {
    pthread_t threads[3];
    CUstream stream;
    CUgraph graph;
    CUcontext context = use_device(0);
    CUfunction kernel = load_kernel("idle");
    MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    for (size_t index = 0; index < COUNT_OF(threads); index++)
        pthread_create(&threads[index], NULL, allocate_meanwhile, context);
    for (int round = 0; round < 100; round++) {
        MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        MUST(LAUNCH(kernel, stream, 0));
        usleep(2000);
        MUST(cuStreamEndCapture(stream, &graph));
        MUST(cuGraphDestroy(graph));
    }
    finished = true;
    for (size_t index = 0; index < COUNT_OF(threads); index++)
        pthread_join(threads[index], NULL);
}

MAIN(MODE(linear), MODE(refused_calls), MODE(pinned), MODE(pools), MODE(vmm), MODE(graphs), MODE(graph_nodes),
     MODE(arrays), MODE(ipc), MODE(contexts), MODE(two_devices), MODE(phases), MODE(footprint),
     MODE(capture_beside_allocations))
