"""What reader.c provides."""

from types import FrameType

def source(name: str, /) -> str | None:
    """The text of one of these files."""

def local(frame: FrameType, index: int, /) -> object:
    """A frame's variable, or None. Only before Python 3.13."""

def block(address: int, /) -> tuple[int, int] | None:
    """The device and bytes of the array in a pool, or else of the driver's block, that starts there."""

def ancestry(
    heap: list[object], roots: list[object], wanted: list[object], allowed_us: int, /
) -> list[tuple[int, list[object]]] | None:
    """For each wanted object: whether only a cycle keeps it, and a line of referrers that starts with itself.

    None if the time ran out.
    """

def hold_with_interval(interval_s: float, hold_s: float, former_s: float, /) -> float:
    """Sets the switch interval, keeps the GIL for a time, and sets the former one. Returns time.monotonic()."""
