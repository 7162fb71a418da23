"""Serves timings of PyTorch: for each workload named in WORKLOAD_REQUESTS, its nanoseconds in WORKLOAD_REPLIES.

With the argument "history", PyTorch's own recorder is on. One long-lived process for each recorder lets the
benchmark interleave many short measurements, which is what resolves a few percent.
"""

import os
import sys
import time

import torch
from torch import nn


def nested(depth, work):
    return nested(depth - 1, work) if depth else work()


def tensors():
    for _ in range(1000):
        torch.empty(256, device="cuda")
    return 1000


def trainer(model, batch):
    optimizer = torch.optim.AdamW(model.parameters())

    def train():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        return 1

    return train


def main():
    if sys.argv[1:] == ["history"]:
        torch.cuda.memory._record_memory_history(stacks="python", max_entries=100000)
    layer = nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
    wide = nn.Sequential(*[part for _ in range(8) for part in (nn.Linear(4096, 4096), nn.ReLU())])
    workloads = {
        "tensor": lambda: nested(8, tensors),
        "launch-bound": trainer(nn.TransformerEncoder(layer, 4).cuda(), torch.randn(8, 32, 128, device="cuda")),
        "gpu-bound": trainer(wide.cuda(), torch.randn(4096, 4096, device="cuda")),
    }
    for workload in list(workloads.values()) * 5:
        workload()
    torch.cuda.synchronize()
    # The same two cores for every contender: one for this thread, and one for the backward pass and the rest.
    cores = sorted(os.sched_getaffinity(0))[-2:]
    for thread in map(int, os.listdir("/proc/self/task")):
        os.sched_setaffinity(thread, cores[-1:] if thread == os.getpid() else cores[:1])
    with open(os.environ["WORKLOAD_REQUESTS"]) as requests, open(os.environ["WORKLOAD_REPLIES"], "w") as replies:
        for line in requests:
            workload = workloads[line.strip()]
            # Training does not pause between steps, so the first, with the caches as others left them, is not timed.
            workload()
            torch.cuda.synchronize()
            start = time.perf_counter_ns()
            count = sum(workload() for _ in range(2))
            torch.cuda.synchronize()
            print((time.perf_counter_ns() - start) / count, file=replies, flush=True)


main()
