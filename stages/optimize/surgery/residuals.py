"""Scale down the residual stream. A norm gives the same result for it, and a power of two changes no digit.

Each node that adds to the stream is redone at that scale, and followed by a Mul that restores it. The next such node,
and each norm, reads past that Mul, so it remains only where something else needs the true value.
"""

from collections.abc import Callable

import onnx_ir as ir

from ...model.constants import constant, scalar
from ...model.draft import Draft, given
from ...model.editor import Editor, Replacement, Rewrite
from ...model.reading import ROW_NORMS, all_nodes, attribute, has_references, is_op, operand, producer
from ...patterns.match import Match
from ..passes import matches

SHRINK = 8.0
NORMS = (*ROW_NORMS, "SimplifiedLayerNormalization")
SUMS = {"Add": (0, 1), "Sub": (0, 1), **dict.fromkeys(("Cast", "Identity", "Relu", "Reshape", "Transpose"), (0,))}
PRODUCTS = {"MatMul": (0,), "Gemm": (0, 2), "Conv": (0, 2)}
"""Each with the inputs that are scaled. The scale goes back through the first set, and one step through a product."""


def stream(editor: Editor) -> Callable[[ir.Node], Rewrite | None]:
    written = {match.nodes[-1]: match for kind in ("layer_norm", "rms_norm") for match in matches(editor, kind)}
    fused = {n for n in all_nodes(editor.model) if is_op(n, *NORMS) and len(n.outputs) == 1 and not has_references(n)}
    members = _stream_members([*(match.values["x"] for match in written.values()), *(node.inputs[0] for node in fused)])
    smaller: dict[ir.Value | None, ir.Value] = {}

    def scaled(value: ir.Value | None, op: Draft) -> ir.Value:
        return smaller.get(value) or op.Mul(value, 1 / SHRINK)

    def member(node: ir.Node, op: Draft) -> Replacement:
        places = members[node]
        (result,) = op.like(node, *(scaled(v, op) if v and at in places else v for at, v in enumerate(node.inputs)))
        restored = op.Mul(result, SHRINK)
        smaller[restored] = result
        return restored

    def fused_norm(node: ir.Node, op: Draft) -> Replacement:
        if (x := smaller.get(node.inputs[0])) is None:
            return None
        return op.like(node, x, *node.inputs[1:], epsilon=attribute(node, "epsilon", 1e-5) / SHRINK**2)

    def written_norm(node: ir.Node, op: Draft) -> Replacement:
        x = editor.successors.get(written[node].values["x"])
        return _rebuild_norm(written[node], x, smaller[x], op) if x in smaller else None

    def choose(node: ir.Node) -> Rewrite | None:
        if node in written:
            return written_norm
        if node in fused:
            return fused_norm
        return member if node in members else None

    return choose


def _stream_members(pending: list[ir.Value | None]) -> dict[ir.Node, tuple[int, ...]]:
    """The nodes that are redone, each with the places of its inputs that are scaled."""
    members: dict[ir.Node, tuple[int, ...]] = {}
    while pending:
        value = pending.pop()
        node = producer(value, *SUMS, *PRODUCTS)
        if not node or node in members or has_references(node) or not _is_float(value) or not _is_float(node.inputs[0]):
            continue
        members[node] = (SUMS | PRODUCTS)[node.op_type]
        if node.op_type in SUMS:
            pending += [operand(node, place) for place in members[node]]
        elif gate := producer(node.inputs[0], "Mul"):  # The product of a gated layer can overflow before its MatMul.
            members[gate] = (1,) if constant(gate.inputs[1]) is None else (0,)
    return members


def _is_float(value: ir.Value | None) -> bool:
    return value is not None and value.dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16)


def _rebuild_norm(norm: Match, x: ir.Value | None, scaled: ir.Value, op: Draft) -> ir.Value:
    """Rebuild a written-out norm for a smaller x, and so with a smaller epsilon."""
    new: dict[ir.Value | None, ir.Value] = {x: scaled}

    def new_input(value: ir.Value | None) -> ir.Value | None:
        if value in new:
            return new[value]
        cast = producer(value, "Cast")
        return scaled if cast and cast.inputs[0] is x else value

    for node in norm.nodes:
        inputs: list[object] = [new_input(value) for value in node.inputs]
        if is_op(node, "Add") and any(is_op(reader, "Sqrt") for reader in node.outputs[0].consumers()):
            inputs = [new.get(value) or float(scalar(value) or 0) / SHRINK**2 for value in node.inputs]
        (new[node.outputs[0]],) = op.like(node, *inputs)
        op.nodes[-1].name = node.name  # The old node goes, and a finding should still name the user's.
    return given(new[norm.output])
