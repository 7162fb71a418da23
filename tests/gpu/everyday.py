"""Everyday jobs that do not fit a card of 8 GiB: everyday.py NAME [SETTING=VALUE...].

Each setting is one of the changes that a report can advise. `everyday.py --measure 'NAME SETTING=VALUE'...` makes
several runs, and prints for each whether it finished, and the peak of its tensors in bytes, with any that was refused.
"""

import contextlib
import gc
import io
import os
import re
import signal
import sys
import tempfile
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

DEVICE = "cuda"
JOBS = {}
DEFAULTS = {
    "checkpointing": 0,
    "autocast": 0,
    "fused": 0,
    "sgd": 0,
    "eight_bit": 0,
    "frozen": 0,
    "no_grad": 0,
    "chunked": 0,
    "half": 0,
    "sdpa": 0,
    "fixed": 0,
    "steps": 2,
}


def job(**defaults):
    def register(function):
        JOBS[function.__name__] = (function, {**DEFAULTS, **defaults})
        return function

    return register


def llama(layers, width, dtype=torch.float32, vocabulary=32000, **settings):
    from transformers import AutoModelForCausalLM, LlamaConfig

    config = LlamaConfig(
        hidden_size=width,
        intermediate_size=width * 11 // 4,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        vocab_size=vocabulary,
        max_position_embeddings=65536,
    )
    with torch.device(DEVICE):
        return AutoModelForCausalLM.from_config(config, dtype=dtype, **settings)


def mlp(layers, width):
    with torch.device(DEVICE):
        return nn.Sequential(*[nn.Sequential(nn.Linear(width, width), nn.GELU()) for _ in range(layers)])


def tokens(batch, length):
    return torch.randint(3, 1000, (batch, length), device=DEVICE)


def make_optimizer(model, settings):
    if settings.frozen:
        for parameter in model.parameters():
            parameter.requires_grad_(parameter.dim() == 1)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if settings.eight_bit:
        from bitsandbytes.optim import AdamW8bit

        return AdamW8bit(parameters, lr=1e-4)
    if settings.sgd:
        return torch.optim.SGD(parameters, lr=1e-4)
    return torch.optim.AdamW(parameters, lr=1e-4, fused=True if settings.fused else None)


def train(model, loss_of, settings):
    optimizer = make_optimizer(model, settings)
    for step in range(settings.steps):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=bool(settings.autocast)):
            loss = loss_of(step)
        loss.backward()
        optimizer.step()  # the optimizer
        optimizer.zero_grad()


def chunked_loss(model, input_ids):
    def piece(hidden, labels):
        return F.cross_entropy(model.lm_head(hidden).float(), labels, reduction="sum")

    hidden = model.model(input_ids, use_cache=False).last_hidden_state.flatten(0, 1)
    pairs = zip(hidden.chunk(16), input_ids.flatten().chunk(16))
    return sum(checkpoint(piece, *pair, use_reentrant=False) for pair in pairs) / len(hidden)


def train_language_model(model, settings, length_of):
    if settings.checkpointing:
        model.gradient_checkpointing_enable()

    def loss_of(step):
        input_ids = tokens(settings.batch, length_of(step))
        if settings.chunked:
            return chunked_loss(model, input_ids)
        return model(input_ids, labels=input_ids, use_cache=False).loss  # the language model

    train(model.train(), loss_of, settings)


@job(batch=16, autocast=1)
def fine_tune(settings):
    train_language_model(llama(16, 768, vocabulary=8000), settings, lambda step: 1024)


@job(batch=4)
def eager_attention(settings):
    model = llama(12, 512, torch.bfloat16, 4000, attn_implementation="sdpa" if settings.sdpa else "eager")
    train_language_model(model, settings, lambda step: 2048)


@job(batch=1, length=24576)
def long_sequence(settings):
    train_language_model(llama(2, 512, torch.bfloat16, 48000), settings, lambda step: settings.length)


@job(batch=2, steps=62)
def one_long_sample(settings):
    model = llama(8, 512, torch.bfloat16, 4000)
    train_language_model(model, settings, lambda step: 32768 if step == 60 else 500 + step * 37 % 300)


