/* Graphs that allocate. Capturing or adding a node takes no memory; each launch plays the graph's allocations and
 * frees, under the stacks that made the nodes. */
#include "common/hash.h"
#include "common/units.h"
#include "hooks/families.h"
#include "memory/captures.h"
#include "record/devices.h"
#include "record/pools.h"
#include "swap/swap.h"

/* Two nodes of a graph can share an address when their lives do not overlap, so the size is part of the key. */
struct node {
    uint64_t key;
    uint32_t origin;
};

/* A step with no origin is a free. */
struct plan {
    uint64_t graph;
    struct block *steps;
    size_t count, mapped_bytes;
    uint64_t allocated_bytes;
    unsigned device;
};

/* A node is forgotten once there are too many; its launches then carry the stack that
 * instantiated it. */
static UNDER_LOCK struct table nodes, plans;
static atomic_bool any_plans;
enum { NODES_MAX = 1 << 16 };

/* Before the call, so that swap never waits for a context in which a capture has begun. */
void graph_capture_beginning(struct hook_call *call, CUstream stream) {
    stream = hook_explicit_stream(call, stream);
    if (stream && record_started())
        captures_begin(stream);
}

/* Several errors end a capture too, and others do not, so the driver is asked. */
CUresult graph_capture_changed(struct hook_call *call, CUresult result, CUstream stream) {
    stream = hook_explicit_stream(call, stream);
    if (!captures_include(stream))
        captures_end(stream);
    return hook_watched(call, result);
}

static uint64_t node_key(uint64_t address, uint64_t bytes) {
    return hash_mix(hash_mix(0, address), bytes) | 1;
}

void graph_node_made(struct hook_call *call, CUdeviceptr address, uint64_t bytes) {
    hook_noted(call, CUDA_SUCCESS, address, bytes);
    call->origin.kind = CUDASPY_KIND_GRAPH;
    uint32_t origin = record_lock_for(&call->origin);
    if (nodes.count >= NODES_MAX)
        TABLE_CLEAR(&nodes, struct node);
    struct node *node = TABLE_INSERT(&nodes, struct node, node_key(address, bytes));
    if (node)
        node->origin = origin;
    record_unlock();
}

CUresult graph_node_added(struct hook_call *call, CUresult result, const CUDA_MEM_ALLOC_NODE_PARAMS *node) {
    if (result != CUDA_SUCCESS)
        return hook_noted(call, result, 0, node ? node->bytesize : 0);
    hook_start();
    call->origin.device = (uint8_t)driver_device_number(node->poolProps.location.id);
    graph_node_made(call, node->dptr, node->bytesize);
    return result;
}

static struct block allocation_step(struct hook_call *call, const CUDA_MEM_ALLOC_NODE_PARAMS *parameters) {
    struct origin origin = call->origin;
    origin.kind = CUDASPY_KIND_GRAPH;
    origin.device = (uint8_t)driver_device_number(parameters->poolProps.location.id);
    record_lock();
    const struct node *node = TABLE_FIND(&nodes, struct node, node_key(parameters->dptr, parameters->bytesize));
    uint32_t number = node ? node->origin : 0;
    record_unlock();
    pools_expect_graphs(origin.device);
    return (struct block){cudaspy_block_key(origin.kind, parameters->dptr), parameters->bytesize,
                          number ? number : record_origin(&origin), origin.kind, origin.device};
}

/* The driver lists nodes in the order of their making, which is an order in which they can run. */
static void read_steps(struct hook_call *call, const CUgraphNode *list, size_t count, struct plan *plan) {
    for (size_t index = 0; index < count; index++) {
        CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
        CUDA_MEM_ALLOC_NODE_PARAMS parameters = {0};
        driver.node_type(list[index], &type);
        if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && driver.node_allocation(list[index], &parameters) == CUDA_SUCCESS) {
            plan->steps[plan->count] = allocation_step(call, &parameters);
            plan->device = plan->steps[plan->count++].device;
            plan->allocated_bytes += parameters.bytesize;
        } else if (type == CU_GRAPH_NODE_TYPE_MEM_FREE &&
                   driver.node_free(list[index], &parameters.dptr) == CUDA_SUCCESS) {
            plan->steps[plan->count++] = (struct block){.key = cudaspy_block_key(CUDASPY_KIND_GRAPH, parameters.dptr)};
        }
    }
}

CUresult graph_instantiated(struct hook_call *call, CUresult result, const CUgraphExec *out, CUgraph graph) {
    size_t count = 0;
    if (result != CUDA_SUCCESS || !record_started())
        return result;
    /* The handle may be that of a graph which ended with its context. */
    graph_destroying(*out);
    if (driver.graph_nodes(graph, NULL, &count) != CUDA_SUCCESS || !count)
        return result;
    struct plan plan = {(uint64_t)*out, .mapped_bytes = count * (sizeof *plan.steps + sizeof(CUgraphNode)),
                        .device = CUDASPY_NO_DEVICE};
    plan.steps = pages_take(plan.mapped_bytes);
    if (!plan.steps)
        return result;
    CUgraphNode *list = (CUgraphNode *)(plan.steps + count);
    if (driver.graph_nodes(graph, list, &count) != CUDA_SUCCESS)
        count = 0;
    read_steps(call, list, count, &plan);
    if (swap_is_on())
        swap_graph_instantiated(*out, list, count);
    record_lock();
    struct plan *entry = plan.count ? TABLE_INSERT(&plans, struct plan, plan.graph) : NULL;
    if (entry) {
        *entry = plan;
        any_plans = true;
    }
    record_unlock();
    if (!entry)
        munmap(plan.steps, plan.mapped_bytes);
    return result;
}

static struct plan find_plan(CUgraphExec graph, bool remove) {
    struct plan plan = {0};
    if (!atomic_load_explicit(&any_plans, memory_order_relaxed))
        return plan;
    record_lock();
    struct plan *entry = TABLE_FIND(&plans, struct plan, (uint64_t)graph);
    if (entry)
        plan = *entry;
    if (entry && remove)
        TABLE_REMOVE(&plans, entry);
    record_unlock();
    return plan;
}

CUresult graph_ran(struct hook_call *call, CUresult result, CUgraphExec graph, bool launched) {
    struct plan plan = find_plan(graph, false);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        hook_failed(call, (struct cudaspy_failure){.result = result, .bytes = plan.allocated_bytes});
        return result;
    }
    if (result != CUDA_SUCCESS)
        return hook_watched(call, result);
    struct origin freeing = hook_stackless(call);
    freeing.kind = CUDASPY_KIND_GRAPH;
    if (plan.count)
        pools_refresh_graphs(plan.device);
    for (size_t index = 0; launched && index < plan.count; index++)
        if (plan.steps[index].origin)
            blocks_add_numbered(&plan.steps[index]);
        else
            blocks_remove(&freeing, cudaspy_key_address(plan.steps[index].key), NULL);
    if (launched)
        blocks_note_launch();
    return result;
}

void graph_destroying(CUgraphExec graph) {
    if (swap_is_on())
        swap_graph_destroying(graph);
    struct plan plan = find_plan(graph, true);
    if (plan.steps)
        munmap(plan.steps, plan.mapped_bytes);
}

CUresult graph_trimmed(struct hook_call *call, CUresult result, CUdevice device) {
    call->origin.device = (uint8_t)driver_device_number(device);
    pools_refresh_graphs(call->origin.device);
    return hook_noted(call, result, 0, 0);
}
