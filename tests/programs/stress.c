/* Many threads, many events, and death at any moment. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "../sim/census.h"
#include "program.h"

enum { THREADS_MOST = 16 };

static CUcontext context;
static uint64_t *returned; /* each thread's count of calls that have returned */

static void run_threads(size_t count, void *(*work)(void *)) {
    pthread_t threads[THREADS_MOST];
    context = use_device(0);
    for (size_t index = 0; index < count; index++)
        pthread_create(&threads[index], NULL, work, (void *)index);
    for (size_t index = 0; index < count; index++)
        pthread_join(threads[index], NULL);
}

static void *count_calls(void *number) {
    MUST(cuCtxSetCurrent(context));
    for (volatile uint64_t *count = &returned[(size_t)number];;) {
        CUdeviceptr block = TAKE(1000 + (size_t)number);
        ++*count;
        MUST(cuMemFree(block));
        ++*count;
    }
    return NULL;
}

/* The counts are in the file "returned", which outlives a kill. */
SITE void until_killed(void) {
    int descriptor = open("returned", O_RDWR);
    returned = mmap(NULL, 8 * sizeof *returned, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    EXPECT(returned != MAP_FAILED);
    run_threads(8, count_calls);
}

enum family { NONE, LINEAR, PITCHED, MANAGED, PINNED, POOLED, HANDLE, MAPPED, ARRAY, GRAPHED, FAMILIES };

struct held {
    enum family family;
    uint64_t value;
    size_t bytes;
};

static CUdeviceptr allocate_by_graph(size_t bytes) {
    CUgraph graph;
    CUgraphNode node;
    CUgraphExec runnable;
    CUDA_MEM_ALLOC_NODE_PARAMS parameters = {{CU_MEM_ALLOCATION_TYPE_PINNED, .location = on_device(0).location},
                                             .bytesize = bytes};
    MUST(cuGraphCreate(&graph, 0));
    MUST(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &parameters));
    MUST(cuGraphInstantiateWithFlags(&runnable, graph, 0));
    MUST(cuGraphLaunch(runnable, 0));
    MUST(cuGraphExecDestroy(runnable));
    MUST(cuGraphDestroy(graph));
    return parameters.dptr;
}

static struct held acquire(enum family family, size_t bytes) {
    CUmemAllocationProp properties = on_device(0);
    CUdeviceptr value = 0, range;
    size_t pitch;
    void *pointer = NULL;
    CUarray array = NULL;
    if (family == HANDLE || family == MAPPED)
        MUST(cuMemCreate(&value, bytes = round_up(bytes, GPU_PAGE_BYTES), &properties, 0));
    if (family == MAPPED) {
        MUST(cuMemAddressReserve(&range, bytes, 0, 0, 0));
        MUST(cuMemMap(range, bytes, 0, value, 0));
        MUST(cuMemRelease(value));
        value = range;
    }
    MUST(family == LINEAR    ? cuMemAlloc(&value, bytes)
         : family == PITCHED ? cuMemAllocPitch(&value, &pitch, bytes / 8 + 1, 8, 4)
         : family == MANAGED ? cuMemAllocManaged(&value, bytes, CU_MEM_ATTACH_GLOBAL)
         : family == PINNED  ? cuMemAllocHost(&pointer, bytes)
         : family == POOLED  ? cuMemAllocAsync(&value, bytes, 0)
         : family == ARRAY
             ? cuArrayCreate(&array, &(CUDA_ARRAY_DESCRIPTOR){bytes / 1000 + 1, 100, CU_AD_FORMAT_FLOAT, 2})
             : CUDA_SUCCESS);
    value = family == GRAPHED ? allocate_by_graph(bytes) : value | (uintptr_t)pointer | (uintptr_t)array;
    return (struct held){family, value, bytes};
}

static void release(struct held held, bool in_stream) {
    if (held.family == MAPPED)
        MUST(cuMemUnmap(held.value, held.bytes));
    MUST(held.family == MAPPED   ? cuMemAddressFree(held.value, held.bytes)
         : held.family == HANDLE ? cuMemRelease(held.value)
         : held.family == PINNED ? cuMemFreeHost((void *)held.value)
         : held.family == ARRAY  ? cuArrayDestroy((CUarray)held.value)
         : in_stream             ? cuMemFreeAsync(held.value, 0)
                                 : cuMemFree(held.value));
}

static void *use_every_family(void *number) {
    struct held held[16] = {0};
    uint64_t seed = argument(0, 1) * 1000 + (uintptr_t)number;
    MUST(cuCtxSetCurrent(context));
    for (uint64_t steps = argument(1, 3000); steps > 0; steps--) {
        struct held *slot = &held[next_random(&seed) % COUNT_OF(held)];
        release(*slot, next_random(&seed) % 2);
        *slot = acquire((enum family)(next_random(&seed) % FAMILIES),
                        1 + next_random(&seed) % (KIB << next_random(&seed) % 13));
    }
    return NULL;
}

/* Prints the device blocks and bytes that the simulated driver is left holding. */
SITE void every_family(void) {
    run_threads(16, use_every_family);
    struct sim_census census = ((struct sim_census(*)(void))dlsym(RTLD_DEFAULT, "sim_census"))();
    printf("%" PRIu64 " %" PRIu64 "\n", census.device_blocks, census.device_bytes);
}

SITE void slow_leak(size_t bytes) {
    TAKE(bytes);
}

SITE void brief_peak(size_t bytes) {
    MUST(cuMemFree(TAKE(bytes)));
}

/* So many pairs, over so many live blocks, with one early peak and a leak that fills the card just after they end.
 * Prints its peak resident memory in KiB. */
SITE void long_run(void) {
    use_device(0);
    uint64_t pairs = argument(0, 0), live = max_of(argument(1, 0), 1), interval = pairs / 500;
    CUdeviceptr *blocks = calloc(live, sizeof *blocks), block;
    size_t leak_bytes = whole_pages(free_memory() / 520);
    brief_peak(whole_pages(free_memory()) - GPU_PAGE_BYTES);
    for (uint64_t index = 0; index < pairs; index++) {
        MUST(cuMemFree(blocks[index % live]));
        blocks[index % live] = TAKE(512);
        if (index % interval == 0)
            slow_leak(leak_bytes);
        if (index % interval == 1 && cuMemAlloc(&block, card_size()) != CUDA_SUCCESS)
            brief_peak(512);
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%ld\n", usage.ru_maxrss);
    free(blocks);
    TAKE(leak_bytes * 30);
}

/* So many failures, each in a different state. */
SITE void failures(void) {
    use_device(0);
    CUdeviceptr block;
    for (uint64_t count = argument(0, 0); count > 0; count--) {
        TAKE(1000);
        EXPECT(cuMemAlloc(&block, card_size() - count) == CUDA_ERROR_OUT_OF_MEMORY);
    }
    exit(1);
}

MAIN(MODE(until_killed), MODE(every_family), MODE(long_run), MODE(failures))
