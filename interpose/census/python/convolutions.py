"""How far a convolutional classifier's forward pass has come. Its stages differ, so a count of layers does not say.

Nearly every module saves its input for the backward pass. The inputs' sizes follow from the modules' channels and
strides, if the modules run in the order in which they were made.
"""

from __future__ import annotations

from models import Model, Part
from objects import items_of, name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# A classifier shrinks its image 32 times each way. If the strides say otherwise, some branch has been misread.
LAST_AREA = 1 / 32**2
HEAD_MODULES_MOST = 4
# More would take too much of the census's time.
MODULES_MOST = 5000
# A container's own code may run anywhere among its children, so they must be a small share of what is done.
CONTAINER_SHARE_MOST = 0.15
SHORTCUT_NAMES = ("downsample", "shortcut", "proj", "projection", "skip")
# Their children work on one pixel: the average of the image.
GATES = ("SEModule", "SqueezeExcite", "SqueezeExcitation", "GlobalContext", "EffectiveSEModule")
# ReLU saves its output instead, which is the next module's input.
SAVING_ACTIVATIONS = ("GELU", "GELUTanh", "SiLU", "Mish", "Hardswish", "ReLU6", "ELU", "PReLU")
ENLARGERS = ("Upsampl", "Transpose", "PixelShuffle")
INPUT_WIDTHS = ("in_channels", "in_features", "num_features", "num_channels", "normalized_shape")
OUTPUT_WIDTHS = ("out_channels", "out_features")


def _number(part: Part, *names: str) -> int:
    """The first of those fields that is a number, or a tuple that begins with one; otherwise 0."""
    for name in names:
        value = part.fields.get(name)
        for number in items_of(value, 1) or [value]:
            if type(number) is int:
                return number
    return 0


class Shape:
    """The model as a tree, with each module's stride."""

    def __init__(self, model: Model) -> None:
        self.children: dict[Part, list[Part]] = {part: [] for part in model.parts.values()}
        self.strides: dict[Part, int] = {}
        for part in model.parts.values():
            if part.parent and name_of(type(part.parent.module)) not in GATES:
                self.children[part.parent].append(part)
        for part in reversed(model.parts.values()):
            stride = 1 if self.children[part] else max(_number(part, "stride"), 1)
            for child in self.children[part]:
                stride *= 1 if self.is_shortcut(child) else self.strides[child]
            self.strides[part] = stride

    def is_shortcut(self, part: Part) -> bool:
        """Whether it shrinks its block's input beside the main branch."""
        if not part.parent or part.name.rpartition(".")[2] not in SHORTCUT_NAMES:
            return False
        return any(self.strides[other] > 1 for other in self.children[part.parent] if other is not part)


class Pass:
    """Sizes are in numbers for each pixel of the image. `spans` has the sum before each module, and after it."""

    def __init__(self, model: Model, is_trained: Callable[[object], bool]) -> None:
        self.shape = Shape(model)
        self.is_trained = is_trained
        self.spans: dict[Part, tuple[float, float]] = {}
        self.total = 0.0
        self.width = 0
        # Nothing is saved before the first weight that is trained.
        self.records = False
        # The modules with weights that follow the pooling of the whole image; None until then.
        self.head: list[Part] | None = None
        self.weighted: list[Part] = []
        self.last_area = self._add(model.root, 1.0)

    def _add(self, part: Part, area: float) -> float:
        """Returns the area of its output."""
        before = self.total
        saved = self._saved_for_each_pixel(part, area)
        if self.records and self.head is None:
            self.total += saved * area
        inner_area = area
        for child in self.shape.children[part]:
            if self.shape.is_shortcut(child):
                self._add(child, area)
            else:
                inner_area = self._add(child, inner_area)
        self.spans[part] = (before, self.total)
        return area / self.shape.strides[part] ** 2

    def _saved_for_each_pixel(self, part: Part, area: float) -> float:
        kind = name_of(type(part.module))
        weights = part.table("_parameters")
        if weights:
            self.records |= any(self.is_trained(weight) for _, weight in weights)
            (self.weighted if self.head is None else self.head).append(part)
            input_width = _number(part, *INPUT_WIDTHS) or self.width
            self.width = _number(part, *OUTPUT_WIDTHS) or input_width
            return input_width
        if "Adaptive" in kind and area == LAST_AREA and self.head is None:
            self.head = []
        if kind == "MaxPool2d":
            # It also keeps an index of eight bytes for each output.
            return self.width * (1 + 2 / self.shape.strides[part] ** 2)
        return self.width if kind in SAVING_ACTIVATIONS or kind in GATES else 0

    def is_classifier(self) -> bool:
        """A decoder or a detector's head would go back to larger areas, often in code that no module shows."""
        kinds = [name_of(type(part.module)) for part in self.spans]
        if self.last_area != LAST_AREA or any(word in kind for kind in kinds for word in ENLARGERS):
            return False
        if self.head is not None:
            return len(self.head) <= HEAD_MODULES_MOST and all(_number(part, "kernel_size") <= 1 for part in self.head)
        return ["out_features" in part.fields for part in self.weighted[-2:]] == [False, True]


def share_done(model: Model, running: Part, layers_passed: set[str], is_trained: Callable[[object], bool]) -> float:
    """Of all that the pass will save, with the running module's input. 0 if that cannot be told."""
    if len(model.parts) > MODULES_MOST:
        return 0
    whole = Pass(model, is_trained)
    if not whole.is_classifier():
        return 0
    part = next(part for part in running.lineage() if part in whole.spans)
    before, after = whole.spans[part]
    if whole.shape.children[part] and after - before > after * CONTAINER_SHARE_MOST:
        return 0
    # What a later layer has saved is from an earlier pass of the same step.
    later = {other.layer for other, (start, _) in whole.spans.items() if start > after} - {part.layer}
    return after / whole.total if after and later.isdisjoint(layers_passed) else 0
