/* Asks the driver what the rest of the tests rely on. A real one and the simulated one must both print
 * tests/sim/conformance.txt. */
#include <dlfcn.h>

#include "program.h"

static size_t last_free_bytes;

#define RESULT(call) printf("%s -> %d\n", #call, (int)(call))

static void print_drop(const char *what) {
    size_t now = free_memory();
    printf("%s: %+lld MiB\n", what, ((long long)last_free_bytes - (long long)now) / (long long)MIB);
    last_free_bytes = now;
}

static void ask_resolver(void) {
    static const struct {
        const char *name;
        int version, flags;
        const char *symbol;
    } questions[] = {{"cuMemAlloc", 12000, 0, "cuMemAlloc_v2"},
                     {"cuMemAlloc", 2000, 0, "cuMemAlloc"},
                     {"cuMemAlloc", 12000, 2, "cuMemAlloc_v2"},
                     {"cuMemAllocAsync", 11020, 1, "cuMemAllocAsync"},
                     {"cuMemAllocAsync", 11020, 2, "cuMemAllocAsync_ptsz"},
                     {"cuLaunchKernel", 7000, 2, "cuLaunchKernel_ptsz"},
                     {"cuCtxCreate", 11040, 0, "cuCtxCreate_v3"},
                     {"cuDevicePrimaryCtxReset", 7000, 0, "cuDevicePrimaryCtxReset"},
                     {"cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2"},
                     {"", 12000, 0, NULL},
                     {"cuMemAllocAsync", 11000, 0, NULL}};
    void *library = dlopen("libcuda.so.1", RTLD_NOW), *found;
    CUresult (*resolve)(const char *, void **, int, cuuint64_t, int *) =
        (CUresult(*)(const char *, void **, int, cuuint64_t, int *))dlsym(library, "cuGetProcAddress_v2");
    for (size_t index = 0; index < COUNT_OF(questions); index++) {
        int status = -1;
        CUresult result = resolve(questions[index].name, &found, questions[index].version,
                                  (cuuint64_t)questions[index].flags, &status);
        const char *symbol = questions[index].symbol;
        printf("resolve \"%s\" %d %d -> %d, status %d, %s\n", questions[index].name, questions[index].version,
               questions[index].flags, (int)result, status,
               !found                                      ? "NULL"
               : symbol && found == dlsym(library, symbol) ? symbol
                                                           : "something else");
    }
}

static void ask_about_pages(void) {
    static const size_t sizes[] = {1, 512, 513, 64 * KIB, 700 * KIB, MIB, MIB + 1, 2 * MIB, 2 * MIB + 1, 5 * MIB};
    static CUdeviceptr blocks[64];
    char what[64];
    for (size_t size = 0; size < COUNT_OF(sizes); size++) {
        for (size_t index = 0; index < COUNT_OF(blocks); index++)
            blocks[index] = TAKE(sizes[size]);
        snprintf(what, sizeof what, "64 blocks of %zu", sizes[size]);
        print_drop(what);
        for (size_t index = 1; index < COUNT_OF(blocks); index += 2)
            MUST(cuMemFree(blocks[index]));
        print_drop("  every second one freed");
        for (size_t index = 0; index < COUNT_OF(blocks); index += 2)
            MUST(cuMemFree(blocks[index]));
        print_drop("  all freed");
    }
    CUdeviceptr block;
    size_t pitch, largest = whole_pages(free_memory()) - GPU_PAGE_BYTES;
    RESULT(cuMemAlloc(&block, free_memory()));
    RESULT(cuMemAlloc(&block, largest + 1));
    RESULT(cuMemAlloc(&block, largest));
    RESULT(cuMemFree(block));
    RESULT(cuMemAllocPitch(&block, &pitch, 1000, 10, 4));
    printf("pitch %zu\n", pitch);
    RESULT(cuMemFree(block));
}

static void ask_about_pools(CUstream stream) {
    CUdeviceptr small, large;
    CUmemoryPool pool;
    CUgraph graph;
    cuuint64_t reserved_bytes;
    MUST(cuDeviceGetMemPool(&pool, 0));
    MUST(cuMemAllocAsync(&small, 100, stream));
    print_drop("a pool's first block");
    MUST(cuMemAllocAsync(&large, 100 * MIB, stream));
    MUST(cuMemFreeAsync(large, stream));
    print_drop("100 MiB allocated and freed");
    MUST(cuStreamSynchronize(stream));
    print_drop("synchronised");
    MUST(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){UINT64_MAX}));
    MUST(cuMemAllocAsync(&large, GIB, stream));
    MUST(cuMemFreeAsync(large, stream));
    MUST(cuStreamSynchronize(stream));
    print_drop("1 GiB kept by the threshold");
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp properties = on_device(0);
    size_t more_than_free = whole_pages(free_memory()) + 512 * MIB;
    RESULT(cuMemCreate(&handle, more_than_free, &properties, 0));
    MUST(cuMemRelease(handle));
    print_drop("the idle pool was taken back");
    RESULT(cuMemFree(small));
    MUST(cuMemPoolTrimTo(pool, 0));
    print_drop("trimmed");
    MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    RESULT(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved_bytes));
    RESULT(cuStreamEndCapture(stream, &graph));
}

