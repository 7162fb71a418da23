"""One job for swap.py: swap_jobs.py JOB. For each line that it reads it takes a step, and prints a line of JSON."""

import contextlib
import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

Step = Callable[[], Any]
WORDS = 32000


def train(model: nn.Module, find_loss: Step) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step() -> Any:
        optimizer.zero_grad()
        loss = find_loss()
        loss.backward()
        optimizer.step()
        return loss

    return step


def perceptron() -> nn.Module:
    model = nn.Sequential()
    for _ in range(8):
        model.extend([nn.Linear(4096, 4096, device="cuda"), nn.GELU()])
    return model


def train_perceptron(model: Any) -> Step:
    batch = torch.randn(16384, 4096, device="cuda")
    return train(model, lambda: model(batch).square().mean())


def mlp() -> Step:
    return train_perceptron(perceptron())


def gaps() -> Step:
    """As mlp, beside 3 GiB of segments that small tensors hold, and whose gaps are too small for it."""
    survivors, fillers = [], []
    for _ in range(48):
        torch.empty(62 << 20, dtype=torch.uint8, device="cuda")
        survivors.append(torch.ones(2 << 20, dtype=torch.uint8, device="cuda"))
        fillers.append(torch.empty(60 << 20, dtype=torch.uint8, device="cuda"))
    fillers.clear()
    step = mlp()
    return lambda: step() + survivors[-1][0]


def compiled() -> Step:
    return train_perceptron(torch.compile(perceptron(), mode="reduce-overhead"))


def join_group() -> None:
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("cuda:nccl,cpu:gloo", store=store, rank=0, world_size=1)


def ddp() -> Step:
    join_group()
    return train_perceptron(nn.parallel.DistributedDataParallel(perceptron()))


def llama(layers: int, width: int, dtype: torch.dtype) -> Any:
    from transformers import AutoModelForCausalLM, LlamaConfig

    shape = {"hidden_size": width, "intermediate_size": width * 11 // 4, "num_attention_heads": width // 128}
    config = LlamaConfig(num_hidden_layers=layers, vocab_size=WORDS, **shape)
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(config, dtype=dtype)


def train_llama(model: Any, saving: Callable[[], Any] = contextlib.nullcontext) -> Step:
    tokens = torch.randint(WORDS, (4, 2048), device="cuda")

    def find_loss() -> Any:
        with saving(), torch.autocast("cuda", torch.bfloat16):
            return model(tokens, labels=tokens, use_cache=False).loss

    return train(model, find_loss)


def tune() -> Step:
    return train_llama(llama(12, 2048, torch.float32))


def tune_save_on_cpu() -> Step:
    return train_llama(llama(12, 2048, torch.float32), lambda: torch.autograd.graph.save_on_cpu(pin_memory=True))


def tune_fsdp() -> Step:
    from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard

    join_group()
    model = llama(12, 2048, torch.float32)
    for module in [*model.model.layers, model]:
        fully_shard(module, offload_policy=CPUOffloadPolicy())
    return train_llama(model)


def read_prompts(model: Any) -> Step:
    tokens = torch.randint(WORDS, (4, 1024), device="cuda")

    @torch.no_grad()
    def step() -> Any:
        return model(tokens, use_cache=False, logits_to_keep=1).logits.double().sum()

    return step


def prefill() -> Step:
    return read_prompts(llama(24, 4096, torch.bfloat16))


def prefill_accelerate() -> Step:
    """Two thirds of the layers stay on the device."""
    from accelerate import dispatch_model

    model = llama(24, 4096, torch.bfloat16)
    places: dict[str, Any] = dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], 0)
    for number, layer in enumerate(model.model.layers):
        places[f"model.layers.{number}"] = 0 if number < 16 else "cpu"
        layer.to(places[f"model.layers.{number}"])
    return read_prompts(dispatch_model(model, places))


def decode() -> Step:
    model = llama(24, 4096, torch.bfloat16).eval()
    prompts = torch.randint(3, 1000, (32, 128), device="cuda")
    settings = {"max_new_tokens": 8, "min_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
    settings |= {"output_logits": True, "return_dict_in_generate": True}
    mask = torch.ones_like(prompts)
    return lambda: model.generate(prompts, attention_mask=mask, **settings).logits[-1].double().sum()


def vision() -> Step:
    from torchvision.models import resnet50

    model = resnet50().to("cuda", memory_format=torch.channels_last)
    images = torch.randn(256, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)

    def find_loss() -> Any:
        with torch.autocast("cuda", torch.bfloat16):
            return model(images).float().square().mean()

    return train(model, find_loss)


def cupy() -> Step:
    """Products and sums over twelve matrices of 256 MiB, in CuPy's own pool."""
    import cupy as cp

    generator = cp.random.default_rng(0)
    matrices = [generator.random((8192, 8192), dtype=cp.float32) for _ in range(12)]

    def step() -> Any:
        for index in range(len(matrices)):
            product = matrices[index] @ matrices[index - 1]
            matrices[index] = product / product.max() + matrices[index] * 0.5
        return matrices[-1].sum()

    return step


def held_bytes(job: str) -> tuple[int, int]:
    """The peak of what is in use, and what the allocator has now."""
    if job == "cupy":
        pool = sys.modules["cupy"].get_default_memory_pool()
        return pool.total_bytes(), pool.total_bytes()
    return torch.cuda.max_memory_allocated(), torch.cuda.memory_reserved()


def import_ahead(job: str) -> None:
    modules = {
        "tune": ["transformers.models.llama.modeling_llama"],
        "prefill": ["transformers.models.llama.modeling_llama", "accelerate"],
        "decode": ["transformers.models.llama.modeling_llama"],
        "vision": ["torchvision.models"],
        "compiled": ["torch._inductor.compile_fx"],
        "cupy": ["cupy"],
    }
    for module in ["torch._dynamo", *modules.get(job.split("_")[0], [])]:
        importlib.import_module(module)


def main(job: str) -> None:
    import_ahead(job)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.backends.cuda.matmul.allow_tf32 = True
    print("{}", flush=True)
    step = None
    for _ in sys.stdin:
        if not step:
            torch.manual_seed(0)
            step = globals()[job]()
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        result = step().item()
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        peak_bytes, reserved_bytes = held_bytes(job)
        left_bytes = torch.cuda.mem_get_info()[0] + reserved_bytes
        figures = {"result": result, "seconds": seconds, "peak_bytes": peak_bytes, "left_bytes": left_bytes}
        print(json.dumps(figures), flush=True)
    # Unloading PyTorch takes longer than most of these jobs.
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
