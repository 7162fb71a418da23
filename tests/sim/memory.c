/* Linear, pinned and array memory, questions about pointers, and copies. */
#include <sys/mman.h>
#include <unistd.h>
#include <uthash.h>

#include "sim.h"

/* A limit of our own, so that a program which pins all it can does not take this machine's address space. */
#define PINNED_MOST_BYTES (256 * GIB)

static CUresult allocate(CUdeviceptr *out, size_t bytes, enum range_kind kind) {
    if (!out || (bytes == 0 && kind != PINNED))
        return CUDA_ERROR_INVALID_VALUE;
    if (bytes == 0)
        return ANSWER(out, 0);
    CUcontext context = context_current();
    bool allowed = kind == PINNED ? bytes <= PINNED_MOST_BYTES : kind == MANAGED || device_allows_block(bytes);
    const struct range *range = allowed ? range_make((struct range){0, bytes, kind, context->device, context}) : NULL;
    return range ? ANSWER(out, range->address) : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult allocate_pitched(CUdeviceptr *out, size_t *pitch, size_t width, size_t height, unsigned element) {
    if (!pitch || (element != 4 && element != 8 && element != 16))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = allocate(out, round_up(width, 512) * height, LINEAR);
    return result ? result : ANSWER(pitch, round_up(width, 512));
}

static CUresult free_if(CUdeviceptr address, bool pinned) {
    struct range *range = range_holding(address);
    if (address == 0)
        return CUDA_SUCCESS;
    if (!range || range->address != address || range->kind == MAPPING || (range->kind == PINNED) != pinned)
        return CUDA_ERROR_INVALID_VALUE;
    range_free(range);
    return CUDA_SUCCESS;
}

CUresult memory_free(CUdeviceptr address) {
    return free_if(address, false);
}

/* An array, or registered host memory, which has no `range`. */
struct object {
    void *key;
    struct range *range;
    CUcontext context;
    UT_hash_handle hh;
};

static struct object *objects;

static struct object *object_add(void *key, struct range *range) {
    struct object *object = calloc(1, sizeof *object);
    object->key = key ? key : object;
    object->range = range;
    object->context = context_current();
    HASH_ADD_PTR(objects, key, object);
    return object;
}

static CUresult object_remove(void *key, CUresult if_missing) {
    struct object *object;
    HASH_FIND_PTR(objects, &key, object);
    if (!object)
        return if_missing;
    if (object->range)
        range_free(object->range);
    HASH_DEL(objects, object);
    free(object);
    return CUDA_SUCCESS;
}

void arrays_free_context(CUcontext context) {
    struct object *object, *next;
    HASH_ITER (hh, objects, object, next)
        if (object->context == context)
            object_remove(object->key, CUDA_SUCCESS);
}

static CUresult register_host(void *address, size_t bytes) {
    struct object *object;
    HASH_FIND_PTR(objects, &address, object);
    if (!address || !bytes || object)
        return object ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED : CUDA_ERROR_INVALID_VALUE;
    object_add(address, NULL);
    return CUDA_SUCCESS;
}

static uint64_t bytes_per_channel(CUarray_format format) {
    if (format == CU_AD_FORMAT_UNSIGNED_INT8 || format == CU_AD_FORMAT_SIGNED_INT8)
        return 1;
    return format == CU_AD_FORMAT_UNSIGNED_INT16 || format == CU_AD_FORMAT_SIGNED_INT16 || format == CU_AD_FORMAT_HALF
               ? 2
               : 4;
}

static CUresult create_array(void **out, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    if (!out || !shape || !shape->Width)
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t channel_bytes = bytes_per_channel(shape->Format);
    uint64_t bytes = 0;
    for (unsigned level = 0; level < levels; level++)
        bytes += max_of(shape->Width >> level, 1) * max_of(shape->Height >> level, 1) *
                 max_of(shape->Depth >> level, 1) * shape->NumChannels * channel_bytes;
    struct range *range = range_make((struct range){0, bytes, LINEAR, context_current()->device});
    return range ? ANSWER(out, object_add(NULL, range)) : CUDA_ERROR_OUT_OF_MEMORY;
}

static bool allows_rdma(const struct range *range) {
    return range->kind == MAPPING ? handle_allows_rdma(range->handle) : range->kind == LINEAR;
}

static CUresult export_range(int *out, CUdeviceptr address, size_t bytes) {
    for (uint64_t end = address + bytes; address < end;) {
        const struct range *range = range_holding(address);
        if (!range || !allows_rdma(range))
            return CUDA_ERROR_INVALID_VALUE;
        address = range->address + range->bytes;
    }
    return ANSWER(out, memfd_create("dma-buf", MFD_CLOEXEC));
}

static CUresult set_pointer_attribute(CUpointer_attribute name, CUdeviceptr address) {
    const struct range *range = range_holding(address);
    if (!range || name != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return CUDA_ERROR_INVALID_VALUE;
    return range->kind == MAPPING ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

static CUresult pointer_attribute(void *out, CUpointer_attribute name, CUdeviceptr address) {
    const struct range *range = range_holding(address);
    if (!range || !out)
        return CUDA_ERROR_INVALID_VALUE;
    bool on_host = range->kind == PINNED || (range->kind == MAPPING && handle_is_on_host(range->handle));
    switch (name) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return ANSWER((CUcontext *)out, range->context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ANSWER((unsigned *)out, on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return on_host || range->kind == MANAGED ? ANSWER((CUdeviceptr *)out, address) : CUDA_ERROR_INVALID_VALUE;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ANSWER((CUdeviceptr *)out, address);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return ANSWER((unsigned *)out, range->kind == MANAGED);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return ANSWER((int *)out, range->device == ON_HOST ? 0 : range->device);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return ANSWER((CUdeviceptr *)out, range->address);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return ANSWER((size_t *)out, range->bytes);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return ANSWER((bool *)out, allows_rdma(range));
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

static CUresult pointer_attributes(unsigned count, const CUpointer_attribute *names, void **out, CUdeviceptr address) {
    for (unsigned index = 0; index < count; index++)
        pointer_attribute(out[index], names[index], address);
    return CUDA_SUCCESS;
}

static CUresult address_range(CUdeviceptr *base, size_t *bytes, CUdeviceptr address) {
    const struct range *range = range_holding(address);
    return range ? ((void)ANSWER(base, range->address), (void)ANSWER(bytes, range->bytes), CUDA_SUCCESS)
                 : CUDA_ERROR_NOT_FOUND;
}

bool memory_is_usable(CUdeviceptr address, size_t bytes, int device) {
    for (uint64_t end = address + bytes; address < end;) {
        const struct range *range = range_holding(address);
        if (!range || (range->kind == MAPPING ? !(range->access >> device & 1) : end > range->address + range->bytes))
            return false;
        address = range->address + range->bytes;
    }
    return true;
}

/* The words of a copy or a fill. */
enum { TARGET, SOURCE, BYTES, SIDES, VALUE = SOURCE, ELEMENT_BYTES = SIDES };
enum { TO_DEVICE = 1, FROM_DEVICE = 2 };

static bool can_copy(const uint64_t *words, int device) {
    return (!(words[SIDES] & TO_DEVICE) || memory_is_usable(words[TARGET], words[BYTES], device)) &&
           (!(words[SIDES] & FROM_DEVICE) || memory_is_usable(words[SOURCE], words[BYTES], device));
}

static const struct handle *whole_handle(uint64_t address, uint64_t bytes) {
    const struct range *range = range_holding(address);
    return range && range->address == address && range->bytes == bytes ? range->handle : NULL;
}

static void run_copy(const struct work *work, int device) {
    const uint64_t *words = work->words;
    if (!can_copy(words, device))
        work_fault("a copy met an illegal address", words[TARGET]);
    const struct handle *to = whole_handle(words[TARGET], words[BYTES]),
                        *from = whole_handle(words[SOURCE], words[BYTES]);
    if (to && from && to != from)
        handle_copy(to, from);
    else
        memmove((void *)words[TARGET], (const void *)words[SOURCE], words[BYTES]);
}

static bool target_overlaps(const struct work *work, uint64_t address, uint64_t bytes) {
    return ranges_overlap(work->words[TARGET], work->words[BYTES], address, bytes);
}

static bool copy_overlaps(const struct work *work, uint64_t address, uint64_t bytes) {
    return target_overlaps(work, address, bytes) ||
           ranges_overlap(work->words[SOURCE], work->words[BYTES], address, bytes);
}

struct work memory_copy_work(uint64_t to, uint64_t from, size_t bytes) {
    return (struct work){run_copy, copy_overlaps, NULL, {to, from, bytes, TO_DEVICE | FROM_DEVICE}};
}

static CUresult copy(uint64_t to, uint64_t from, size_t bytes, unsigned sides, CUstream stream) {
    struct work work = {run_copy, copy_overlaps, NULL, {to, from, bytes, sides}};
    return can_copy(work.words, stream_device(stream)) ? work_submit(stream, work) : CUDA_ERROR_INVALID_VALUE;
}

static unsigned sides_of(uint64_t to, uint64_t from) {
    return (range_holding(to) ? TO_DEVICE : 0) | (range_holding(from) ? FROM_DEVICE : 0);
}

static void run_fill(const struct work *work, int device) {
    const uint64_t *words = work->words;
    if (!memory_is_usable(words[TARGET], words[BYTES], device))
        work_fault("a fill met an illegal address", words[TARGET]);
    if (words[ELEMENT_BYTES] == 1)
        memset((void *)words[TARGET], (int)words[VALUE], words[BYTES]);
    for (size_t at = 0; words[ELEMENT_BYTES] > 1 && at < words[BYTES]; at += words[ELEMENT_BYTES])
        memcpy((char *)words[TARGET] + at, &words[VALUE], words[ELEMENT_BYTES]);
}

static CUresult fill(CUdeviceptr address, uint32_t value, size_t element_bytes, size_t count, CUstream stream) {
    if (!memory_is_usable(address, element_bytes * count, stream_device(stream)))
        return CUDA_ERROR_INVALID_VALUE;
    return work_submit(
        stream, (struct work){run_fill, target_overlaps, NULL, {address, value, element_bytes * count, element_bytes}});
}

static CUresult waited(CUresult result) {
    return result ? result : work_finish_stream(NULL);
}

/* An opened handle has the exporter's size, and not its contents. */
struct exported {
    long pid;
    size_t bytes;
};

static CUresult export_block(CUipcMemHandle *out, CUdeviceptr address) {
    const struct range *range = range_holding(address);
    if (!out || !range || range->kind != LINEAR)
        return CUDA_ERROR_INVALID_VALUE;
    memcpy(out, &(struct exported){getpid(), range->bytes}, sizeof(struct exported));
    return CUDA_SUCCESS;
}

static CUresult open_block(CUdeviceptr *out, CUipcMemHandle handle) {
    struct exported exported;
    memcpy(&exported, &handle, sizeof exported);
    return exported.pid == getpid() ? CUDA_ERROR_INVALID_CONTEXT : allocate(out, exported.bytes, MANAGED);
}

#define UNSAFE (NEEDS_CONTEXT | BREAKS_CAPTURE)

API(cuMemAlloc, , 2000, NEEDS_INIT, (unsigned *out, unsigned bytes), CUDA_ERROR_INVALID_CONTEXT)
API(cuMemAlloc, _v2, 3020, UNSAFE, (CUdeviceptr * out, size_t bytes), allocate(out, bytes, LINEAR))
API(cuMemAllocPitch, _v2, 3020, UNSAFE,
    (CUdeviceptr * out, size_t *pitch, size_t width, size_t height, unsigned element),
    allocate_pitched(out, pitch, width, height, element))
API(cuMemAllocManaged, , 6000, UNSAFE, (CUdeviceptr * out, size_t bytes, unsigned flags), allocate(out, bytes, MANAGED))
API(cuMemFree, _v2, 3020, NEEDS_INIT | BREAKS_CAPTURE, (CUdeviceptr address),
    (work_finish_context(context_current()), memory_free(address)))
API(cuMemAllocHost, _v2, 3020, UNSAFE, (CUdeviceptr * out, size_t bytes), allocate(out, bytes, PINNED))
API(cuMemHostAlloc, , 2020, UNSAFE, (CUdeviceptr * out, size_t bytes, unsigned flags), allocate(out, bytes, PINNED))
API(cuMemFreeHost, , 2000, NEEDS_INIT, (CUdeviceptr address), free_if(address, true))
API(cuMemHostRegister, _v2, 6050, NEEDS_CONTEXT, (void *address, size_t bytes, unsigned flags),
    register_host(address, bytes))
API(cuMemHostUnregister, , 4000, NEEDS_INIT, (void *address),
    object_remove(address, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED))
API(cuMemHostGetDevicePointer, _v2, 3020, NEEDS_CONTEXT, (CUdeviceptr * out, CUdeviceptr address, unsigned flags),
    ANSWER(out, address))
API(cuArrayCreate, _v2, 3020, UNSAFE, (void **out, const CUDA_ARRAY_DESCRIPTOR *shape),
    create_array(out,
                 shape ? &(CUDA_ARRAY3D_DESCRIPTOR){shape->Width, shape->Height, 0, shape->Format, shape->NumChannels}
                       : NULL,
                 1))
API(cuArray3DCreate, _v2, 3020, UNSAFE, (void **out, const CUDA_ARRAY3D_DESCRIPTOR *shape), create_array(out, shape, 1))
API(cuMipmappedArrayCreate, , 5000, UNSAFE, (void **out, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels),
    create_array(out, shape, levels))
API(cuArrayDestroy, , 2000, NEEDS_INIT, (void *array), object_remove(array, CUDA_ERROR_INVALID_HANDLE))
API(cuMipmappedArrayDestroy, , 5000, NEEDS_INIT, (void *array), object_remove(array, CUDA_ERROR_INVALID_HANDLE))
API(cuPointerGetAttribute, , 4000, NEEDS_INIT, (void *out, CUpointer_attribute name, CUdeviceptr address),
    pointer_attribute(out, name, address))
API(cuPointerGetAttributes, , 7000, NEEDS_INIT,
    (unsigned count, CUpointer_attribute *names, void **out, CUdeviceptr address),
    pointer_attributes(count, names, out, address))
API(cuPointerSetAttribute, , 6000, NEEDS_INIT, (const void *value, CUpointer_attribute name, CUdeviceptr address),
    set_pointer_attribute(name, address))
API(cuMemGetHandleForAddressRange, , 11070, NEEDS_CONTEXT,
    (int *out, CUdeviceptr address, size_t bytes, int type, uint64_t flags), export_range(out, address, bytes))
API(cuMemGetAddressRange, _v2, 3020, NEEDS_CONTEXT, (CUdeviceptr * base, size_t *bytes, CUdeviceptr address),
    address_range(base, bytes, address))
API(cuIpcGetMemHandle, , 4010, NEEDS_CONTEXT, (CUipcMemHandle * out, CUdeviceptr address), export_block(out, address))
API(cuIpcOpenMemHandle, _v2, 11000, NEEDS_CONTEXT, (CUdeviceptr * out, CUipcMemHandle handle, unsigned flags),
    open_block(out, handle))
API(cuIpcCloseMemHandle, , 4010, NEEDS_CONTEXT, (CUdeviceptr address), memory_free(address))
API(cuMemcpy, , 4000, NEEDS_CONTEXT, (uint64_t to, uint64_t from, size_t bytes),
    waited(copy(to, from, bytes, sides_of(to, from), NULL)))
STREAM_API(cuMemcpyAsync, , 4000, NEEDS_CONTEXT, (uint64_t to, uint64_t from, size_t bytes, CUstream stream),
           copy(to, from, bytes, sides_of(to, from), stream))
API(cuMemcpyHtoD, _v2, 3020, NEEDS_CONTEXT, (uint64_t to, uint64_t from, size_t bytes),
    waited(copy(to, from, bytes, TO_DEVICE, NULL)))
API(cuMemcpyDtoH, _v2, 3020, NEEDS_CONTEXT, (uint64_t to, uint64_t from, size_t bytes),
    waited(copy(to, from, bytes, FROM_DEVICE, NULL)))
API(cuMemcpyDtoD, _v2, 3020, NEEDS_CONTEXT, (uint64_t to, uint64_t from, size_t bytes),
    waited(copy(to, from, bytes, TO_DEVICE | FROM_DEVICE, NULL)))
STREAM_API(cuMemcpyHtoDAsync, _v2, 3020, NEEDS_CONTEXT, (uint64_t to, uint64_t from, size_t bytes, CUstream stream),
           copy(to, from, bytes, TO_DEVICE, stream))
STREAM_API(cuMemcpyDtoHAsync, _v2, 3020, NEEDS_CONTEXT, (uint64_t to, uint64_t from, size_t bytes, CUstream stream),
           copy(to, from, bytes, FROM_DEVICE, stream))
STREAM_API(cuMemcpyDtoDAsync, _v2, 3020, NEEDS_CONTEXT, (uint64_t to, uint64_t from, size_t bytes, CUstream stream),
           copy(to, from, bytes, TO_DEVICE | FROM_DEVICE, stream))
API(cuMemsetD8, _v2, 3020, NEEDS_CONTEXT, (CUdeviceptr address, unsigned char value, size_t count),
    waited(fill(address, value, 1, count, NULL)))
API(cuMemsetD32, _v2, 3020, NEEDS_CONTEXT, (CUdeviceptr address, unsigned value, size_t count),
    waited(fill(address, value, 4, count, NULL)))
STREAM_API(cuMemsetD8Async, , 3020, NEEDS_CONTEXT,
           (CUdeviceptr address, unsigned char value, size_t count, CUstream stream),
           fill(address, value, 1, count, stream))
STREAM_API(cuMemsetD32Async, , 3020, NEEDS_CONTEXT,
           (CUdeviceptr address, unsigned value, size_t count, CUstream stream), fill(address, value, 4, count, stream))
