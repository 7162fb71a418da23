#include "symbols/roles.h"

#include <ctype.h>

#include "symbols/frameworks.h"
#include "symbols/names.h"

/* A check of the result and a message, and not much more. */
enum { THIN_FUNCTION_BYTES = 256 };

/* Functions are matched too, for a library that is linked statically. */
static const struct {
    const char *name, *path_parts, *function_prefixes;
} cuda_libraries[] = {
    {"cuBLAS", "/libcublas", "cublas"},
    {"cuDNN", "/libcudnn", "cudnn"},
    {"NCCL", "/libnccl", "nccl"},
    {"cuFFT", "/libcufft", "cufft"},
    {"cuSOLVER", "/libcusolver", "cusolver"},
    {"cuSPARSE", "/libcusparse", "cusparse"},
    {"cuRAND", "/libcurand", "curand"},
    {"TensorRT", "/libnvinfer", ""},
};

static const char system_modules[] =
    "libc. libc- libpthread libdl. libm. libstdc++ libc++ libgcc_s ld-linux libffi libgomp "
    "libomp libasan libtsan libcuda. libpython python2 python3 _ctypes linux-vdso";
static const char framework_paths[] =
    "-packages/torch/ -packages/jax/ -packages/jaxlib/ -packages/jax_plugins/ -packages/cupy "
    "-packages/numba -packages/cuda/ -packages/triton/ -packages/numpy/ "
    "-packages/tensorflow/ -packages/nvidia/ /torchinductor_ /libtorch /libc10 /libnv";
static const char framework_functions[] = "std:: __gnu_cxx:: thrust:: cub:: cuda:: rmm:: Kokkos:: at:: c10:: torch:: "
                                          "__cudaLaunchKernel";
static const char framework_headers[] = "/usr/include/ /include/c++/ /include/cccl/ /include/thrust/ /include/cub/ "
                                        "/cuda_runtime.h /include/crt/ .cudafe1.stub.c";

static enum role python_role(const char *file) {
    if (text_contains_any(file, framework_paths) || text_starts(file, "<eval_with_key>"))
        return ROLE_FRAMEWORK;
    /* The last two are code that packages write, or fetch, at run time. */
    if (text_contains_any(file, "site-packages/ dist-packages/ /torch_geometric. /transformers_modules/"))
        return ROLE_PACKAGE;
    return text_contains_any(file, "/lib/python3 /lib64/python3 <frozen") ? ROLE_SYSTEM : ROLE_USER;
}

static bool is_of_allocator(const struct allocator *allocator, const char *path, const char *function) {
    return text_contains_any(path, allocator->path_parts) ||
           (allocator->function_prefixes && text_starts_any(function, allocator->function_prefixes));
}

static void assign_owner(struct frame *frame, const char *path, const char *function) {
    for (size_t index = 0; index < COUNT_OF(cuda_libraries) && !frame->owner; index++)
        if (text_contains_any(path, cuda_libraries[index].path_parts) ||
            (!frame->file && text_starts_any(function, cuda_libraries[index].function_prefixes))) {
            frame->owner = OWNER_CUDA_LIBRARY;
            frame->owner_name = cuda_libraries[index].name;
        }
    EACH_ALLOCATOR (id)
        if (!frame->owner && is_of_allocator(&allocators[id], path, function)) {
            frame->owner = OWNER_ALLOCATOR;
            frame->owner_name = allocators[id].name;
            frame->allocator = (uint8_t)id;
        }
}

static void assign_native(struct frame *frame) {
    const char *path = frame->module ? frame->module->path : "", *function = frame->function ? frame->function : "";
    assign_owner(frame, path, function);
    /* A user's own cudaSomething has a source file; the runtime's has none, or one of the toolkit's headers. */
    bool in_headers = frame->file && text_contains_any(frame->file, framework_headers);
    bool may_be_runtime = !frame->file || in_headers;
    if (may_be_runtime && text_starts(function, "cuda") && isupper((unsigned char)function[4]))
        frame->traits |= TRAIT_RUNTIME_CALL | TRAIT_CUDA_RUNTIME;
    if (text_starts(basename(path), "libcudart") || text_starts_any(function, "libcudart_static_ __cudart cudart::"))
        frame->traits |= TRAIT_CUDA_RUNTIME;
    if (text_starts_any(function, "__device_stub_ __wrapper__device_stub_"))
        frame->traits |= TRAIT_LAUNCH_STUB;

    if (!frame->module || frame->traits & TRAIT_CUDA_RUNTIME || text_starts_any(basename(path), system_modules) ||
        strcmp(basename(path), "python") == 0 || text_starts_any(function, "_start __libc_start _Py ffi_call") ||
        strstr(path, "/lib-dynload/"))
        frame->role = ROLE_SYSTEM;
    else if (frame->owner || in_headers || frame->traits & TRAIT_LAUNCH_STUB ||
             text_contains_any(path, framework_paths) || text_starts_any(function, framework_functions))
        frame->role = ROLE_FRAMEWORK;
    else if (text_contains_any(path, "site-packages/ dist-packages/") || text_starts_any(path, "/usr/lib /lib"))
        frame->role = ROLE_PACKAGE;
}

void roles_assign(struct frame *frame, uint64_t function_bytes, bool inlined) {
    if (frame->is_python)
        frame->role = (uint8_t)python_role(frame->file);
    else
        assign_native(frame);
    frameworks_describe(frame);
    if (frame->function && name_is_allocator(frame->function))
        frame->traits |= TRAIT_ALLOCATOR_NAME;
    if (frame->function && name_is_constructor(frame->function))
        frame->traits |= TRAIT_CONSTRUCTOR;
    if (inlined || (function_bytes > 0 && function_bytes <= THIN_FUNCTION_BYTES))
        frame->traits |= TRAIT_THIN;
}
