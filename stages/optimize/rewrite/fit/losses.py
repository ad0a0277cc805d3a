"""Logarithms of sums, and the losses that are made of them, without a large sum or a logarithm of nearly 1."""

import math

import onnx_ir as ir

from ....model.draft import Draft, dims, dtype, given
from ....model.editor import Replacement, Rewrite
from ....model.reading import attribute, operand
from ...records import LEAST_EXPONENT
from .axes import cast, counting, view
from .selections import is_first_largest, lines

SMALL = 0.01


def _log_softmax(x: ir.Value, op: Draft) -> ir.Value:
    """LogSoftmax along axis 1, as log1p of the other classes' sum. The largest class adds exactly 1 to the whole."""
    shifted = op.Sub(x, op.reduce("ReduceMax", x, [1]))
    terms = op.Where(is_first_largest(x, op), 0.0, op.Exp(op.Max(shifted, LEAST_EXPONENT)))
    rest = op.reduce("ReduceSum", terms, [1])
    small = op.Min(rest, SMALL)
    series = op.Mul(small, op.Add(op.Mul(small, op.Sub(op.Div(small, 3.0), 0.5)), 1.0))
    return op.Sub(shifted, op.Where(op.Less(rest, SMALL), series, op.Log(op.Add(rest, 1.0))))


def log_softmax(node: ir.Node, op: Draft) -> Replacement:
    x = lines(node, op)
    return op.reshape(op.Sub(x, x) if dims(x)[1] == 1 else _log_softmax(x, op), dims(node.inputs[0]))


def log_of_sum(x: ir.Value, axes: list[int], op: Draft) -> ir.Value:
    """The logarithm of a sum, by way of the mean, since the sum itself may not fit half precision."""
    count = math.prod(dims(x)[axis] for axis in axes)
    return op.Add(op.Log(op.reduce("ReduceMean", x, axes)), math.log(count))


def log_sum_exp(node: ir.Node, op: Draft) -> Replacement:
    x = given(node.inputs[0])
    axes = op.axes(node)
    top = op.reduce("ReduceMax", x, axes)
    largest = float(dtype(x).max)
    finite = op.Min(op.Max(top, -largest), largest)
    terms = op.Exp(op.Max(op.Sub(x, finite), LEAST_EXPONENT))
    result = op.Add(log_of_sum(terms, axes, op), top)
    return op.reshape(result, dims(node.outputs[0]))


def loss(node: ir.Node, op: Draft) -> Replacement:
    """NegativeLogLikelihoodLoss, or SoftmaxCrossEntropyLoss. The label's class is chosen by a mask."""
    x = view(node.inputs[0], 1, op)
    labels = given(node.inputs[1])
    weights = operand(node, 2)
    batch, classes, *rest = dims(x)
    x = _log_softmax(x, op) if node.op_type.startswith("Softmax") else x
    wanted = op.reshape(labels, [batch, 1, *rest])
    is_hot = op.Equal(wanted, cast(counting(classes, op, len(rest)), dtype(labels), op))
    if (ignored := attribute(node, "ignore_index")) is not None:
        is_hot = op.And(is_hot, op.Not(op.Equal(wanted, op.constant(ignored, dtype(labels)))))
    weight = op.reshape(weights, [classes, *[1] * len(rest)]) if weights else op.constant(1, dtype(x))
    share = op.reduce("ReduceSum", op.Where(is_hot, weight, 0.0), [1])
    result = op.Mul(op.Neg(op.reduce("ReduceSum", op.Where(is_hot, x, 0.0), [1])), share)
    every = [*range(len(dims(result)))]
    reduction = attribute(node, "reduction", "mean")
    if reduction == "sum":
        result = op.reduce("ReduceSum", result, every)
    elif reduction == "mean":
        result = op.Div(op.reduce("ReduceMean", result, every), op.reduce("ReduceMean", share, every))
    return op.reshape(result, dims(labels) if reduction == "none" else []), op.reshape(x, dims(node.inputs[0]))


LOSSES: dict[str, Rewrite] = {
    "LogSoftmax": log_softmax,
    "NegativeLogLikelihoodLoss": loss,
    "ReduceLogSumExp": log_sum_exp,
    "SoftmaxCrossEntropyLoss": loss,
}
