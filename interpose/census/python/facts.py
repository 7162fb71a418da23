"""The FACT records: what the job was doing, so that advice fits it. docs/formats.md lists them."""

from __future__ import annotations

import arrays
from claims import SAVED_FOR_BACKWARD, encoded
from convolutions import share_done
from frames import Scene
from graphs import Graphs
from limits import pass_over
from models import Model, Part
from objects import bases_of, fields_of, is_a, items_of, loaded, name_of
from tensors import DEVICE_TYPE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    Fact = tuple[str, int, str]

INPUT_KEYS = ("input_ids", "inputs_embeds", "pixel_values")
INPUT_NAMES = ("input_ids", "inputs", "batch", "images", "x")
OUTPUT_NAMES = ("logits", "outputs")
HALF_TYPES = ("bfloat16", "float16")
CHECKPOINTING_FIELDS = ("gradient_checkpointing", "grad_checkpointing")
# Tensors of state for each parameter, before the settings in STATE_SETTINGS add theirs.
STATE_TENSORS = {
    **dict.fromkeys(("Adam", "AdamW", "NAdam", "RAdam", "Adamax", "Adadelta", "Rprop"), 2),
    **dict.fromkeys(("Adagrad", "ASGD", "RMSprop", "Lion"), 1),
    "SGD": 0,
    "Muon": 0,
}
STATE_SETTINGS = ("amsgrad", "momentum", "centered")


def records(*sources: Callable[[], Iterator[Fact]]) -> list[tuple[bytes, int, bytes]]:
    found = []
    for source in sources:
        try:
            for name, number, text in source():
                found.append((name.encode(), int(number), encoded(text)))
        except Exception as error:
            pass_over(error)
    return found


def _is_on(setting: object) -> bool:
    return setting is True or ((type(setting) is int or type(setting) is float) and setting > 0)


def of_allocators() -> Iterator[Fact]:
    """These calls wait for the allocators' locks, so other threads must be free to run."""
    idle_bytes = arrays.cupy_idle_bytes()
    if idle_bytes is not None:
        yield "cupy_idle_bytes", idle_bytes, ""
    if not loaded("torch.cuda", "_initialized"):
        return
    # With a history, a snapshot takes seconds to name its frames.
    keeps_history = loaded("torch._C", "_cuda_isHistoryEnabled")
    if keeps_history is None or keeps_history() or loaded("torch._C", "_cuda_getAllocatorBackend")() != "native":
        return
    segments = loaded("torch.cuda.memory", "memory_snapshot")()
    private = [segment for segment in segments if any(segment["segment_pool_id"])]
    if private:
        yield "graph_pool_bytes", sum(segment["total_size"] for segment in private), ""


