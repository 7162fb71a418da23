"""Frameworks doing ordinary work. Each prints a result that must not depend on cudaspy."""

import ctypes
import hashlib
import json
import os
import sys

MIB = 1 << 20


def digest(tensors):
    hashed = hashlib.sha256()
    for tensor in tensors:
        hashed.update(tensor.detach().cpu().numpy().tobytes())
    return hashed.hexdigest()[:16]


def leave_room(room_bytes):
    """Takes the rest of the card straight from the driver, in the context that is current."""
    driver = ctypes.CDLL("libcuda.so.1")
    free, total, ballast = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_uint64()
    assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    assert driver.cuMemAlloc_v2(ctypes.byref(ballast), ctypes.c_size_t(free.value - room_bytes)) == 0


def network(width, layers, activation="ReLU"):
    from torch import nn

    parts = [part for _ in range(layers) for part in (nn.Linear(width, width), getattr(nn, activation)())]
    return nn.Sequential(*parts).cuda()


def fit(model, batches):
    import torch

    optimizer = torch.optim.AdamW(model.parameters())
    for batch in batches:
        optimizer.zero_grad()
        model(batch.cuda()).square().mean().backward()
        optimizer.step()
    torch.cuda.synchronize()


def torch_train():
    import torch

    torch.manual_seed(0)
    model = network(512, 4)
    fit(model, torch.randn(5, 256, 512))
    print(digest(model.parameters()))


def torch_graph():
    import torch

    torch.manual_seed(0)
    model, batch = network(512, 4), torch.randn(256, 512, device="cuda")
    model(batch)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = model(batch)
    for _ in range(3):
        graph.replay()
    print(digest([output]))


def torch_statistics():
    """Prints PyTorch's own figures, and ends at once so that they are still true at exit."""
    import torch

    model = network(1024, 4)
    data = torch.utils.data.DataLoader(torch.randn(4096, 1024), batch_size=512, num_workers=2, pin_memory=True)
    fit(model, data)
    torch.cuda.empty_cache()
    compiled = torch.compile(model)
    fit(compiled, data)
    figures = torch.cuda.memory_stats()
    wanted = [f"{kind}_bytes.all.{when}" for kind in ("allocated", "reserved") for when in ("current", "peak")]
    print(json.dumps([figures[name] for name in wanted]), flush=True)
    os._exit(0)


def torch_profiler():
    import torch

    with torch.profiler.profile(profile_memory=True) as profile:
        torch.empty(10 * MIB, dtype=torch.uint8, device="cuda").zero_()
        torch.cuda.synchronize()
    events = profile.key_averages()
    print(max(event.device_memory_usage for event in events), any(event.device_time_total > 0 for event in events))


def torch_nccl():
    import torch
    import torch.distributed as distributed

    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    values = torch.arange(1000.0, device="cuda")
    distributed.all_reduce(values)
    print(values.sum().item())
    distributed.destroy_process_group()


def torch_rank():
    import torch

    print(torch.ones((int(os.environ["RANK"]) + 1) * 100 * MIB, dtype=torch.uint8, device="cuda").numel())


def torch_squeezed():
    """Needs about 7 GiB, and has the MiB that the argument says. Prints its weights, and a step's time to stderr."""
    import time

    import torch

    torch.manual_seed(0)
    torch.cuda.mem_get_info()
    if len(sys.argv) > 2:
        leave_room(int(sys.argv[2]) * MIB)
    model, batch = network(4096, 8, "GELU"), torch.randn(16384, 4096, device="cuda")
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        start = time.perf_counter()
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        torch.cuda.synchronize()
    print(f"step: {(time.perf_counter() - start) * 1000:.0f} ms", file=sys.stderr)
    print(digest(model.parameters()))


def cupy_squeezed():
    import cupy

    cupy.cuda.runtime.memGetInfo()
    if len(sys.argv) > 2:
        leave_room(int(sys.argv[2]) * MIB)
    cupy.zeros(900 * MIB, dtype=cupy.uint8)
    arrays = [cupy.arange(125 * MIB, dtype=cupy.int64) * factor for factor in (1, 2, 3)]
    cupy.cuda.set_allocator(None)
    print(int((arrays[0] + arrays[1] - arrays[2] + 1).sum()))


def jax_work():
    import jax.numpy as jnp

    print(int(jnp.arange(1000).reshape(10, 100).sum()))


def cupy_work():
    import cupy

    print(int((cupy.arange(MIB) * 2).sum()))


def numba_work():
    import numpy

    numpy.row_stack = numpy.vstack  # numba-cuda still uses this name, which NumPy 2.5 dropped
    from numba import cuda

    @cuda.jit
    def double(values):
        values[cuda.grid(1)] *= 2

    values = cuda.to_device(numpy.arange(256))
    double[1, 256](values)
    print(values.copy_to_host().sum())


if __name__ == "__main__":
    globals()[sys.argv[1]]()
