/* The gate that all of a program's work passes, and what it needs to know of contexts and graphs. */
#include "memory/captures.h"
#include "memory/chunks.h"
#include "memory/copier.h"
#include "memory/copy_out.h"
#include "memory/idle.h"
#include "record/options.h"
#include "record/record.h"
#include "swap/forecast.h"
#include "swap/kernels.h"
#include "swap/objects.h"
#include "swap/pager.h"
#include "swap/swap.h"
#include "swap/totals.h"
#include "system/hot.h"

/* The first with cuCtxRecordEvent. */
enum { DRIVER_VERSION_LEAST = 12050 };

/* CUDA_KERNEL_NODE_PARAMS_v2, which headers before CUDA 12 lack. */
struct kernel_node {
    CUfunction function;
    unsigned grid[3], block[3], shared_bytes;
    void **values, **extra;
    CUfunction kernel;
    CUcontext context;
};

struct graph {
    uint64_t handle;
    struct table addresses; /* that its kernels' arguments held when it was instantiated */
};

HOT_READ atomic_bool swap_was_chosen;
static UNDER_LOCK struct table graphs;

bool swap_is_supported(void) {
    int version = 0;
    return driver.version(&version) == CUDA_SUCCESS && version >= DRIVER_VERSION_LEAST;
}

void swap_context_opened(CUcontext context, unsigned device) {
    if (!memchr(&options.fallbacks, CUDASPY_SWAP, sizeof options.fallbacks) || !swap_is_supported())
        return;
    copy_out_context_opened(context);
    chunks_lock();
    idle_add_context(context, device);
    chunks_unlock();
    if (!atomic_exchange(&swap_was_chosen, true))
        totals_start();
}

void swap_context_closing(CUcontext context) {
    chunks_lock();
    idle_remove_context(context);
    copier_forget(context);
    copy_out_context_closing(context);
    kernels_forget();
    chunks_unlock();
}

void swap_code_unloading(void) {
    chunks_lock();
    kernels_forget();
    chunks_unlock();
}

static CUresult admit_and_unlock(void) {
    bool is_sound = chunks_settle();
    if (is_sound)
        idle_submission_began();
    else if (pager_is_timing())
        pager_finish_timing();
    chunks_unlock();
    if (is_sound)
        return CUDA_SUCCESS;
    CUresult crash = driver_crash();
    return crash != CUDA_SUCCESS ? crash : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult swap_enter(void) {
    chunks_lock();
    return admit_and_unlock();
}

/* While everything fits, or nothing can move, there is no need to know what a launch names. */
static bool begin_launch(const void *handle) {
    chunks_lock();
    forecast_launch(handle);
    if (!stock_is_short())
        return false;
    totals_log_if_due();
    return handle && !captures_exist();
}

static void name_address(uint64_t address, uint32_t position, void *unused) {
    (void)unused;
    pager_name(address, position, false);
}

CUresult swap_enter_launch(CUfunction kernel, void **values, void **extra) {
    if (begin_launch(kernel)) {
        kernels_visit_arguments(kernel, values, extra, name_address, NULL);
        pager_prepare_launch(kernel);
    }
    return admit_and_unlock();
}

CUresult swap_enter_graph(CUgraphExec handle) {
    const struct graph *graph = begin_launch(handle) ? TABLE_FIND(&graphs, struct graph, (uint64_t)handle) : NULL;
    if (graph) {
        uint32_t position = 0;
        TABLE_EACH (&graph->addresses, uint64_t, address)
            pager_name(*address, position++, true);
        pager_prepare_launch(handle);
    }
    return admit_and_unlock();
}

void swap_leave(void) {
    idle_submission_ended();
    if (!pager_is_timing())
        return;
    chunks_lock();
    pager_finish_timing();
    chunks_unlock();
}

static bool give_up_frames(unsigned device, size_t frames) {
    CUstreamCaptureMode mode = driver_relax();
    chunks_lock();
    bool gave = pager_give_up_frames(device, frames);
    chunks_unlock();
    driver_restore(mode);
    return gave;
}

bool swap_make_room(unsigned device, uint64_t bytes) {
    chunks_lock();
    size_t frames = stock_owed(device, bytes);
    bool is_hopeless = frames > stock_all_on_device(device) + stock_owed(device, 0);
    chunks_unlock();
    /* If the card seems to have the room already, the driver knows better. */
    return !is_hopeless && give_up_frames(device, max_of(frames, 1));
}

bool swap_give_back(unsigned device, uint64_t bytes) {
    return device != CUDASPY_NO_DEVICE && give_up_frames(device, round_up(bytes, CHUNK_BYTES) / CHUNK_BYTES);
}

/* A tensor from before the capture may be freed while the graph still reads it. */
static void keep_for_graph(uint64_t address, uint32_t position, void *addresses) {
    (void)position;
    if (!EXTENT_HOLDING(chunks, address))
        return;
    TABLE_INSERT(addresses, uint64_t, address);
    const struct object *object = EXTENT_HOLDING(objects, address);
    if (!object || !object->is_tensor)
        return;
    EXTENT_EACH (chunks, chunk, object->address, object->address + object->bytes)
        chunk->notes.is_in_graph = true;
}

void swap_graph_instantiated(CUgraphExec handle, const CUgraphNode *nodes, size_t count) {
    chunks_lock();
    struct graph *graph = TABLE_INSERT(&graphs, struct graph, (uint64_t)handle);
    for (size_t index = 0; graph && index < count; index++) {
        CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
        struct kernel_node node = {0};
        driver.node_type(nodes[index], &type);
        if (type == CU_GRAPH_NODE_TYPE_KERNEL && driver.node_kernel(nodes[index], &node) == CUDA_SUCCESS)
            kernels_visit_arguments(node.function ? node.function : node.kernel, node.values, node.extra,
                                    keep_for_graph, &graph->addresses);
    }
    chunks_unlock();
}

void swap_graph_destroying(CUgraphExec handle) {
    chunks_lock();
    struct graph *graph = TABLE_FIND(&graphs, struct graph, (uint64_t)handle);
    if (graph) {
        TABLE_CLEAR(&graph->addresses, uint64_t);
        TABLE_REMOVE(&graphs, graph);
    }
    chunks_unlock();
}
