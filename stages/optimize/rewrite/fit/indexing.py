"""Indexing, in the forms that an NPU takes."""

import math

import numpy as np
import onnx_ir as ir

from ....model.constants import constant
from ....model.draft import Draft, dims, dtype, given, need
from ....model.editor import Replacement
from ....model.reading import attribute, operand, static
from .axes import gathered, padded


def gather_nd(node: ir.Node, op: Draft) -> Replacement:
    """Flatten the indexed axes, and turn each tuple of indices into one."""
    data, indices = node.inputs
    shape = dims(data)
    *outer, depth = dims(indices)
    batch = attribute(node, "batch_dims", 0)
    sizes, rest = shape[batch : batch + depth], shape[batch + depth :]
    batches = math.prod(shape[:batch])
    count = math.prod(outer)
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
    table = op.reshape(data, [rows, math.prod(rest)])
    return op.reshape(op.Gather(table, flat, axis=0), outer + rest)


def trilu(node: ir.Node, op: Draft) -> Replacement:
    """Trilu as a mask. The triangle is computed from two ranges, at load, so it takes no room in the file."""
    x = given(node.inputs[0])
    shift = operand(node, 1)
    need(op.known(x) is None and constant(x) is None, "it is folded at load")
    rows, columns = dims(x)[-2:]
    diagonal = op.Sub(op.Range(0, columns, 1), op.reshape(op.Range(0, rows, 1), [rows, 1]))
    is_outside = op.Less if attribute(node, "upper", 1) else op.Greater
    triangle = op.Not(is_outside(diagonal, shift or 0))
    return op.And(triangle, x) if dtype(x) == ir.DataType.BOOL else op.Where(triangle, x, op.constant(0, dtype(x)))


def pad(node: ir.Node, op: Draft) -> Replacement:
    """Pad as Concat or Gather, except for the forms that an NPU gets right: floats in constant or reflect mode."""
    x = given(node.inputs[0])
    mode = attribute(node, "mode", "constant")
    axes = operand(node, 3)
    shape = dims(x)
    pads = op.numbers(node.inputs[1]) if op.opset >= 11 else attribute(node, "pads")
    listed = [axis % len(shape) for axis in op.numbers(axes)] if axes else range(len(shape))
    margins = {axis: (pads[index], pads[index + len(listed)]) for index, axis in enumerate(listed)}
    if dtype(x).is_floating_point() and (mode == "constant" or (mode == "reflect" and min(pads) >= 0)):
        every = [margins.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(len(shape))]
        return op.like(node, x, every, operand(node, 2)) if axes else None
    need(constant(x) is None, "it is folded at load")
    for axis, (before, after) in margins.items():
        places = np.arange(shape[axis], dtype=np.int64)[max(-before, 0) : shape[axis] + min(after, 0)]
        need(places.size, "it crops a whole axis")
        if mode == "constant":
            x = padded(x, axis, before, after, operand(node, 2) or 0.0, op)
        elif before or after:
            x = gathered(x, axis, np.pad(places, (max(before, 0), max(after, 0)), mode), op)
    return x


def concat(node: ir.Node, op: Draft) -> Replacement:
    """Drop a Concat's empty inputs, such as an empty cache or an empty slice."""
    kept = [value for value in node.inputs if 0 not in (static(value) or ())]
    if not 0 < len(kept) < len(node.inputs):
        return None
    need(all(static(value) is not None for value in kept), "a shape is not fixed")
    return kept[0] if len(kept) == 1 else op.like(node, *kept)
