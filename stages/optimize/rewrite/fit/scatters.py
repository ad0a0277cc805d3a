"""Scatters, and indices that count from the end. A write becomes a choice by a mask of the places that it hits."""

import functools
import math

import numpy as np
import onnx_ir as ir

from ....model.draft import Draft, dims, dtype, given, need
from ....model.editor import Replacement, Rewrite
from ....model.reading import attribute, operand
from ....model.signs import is_never_negative
from .axes import cast, counting, sliced, with_size

MAX_MASK = 1 << 24
MAX_FACTORS = 16
REDUCTIONS = {
    "add": ("Add", "ReduceSum", 0.0),
    "max": ("Max", "ReduceMax", -math.inf),
    "min": ("Min", "ReduceMin", math.inf),
}


def _non_negative_indices(node: ir.Node, op: Draft) -> ir.Value:
    indices = given(node.inputs[1])
    shape = dims(node.inputs[0])
    if is_never_negative(indices):
        return indices
    first = attribute(node, "batch_dims", 0)
    is_tuple = node.op_type.endswith("ND")
    lengths = shape[first : first + dims(indices)[-1]] if is_tuple else shape[attribute(node, "axis", 0)]
    is_negative = op.Less(indices, op.constant(0, dtype(indices)))
    return op.Where(is_negative, op.Add(indices, op.constant(lengths, dtype(indices))), indices)


def count_from_start(node: ir.Node, op: Draft) -> Replacement:
    indices = _non_negative_indices(node, op)
    return None if indices is node.inputs[1] else op.like(node, node.inputs[0], indices, *node.inputs[2:])


def scatter(node: ir.Node, op: Draft) -> Replacement:
    """A scatter with a reduction. Each update is spread along the scattered axis, and all are reduced at once."""
    reduction = attribute(node, "reduction", "none")
    if reduction == "none":
        return None
    shape = dims(node.inputs[0])
    indices = _non_negative_indices(node, op)
    need(dtype(node.inputs[0]).is_floating_point(), "it is not of floats")
    if node.op_type == "ScatterND":
        *outer, depth = dims(indices)
        strides = [math.prod(shape[axis + 1 : depth]) for axis in range(depth)]
        rows = op.reduce("ReduceSum", op.Mul(op.reshape(indices, [math.prod(outer), depth]), strides), [1])
        before = 1
        count = math.prod(outer)
        length = math.prod(shape[:depth])
        after = math.prod(shape[depth:])
        places = op.reshape(rows, [1, count, 1, 1])
    else:
        axis = attribute(node, "axis", 0) % len(shape)
        need(with_size(dims(indices), axis, shape[axis]) == shape, "it writes only a corner of its other axes")
        before = math.prod(shape[:axis])
        count = dims(indices)[axis]
        length = shape[axis]
        after = math.prod(shape[axis + 1 :])
        places = op.reshape(indices, [before, count, 1, after])
    need(math.prod(shape) * count <= MAX_MASK, "its mask would be too large")
    combine, reduce, neutral = REDUCTIONS.get(reduction, ("Mul", None, 1.0))
    is_hit = op.Equal(places, cast(counting(length, op, 1), dtype(places), op))
    spread = op.Where(is_hit, op.reshape(node.inputs[2], [before, count, 1, after]), neutral)
    need(reduce or count <= MAX_FACTORS, f"it has more than {MAX_FACTORS} factors")
    parts = [op.reduce(reduce, spread, [1])] if reduce else [sliced(spread, 1, at, 1, op) for at in range(count)]
    data = op.reshape(node.inputs[0], [before, 1, length, after])
    return op.reshape(functools.reduce(getattr(op, combine), parts, data), shape)


def tensor_scatter(node: ir.Node, op: Draft) -> Replacement:
    """The write to a cache. Several new entries are put in their places by a MatMul."""
    shape = dims(node.inputs[0])
    axis = attribute(node, "axis", -2) % len(shape)
    batch = shape[0]
    length = shape[axis]
    count = dims(node.inputs[1])[axis]
    cache, new = (
        op.reshape(v, [batch, math.prod(shape[1:axis]), dims(v)[axis], math.prod(shape[axis + 1 :])])
        for v in node.inputs[:2]
    )
    starts = operand(node, 2) or op.constant(np.zeros(batch, np.int64))
    places = op.Add(op.reshape(starts, [batch, 1, 1, 1]), counting(count, op))
    if attribute(node, "mode", "linear") == "circular":
        places = op.Sub(places, op.Mul(op.Div(op.Abs(places), length), length))
    is_hit = op.Equal(counting(length, op, 1), places)
    if count > 1:
        need(dtype(cache).is_floating_point(), "it is not of floats")
        hits = op.Cast(is_hit, to=dtype(cache))
        is_hit = op.Greater(op.reduce("ReduceMax", hits, [3]), 0.0)
        new = op.MatMul(hits, new)
    return op.reshape(op.Where(is_hit, new, cache), shape)


def max_unpool(node: ir.Node, op: Draft) -> Replacement:
    """MaxUnpool as a flat ScatterElements. Its indices count through the whole result, and are never negative."""
    shape = op.numbers(node.inputs[2]) if operand(node, 2) else dims(node.outputs[0])
    x, places = (op.reshape(each, [math.prod(dims(each))]) for each in node.inputs[:2])
    zeros = op.Expand(op.constant(0, dtype(x)), [math.prod(shape)])
    return op.reshape(op.ScatterElements(zeros, op.Abs(places), x), shape)


SCATTERS: dict[str, Rewrite] = {
    **dict.fromkeys(("ScatterElements", "ScatterND"), scatter),
    "MaxUnpool": max_unpool,
    "TensorScatter": tensor_scatter,
}
INDEXERS = dict.fromkeys(("GatherElements", "GatherND", "ScatterElements", "ScatterND"), count_from_start)
