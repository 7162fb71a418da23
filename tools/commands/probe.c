#include <dlfcn.h>

#include "commands/command.h"
#include "render/json_build.h"

enum { DEVICE, START, JSON };
#define SMALLEST_BLOCK_BYTES (4 * KIB)
enum { BLOCKS_MOST = 200000 };

/* Declared here so that the program builds and runs without CUDA. Each returns 0 on success. */
#define DRIVER_CALLS(X)                                     \
    X(init, "cuInit", (unsigned))                           \
    X(name, "cuDeviceGetName", (char *, int, int))          \
    X(retain, "cuDevicePrimaryCtxRetain", (void **, int))   \
    X(release, "cuDevicePrimaryCtxRelease_v2", (int))       \
    X(set_current, "cuCtxSetCurrent", (void *))             \
    X(memory_info, "cuMemGetInfo_v2", (size_t *, size_t *)) \
    X(allocate, "cuMemAlloc_v2", (uint64_t *, size_t))      \
    X(free, "cuMemFree_v2", (uint64_t))

static struct {
#define DRIVER_MEMBER(member, symbol, parameters) int(*member) parameters;
    DRIVER_CALLS(DRIVER_MEMBER)
} driver;

static bool load_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    bool complete = library != NULL;
#define DRIVER_RESOLVE(member, symbol, parameters) \
    complete = complete && (driver.member = (int(*) parameters)dlsym(library, symbol)) != NULL;
    DRIVER_CALLS(DRIVER_RESOLVE)
    return complete && driver.init(0) == 0;
}

static size_t free_bytes(void) {
    size_t bytes = 0, total_bytes;
    driver.memory_info(&bytes, &total_bytes);
    return bytes;
}

static bool can_allocate(uint64_t bytes) {
    uint64_t address;
    return driver.allocate(&address, bytes) == 0 && driver.free(address) == 0;
}

/* A success costs up to a quarter of a second, and a refusal little, so the search comes down from the top. */
static uint64_t find_largest_block(void) {
    uint64_t refused = free_bytes() / GPU_PAGE_BYTES + 1, granted = 0;
    for (uint64_t step = 1; !granted && refused > 1; step *= 2) {
        uint64_t pages = max_of(excess(refused, step), 1);
        *(can_allocate(pages * GPU_PAGE_BYTES) ? &granted : &refused) = pages;
    }
    while (refused - granted > 1) {
        uint64_t pages = (granted + refused) / 2;
        *(can_allocate(pages * GPU_PAGE_BYTES) ? &granted : &refused) = pages;
    }
    return granted * GPU_PAGE_BYTES;
}

static void probe_shrinking(json_object *runs, uint64_t start_bytes) {
    ARRAY(uint64_t) blocks = {0};
    uint64_t taken_bytes = 0, address;
    for (uint64_t bytes = start_bytes; bytes >= SMALLEST_BLOCK_BYTES && blocks.count < BLOCKS_MOST;) {
        if (driver.allocate(&address, bytes) != 0) {
            bytes /= 2;
            continue;
        }
        ARRAY_ADD(blocks, address);
        taken_bytes += bytes;
    }
    uint64_t stranded_bytes = free_bytes();
    ARRAY_EACH (blocks, block)
        driver.free(*block);
    if (!runs) {
        printf("  %10s %8zu %10s %10s\n", SIZE_TEXT(start_bytes), blocks.count, SIZE_TEXT(taken_bytes),
               SIZE_TEXT(stranded_bytes));
        return;
    }
    json_object *object = json_add_object(runs, NULL);
    json_add_number(object, "start_bytes", start_bytes);
    json_add_number(object, "blocks", blocks.count);
    json_add_number(object, "taken_bytes", taken_bytes);
    json_add_number(object, "stranded_bytes", stranded_bytes);
}

static void probe(int device, const uint64_t *starts, size_t start_count, bool as_json) {
    char name[96] = "";
    driver.name(name, sizeof name - 1, device);
    complain("probe: filling GPU %d for a moment; other programs on it may fail to allocate meanwhile", device);
    uint64_t before_bytes = free_bytes(), largest_bytes = find_largest_block();
    json_object *report = as_json ? json_object_new_object() : NULL, *runs = NULL;
    if (report) {
        json_add_text(report, "name", CLEAN(name));
        json_add_number(report, "free_bytes", before_bytes);
        json_add_number(report, "largest_block_bytes", largest_bytes);
        runs = json_add_array(report, "runs");
    } else {
        printf("GPU %d (%s): %s free (%" PRIu64 " bytes)\nLargest single block: %s (%" PRIu64
               " bytes)\n\nBlocks that halve at each refusal:\n  %10s %8s %10s %10s\n",
               device, CLEAN(name), SIZE_TEXT(before_bytes), before_bytes, SIZE_TEXT(largest_bytes), largest_bytes,
               "from", "blocks", "taken", "stranded");
    }
    for (size_t index = 0; index < start_count; index++)
        probe_shrinking(runs, starts[index]);
    if (report) {
        json_add_number(report, "free_after_bytes", free_bytes());
        json_print(stdout, report);
    } else {
        printf("\nEverything was given back: %s free.\n", SIZE_TEXT(free_bytes()));
    }
}

static int run(const struct arguments *arguments) {
    uint64_t device = 0, bytes = 0;
    ARRAY(uint64_t) starts = {0};
    char *list = text_format("%s", arguments->values[START] ? arguments->values[START] : "700M,800M,1000M,1200M");
    for (char *size; (size = strsep(&list, ",")) != NULL;) {
        if (!command_size("start", size, &bytes))
            return EXIT_BAD_INPUT;
        if (bytes < MIB)
            return complain("--start \"%s\": expected at least 1M", size);
        ARRAY_ADD(starts, bytes);
    }
    if (!command_count("device", arguments->values[DEVICE], &device))
        return EXIT_BAD_INPUT;
    if (!load_driver())
        return complain("NVIDIA's driver (libcuda.so.1) is not usable here; " ADVICE_WITHOUT_DRIVER);
    void *context;
    int result = driver.retain(&context, (int)min_of(device, INT32_MAX));
    if (result != 0)
        return complain("cannot use GPU %" PRIu64 ": %s; `cudaspy gpus` lists them", device,
                        result == OUT_OF_MEMORY ? "it is too full for a context"
                                                : text_format("CUDA error %d", result));
    driver.set_current(context);
    probe((int)device, starts.items, starts.count, arguments->values[JSON] != NULL);
    driver.release((int)device);
    return 0;
}

const struct command probe_command = {
    "probe",
    "",
    "Measure the largest block, and how much shrinking blocks can take",
    "It fills the card for a moment, and gives everything back.",
    run,
    {[DEVICE] = {"device", "N", "the GPU, as CUDA numbers them (default: 0)"},
     [START] = {"start", "LIST", "first block sizes (default: 700M,800M,1000M,1200M)"},
     [JSON] = {"json", NULL, "print JSON"}}};
