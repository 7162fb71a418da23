"""Ways for Python programs to run out of memory. The line that should be named ends with "culprit" and the case."""

import ctypes
import os
import sys

from workloads import MIB, network

GIB = 1 << 30


def empty(size_bytes):
    import torch

    return torch.empty(int(size_bytes), dtype=torch.uint8, device="cuda")


def free_memory():
    import torch

    return torch.cuda.mem_get_info()[0]


def kept_losses():
    import torch

    model, losses = network(2048, 4), []
    batch = torch.randn(65536, 2048, device="cuda")
    while True:
        output = model(batch)  # culprit: kept_losses
        losses.append(output.mean())


def kept_outputs_in_training():
    import torch

    model, history = network(1024, 2), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    size = free_memory() // 40
    while True:
        optimizer.zero_grad()
        model(torch.randn(4096, 1024, device="cuda")).mean().backward()
        optimizer.step()
        history.append(torch.zeros(size, dtype=torch.uint8, device="cuda"))  # culprit: kept_outputs_in_training


def pinned_segment():
    import torch

    room = free_memory()
    empty(room * 0.6)
    table = torch.zeros(64 * MIB, dtype=torch.uint8, device="cuda")  # culprit: pinned_segment
    print(empty(room * 0.7).numel() + table.numel())


def idle_cache():
    room = free_memory()
    empty(room * 0.8)
    block, size = ctypes.c_uint64(), ctypes.c_size_t(room // 2)
    sys.exit(ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(block), size))  # culprit: idle_cache


def memory_fraction():
    import torch

    torch.cuda.set_per_process_memory_fraction(0.1)
    torch.empty(free_memory() // 5, dtype=torch.uint8, device="cuda")  # culprit: memory_fraction


def jax_took_it():
    os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.8"
    import jax.numpy as jnp
    import torch

    jnp.ones(10).block_until_ready()  # culprit: jax_took_it
    empty(torch.cuda.get_device_properties(0).total_memory // 2)


def inside_jax():
    import jax.numpy as jnp

    arrays = []
    while True:
        arrays.append(jnp.ones(GIB, dtype=jnp.float32).block_until_ready())  # culprit: inside_jax


def cupy_leak():
    import cupy

    results = []
    while True:
        results.append(cupy.arange(GIB // 8, dtype=cupy.float64))  # culprit: cupy_leak


def batch_too_large():
    import torch

    model = network(4096, 24)
    batch = torch.randn(free_memory() // 16 // 16384, 4096, device="cuda")
    model(batch).mean().backward()  # culprit: batch_too_large


def later_batch_too_large():
    import torch

    model = network(4096, 12)
    for rows in [4096] * 10 + [free_memory() // 10 // 16384]:
        model(torch.randn(rows, 4096, device="cuda")).mean().backward()  # culprit: later_batch_too_large


def model_too_large():
    from torch import nn

    nn.Sequential(*[nn.Linear(16384, 16384, device="cuda") for _ in range(200)])  # culprit: model_too_large


def cache_flush():
    room = free_memory()
    empty(room * 0.6)
    empty(room * 0.7)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
