/* Programs for the fallbacks to save. They work in what a ballast leaves free, so a real card pins little host memory.
 */
#include <dlfcn.h>
#include <pthread.h>

#include "../sim/census.h"
#include "common/proc.h"
#include "cudaspy/cudaspy.h"
#include "program.h"

#define ROOM_BYTES (640 * MIB)

static CUcontext context;

static void leave_room(void) {
    context = use_device(0);
    TAKE(whole_pages(free_memory()) - ROOM_BYTES);
}

/* Zeroed on a real driver. */
static struct sim_census census(void) {
    struct sim_census (*read)(void) = (struct sim_census(*)(void))dlsym(RTLD_DEFAULT, "sim_census");
    return read ? read() : (struct sim_census){0};
}

static void expect_nothing_left(size_t free_bytes) {
    struct sim_census held = census();
    EXPECT(held.handles == 0 && held.mappings == 0 && held.reservations == 0 && held.host_handle_bytes == 0);
    EXPECT(free_memory() + 2 * GPU_PAGE_BYTES >= free_bytes);
}

/* A word in each page, and the last. */
static void stamp(CUdeviceptr buffer, size_t bytes, uint64_t seed, bool verifies) {
    for (size_t at = 0; at < bytes; at += GPU_PAGE_BYTES) {
        size_t offset = at + GPU_PAGE_BYTES < bytes ? at : bytes - sizeof seed;
        uint64_t word = next_random(&seed), found = 0;
        MUST(verifies ? cuMemcpyDtoH(&found, buffer + offset, sizeof word)
                      : cuMemcpyHtoD(buffer + offset, &word, sizeof word));
        EXPECT(!verifies || found == word);
    }
}

static void exercise(CUdeviceptr buffer, size_t bytes) {
    stamp(buffer, bytes, buffer, false);
    stamp(buffer, bytes, buffer, true);
}

SITE void reserve_all(void) {
    use_device(0);
    size_t bytes = free_memory();
    exercise(TAKE(bytes), bytes);
}

SITE void looks_ordinary(void) {
    leave_room();
    size_t before = free_memory(), bytes = GIB + 1000, found_bytes = 0, pitch;
    CUdeviceptr buffer = TAKE(bytes), last = buffer + bytes - 1, base = 0, start = 0;
    unsigned type = 0;
    int ordinal = -1;
    CUcontext owner = NULL;
    CUipcMemHandle shared;
    exercise(buffer, bytes);
    EXPECT(free_memory() >= 32 * MIB && cudaspy_granted_size((void *)buffer) == 0);
    MUST(cuMemGetAddressRange(&base, &found_bytes, last));
    EXPECT(base == buffer && found_bytes == bytes);
    MUST(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, last));
    EXPECT(type == CU_MEMORYTYPE_DEVICE);
    CUpointer_attribute keys[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                  CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR};
    MUST(cuPointerGetAttributes(COUNT_OF(keys), keys, (void *[]){&type, &ordinal, &owner, &start}, last));
    EXPECT(type == CU_MEMORYTYPE_DEVICE && ordinal == 0 && owner == context && start == buffer);
    EXPECT(cuIpcGetMemHandle(&shared, buffer) != CUDA_SUCCESS);
    MUST(cuMemFree(buffer));
    EXPECT(cuMemFree(buffer) == CUDA_ERROR_INVALID_VALUE);

    MUST(cuMemAllocPitch(&buffer, &pitch, 100000, 10000, 4));
    EXPECT(pitch == 100352);
    exercise(buffer, pitch * 10000);
    MUST(cuMemFreeAsync(buffer, 0));
    expect_nothing_left(before);
}

SITE void reset(void) {
    use_device(0);
    size_t before = free_memory();
    leave_room();
    TAKE(GIB);
    MUST(cuDevicePrimaryCtxReset(0));
    use_device(0);
    expect_nothing_left(before);
}

SITE void peer(void) {
    leave_room();
    CUdeviceptr earlier = TAKE(GIB);
    CUcontext other = use_device(1);
    EXPECT(cuMemsetD8(earlier, 1, 1) != CUDA_SUCCESS);
    MUST(cuCtxEnablePeerAccess(context, 0));
    MUST(cuCtxSetCurrent(context));
    CUdeviceptr later = TAKE(GIB);
    MUST(cuCtxSetCurrent(other));
    exercise(earlier, GIB);
    exercise(later, GIB);
}

