"""The geometry of pools and Resize along each axis, as ONNX Runtime computes it. ONNX's own inference can differ."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from .constants import Array
from .reading import attribute

POOLS = ("AveragePool", "LpPool", "MaxPool")


@dataclass(frozen=True)
class Window:
    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    rounds_up: bool

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def steps(self) -> int:
        """How many windows the formula gives."""
        room = self.before + self.size + self.after - self.span
        return 1 + (-(-room // self.stride) if self.rounds_up else room // self.stride)

    @property
    def count(self) -> int:
        """One that would begin in the padding is left out."""
        return self.steps - (self.rounds_up and (self.steps - 1) * self.stride >= self.before + self.size)

    @property
    def reach(self) -> int:
        """How far the last window goes beyond the data. It is negative if some data is not read."""
        return (self.count - 1) * self.stride + self.span - self.before - self.size


def windows(node: ir.Node, shape: list[int], kernel_shape: Sequence[int] = ()) -> list[Window]:
    """Of a pool or a Conv whose input has this shape. A Conv need not state its `kernel_shape`."""
    count, mode, found = len(shape) - 2, attribute(node, "auto_pad", "NOTSET"), []
    pads = attribute(node, "pads", [0] * 2 * count) if mode == "NOTSET" else [0] * 2 * count
    steps = (attribute(node, name, [1] * count) for name in ("strides", "dilations"))
    settings = (attribute(node, "kernel_shape", kernel_shape), *steps)
    for axis, (size, kernel, stride, dilation) in enumerate(zip(shape[2:], *settings, strict=False)):
        before, after = pads[axis], pads[axis + count]
        if mode.startswith("SAME"):
            total = max(0, (-(-size // stride) - 1) * stride + (kernel - 1) * dilation + 1 - size)
            after = total - (before := (total + (mode == "SAME_LOWER")) // 2)
        found.append(Window(size, kernel, stride, dilation, before, after, bool(attribute(node, "ceil_mode", 0))))
    return found


def resized(size: int, scale: float) -> int:
    """In float32, 10 × 0.7 is 7. ONNX's inference takes it for 6.99…, and so for 6."""
    return int(np.float32(size) * np.float32(scale))


def nearest(size: int, count: int, scale: float, frame: str, rounding: str) -> Array:
    """The places that a nearest Resize reads."""
    at, scale = np.arange(count, dtype=np.float32), float(np.float32(scale))
    if frame == "align_corners":
        source: Array = at * (size - 1) / max(count - 1, 1)
    else:
        source = at / scale if frame == "asymmetric" else (at + 0.5) / scale - 0.5
    source = source * (count > 1 or frame != "pytorch_half_pixel")
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    rounded = (np.ceil if rounding in ("ceil", "round_prefer_floor") else np.floor)(source + shift)
    return np.asarray(rounded.clip(0, size - 1), np.int64)
