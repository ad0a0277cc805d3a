"""Tensors of too high a rank.

Each operator is redone between two reshapes, on a view in which the axes that it treats alike are merged.
Neighbouring reshapes then cancel, so the high-rank tensors between them cease to exist.
"""

import math
from collections.abc import Callable, Sequence
from itertools import groupby

import onnx_ir as ir

from ....model.draft import Draft, dims, dtype, given, need
from ....model.editor import Replacement, Rewrite
from ....model.reading import ROW_NORMS, attribute, operand, producer, rank
from ....model.traits import RESHAPES
from .axes import view

LOW_RANK = 4
"""The rank of the views. It cannot go lower, since moving one axis past others takes four."""
BROADCASTING = (
    "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow PRelu Sub Sum Where Xor"
)
POINTWISE = (
    "Abs Asin Atan Cast Ceil Clip Cos DequantizeLinear Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsNaN "
    "LeakyRelu Log Neg Not QuantizeLinear Reciprocal Relu Round Selu Sigmoid Sign Sin Softplus Sqrt Tan Tanh"
)
# Reducing some axes and then the others gives the same as reducing all at once.
SEPARABLE = "ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"


def _highest_rank(op_type: str, data: ir.Value, op: Draft) -> int:
    return max(LOW_RANK, op.limits.rank(op_type, is_float=data.dtype is not None and data.dtype.is_floating_point()))


def transposed(x: ir.Value | None, perm: Sequence[int], op: Draft) -> ir.Value:
    """Transpose x at a low rank. Axes that stay neighbours are merged; if too many remain, one moves at a time."""
    x = given(x)
    shape = dims(x)
    moving = [axis for axis in perm if shape[axis] > 1]
    place = {axis: index for index, axis in enumerate(sorted(moving))}
    by_offset = groupby(enumerate(moving), lambda pair: place[pair[1]] - pair[0])
    runs = [[axis for _, axis in run] for _, run in by_offset]
    sizes = [math.prod(shape[axis] for axis in run) for run in sorted(runs)]
    order = [sorted(runs).index(run) for run in runs]
    if len(order) > _highest_rank("Transpose", x, op):
        to = next(index for index, axis in enumerate(order) if index != axis)
        at = order[to]
        four = [math.prod(sizes[:to]), math.prod(sizes[to:at]), sizes[at], math.prod(sizes[at + 1 :])]
        now = [*range(to), at, *range(to, at), *range(at + 1, len(sizes))]
        x = op.reshape(op.Transpose(op.reshape(x, four), perm=[0, 2, 1, 3]), [sizes[axis] for axis in now])
        x = transposed(x, [now.index(axis) for axis in order], op)
    elif len(order) > 1:
        x = op.Transpose(op.reshape(x, sizes), perm=order)
    return op.reshape(x, [shape[axis] for axis in perm])


def _apply_along(x: ir.Value, axis: int, op: Draft, change: Callable[..., ir.Value], *operands: object) -> ir.Value:
    """Apply an operator that changes the size of one axis, which it is shown as axis 1."""
    shape = dims(x)
    y = change(view(x, axis, op), *operands)
    shape[axis] = dims(y)[1]
    return op.reshape(y, shape)


def _in_view(x: ir.Value, axis: int, number: int, others: int) -> list[int]:
    """A list with one entry for each axis of `view`."""
    return [others, number, others][: 2 if axis == len(dims(x)) - 1 else 3]


def _expand_to(x: ir.Value, shape: list[int], op: Draft) -> ir.Value:
    x = op.reshape(x, [1] * (len(shape) - len(dims(x))) + dims(x))
    for axis, size in enumerate(shape):
        if dims(x)[axis] != size:
            x = _apply_along(x, axis, op, op.Expand, _in_view(x, axis, size, 1))
    return x


