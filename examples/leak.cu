// Each step makes a plan and forgets its workspace. The call that finally fails is an innocent one.
#include "check.h"

struct Plan {
    float *workspace;
};

__global__ void transform(float *data, float *workspace) {
    workspace[threadIdx.x] = data[threadIdx.x];
}

static Plan make_plan(size_t bytes) {
    Plan plan;
    CHECK(cudaMalloc(&plan.workspace, bytes));
    return plan;
}

static void solve(const Plan &plan, size_t bytes) {
    float *data;
    CHECK(cudaMalloc(&data, bytes));
    transform<<<1, 256>>>(data, plan.workspace);
    CHECK(cudaFree(data));
}

int main() {
    size_t room_bytes = free_memory();
    void *mesh;
    CHECK(cudaMalloc(&mesh, room_bytes / 10 * 6));
    for (;;)
        solve(make_plan(room_bytes / 500), room_bytes / 100);
}
