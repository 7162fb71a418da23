/* Initialisation, CUDA's numbering of the cards, and their accounts. */
#include <sys/mman.h>
#include <unistd.h>

#include "sim.h"

/* The real driver reserves this much and more as it starts, so a small RLIMIT_AS fails there. */
#define STARTING_SPACE_BYTES (12 * GIB)

bool initialised;
static struct cards *cards;
static struct tenant *tenant;
static unsigned card_of[CARDS_MAX];
static int device_count;
static uint64_t largest_bytes;
static bool keeps_second_page;

/* For the simulated NVML in the same process. */
SIM_EXPORT struct cards *sim_cards(void);

struct cards *sim_cards(void) {
    return cards;
}

static void choose_visible(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    for (char *end; device_count < (int)cards->count; visible = visible ? end + (*end == ',') : NULL) {
        unsigned long card = visible ? strtoul(visible, &end, 10) : (unsigned long)device_count;
        if (card >= cards->count || (visible && end == visible))
            break;
        card_of[device_count++] = (unsigned)card;
    }
}

static CUresult initialise(void) {
    if (initialised)
        return CUDA_SUCCESS;
    const char *largest = getenv("CUDASPY_SIM_LARGEST");
    if (largest && *largest && !size_parse(largest, &largest_bytes)) {
        fprintf(stderr, "simulated driver: CUDASPY_SIM_LARGEST=\"%s\": expected a size\n", largest);
        return CUDA_ERROR_INVALID_VALUE;
    }
    keeps_second_page = getenv("CUDASPY_SIM_SECOND_PAGE") != NULL;
    if (!cards && !(cards = cards_open()))
        return CUDA_ERROR_NO_DEVICE;
    choose_visible();
    if (device_count == 0)
        return CUDA_ERROR_NO_DEVICE;
    if (!space_take(STARTING_SPACE_BYTES, PROT_NONE))
        return CUDA_ERROR_OUT_OF_MEMORY;
    /* A started driver shows in the process's mappings. */
    int descriptor = memfd_create("/dev/nvidia-uvm (simulated)", MFD_CLOEXEC);
    (void)mmap(NULL, 1, PROT_NONE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    initialised = true;
    return CUDA_SUCCESS;
}

bool device_exists(int device) {
    return device >= 0 && device < device_count;
}

bool device_allows_block(uint64_t bytes) {
    return bytes < ABSURD_BYTES && (!largest_bytes || bytes <= largest_bytes);
}

/* The last page, and any part of one, is never given out. A real driver sometimes keeps a second. */
static bool has_room(unsigned card, uint64_t bytes) {
    uint64_t kept_bytes = keeps_second_page ? 2 * GPU_PAGE_BYTES : GPU_PAGE_BYTES;
    return excess(cards->total_bytes[card], cards->used_bytes[card]) >= bytes + kept_bytes;
}

bool device_take(int device, uint64_t bytes) {
    unsigned card = card_of[device];
    cards_lock(cards);
    tenant = tenant ? tenant : cards_tenant(cards);
    if (!has_room(card, bytes))
        cards_reap(cards);
    bool taken = tenant && has_room(card, bytes);
    if (taken) {
        tenant->bytes[card] += bytes;
        cards->used_bytes[card] += bytes;
    }
    cards_unlock(cards);
    return taken;
}

bool device_take_reclaiming(int device, uint64_t bytes) {
    if (device_take(device, bytes))
        return true;
    pools_release_idle(true);
    graphs_trim(device);
    return device_take(device, bytes);
}

void device_give(int device, uint64_t bytes) {
    unsigned card = card_of[device];
    cards_lock(cards);
    bytes = tenant ? min_of(bytes, tenant->bytes[card]) : 0;
    if (tenant)
        tenant->bytes[card] -= bytes;
    cards->used_bytes[card] -= bytes;
    cards_unlock(cards);
}

/* The real driver is unusable in a forked child. This one goes on, with an account of the child's own. */
void devices_after_fork(void) {
    tenant = NULL;
}

static CUresult memory_info(size_t *free_bytes, size_t *total_bytes) {
    unsigned card = card_of[context_current()->device];
    cards_lock(cards);
    if (cards->tenant_count > 1)
        cards_reap(cards);
    if (free_bytes)
        *free_bytes = cards->total_bytes[card] - cards->used_bytes[card];
    if (total_bytes)
        *total_bytes = cards->total_bytes[card];
    cards_unlock(cards);
    return CUDA_SUCCESS;
}

static int attribute(int name, int device) {
    switch (name) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return MULTIPROCESSORS;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
        return THREADS_EACH;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return 1024;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return 9;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return (int)card_of[device] + 1;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
        return getenv("CUDASPY_SIM_INTEGRATED") != NULL;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        return 1;
    default:
        return 0;
    }
}

#define DESCRIBING(call) \
    (!device_exists(device) ? CUDA_ERROR_INVALID_DEVICE : !out ? CUDA_ERROR_INVALID_VALUE : ((call), CUDA_SUCCESS))

API(cuInit, , 2000, NEEDS_NOTHING, (unsigned flags), flags ? CUDA_ERROR_INVALID_VALUE : initialise())
API(cuMemGetInfo, _v2, 3020, NEEDS_CONTEXT, (size_t * free_bytes, size_t *total_bytes),
    memory_info(free_bytes, total_bytes))
API(cuDeviceGetCount, , 2000, NEEDS_INIT, (int *out), ANSWER(out, device_count))
API(cuDeviceGet, , 2000, NEEDS_INIT, (CUdevice * out, int device), DESCRIBING(*out = device))
API(cuDeviceGetName, , 2000, NEEDS_INIT, (char *out, int size, CUdevice device),
    DESCRIBING(card_name(cards, card_of[device], out, (size_t)size)))
API(cuDeviceGetUuid, , 9020, NEEDS_INIT, (unsigned char *out, CUdevice device),
    DESCRIBING(card_uuid(card_of[device], out)))
API(cuDeviceGetUuid, _v2, 11040, NEEDS_INIT, (unsigned char *out, CUdevice device),
    DESCRIBING(card_uuid(card_of[device], out)))
API(cuDeviceGetPCIBusId, , 4010, NEEDS_INIT, (char *out, int size, CUdevice device),
    DESCRIBING(snprintf(out, (size_t)size, "0000:%02X:00.0", card_of[device] + 1)))
API(cuDeviceTotalMem, _v2, 3020, NEEDS_INIT, (size_t * out, CUdevice device),
    DESCRIBING(*out = cards->total_bytes[card_of[device]]))
API(cuDeviceGetAttribute, , 2000, NEEDS_INIT, (int *out, int name, CUdevice device),
    DESCRIBING(*out = attribute(name, device)))
API(cuDeviceCanAccessPeer, , 4000, NEEDS_INIT, (int *out, CUdevice device, CUdevice peer),
    DESCRIBING(*out = device != peer && device_exists(peer)))
