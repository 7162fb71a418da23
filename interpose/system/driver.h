/* The driver calls that the library makes for itself. They go straight to the driver, past our hooks. */
#ifndef SYSTEM_DRIVER_H
#define SYSTEM_DRIVER_H

#include <cuda.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Numbers that headers before CUDA 12.2 lack. */
enum { DRIVER_LOCATION_HOST_NUMA = 3, DRIVER_ATTRIBUTE_HOST_NUMA_ID = 134, DRIVER_CONTEXT_SYNC_MEMOPS = 0x80 };
/* And one that those before 13.0 lack. */
enum { DRIVER_ALLOCATION_MANAGED = 2 };

/* clang-format off */
#define DRIVER_CALLS(X) \
    X(context_current, "cuCtxGetCurrent", (CUcontext *)) \
    X(context_device, "cuCtxGetDevice", (CUdevice *)) \
    X(context_limit, "cuCtxGetLimit", (size_t *, CUlimit)) \
    X(context_push, "cuCtxPushCurrent_v2", (CUcontext)) \
    X(context_pop, "cuCtxPopCurrent_v2", (CUcontext *)) \
    X(context_synchronize, "cuCtxSynchronize", (void)) \
    X(context_flags, "cuCtxGetFlags", (unsigned *)) \
    X(context_set_flags, "cuCtxSetFlags", (unsigned)) \
    X(context_record_event, "cuCtxRecordEvent", (CUcontext, CUevent)) \
    X(version, "cuDriverGetVersion", (int *)) \
    X(primary_retain, "cuDevicePrimaryCtxRetain", (CUcontext *, CUdevice)) \
    X(primary_release, "cuDevicePrimaryCtxRelease_v2", (CUdevice)) \
    X(primary_state, "cuDevicePrimaryCtxGetState", (CUdevice, unsigned *, int *)) \
    X(device_count, "cuDeviceGetCount", (int *)) \
    X(device_name, "cuDeviceGetName", (char *, int, CUdevice)) \
    X(device_uuid, "cuDeviceGetUuid_v2", (CUuuid *, CUdevice)) \
    X(device_bus_id, "cuDeviceGetPCIBusId", (char *, int, CUdevice)) \
    X(device_total, "cuDeviceTotalMem_v2", (size_t *, CUdevice)) \
    X(device_attribute, "cuDeviceGetAttribute", (int *, int, CUdevice)) \
    X(device_pool, "cuDeviceGetMemPool", (CUmemoryPool *, CUdevice)) \
    X(memory_info, "cuMemGetInfo_v2", (size_t *, size_t *)) \
    X(pointer_attribute, "cuPointerGetAttribute", (void *, CUpointer_attribute, CUdeviceptr)) \
    X(pool_attribute, "cuMemPoolGetAttribute", (CUmemoryPool, CUmemPool_attribute, void *)) \
    X(pool_trim, "cuMemPoolTrimTo", (CUmemoryPool, size_t)) \
    X(stream_capturing, "cuStreamIsCapturing", (CUstream, CUstreamCaptureStatus *)) \
    X(stream_context, "cuStreamGetCtx", (CUstream, CUcontext *)) \
    X(stream_synchronize, "cuStreamSynchronize", (CUstream)) \
    X(stream_create, "cuStreamCreate", (CUstream *, unsigned)) \
    X(stream_wait, "cuStreamWaitEvent", (CUstream, CUevent, unsigned)) \
    X(event_create, "cuEventCreate", (CUevent *, unsigned)) \
    X(event_record, "cuEventRecord", (CUevent, CUstream)) \
    X(event_synchronize, "cuEventSynchronize", (CUevent)) \
    X(event_destroy, "cuEventDestroy_v2", (CUevent)) \
    X(event_query, "cuEventQuery", (CUevent)) \
    X(copy, "cuMemcpyAsync", (CUdeviceptr, CUdeviceptr, size_t, CUstream)) \
    X(module_load, "cuModuleLoadData", (CUmodule *, const void *)) \
    X(module_function, "cuModuleGetFunction", (CUfunction *, CUmodule, const char *)) \
    X(launch, "cuLaunchKernel", (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
                                 CUstream, void **, void **)) \
    X(exchange_capture_mode, "cuThreadExchangeStreamCaptureMode", (CUstreamCaptureMode *)) \
    X(graph_memory, "cuDeviceGetGraphMemAttribute", (CUdevice, CUgraphMem_attribute, void *)) \
    X(graph_nodes, "cuGraphGetNodes", (CUgraph, CUgraphNode *, size_t *)) \
    X(node_type, "cuGraphNodeGetType", (CUgraphNode, CUgraphNodeType *)) \
    X(node_allocation, "cuGraphMemAllocNodeGetParams", (CUgraphNode, CUDA_MEM_ALLOC_NODE_PARAMS *)) \
    X(node_free, "cuGraphMemFreeNodeGetParams", (CUgraphNode, CUdeviceptr *)) \
    X(node_kernel, "cuGraphKernelNodeGetParams_v2", (CUgraphNode, void *)) \
    X(function_parameter, "cuFuncGetParamInfo", (void *, size_t, size_t *, size_t *)) \
    X(kernel_parameter, "cuKernelGetParamInfo", (void *, size_t, size_t *, size_t *)) \
    X(function_name, "cuFuncGetName", (const char **, void *)) \
    X(function_attribute, "cuFuncGetAttribute", (int *, CUfunction_attribute, void *)) \
    X(kernel_name, "cuKernelGetName", (const char **, void *)) \
    X(kernel_attribute, "cuKernelGetAttribute", (int *, CUfunction_attribute, void *, CUdevice)) \
    X(granularity, "cuMemGetAllocationGranularity", (size_t *, const CUmemAllocationProp *, int)) \
    X(address_reserve, "cuMemAddressReserve", (CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long)) \
    X(address_free, "cuMemAddressFree", (CUdeviceptr, size_t)) \
    X(create, "cuMemCreate", (CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *, unsigned long long)) \
    X(release, "cuMemRelease", (CUmemGenericAllocationHandle)) \
    X(map, "cuMemMap", (CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long)) \
    X(unmap, "cuMemUnmap", (CUdeviceptr, size_t)) \
    X(set_access, "cuMemSetAccess", (CUdeviceptr, size_t, const CUmemAccessDesc *, size_t))