@job(batch=12)
def lora_trainer(settings):
    from peft import LoraConfig, get_peft_model
    from transformers import Trainer, TrainingArguments

    model = get_peft_model(llama(20, 1024, torch.bfloat16), LoraConfig(target_modules=["q_proj", "v_proj"]))
    model.config.use_cache = False
    dataset = [{"input_ids": ids, "labels": ids} for ids in tokens(settings.batch * settings.steps, 1024).cpu()]
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=settings.batch,
            gradient_checkpointing=bool(settings.checkpointing),
            num_train_epochs=1,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        with contextlib.redirect_stdout(sys.stderr):
            Trainer(model, arguments, train_dataset=dataset).train()  # the Trainer


def train_classifier(name, settings):
    import timm

    with torch.device(DEVICE):
        model = timm.create_model(name)
    model.set_grad_checkpointing(bool(settings.checkpointing))
    dataset = [(torch.zeros(3, 224, 224), 1)] * settings.batch
    images, labels = next(iter(torch.utils.data.DataLoader(dataset, settings.batch)))
    train(model, lambda step: F.cross_entropy(model(images.to(DEVICE)), labels.to(DEVICE)), settings)  # the classifier


@job(batch=160)
def vision_transformer(settings):
    train_classifier("vit_small_patch16_224", settings)


@job(batch=192)
def resnet(settings):
    train_classifier("resnet50", settings)


@job(batch=160)
def efficientnet(settings):
    train_classifier("efficientnet_b3", settings)


@job(batch=96)
def convnext(settings):
    train_classifier("convnext_small", settings)