static void ask_about_graphs(CUstream stream) {
    CUdeviceptr block;
    CUgraph graph;
    CUgraphExec runnable;
    MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    MUST(cuMemAllocAsync(&block, GIB, stream));
    MUST(cuMemFreeAsync(block, stream));
    MUST(cuStreamEndCapture(stream, &graph));
    MUST(cuGraphInstantiateWithFlags(&runnable, graph, 0));
    print_drop("a graph with 1 GiB instantiated");
    MUST(cuGraphLaunch(runnable, stream));
    MUST(cuStreamSynchronize(stream));
    print_drop("launched");
    CUresult beyond_free = cuMemAlloc(&block, free_memory() + 512 * MIB);
    RESULT(beyond_free);
    MUST(beyond_free ? CUDA_SUCCESS : cuMemFree(block));
    MUST(cuGraphExecDestroy(runnable));
    MUST(cuGraphDestroy(graph));
    MUST(cuDeviceGraphMemTrim(0));
    print_drop("trimmed");
}

static void ask_about_vmm(void) {
    CUmemAllocationProp properties = on_device(0),
                        on_host = {CU_MEM_ALLOCATION_TYPE_PINNED, .location = {.type = (CUmemLocationType)3, .id = 0}};
    CUmemGenericAllocationHandle first, second;
    CUdeviceptr range;
    CUipcMemHandle shared;
    uint32_t words[2] = {7, 9}, read[2] = {0}, type = 0;
    size_t bytes = 0;
    RESULT(cuMemCreate(&first, MIB, &properties, 0));
    MUST(cuMemAddressReserve(&range, 12 * MIB, 0, 0, 0));
    MUST(cuMemCreate(&first, 4 * MIB, &properties, 0));
    MUST(cuMemCreate(&second, 4 * MIB, &on_host, 0));
    MUST(cuMemMap(range, 4 * MIB, 0, first, 0));
    MUST(cuMemMap(range + 4 * MIB, 4 * MIB, 0, second, 0));
    MUST(cuMemRelease(first));
    MUST(cuMemRelease(second));
    MUST(
        cuMemSetAccess(range, 8 * MIB, &(CUmemAccessDesc){properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
    print_drop("released but mapped");
    RESULT(cuMemcpyHtoD(range + 4 * MIB - 4, words, 8));
    RESULT(cuMemcpyDtoH(read, range + 4 * MIB - 4, 8));
    RESULT(cuMemcpyHtoD(range + 8 * MIB - 4, words, 8));
    RESULT(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, range + 4 * MIB));
    RESULT(cuMemGetAddressRange(NULL, &bytes, range));
    printf("across the seam %u %u; the host part's type %u; range %zu\n", read[0], read[1], type, bytes);
    RESULT(cuIpcGetMemHandle(&shared, range));
    RESULT(cuMemUnmap(range, 8 * MIB));
    RESULT(cuMemAddressFree(range, 12 * MIB));
    print_drop("unmapped");
}

int main(void) {
    CUdeviceptr block;
    CUstream stream;
    size_t stack_bytes;
    ask_resolver();
    RESULT(cuMemAlloc(&block, 1));
    MUST(cuInit(0));
    RESULT(cuMemAlloc(&block, 1));
    use_device(0);
    RESULT(cuMemAlloc(&block, 0));
    RESULT(cuMemAlloc(NULL, 1));
    RESULT(cuMemAlloc(&block, (size_t)-1));
    RESULT(cuMemFree(0));
    RESULT(cuMemFree(4096));
    MUST(cuStreamCreate(&stream, 0));
    last_free_bytes = free_memory();
    ask_about_pages();
    ask_about_pools(stream);
    ask_about_graphs(stream);
    ask_about_vmm();
    CUfunction kernel = load_kernel("deep_stack");
    block = TAKE(8);
    last_free_bytes = free_memory();
    MUST(LAUNCH(kernel, 0, block));
    MUST(cuCtxGetLimit(&stack_bytes, CU_LIMIT_STACK_SIZE));
    printf("stack limit %zu\n", stack_bytes);
    print_drop("a kernel with 64 KiB of stack");
    MUST(cuStreamDestroy(stream));
    MUST(cuDevicePrimaryCtxReset(0));
    RESULT(cuMemAlloc(&block, 1));
    return 0;
}