class Job:
    """The model is the one that was running, or else the largest."""

    def __init__(self, scene: Scene, graphs: Graphs) -> None:
        self.scene = scene
        self.graphs = graphs
        self.walk = graphs.walk
        self.tensors = graphs.walk.tensors
        modules = [id(frame.module) for frame in scene.running]
        running = [model for model in graphs.models.all if any(key in model.parts for key in modules)]
        self.model: Model | None = max(running or graphs.models.all, key=lambda model: model.root.bytes, default=None)
        parts = self.model.parts if self.model else {}
        self.running = [parts[key] for key in modules if key in parts]

    def records(self) -> list[tuple[bytes, int, bytes]]:
        sources = (self._error, self._model, self._position, self._progress, self._input, self._modes, self._optimizers)
        return records(*sources)

    def _error(self) -> Iterator[Fact]:
        if self.scene.errors:
            yield "error", 0, name_of(type(self.scene.errors[-1]))

    def _model(self) -> Iterator[Fact]:
        if not self.model:
            return
        tensors = self.tensors
        trainable = [one for one in self.model.parameters.values() if tensors.get(one, "requires_grad")]
        yield "parameter_bytes", self.model.root.bytes, ""
        # A teacher's or a reference model's weights often ask for gradients that they never get.
        optimized_bytes = sum(size for one in self.walk.optimizers for _, _, size in self._groups(one))
        yield "trainable_bytes", optimized_bytes or sum(map(tensors.logical_bytes, trainable)), ""
        parts = list(self.model.parts.values())
        # torch.compile's wrapper has no mode of its own.
        modes = [part.fields["training"] for part in self.running[:1] + parts[:2] if "training" in part.fields]
        if modes:
            yield "training", modes[0] is True, ""
        is_set = any(part.fields.get(name) is True for part in parts for name in CHECKPOINTING_FIELDS)
        yield "checkpointing", is_set or self._is_checkpointed(parts), ""
        widths = [part.fields["out_features"] for part in parts if type(part.fields.get("out_features")) is int]
        if widths:
            yield "output_width", widths[-1], ""
        config = next((part.fields["config"] for part in parts if "config" in part.fields), None)
        attention = fields_of(config).get("_attn_implementation_internal")
        if type(attention) is str and attention.isidentifier():
            yield "attention", 0, attention

    def _is_checkpointed(self, parts: list[Part]) -> bool:
        if any(frame.code.co_filename.endswith("torch/utils/checkpoint.py") for frame in self.scene.failing):
            return True
        names = {name_of(known[2]) for known in self.walk.classes.values()}
        return not names.isdisjoint(("CheckpointWrapper", "CheckpointFunctionBackward", "_CheckpointFrame"))

    def _position(self) -> Iterator[Fact]:
        if not self.model:
            return
        if self.running:
            name = self.running[-1].name
            # The parts of a bare Sequential have only numbers.
            start = f"{self.model.layers_name}." if name[:1].isdigit() and self.model.layers is self.model.root else ""
            yield "module", 0, start + name or name_of(type(self.running[-1].module))
        if not self.model.layers:
            return
        layers = self.model.layers
        count = len(layers.table("_modules"))
        yield "layers", count, self.model.layers_name
        inside = [part for part in self.running if part.parent is layers]
        if inside:
            yield "layer", inside[0].index, ""
        elif self._is_beyond(self.model, layers):
            yield "layer", count, ""

    def _progress(self) -> Iterator[Fact]:
        if not self.model or not self.running or self.walk.clock.is_up():
            return
        passed = self.graphs.layers_passed
        share = share_done(self.model, self.running[-1], passed, lambda one: self.tensors.get(one, "requires_grad"))
        if share:
            yield "saved_millionths", round(share * 1e6), ""

    def _is_beyond(self, model: Model, layers: Part) -> bool:
        if any(part is layers for part in self.running):
            return False
        if any(name.startswith(f"{model.layers_name}.") for name in self.graphs.layers_passed):
            return True
        if self._is_in("backward") or any(self._is_optimizer(frame.locals.get("self")) for frame in self.scene.failing):
            return True
        last = layers.table("_modules")[-1][1]
        for frame in self.scene.running:
            if any(frame.locals.get(name) is not None for name in OUTPUT_NAMES):
                return True
            if any(value is last for value in frame.locals.values()):
                return True
        return False

    def _is_in(self, function: str, file: str = "") -> bool:
        codes = [frame.code for frame in self.scene.failing if not frame.is_users]
        return any(code.co_name == function and code.co_filename.endswith(file) for code in codes)

    def _is_optimizer(self, value: object) -> bool:
        """Lightning runs the whole step inside the optimizer's, so the rest of the stack must be PyTorch's."""
        is_stepping = "/optim/" in self.scene.failing[-1].code.co_filename
        return is_stepping and any(value is optimizer for optimizer in self.walk.optimizers)

    def _first_tensor(self, value: Any, depth: int = 0) -> object:
        if self.tensors.is_tensor(value):
            return value if self.tensors.shape(value) else None
        if depth == 3:
            return None
        # transformers' BatchEncoding is a UserDict.
        if any(name_of(base) == "UserDict" for base in bases_of(type(value))):
            value = fields_of(value).get("data")
        preferred = [dict.get(value, key) for key in INPUT_KEYS] if is_a(value, dict) else []
        for item in preferred + items_of(value, 16):
            found = self._first_tensor(item, depth + 1)
            if found is not None:
                return found
        return None

    def _input(self) -> Iterator[Fact]:
        if not self.model:
            return
        calls = [frame.locals for frame in self.scene.running if frame.code.co_name != "forward"]
        candidates = [call.get(name) for call in calls[:1] for name in ("args", "kwargs")]
        if not self.scene.running:
            scopes = [frame.locals for frame in self.scene.failing if "/torch/" not in frame.code.co_filename]
            scopes = [frame.frame.f_globals for frame in self.scene.failing if frame.is_users] + scopes
            candidates = [scope.get(name) for scope in reversed(scopes) for name in INPUT_NAMES]
        tensor = next((found for found in map(self._first_tensor, candidates) if found is not None), None)
        if tensor is None:
            return
        shape = self.tensors.shape(tensor)
        yield "batch", shape[0], ""
        if len(shape) == (2 if self.tensors.element(tensor).startswith("int") else 3):
            yield "tokens", shape[1], ""

    def _modes(self) -> Iterator[Fact]:
        if not self.model:
            return
        if self.graphs.is_recording or self._is_in("backward"):
            yield "grad_enabled", 1, ""
        elif self._is_in("apply", "torch/autograd/function.py"):
            # A Function's forward always runs without gradients. torch.compile uses one only when it needs them.
            if self._is_in("forward", "runtime_wrappers.py"):
                yield "grad_enabled", 1, ""
        elif self.scene.is_fresh and self.scene.running:
            yield "grad_enabled", loaded("torch._C", "is_grad_enabled")(), ""
        element = self._autocast_now() or self._autocast_earlier(self.model)
        if element:
            yield "autocast", 0, element

    def _autocast_now(self) -> str:
        get_type = loaded("torch._C", "get_autocast_dtype")
        if self.scene.is_fresh and get_type and loaded("torch._C", "is_autocast_enabled")(DEVICE_TYPE):
            return str(get_type(DEVICE_TYPE)).removeprefix("torch.")
        return ""

    def _autocast_earlier(self, model: Model) -> str:
        """A model with no half-precision weight saves half-precision tensors only under autocast."""
        if any(self.tensors.element(parameter) in HALF_TYPES for parameter in model.parameters.values()):
            return ""
        claims = self.walk.claims.best.values()
        saved = {block.element for block, keeper, _, _ in claims if keeper.role == SAVED_FOR_BACKWARD}
        return next((element for element in HALF_TYPES if element in saved), "")

    def _optimizers(self) -> Iterator[Fact]:
        """Of the optimizer with the most to train."""
        if not self.walk.optimizers:
            return
        optimizer = max(self.walk.optimizers, key=lambda one: sum(size for _, _, size in self._groups(one)))
        groups = self._groups(optimizer)
        yield "optimizer", self._state_bytes(optimizer, groups), name_of(type(optimizer))
        settings, parameters, _ = max(groups, key=lambda group: group[2])
        if settings.get("fused") is True:
            yield "optimizer_mode", 0, "fused"
        elif "foreach" in settings:
            is_default = settings["foreach"] is None and settings.get("fused") is None
            suits = all(self.tensors.get(one, "is_cuda") for one in parameters) and not settings.get("differentiable")
            yield "optimizer_mode", 0, "foreach" if settings["foreach"] is True or (is_default and suits) else "single"

    def _groups(self, optimizer: object) -> list[tuple[dict[str, Any], list[object], int]]:
        """The settings, trainable parameters and their bytes, of each group."""
        found = []
        for group in items_of(fields_of(optimizer)["param_groups"]):
            if type(group) is dict:
                tensors = filter(self.tensors.is_tensor, items_of(group.get("params")))
                trainable = [one for one in tensors if self.tensors.get(one, "requires_grad")]
                found.append((group, trainable, sum(map(self.tensors.logical_bytes, trainable))))
        return found

    def _state_bytes(self, optimizer: object, groups: list[tuple[dict[str, Any], list[object], int]]) -> int:
        count = STATE_TENSORS.get(name_of(type(optimizer)))
        if count is not None:
            extras = [sum(_is_on(settings.get(name)) for name in STATE_SETTINGS) for settings, _, _ in groups]
            return sum((count + extra) * size for extra, (_, _, size) in zip(extras, groups))
        # For another, what it has made so far stands for the rest.
        state = fields_of(optimizer).get("state")
        made_bytes = 0
        served_bytes = 0
        for parameter, entries in list(dict.items(state)) if is_a(state, dict) else ():  # type: ignore[arg-type]
            tensors = list(filter(self.tensors.is_tensor, items_of(entries)))
            if tensors and self.tensors.is_tensor(parameter):
                made_bytes += sum(map(self.tensors.logical_bytes, tensors))
                served_bytes += self.tensors.logical_bytes(parameter)
        return made_bytes * sum(size for _, _, size in groups) // served_bytes if served_bytes else 0
