"""ONNX Runtime's norms of a sum, in standard operators."""

import functools

import onnx_ir as ir

from ..model.draft import Draft, dtype, need
from ..model.editor import Replacement
from ..model.reading import attribute, operand

SKIP_NORMS = ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")


def skip_norm(node: ir.Node, op: Draft) -> Replacement:
    need(not any(value.name for value in node.outputs[1:3]), "it gives its statistics")
    is_rms, epsilon = "Simplified" in node.op_type, attribute(node, "epsilon", 1e-12)
    total = functools.reduce(op.Add, filter(None, [*node.inputs[:2], operand(node, 3 if is_rms else 4)]))
    if is_rms:
        return by_rms(total, node.inputs[2], epsilon, op), None, None, total
    return op.LayerNormalization(total, *filter(None, node.inputs[2:4]), epsilon=epsilon), None, None, total


def by_rms(x: ir.Value, scale: ir.Value | None, epsilon: float, op: Draft) -> ir.Value:
    """As exporters write it, which is the form that the repairs for half precision know."""
    is_half = dtype(x) != ir.DataType.FLOAT
    wide = op.Cast(x, to=ir.DataType.FLOAT) if is_half else x
    y = op.Div(wide, op.Sqrt(op.Add(op.reduce("ReduceMean", op.Pow(wide, 2.0), [-1]), epsilon)))
    return op.Mul(op.Cast(y, to=dtype(x)) if is_half else y, scale)