def _broadcast(values: list[ir.Value], shape: list[int], kept: int, op: Draft) -> list[ir.Value]:
    """Low-rank views that broadcast against each other as `values` do to `shape`. The last `kept` axes stay."""
    aligned = [[1] * (len(shape) - len(dims(value))) + dims(value) for value in values]
    columns = [column for column in zip(*aligned, strict=True)][: len(shape) - kept]  # noqa: C416
    columns = [column for column in columns if max(column) > 1]
    at = 0
    while len(columns) + kept > LOW_RANK and at + 1 < len(columns):
        if all((a == 1) == (b == 1) for a, b in zip(columns[at], columns[at + 1], strict=True)):
            columns[at : at + 2] = [tuple(a * b for a, b in zip(columns[at], columns[at + 1], strict=True))]
        else:
            at += 1
    split = len(shape) - kept
    if len(columns) + kept > LOW_RANK:
        whole = [
            _expand_to(value, shape[:split] + sizes[split:], op) for value, sizes in zip(values, aligned, strict=True)
        ]
        return _broadcast(whole, shape, kept, op)
    views = [[column[index] for column in columns] + sizes[split:] for index, sizes in enumerate(aligned)]
    return [op.reshape(value, sizes) if dims(value) else value for value, sizes in zip(values, views, strict=True)]


def broadcasting(node: ir.Node, op: Draft) -> Sequence[ir.Value]:
    return op.like(node, *_broadcast([given(value) for value in node.inputs], dims(node.outputs[0]), 0, op))


def pointwise(node: ir.Node, op: Draft) -> Sequence[ir.Value]:
    x = given(node.inputs[0])
    need(all(math.prod(dims(value)) == 1 for value in node.inputs[1:] if value), "it works per channel")
    return op.like(node, *_broadcast([x], dims(x), 0, op), *node.inputs[1:])


def matmul(node: ir.Node, op: Draft) -> Sequence[ir.Value]:
    need(all(len(dims(value)) >= 2 for value in node.inputs), "an operand is a vector")
    a, b = map(given, node.inputs)
    if len(dims(b)) == 2:
        return op.like(node, view(a, -1, op), b)
    return op.like(node, *_broadcast([a, b], dims(node.outputs[0]), 2, op))


def transpose(node: ir.Node, op: Draft) -> Sequence[ir.Value]:
    return [transposed(node.inputs[0], attribute(node, "perm") or range(len(dims(node.inputs[0])))[::-1], op)]


def reshape(node: ir.Node, op: Draft) -> Sequence[ir.Value]:
    """Collapse a chain of reshapes through a high rank. A lone one is removed with the operator beside it."""
    x = given(node.inputs[0])
    ends_a_chain = len(dims(x)) > LOW_RANK and producer(x, *RESHAPES)
    return [x] if ends_a_chain else []


def concat(node: ir.Node, op: Draft) -> Sequence[ir.Value]:
    return op.like(node, *(view(value, attribute(node, "axis"), op) for value in node.inputs), axis=1)


def on_one_axis(node: ir.Node, op: Draft) -> Sequence[ir.Value]:
    is_softmax = node.op_type.endswith("Softmax")
    need(op.opset >= 13 or not is_softmax, "before opset 13 it works on all later axes too")
    axis = attribute(node, "axis", -1 if is_softmax or node.op_type == "TopK" else 0)
    rest = [op.reshape(node.inputs[1], [math.prod(dims(node.inputs[1]))])] if node.op_type == "Gather" else None
    return op.like(node, view(node.inputs[0], axis, op), *(rest or node.inputs[1:]), axis=1)


def cumsum(node: ir.Node, op: Draft) -> Sequence[ir.Value]:
    return op.like(node, view(node.inputs[0], op.numbers(node.inputs[1])[0], op), 1)


def normalization(node: ir.Node, op: Draft) -> Sequence[ir.Value]:
    shape = dims(node.inputs[0])
    axis = attribute(node, "axis", -1)
    weights = [value for value in node.inputs[1:] if value]
    size = math.prod(shape[axis:])
    need(len(node.outputs) == 1, "it gives its statistics too")
    need(all(dims(weight) == shape[axis:] for weight in weights), "its weights are broadcast")
    x = op.reshape(node.inputs[0], [1, math.prod(shape[:axis]), size])
    return op.like(node, x, *(op.reshape(weight, [size]) for weight in weights), axis=-1)