/* clang-format on */

struct driver {
#define DRIVER_MEMBER(member, symbol, parameters) CUresult(*member) parameters;
    DRIVER_CALLS(DRIVER_MEMBER)
};

/* Usable after driver_attach. A call that this driver lacks answers CUDA_ERROR_NOT_SUPPORTED. */
extern struct driver driver;
extern const char *_Atomic driver_path;

extern atomic_bool driver_is_attached;
void driver_resolve(void);

static inline void driver_attach(void) {
    if (!atomic_load_explicit(&driver_is_attached, memory_order_acquire))
        driver_resolve();
}

/* The calling thread's device, or CUDASPY_NO_DEVICE. */
unsigned driver_current_device(void);

CUcontext driver_current_context(void);

/* The error that the current context gives to every call since a kernel crashed in it, or CUDA_SUCCESS. */
CUresult driver_crash(void);

/* 0 if the driver does not say. */
int driver_attribute(unsigned device, int name);

struct driver_place {
    unsigned device;
    bool is_managed, is_on_host;
};

/* Where the memory at that address is. If the driver does not say, it is on `otherwise_device`. */
struct driver_place driver_place_of(CUdeviceptr address, unsigned otherwise_device);

/* An ordinal as the log can hold it. */
unsigned driver_device_number(int ordinal);

/* Some queries, cuMemPoolGetAttribute for one, invalidate any thread's graph capture unless the caller is in relaxed
 * mode. Pass what driver_relax returns to driver_restore. */
CUstreamCaptureMode driver_relax(void);
void driver_restore(CUstreamCaptureMode mode);

#endif
