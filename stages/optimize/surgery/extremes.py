"""Functions that an NPU gets wrong at the ends of their range."""

import math

import onnx_ir as ir

from ...model.constants import scalar
from ...model.draft import Draft
from ...model.editor import Replacement
from ...model.reading import producer
from ...patterns.numbers import tiny_epsilon
from ...providers.faults.floats import is_a_score, is_skipped_quantizer
from ...providers.faults.ungroup import saturate_first
from ..records import LEAST_EXPONENT

LARGEST_TANGENT = 16000.0
"""Its arctangent is within 7e-5 of a right angle."""


def bound_exponent(node: ir.Node, op: Draft) -> Replacement:
    """Clamp the input from below. Lower inputs give exactly 0, since a mask may rely on that."""
    if (bound := producer(node.inputs[0], "Max")) and scalar(bound.inputs[-1]) == LEAST_EXPONENT:
        return None
    (result,) = op.like(node, op.Max(node.inputs[0], LEAST_EXPONENT))
    return op.Where(op.Less(node.inputs[0], LEAST_EXPONENT), 0.0, result)


def bound_tangent(node: ir.Node, op: Draft) -> Replacement:
    return op.Atan(op.Max(op.Min(node.inputs[0], LARGEST_TANGENT), -LARGEST_TANGENT))


def guard_logarithm(node: ir.Node, op: Draft) -> Replacement:
    """In Log(x + ε) and Log(max(x, ε)), half precision loses a small ε. Where it decides, its logarithm is put in."""
    if not (guarded := tiny_epsilon(node.inputs[0])):
        return None
    x, epsilon = guarded
    is_bare = op.Equal(x, 0.0) if producer(node.inputs[0], "Add") else op.Not(op.Greater(x, epsilon))
    return op.Where(is_bare, math.log(epsilon), op.Log(node.inputs[0]))


def refine_probability(node: ir.Node, op: Draft) -> Replacement:
    """With e = Exp(-|x|), which keeps its digits, Sigmoid(x) is e / (1 + e) below 0 and 1 / (1 + e) above."""
    if not is_a_score(node):
        return None
    x = node.inputs[0]
    e = op.Exp(op.Max(op.Neg(op.Abs(x)), LEAST_EXPONENT))
    return op.Div(op.Where(op.Less(x, 0.0), e, 1.0), op.Add(e, 1.0))


def saturate_quantizer(node: ir.Node, op: Draft) -> Replacement:
    return saturate_first(node, op) if is_skipped_quantizer(node) and not producer(node.inputs[0], "Clip") else None