def reduction(node: ir.Node, op: Draft) -> Sequence[ir.Value]:
    x = given(node.inputs[0])
    need(node.op_type not in ("ReduceMean", "ReduceL2") or dtype(x).is_floating_point(), "integers round in steps")
    for _, pairs in groupby(enumerate(op.axes(node)), lambda pair: pair[1] - pair[0]):
        run = [axis for _, axis in pairs]
        shape = [1 if axis in run else size for axis, size in enumerate(dims(x))]
        x = op.reshape(op.reduce(node.op_type, view(x, run[0], op, run[-1]), [1]), shape)
    return [x]


def expand(node: ir.Node, op: Draft) -> Sequence[ir.Value]:
    return [_expand_to(given(node.inputs[0]), dims(node.outputs[0]), op)]


def tile(node: ir.Node, op: Draft) -> Sequence[ir.Value]:
    x = given(node.inputs[0])
    for axis, repeats in enumerate(op.numbers(node.inputs[1])):
        if repeats != 1:
            x = _apply_along(x, axis, op, op.Tile, _in_view(x, axis, repeats, 1))
    return [x]


def slice_(node: ir.Node, op: Draft) -> Sequence[ir.Value]:
    x = given(node.inputs[0])
    starts, ends = op.numbers(operand(node, 1)), op.numbers(operand(node, 2))
    axes = op.numbers(node.inputs[3]) if operand(node, 3) else range(len(starts))
    steps = op.numbers(node.inputs[4]) if operand(node, 4) else [1] * len(starts)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        x = _apply_along(x, axis, op, op.Slice, [start], [end], [1], [step])
    return [x]


def pad(node: ir.Node, op: Draft) -> Sequence[ir.Value]:
    x = given(node.inputs[0])
    pads = op.numbers(operand(node, 1))
    need(operand(node, 3) is None, "it lists its axes; see simplify-pad")
    for axis, margins in enumerate(zip(pads, pads[len(pads) // 2 :], strict=False)):
        if any(margins):
            view_pads = [number for margin in margins for number in _in_view(x, axis, margin, 0)]
            x = _apply_along(x, axis, op, lambda *inputs: op.like(node, *inputs)[0], view_pads, operand(node, 2))
    return [x]


def _if_rank_too_high(lower: Callable[[ir.Node, Draft], Sequence[ir.Value]]) -> Rewrite:
    def rewrite(node: ir.Node, op: Draft) -> Replacement:
        data = node.outputs[0] if node.op_type == "DequantizeLinear" else node.inputs[0]
        node_rank = max(rank(value) or 0 for value in (*node.inputs, *node.outputs))
        if node_rank <= _highest_rank(node.op_type, given(data), op):
            return None
        return [op.reshape(new, dims(old)) for new, old in zip(lower(node, op), node.outputs, strict=False)] or None

    return rewrite


def over_several_axes(node: ir.Node, op: Draft) -> Replacement:
    if attribute(node, "axis", -1) in (-1, (rank(node.inputs[0]) or 0) - 1):
        return None
    return op.reshape(normalization(node, op)[0], dims(node.inputs[0]))


LOWERINGS: dict[str, Callable[[ir.Node, Draft], Sequence[ir.Value]]] = {
    **dict.fromkeys(BROADCASTING.split(), broadcasting),
    **dict.fromkeys(POINTWISE.split(), pointwise),
    **dict.fromkeys(SEPARABLE.split(), reduction),
    **dict.fromkeys(RESHAPES, reshape),
    **dict.fromkeys(("ArgMax", "ArgMin", "Gather", "LogSoftmax", "Softmax", "Split", "TopK"), on_one_axis),
    **dict.fromkeys(ROW_NORMS, normalization),
    "Concat": concat,
    "CumSum": cumsum,
    "Expand": expand,
    "MatMul": matmul,
    "Pad": pad,
    "Slice": slice_,
    "Tile": tile,
    "Transpose": transpose,
}
TOO_HIGH = {op_type: _if_rank_too_high(lower) for op_type, lower in LOWERINGS.items()}