SITE void handles(void) {
    leave_room();
    size_t before = free_memory(), step = 20 * MIB, bytes = 50 * step;
    CUmemAllocationProp properties = on_device(0);
    CUmemGenericAllocationHandle handle;
    CUdeviceptr range;
    unsigned type = 0;
    MUST(cuMemAddressReserve(&range, bytes, 0, 0, 0));
    for (size_t at = 0; at < bytes; at += step) {
        MUST(cuMemCreate(&handle, step, &properties, 0));
        MUST(cuMemMap(range + at, step, 0, handle, 0));
        MUST(cuMemRelease(handle));
    }
    MUST(cuMemSetAccess(range, bytes, &(CUmemAccessDesc){properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
    exercise(range, bytes);
    MUST(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, range + bytes - 1));
    EXPECT(type == CU_MEMORYTYPE_DEVICE);
    MUST(cuMemUnmap(range, bytes));
    MUST(cuMemAddressFree(range, bytes));
    expect_nothing_left(before);
}

/* Prints the result of one request that does not fit. Whatever it is, nothing may be left behind. */
SITE void one_request(void) {
    leave_room();
    size_t before = free_memory();
    CUdeviceptr buffer = 0;
    CUresult result = cuMemAlloc(&buffer, argument(0, 2 * GIB));
    printf("%d\n", (int)result);
    if (result == CUDA_SUCCESS)
        exercise(buffer, argument(0, 2 * GIB));
    MUST(cuMemFree(buffer));
    expect_nothing_left(before);
}

SITE void in_pool(void) {
    leave_room();
    printf("%d\n", (int)cuMemAllocAsync(&(CUdeviceptr){0}, GIB, 0));
}

SITE void in_capture(void) {
    CUstream stream;
    CUgraph graph;
    leave_room();
    MUST(cuStreamCreate(&stream, 0));
    MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    printf("%d\n", (int)cuMemAlloc(&(CUdeviceptr){0}, GIB));
    MUST(cuStreamEndCapture(stream, &graph));
    MUST(cuGraphDestroy(graph));
    MUST(cuStreamDestroy(stream));
}

/* After the first rescue, ordinary allocations must leave the reserve alone too. */
SITE void keeps_reserve(void) {
    leave_room();
    MUST(cuMemFree(TAKE(GIB)));
    for (int count = 0; count < 100; count++)
        TAKE(8 * MIB);
    printf("%zu\n", free_memory() / MIB);
}

SITE void tiny_on_full_card(void) {
    use_device(0);
    TAKE(whole_pages(free_memory()) - GPU_PAGE_BYTES);
    exercise(TAKE(1000), 1000);
}

SITE void truncated(void) {
    static char page[4096];
    leave_room();
    CUdeviceptr before = TAKE(4 * MIB), buffer = TAKE(2 * GIB), after = TAKE(4 * MIB);
    size_t granted = cudaspy_granted_size((void *)buffer);
    EXPECT(granted > 256 * MIB && granted < ROOM_BYTES && cudaspy_granted_size((void *)before) == 0);
    stamp(before, 4 * MIB, 1, false);
    stamp(after, 4 * MIB, 2, false);
    exercise(buffer, granted);
    for (size_t offset = granted - 8; offset < 2 * GIB - sizeof page; offset += 64 * MIB)
        EXPECT(cuMemcpyHtoD(buffer + offset, page, sizeof page) == CUDA_ERROR_INVALID_VALUE);
    stamp(before, 4 * MIB, 1, true);
    stamp(after, 4 * MIB, 2, true);
    MUST(cuMemFree(buffer));
}

/* Exits with 0, as a program that checks no result does. */
SITE void overruns(void) {
    leave_room();
    CUfunction kernel = load_kernel("touch");
    MUST(LAUNCH(kernel, NULL, TAKE(2 * GIB) + 2 * GIB - 8));
    EXPECT(cuCtxSynchronize() == CUDA_ERROR_ILLEGAL_ADDRESS);
}

static void run_threads(size_t count, void *(*work)(void *)) {
    pthread_t threads[16];
    for (size_t index = 0; index < count; index++)
        pthread_create(&threads[index], NULL, work, (void *)(index + 1));
    for (size_t index = 0; index < count; index++)
        pthread_join(threads[index], NULL);
}

static _Atomic bool gave_up;

static void *compete(void *unused) {
    MUST(cuCtxSetCurrent(context));
    for (int job = 0; job < 5; job++) {
        CUdeviceptr buffer;
        if (cuMemAlloc(&buffer, ROOM_BYTES / 5 * 2) != CUDA_SUCCESS) {
            gave_up = true;
            break;
        }
        usleep(10000);
        MUST(cuMemFree(buffer));
    }
    return unused;
}

SITE void competing(void) {
    leave_room();
    run_threads(6, compete);
    exit(gave_up);
}

enum { CHURNING_THREADS = 8 };

/* On a busy machine the threads could otherwise take turns, and never run short. */
static pthread_barrier_t all_hold_buffers;

static void *churn(void *number) {
    uint64_t seed = (uintptr_t)number * 7919;
    CUdeviceptr buffers[4] = {0};
    size_t sizes[4] = {0};
    MUST(cuCtxSetCurrent(context));
    for (size_t step = 0; step < 64; step++) {
        size_t slot = step % 4;
        if (step == 4)
            pthread_barrier_wait(&all_hold_buffers);
        stamp(buffers[slot], sizes[slot], buffers[slot], true);
        MUST(cuMemFree(buffers[slot]));
        sizes[slot] = step < 60 ? 8 + next_random(&seed) % (100 * MIB) : 0;
        buffers[slot] = sizes[slot] ? TAKE(sizes[slot]) : 0;
        stamp(buffers[slot], sizes[slot], buffers[slot], false);
    }
    return NULL;
}

SITE void many_threads(void) {
    leave_room();
    size_t before = free_memory();
    pthread_barrier_init(&all_hold_buffers, NULL, CHURNING_THREADS);
    run_threads(CHURNING_THREADS, churn);
    expect_nothing_left(before);
}

/* Prints the result and how many milliseconds it took. */
SITE void hopeless(void) {
    leave_room();
    uint64_t start_us = clock_us(CLOCK_MONOTONIC);
    CUresult result = cuMemAlloc(&(CUdeviceptr){0}, argument(0, GIB));
    printf("%d %" PRIu64 "\n", (int)result, (clock_us(CLOCK_MONOTONIC) - start_us) / 1000);
}

/* Fills the card with blocks of the argument's size, and prints its size in MiB by both queries. */
SITE void fill(void) {
    size_t free_bytes, total_bytes, taken_bytes = 0;
    CUdeviceptr block;
    use_device(0);
    MUST(cuMemGetInfo(&free_bytes, &total_bytes));
    while (cuMemAlloc(&block, argument(0, 0)) == CUDA_SUCCESS)
        taken_bytes += argument(0, 0) > MIB ? round_up(argument(0, 0), GPU_PAGE_BYTES) : argument(0, 0);
    EXPECT(taken_bytes <= free_bytes + GPU_PAGE_BYTES &&
           taken_bytes + argument(0, 0) + 2 * GPU_PAGE_BYTES >= free_bytes);
    printf("%zu %zu\n", total_bytes / MIB, card_size() / MIB);
}

/* Prints the result of each of five allocations. */
SITE void five(void) {
    CUdeviceptr block;
    use_device(0);
    for (int count = 0; count < 5; count++)
        printf("%d", (int)cuMemAlloc(&block, (size_t)(count + 1) * MIB));
}

MAIN(MODE(reserve_all), MODE(looks_ordinary), MODE(reset), MODE(peer), MODE(handles), MODE(one_request), MODE(in_pool),
     MODE(in_capture), MODE(keeps_reserve), MODE(tiny_on_full_card), MODE(truncated), MODE(overruns), MODE(competing),
     MODE(many_threads), MODE(hopeless), MODE(fill), MODE(five))
