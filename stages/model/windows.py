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
        """How many windows are computed. One that would begin in the padding is left out."""
        if self.rounds_up and (self.steps - 1) * self.stride >= self.before + self.size:
            return self.steps - 1
        return self.steps

    @property
    def reach(self) -> int:
        """How far the last window goes beyond the data. It is negative if some data is not read."""
        return (self.count - 1) * self.stride + self.span - self.before - self.size


def windows(node: ir.Node, shape: list[int], kernel_shape: Sequence[int] = ()) -> list[Window]:
    """The window on each spatial axis of a pool or a Conv, for this input shape. A Conv may omit `kernel_shape`."""
    count = len(shape) - 2
    mode = attribute(node, "auto_pad", "NOTSET")
    pads = attribute(node, "pads", [0] * 2 * count) if mode == "NOTSET" else [0] * 2 * count
    kernels = attribute(node, "kernel_shape", kernel_shape)
    strides = attribute(node, "strides", [1] * count)
    dilations = attribute(node, "dilations", [1] * count)
    rounds_up = bool(attribute(node, "ceil_mode", 0))
    by_axis = []
    for axis, (size, kernel, stride, dilation) in enumerate(zip(shape[2:], kernels, strides, dilations, strict=False)):
        before, after = pads[axis], pads[axis + count]
        if mode.startswith("SAME"):
            outputs = -(-size // stride)
            total = max(0, (outputs - 1) * stride + (kernel - 1) * dilation + 1 - size)
            before = (total + 1) // 2 if mode == "SAME_LOWER" else total // 2
            after = total - before
        by_axis.append(Window(size, kernel, stride, dilation, before, after, rounds_up))
    return by_axis


def resized(size: int, scale: float) -> int:
    """An axis's size after a Resize. In float32, 10 × 0.7 is 7. ONNX's inference takes it for 6.99…, and so for 6."""
    return int(np.float32(size) * np.float32(scale))


def nearest(size: int, count: int, scale: float, frame: str, rounding: str) -> Array:
    """The places that a nearest Resize reads."""
    at = np.arange(count, dtype=np.float32)
    scale = float(np.float32(scale))
    if frame == "align_corners":
        source: Array = at * (size - 1) / max(count - 1, 1)
    elif frame == "asymmetric":
        source = at / scale
    else:
        source = (at + 0.5) / scale - 0.5
    if frame == "pytorch_half_pixel" and count <= 1:
        source = source * 0
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    to_whole = np.ceil if rounding in ("ceil", "round_prefer_floor") else np.floor
    rounded = to_whole(source + shift)
    return np.asarray(rounded.clip(0, size - 1), np.int64)
