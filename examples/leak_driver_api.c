/* leak.cu without the runtime or nvcc, so that it also runs on the simulated driver. `make demo` runs it. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

static void check(CUresult result) {
    const char *text = "unknown error";
    if (result == CUDA_SUCCESS)
        return;
    cuGetErrorString(result, &text);
    fprintf(stderr, "CUDA error: %s\n", text);
    exit(1);
}

static void load_mesh(size_t bytes) {
    CUdeviceptr mesh;
    check(cuMemAlloc(&mesh, bytes));
    check(cuMemsetD8(mesh, 0, 4096));
}

static void make_plan(size_t bytes) {
    CUdeviceptr workspace;
    check(cuMemAlloc(&workspace, bytes));
}

static void solve(size_t bytes) {
    CUdeviceptr data;
    check(cuMemAlloc(&data, bytes));
    check(cuMemFree(data));
}

int main(void) {
    CUcontext context;
    size_t room_bytes, total_bytes;
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&context, 0));
    check(cuCtxSetCurrent(context));
    check(cuMemGetInfo(&room_bytes, &total_bytes));
    load_mesh(room_bytes / 10 * 6);
    for (;;) {
        make_plan(room_bytes / 500);
        solve(room_bytes / 100);
    }
}
