"""Windows that reach beyond the data, which is where an NPU's pools and transposed convolutions go wrong."""

import functools
import math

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
    x, is_max = given(node.inputs[0]), node.op_type == "MaxPool"
    need(dtype(x).is_floating_point(), "it is not of floats")
    need(not any(each.uses() or each.is_graph_output() for each in node.outputs[1:]), "it gives its indices too")
    power, axes = attribute(node, "p", 2) if node.op_type == "LpPool" else None, windows(node, dims(x))
    if power:
        x = op.Abs(x) if power == 1 else op.Mul(x, x) if power == 2 else op.Pow(op.Abs(x), float(power))
    for axis, each in enumerate(axes, 2):
        x = padded(x, axis, each.before, each.reach, -math.inf if is_max else 0.0, op)
    for stop in (len(axes), *range(len(axes) - 2, 0, -1)):
        start = max(stop - 2, 0) if stop == len(axes) else stop - 1
        x = _pooled(x, start + 2, axes[start:stop], is_max, op)
    if power:
        x = op.Mul(x, float(math.prod(each.kernel for each in axes)))
        return x if power == 1 else op.Sqrt(x) if power == 2 else op.Pow(x, 1 / power)
    for axis, each in enumerate(() if is_max else axes):
        low, high = (
            (-each.before, each.size + each.after) if attribute(node, "count_include_pad", 0) else (0, each.size)
        )
        taps = np.add.outer(np.arange(each.count) * each.stride - each.before, np.arange(each.kernel) * each.dilation)
        if ((counted := ((taps >= low) & (taps < high)).sum(1)) < each.kernel).any():
            factors = (each.kernel / counted.clip(1)).reshape(-1, *[1] * (len(axes) - axis - 1))
            x = op.Mul(x, op.constant(factors, dtype(x)))
    return x


def global_norm(node: ir.Node, op: Draft) -> Replacement:
    """GlobalLpPool, by way of the mean, since the sum may not fit half precision."""
    shape, power = dims(node.inputs[0]), float(attribute(node, "p", 2))
    mean = op.reduce("ReduceMean", op.Pow(op.Abs(node.inputs[0]), power), [*range(2, len(shape))])
    return op.Mul(op.Pow(mean, 1 / power), math.prod(shape[2:]) ** (1 / power))


def _pooled(x: ir.Value, first: int, axes: list[Window], is_max: bool, op: Draft) -> ir.Value:
    """Along one axis, or along the last two."""
    shape = dims(x)
    if any(each.dilation > 1 for each in axes):
        for axis, each in enumerate(axes, first):
            need(each.kernel <= MAX_TAPS, f"it is dilated, and has more than {MAX_TAPS} taps")
            taps = [sliced(x, axis, at * each.dilation, each.count, op, each.stride) for at in range(each.kernel)]
            taps = [op.reshape(tap, [math.prod(dims(tap)[:axis]), math.prod(dims(tap)[axis:])]) for tap in taps]
            total = functools.reduce(op.Max if is_max else op.Add, taps)
            x = op.reshape(total if is_max else op.Mul(1 / each.kernel, total), with_size(dims(x), axis, each.count))
        return x
    plane = op.reshape(x, [shape[0], math.prod(shape[1:first]), shape[first], math.prod(shape[first + 1 :])])
    kernel, strides = ([*(getattr(each, name) for each in axes), 1][:2] for name in ("kernel", "stride"))
    result = (op.MaxPool if is_max else op.AveragePool)(plane, kernel_shape=kernel, strides=strides)
    return op.reshape(result, [*shape[:first], *(each.count for each in axes), *shape[first + len(axes) :]])


def conv_transpose(node: ir.Node, op: Draft) -> Replacement:
    x, kernel, bias = given(node.inputs[0]), given(node.inputs[1]), operand(node, 2)
    return _spread(node, x, kernel, dims(node.outputs[0])[2:], op, bias)


def col2im(node: ir.Node, op: Draft) -> Replacement:
    """A ConvTranspose that gives each place in a block its own tap."""
    image, block = op.numbers(node.inputs[1]), op.numbers(node.inputs[2])
    ones, taps = [1] * len(image), math.prod(block)
    pads = attribute(node, "pads", [0] * 2 * len(image))
    settings = (pads, pads[len(image) :], attribute(node, "dilations", ones), attribute(node, "strides", ones))
    counts = [
        (n + a + b - gap * (k - 1) - 1) // step + 1
        for n, k, a, b, gap, step in zip(image, block, *settings, strict=False)
    ]
    x = op.reshape(node.inputs[0], [math.prod(dims(node.inputs[0])[:2]) // taps, taps, *counts])
    kernel = op.reshape(cast(identity(taps, op), dtype(x), op), [taps, 1, *block])
    return op.reshape(_spread(node, x, kernel, image, op), dims(node.outputs[0]))


def _spread(
    node: ir.Node, x: ir.Value, kernel: ir.Value, wanted: list[int], op: Draft, bias: ir.Value | None = None
) -> ir.Value:
    """All that the taps reach is computed, and then cropped or filled to the size that is `wanted`."""
    count, mode = len(wanted), attribute(node, "auto_pad", "NOTSET")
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
            before = (max(reached + extra - size, 0) + (mode != "SAME_UPPER")) // 2
        margins.append((-before, size + before - reached))
    is_filled = any(max(each) > 0 for each in margins)  # What is filled in needs the bias too.
    weights = [kernel, bias] if bias and not is_filled else [kernel]
    y = op.ConvTranspose(x, *weights, strides=strides, group=attribute(node, "group", 1))
    for axis, (before, after) in enumerate(margins, 2):
        y = padded(y, axis, before, after, 0.0, op)
    return op.Add(y, op.reshape(bias, [dims(bias)[0], *[1] * count])) if bias and is_filled else y


POOLING: dict[str, Rewrite] = {**dict.fromkeys(POOLS, pool), "GlobalLpPool": global_norm}
SPREADING: dict[str, Rewrite] = {"Col2Im": col2im, "ConvTranspose": conv_transpose}
