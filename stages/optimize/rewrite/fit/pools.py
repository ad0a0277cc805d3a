"""Windows that reach beyond the data, which is where an NPU's pools and transposed convolutions go wrong."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ....model.draft import Draft, dims, dtype, given, need
from ....model.editor import Replacement, Rewrite
from ....model.reading import attribute, operand
from ....model.windows import POOLS, Window, windows
from .axes import cast, gathered, identity, padded, sliced, with_size

MAX_TAPS = 32


def pool(node: ir.Node, op: Draft) -> Replacement:
    """The padding is made explicit, and then plain 2-D pools take the last two axes and each one before them."""
    x = given(node.inputs[0])
    is_max = node.op_type == "MaxPool"
    need(dtype(x).is_floating_point(), "it is not of floats")
    need(not any(each.uses() or each.is_graph_output() for each in node.outputs[1:]), "it gives its indices too")
    power = attribute(node, "p", 2) if node.op_type == "LpPool" else None
    axes = windows(node, dims(x))
    if power:
        x = _absolute_power(x, power, op)
    for axis, window in enumerate(axes, 2):
        x = padded(x, axis, window.before, window.reach, -math.inf if is_max else 0.0, op)
    for stop in (len(axes), *range(len(axes) - 2, 0, -1)):
        start = max(stop - 2, 0) if stop == len(axes) else stop - 1
        x = _pool_axes(x, start + 2, axes[start:stop], is_max, op)
    if power:
        total = op.Mul(x, float(math.prod(window.kernel for window in axes)))
        return _root(total, power, op)
    return x if is_max else _correct_averages(node, x, axes, op)


def _absolute_power(x: ir.Value, power: int, op: Draft) -> ir.Value:
    if power == 1:
        return op.Abs(x)
    if power == 2:
        return op.Mul(x, x)
    return op.Pow(op.Abs(x), float(power))


def _root(x: ir.Value, power: int, op: Draft) -> ir.Value:
    if power == 1:
        return x
    if power == 2:
        return op.Sqrt(x)
    return op.Pow(x, 1 / power)


def _correct_averages(node: ir.Node, x: ir.Value, axes: Sequence[Window], op: Draft) -> ir.Value:
    """Rescale the averages of the windows that include padding which the node does not count."""
    for axis, window in enumerate(axes):
        if attribute(node, "count_include_pad", 0):
            low, high = -window.before, window.size + window.after
        else:
            low, high = 0, window.size
        starts = np.arange(window.count) * window.stride - window.before
        taps = np.add.outer(starts, np.arange(window.kernel) * window.dilation)
        counted = ((taps >= low) & (taps < high)).sum(1)
        if (counted < window.kernel).any():
            factors = (window.kernel / counted.clip(1)).reshape(-1, *[1] * (len(axes) - axis - 1))
            x = op.Mul(x, op.constant(factors, dtype(x)))
    return x


def global_norm(node: ir.Node, op: Draft) -> Replacement:
    """GlobalLpPool, by way of the mean, since the sum may not fit half precision."""
    shape = dims(node.inputs[0])
    power = float(attribute(node, "p", 2))
    mean = op.reduce("ReduceMean", op.Pow(op.Abs(node.inputs[0]), power), [*range(2, len(shape))])
    return op.Mul(op.Pow(mean, 1 / power), math.prod(shape[2:]) ** (1 / power))


def _pool_axes(x: ir.Value, first: int, axes: list[Window], is_max: bool, op: Draft) -> ir.Value:
    """Pool along one axis, or along the last two."""
    shape = dims(x)
    if any(window.dilation > 1 for window in axes):
        for axis, window in enumerate(axes, first):
            need(window.kernel <= MAX_TAPS, f"it is dilated, and has more than {MAX_TAPS} taps")
            taps = [
                sliced(x, axis, at * window.dilation, window.count, op, window.stride) for at in range(window.kernel)
            ]
            taps = [op.reshape(tap, [math.prod(dims(tap)[:axis]), math.prod(dims(tap)[axis:])]) for tap in taps]
            total = functools.reduce(op.Max if is_max else op.Add, taps)
            pooled = total if is_max else op.Mul(1 / window.kernel, total)
            x = op.reshape(pooled, with_size(dims(x), axis, window.count))
        return x
    plane = op.reshape(x, [shape[0], math.prod(shape[1:first]), shape[first], math.prod(shape[first + 1 :])])
    kernel = [window.kernel for window in axes]
    strides = [window.stride for window in axes]
    if len(axes) == 1:
        kernel.append(1)
        strides.append(1)
    pool_2d = op.MaxPool if is_max else op.AveragePool
    result = pool_2d(plane, kernel_shape=kernel, strides=strides)
    return op.reshape(result, [*shape[:first], *(window.count for window in axes), *shape[first + len(axes) :]])


def conv_transpose(node: ir.Node, op: Draft) -> Replacement:
    x, kernel = given(node.inputs[0]), given(node.inputs[1])
    bias = operand(node, 2)
    return _conv_transpose_to_size(node, x, kernel, dims(node.outputs[0])[2:], op, bias)


def col2im(node: ir.Node, op: Draft) -> Replacement:
    """A ConvTranspose that gives each place in a block its own tap."""
    image, block = op.numbers(node.inputs[1]), op.numbers(node.inputs[2])
    ones = [1] * len(image)
    taps = math.prod(block)
    pads = attribute(node, "pads", [0] * 2 * len(image))
    settings = (pads, pads[len(image) :], attribute(node, "dilations", ones), attribute(node, "strides", ones))
    counts = [
        (size + before + after - gap * (width - 1) - 1) // step + 1
        for size, width, before, after, gap, step in zip(image, block, *settings, strict=False)
    ]
    x = op.reshape(node.inputs[0], [math.prod(dims(node.inputs[0])[:2]) // taps, taps, *counts])
    kernel = op.reshape(cast(identity(taps, op), dtype(x), op), [taps, 1, *block])
    return op.reshape(_conv_transpose_to_size(node, x, kernel, image, op), dims(node.outputs[0]))


def _conv_transpose_to_size(
    node: ir.Node, x: ir.Value, kernel: ir.Value, wanted: list[int], op: Draft, bias: ir.Value | None = None
) -> ir.Value:
    """A ConvTranspose without padding or dilation, whose result is cropped or filled to the size that is `wanted`."""
    count = len(wanted)
    mode = attribute(node, "auto_pad", "NOTSET")
    for axis, gap in enumerate(attribute(node, "dilations", ()), 2):
        if gap > 1:  # The zero that is added at the end goes between the taps.
            taps = dims(kernel)[axis]
            places = [taps if at % gap else at // gap for at in range((taps - 1) * gap + 1)]
            kernel = gathered(padded(kernel, axis, 0, 1, 0.0, op), axis, places, op)
    strides = attribute(node, "strides", [1] * count)
    margins = []
    settings = (attribute(node, name, [0] * count) for name in ("pads", "output_padding"))
    for axis, (size, before, extra) in enumerate(zip(wanted, *settings, strict=False), 2):
        reached = (dims(x)[axis] - 1) * strides[axis - 2] + dims(kernel)[axis]
        if mode.startswith("SAME") or "output_shape" in node.attributes:
            excess = max(reached + extra - size, 0)
            before = excess // 2 if mode == "SAME_UPPER" else (excess + 1) // 2
        margins.append((-before, size + before - reached))
    is_filled = any(max(each) > 0 for each in margins)  # What is filled in needs the bias too.
    weights = [kernel, bias] if bias and not is_filled else [kernel]
    y = op.ConvTranspose(x, *weights, strides=strides, group=attribute(node, "group", 1))
    for axis, (before, after) in enumerate(margins, 2):
        y = padded(y, axis, before, after, 0.0, op)
    return op.Add(y, op.reshape(bias, [dims(bias)[0], *[1] * count])) if bias and is_filled else y


POOLING: dict[str, Rewrite] = {**dict.fromkeys(POOLS, pool), "GlobalLpPool": global_norm}
SPREADING: dict[str, Rewrite] = {"Col2Im": col2im, "ConvTranspose": conv_transpose}