@job(batch=48)
def bert_lightning(settings):
    import lightning
    from transformers import BertConfig, BertForSequenceClassification

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            with torch.device(DEVICE):
                self.bert = BertForSequenceClassification(BertConfig())
            if settings.checkpointing:
                self.bert.gradient_checkpointing_enable()

        def training_step(self, batch):
            return self.bert(batch, labels=batch[:, 0] % 2).loss  # Lightning's step

        def configure_optimizers(self):
            return make_optimizer(self, settings)

    trainer = lightning.Trainer(
        max_epochs=1,
        precision="bf16-mixed" if settings.autocast else 32,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    dataset = tokens(settings.batch * settings.steps, 512).cpu()
    trainer.fit(Classifier(), torch.utils.data.DataLoader(dataset, settings.batch))


@job(batch=49152)
def deep_mlp(settings):
    model = mlp(32, 1024)

    def loss_of(step):
        return model(torch.randn(settings.batch, 1024, device=DEVICE)).square().mean()  # the MLP

    train(model, loss_of, settings)


@job(layers=25)
def adam_state(settings):
    model = mlp(settings.layers, 4096)
    train(model, lambda step: model(torch.randn(16, 4096, device=DEVICE)).square().mean(), settings)


@job(layers=36)
def large_state(settings):
    adam_state(settings)


@job(batch=32768)
def validation_graphs(settings):
    model = mlp(40, 1024)
    train(model, lambda step: model(torch.randn(4096, 1024, device=DEVICE)).square().mean(), settings)
    model.eval()
    with torch.set_grad_enabled(not settings.no_grad):
        model(torch.randn(settings.batch, 1024, device=DEVICE)).sum().item()  # the validation


@job(batch=2048, new_tokens=30)
def generation(settings):
    model = llama(12, 2048, torch.bfloat16, 4000).eval()
    model.generate(  # the generation
        tokens(settings.batch, 4),
        max_new_tokens=settings.new_tokens,
        min_new_tokens=settings.new_tokens,
        pad_token_id=0,
        cache_implementation="offloaded" if settings.fixed else None,
    )


@job(steps=200)
def kept_losses(settings):
    model = nn.Sequential(*[part for block in mlp(8, 1024) for part in block])
    meter = SimpleNamespace(history=[])
    for _ in range(settings.steps):
        loss = model(torch.randn(2048, 1024, device=DEVICE)).square().mean()  # the kept loss
        meter.history.append(loss.item() if settings.fixed else loss)


@job(steps=300)
def kept_outputs(settings):
    model = mlp(4, 1024)
    outputs = []

    def loss_of(step):
        output = model(torch.randn(16384, 1024, device=DEVICE))  # the kept output
        if settings.fixed:
            outputs.clear()
        outputs.append(output.detach())
        return output.square().mean()

    train(model, loss_of, settings)


@job()
def second_copy(settings):
    saved = io.BytesIO()
    torch.save(mlp(16, 4096).state_dict(), saved)
    saved.seek(0)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    model = mlp(104, 4096)
    state = torch.load(saved, map_location="cpu" if settings.fixed else None)  # the checkpoint
    model.load_state_dict(state, strict=False)


@job()
def large_model(settings):
    model = mlp(1, 4096)
    model.extend(nn.Linear(4096, 4096, device="meta") for _ in range(150))
    model.to(torch.bfloat16 if settings.half else torch.float32).to_empty(device=DEVICE)  # the large model


@job()
def gathered_logits(settings):
    from transformers import Trainer, TrainingArguments

    dataset = [{"input_ids": ids, "labels": ids} for ids in tokens(72, 512).cpu()]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        arguments = TrainingArguments(
            folder,
            per_device_eval_batch_size=4,
            eval_accumulation_steps=1 if settings.fixed else None,
            eval_do_concat_batches=not settings.fixed,
            report_to=[],
            disable_tqdm=True,
        )
        Trainer(llama(1, 128), arguments, eval_dataset=dataset, compute_metrics=lambda result: {}).evaluate()


@job(steps=100)
def reference_cycle(settings):
    for _ in range(settings.steps):
        node = SimpleNamespace(values=torch.ones(1 << 26, device=DEVICE))
        node.parent = None if settings.fixed else node


@job()
def stored_exception(settings):
    def take(pieces):
        return [torch.ones(1 << 26, device=DEVICE) for _ in range(pieces)]

    def first_attempt():
        held = take(20)
        return held, take(16)

    try:
        first_attempt()
    except torch.OutOfMemoryError as error:
        sys.last_value = None if settings.fixed else error
    torch.cuda.reset_peak_memory_stats()
    take(10)


@job(steps=12)
def fft_plans(settings):
    import cupy

    cupy.fft.config.get_plan_cache().set_size(0 if settings.fixed else 16)
    for step in range(settings.steps):
        cupy.fft.fft(cupy.ones((128, 200003 + 2 * step), dtype=cupy.complex64))


@job(steps=5)
def killed_in_first_step(settings):
    model = mlp(32, 1024)
    loss = model(torch.randn(32768, 1024, device=DEVICE)).square().mean()
    os.kill(os.getpid(), signal.SIGKILL)
    return loss


@job()
def cupy_sweep(settings):
    import cupy

    for size in range(10, 34, 3):
        float(cupy.ones(size << 27, dtype=cupy.uint8)[::4096].sum())


def run(name, *words):
    function, settings = JOBS[name]
    changes = {key: int(value) for key, _, value in (word.partition("=") for word in words)}
    function(SimpleNamespace(**{**settings, **changes}))


def wanted_bytes(error):
    """What was allocated when it failed, with the refused tensor. Some of that is freed before the error is caught."""
    sizes = re.findall(r"(?:Tried to allocate|Of the allocated memory) ([0-9.]+) ([KMG])iB", str(error))
    return sum(int(float(number) * 1024 ** ("KMG".index(unit) + 1)) for number, unit in sizes)


def measure(words):
    cupy = sys.modules.get("cupy")
    sys.last_value = None
    gc.collect()
    if cupy:
        cupy.fft.config.clear_plan_cache()
        cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    finished, wanted = 1, 0
    try:
        run(*words.split())
    except (torch.OutOfMemoryError, MemoryError) as error:
        finished, wanted = 0, wanted_bytes(error)
    cupy = sys.modules.get("cupy")
    pooled = cupy.get_default_memory_pool().used_bytes() if cupy else 0
    print(finished, max(torch.cuda.max_memory_allocated(), wanted) + pooled, words, flush=True)


if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"
    if sys.argv[1] == "--measure":
        for argument in sys.argv[2:]:
            measure(argument)
    else:
        run(*sys.argv[1:])
