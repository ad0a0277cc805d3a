"""Attention scores that do not overflow.

Keys often share a large offset, from a bias. It adds the same amount to every score of a query, which a Softmax
ignores. So the mean of the keys can be subtracted from each of them, and the weights stay the same.
"""

import onnx_ir as ir

from ...model.constants import scalar
from ...model.draft import Draft, dims, given, need
from ...model.editor import Editor, Replacement
from ...model.reading import attribute, is_op, operand
from ...patterns.match import Match
from ..passes import Choice, matches
from .masks import NEARLY_INFINITE


def center_keys(editor: Editor) -> Choice:
    attentions = {match.nodes[0]: match for match in matches(editor, "attention")}

    def rewrite(node: ir.Node, op: Draft) -> Replacement:
        match = attentions[node]
        return _center_operator_keys(node, op) if match.form == "single" else _center_matmul_keys(match, op)

    return lambda node: rewrite if node in attentions else None


def _center_operator_keys(node: ir.Node, op: Draft) -> Replacement:
    need(not attribute(node, "softcap", 0.0), "its scores are capped")
    has_other_outputs = any(output.name for output in node.outputs[1:])
    need(not operand(node, 4) and not has_other_outputs, "it has a cache, or gives its scores")
    need(not operand(node, 6), "a part of its keys may be unfilled")
    return op.like(node, node.inputs[0], _centered(given(node.inputs[1]), -2, op), *node.inputs[2:])


def _center_matmul_keys(match: Match, op: Draft) -> Replacement:
    """Center the keys of a written-out attention. They are transposed, so they lie along the last axis."""
    product, *later = match.nodes
    softmax = next(node for node in later if is_op(node, "Softmax"))
    for choice in (node for node in later[: later.index(softmax)] if is_op(node, "Where")):
        fillers = [number for value in choice.inputs[1:] if (number := scalar(value)) is not None]
        need(fillers and fillers[0] <= -NEARLY_INFINITE, "its mask is not low enough to hide any score")
    return op.like(product, product.inputs[0], _centered(given(product.inputs[1]), -1, op))


def _centered(keys: ir.Value, axis: int, op: Draft) -> ir.Value:
    return op.Sub(keys, op.reduce("ReduceMean", keys, [axis % len(dims(keys))]))
