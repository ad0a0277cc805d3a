"""Resize and related operators. Their tables come from applying the operator to a constant, so they match exactly."""

import math

import numpy as np
import onnx_ir as ir

from ....model.draft import Draft, dims, dtype, given, need
from ....model.editor import Replacement, Rewrite
from ....model.reading import attribute, operand
from .axes import cast, counting, gathered, identity, multiplied

FLOAT = ir.DataType.FLOAT
MAX_MATRIX = 1 << 22


def resize(node: ir.Node, op: Draft) -> Replacement:
    """One axis at a time: a Gather if it takes the nearest value, and otherwise a MatMul."""
    x = given(node.inputs[0])
    before, after = dims(x), dims(node.outputs[0])
    axes = [axis % len(before) for axis in attribute(node, "axes", range(len(before)))]
    listed = operand(node, 1 if op.opset < 11 else 2)
    scales = dict(zip(axes, op.numbers(listed) if listed else attribute(node, "scales", ()), strict=False))
    is_crop = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    region = op.numbers(operand(node, 1)) if is_crop else [0.0] * len(axes) + [1.0] * len(axes)
    if not scales and attribute(node, "keep_aspect_ratio_policy", "stretch") != "stretch":
        choose = min if attribute(node, "keep_aspect_ratio_policy") == "not_larger" else max
        scale = choose(size / before[axis] for axis, size in zip(axes, op.numbers(node.inputs[3]), strict=True))
        need(all(math.isclose(before[axis] * scale, after[axis]) for axis in axes), "its aspect ratio is rounded")
    inside = op.Expand(op.constant(1, FLOAT), [size if axis in axes else 1 for axis, size in enumerate(before)])
    for axis, start, end in zip(axes, region, region[len(axes) :], strict=False):
        if (before[axis], scales.get(axis, 1), start, end) == (after[axis], 1, 0, 1):
            continue
        settings = (after[axis], scales.get(axis), [0, 0, 0, start, 1, 1, 1, end] if is_crop else None)
        if attribute(node, "mode", "nearest") == "nearest" and not is_crop:
            positions = op.Cast(op.reshape(counting(before[axis], op), [1, before[axis]]), to=FLOAT)
            places = _resize_rows(node, positions, *settings, op)
            x = gathered(x, axis, op.Cast(op.reshape(places, [after[axis]]), to=ir.DataType.INT64), op)
        else:
            need(dtype(x).is_floating_point(), "it is not of floats")
            need(before[axis] * max(before[axis], after[axis]) <= MAX_MATRIX, "its matrix would be too large")
            matrix = _resize_rows(node, identity(before[axis], op), *settings, op)
            x = multiplied(x, axis, matrix, op)
            inside = multiplied(inside, axis, matrix, op)
    outside = attribute(node, "extrapolation_value", 0.0) if is_crop else 0.0
    if not outside:
        return x
    extrapolated = op.Mul(op.Sub(1.0, inside), outside)
    return op.Add(x, cast(extrapolated, dtype(x), op))


def _resize_rows(
    node: ir.Node, rows: ir.Value, size: int, scale: float | None, region: list[float] | None, op: Draft
) -> ir.Value:
    """Resize each row of a matrix, with the node's own attributes."""
    x = op.reshape(rows, [1, 1, *dims(rows)])
    shape = [1, 1, dims(rows)[0], size]
    scales = None if scale is None else op.constant([1, 1, 1, scale], FLOAT)
    dropped = ("axes", "extrapolation_value", "keep_aspect_ratio_policy", "scales")
    attributes: dict[str, object] = {name: each for name, each in node.attributes.items() if name not in dropped}
    if "scales" in node.attributes:
        inputs = [x]
        attributes["scales"] = [1.0, 1.0, 1.0, scale]
    elif op.opset < 11:
        inputs = [x, given(scales)]
    else:
        nothing = op.constant([], FLOAT) if op.opset < 13 else None
        given_region = op.constant(region, FLOAT) if region else nothing
        resized = op.Resize(x, given_region, scales or nothing, None if scales else shape, **attributes)
        return op.reshape(resized, shape[2:])
    return op.reshape(op.emit(node.op_type, inputs, attributes)[0], shape[2:])


def grid_sample(node: ir.Node, op: Draft) -> Replacement:
    """Nearest sampling as linear sampling at rounded positions, since an NPU breaks ties in its own way."""
    if attribute(node, "mode") != "nearest":
        return None
    x, grid = node.inputs
    sizes = np.array(dims(x)[:1:-1], float)
    half = (sizes - attribute(node, "align_corners", 0)) / 2
    need(half.all(), "it has an axis of one pixel")
    scale, centre = op.constant(half, dtype(grid)), op.constant((sizes - 1) / 2, dtype(grid))
    need(attribute(node, "padding_mode", "zeros") != "reflection", "it reflects")
    pixel = op.Round(op.Add(op.Mul(grid, scale), centre))
    return op.like(node, x, op.Div(op.Sub(pixel, centre), scale), mode="linear" if op.opset >= 20 else "bilinear")


def affine_grid(node: ir.Node, op: Draft) -> Replacement:
    theta = given(node.inputs[0])
    shape = op.numbers(node.inputs[1])
    count = len(shape) - 2
    points = math.prod(shape[2:])
    unmoved = op.constant(np.eye(count, count + 1)[None], FLOAT)
    (plain,) = op.like(node, unmoved, [1, *shape[1:]])
    rows = op.Concat(op.reshape(plain, [points, count]), op.Expand(op.constant(1, FLOAT), [points, 1]), axis=1)
    moved = op.MatMul(cast(rows, dtype(theta), op), op.Transpose(theta, perm=[0, 2, 1]))
    return op.reshape(moved, [shape[0], *shape[2:], count])


RESAMPLING: dict[str, Rewrite] = {
    "AffineGrid": affine_grid,
    "GridSample": grid_sample,
    "Resize": resize,
    "Upsample": resize,
}
