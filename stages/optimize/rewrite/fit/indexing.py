"""Masks and indexing, in the forms that an NPU takes."""

import math

import numpy as np
import onnx_ir as ir

from ....model.constants import constant
from ....model.draft import Draft, dims, dtype, given, need
from ....model.editor import Replacement
from ....model.reading import attribute, operand, static


def as_bias(mask: ir.Value, data_type: ir.DataType, op: Draft) -> ir.Value:
    """What Attention adds to the scores for a boolean mask."""
    return op.Where(mask, op.constant(0, data_type), op.constant(-np.inf, data_type))


def additive_mask(node: ir.Node, op: Draft) -> Replacement:
    if (mask := operand(node, 3)) is None or dtype(mask) != ir.DataType.BOOL:
        return None
    return op.like(node, *node.inputs[:3], as_bias(mask, dtype(node.inputs[0]), op), *node.inputs[4:])


def gather_nd(node: ir.Node, op: Draft) -> Replacement:
    """Flatten the indexed axes, and turn each tuple of indices into one."""
    data, indices = node.inputs
    shape, (*outer, depth), batch = dims(data), dims(indices), attribute(node, "batch_dims", 0)
    sizes, rest = shape[batch : batch + depth], shape[batch + depth :]
    batches, count = math.prod(shape[:batch]), math.prod(outer)
    strides = [math.prod(sizes[axis + 1 :]) for axis in range(depth)]
    offsets = np.arange(batches, dtype=np.int64).reshape(-1, 1) * math.prod(sizes)
    rows = batches * math.prod(sizes)
    order = None
    if (known := op.known(indices)) is not None:
        need((known < sizes).all() and (-known <= sizes).all(), "an index is out of range")
        order = ((known % sizes @ strides).reshape(batches, -1) + offsets).ravel()
        if count == rows and (order == np.arange(rows)).all():
            return op.reshape(data, outer + rest)
    # Indices that the file computes stay computed, or it would grow.
    if order is not None and constant(indices) is not None:
        flat = op.constant(order)
    else:
        tuples = op.reshape(indices, [count, depth])
        tuples = op.Where(op.Less(tuples, 0), op.Add(tuples, sizes), tuples)
        flat = op.reduce("ReduceSum", op.Mul(tuples, strides), [1], keepdims=0)
        if batches > 1:
            flat = op.reshape(op.Add(op.reshape(flat, [batches, count // batches]), offsets), [count])
    return op.reshape(op.Gather(op.reshape(data, [rows, math.prod(rest)]), flat, axis=0), outer + rest)


def trilu(node: ir.Node, op: Draft) -> Replacement:
    """The triangle is computed from two ranges, at load, so it takes no room in the file."""
    x, shift = given(node.inputs[0]), operand(node, 1)
    need(op.known(x) is None and constant(x) is None, "it is folded at load")
    rows, columns = dims(x)[-2:]
    diagonal = op.Sub(op.Range(0, columns, 1), op.reshape(op.Range(0, rows, 1), [rows, 1]))
    triangle = op.Not((op.Less if attribute(node, "upper", 1) else op.Greater)(diagonal, shift or 0))
    return op.And(triangle, x) if dtype(x) == ir.DataType.BOOL else op.Where(triangle, x, op.constant(0, dtype(x)))


def pad(node: ir.Node, op: Draft) -> Replacement:
    """Padding that wraps, lists its axes, or is not of floats."""
    x, mode, axes = given(node.inputs[0]), attribute(node, "mode", "constant"), operand(node, 3)
    shape, pads, is_float = dims(x), op.numbers(operand(node, 1)), dtype(x).is_floating_point()
    listed = [axis % len(shape) for axis in op.numbers(axes)] if axes else range(len(shape))
    margins = {axis: (pads[index], pads[index + len(listed)]) for index, axis in enumerate(listed)}
    if is_float and mode != "wrap":
        every = [margins.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(len(shape))]
        return op.like(node, x, every, operand(node, 2)) if axes else None
    need(min(pads) >= 0 and constant(x) is None, "it crops, or is folded at load")
    for axis, (before, after) in margins.items():
        if mode == "constant" and (before or after):
            filler = op.reshape(operand(node, 2) or op.constant(0, dtype(x)), [1])
            ends = [
                [op.Expand(filler, [*dims(x)[:axis], n, *dims(x)[axis + 1 :]])] if n else [] for n in (before, after)
            ]
            x = op.Concat(*ends[0], x, *ends[1], axis=axis)
        elif before or after:
            x = op.Gather(x, np.pad(np.arange(shape[axis], dtype=np.int64), (before, after), mode), axis=axis)
    return x


def concat(node: ir.Node, op: Draft) -> Replacement:
    """An empty cache, or an empty slice, adds nothing to a Concat."""
    kept = [value for value in node.inputs if 0 not in (static(value) or ())]
    if not 0 < len(kept) < len(node.inputs):
        return None
    need(all(static(value) is not None for value in kept), "a shape is not fixed")
    return kept[0] if len(kept) == 1 else op.like(node, *kept)
