// Makes a cuBLAS handle for each call and never destroys one.
#include <cublas_v2.h>

#include "../../examples/check.h"

static void multiply() {
    cublasHandle_t handle;
    void *operand;
    if (cublasCreate(&handle) != CUBLAS_STATUS_SUCCESS)
        std::exit(1);
    CHECK(cudaMalloc(&operand, 4 * MIB));
    CHECK(cudaFree(operand));
}

int main() {
    void *model;
    CHECK(cudaMalloc(&model, free_memory() - 3000 * MIB));
    for (;;)
        multiply();
}
