"""Quantized forms that a provider refuses, as ones that it takes."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ....model.constants import Array, constant, small_array
from ....model.draft import Draft, given, need
from ....model.editor import Editor, Replacement, Rewrite
from ....model.qdq import QUANTIZERS, dequantizer, without_quantizers
from ....model.reading import ROW_NORMS, all_nodes, operand, past_identities
from ....patterns import catalog

NORMS = ("GroupNormalization", "InstanceNormalization", *ROW_NORMS)
MAX_SCALE = 1 << 16


def unsigned_scale(node: ir.Node, op: Draft) -> Replacement:
    """A norm's scale as uint8, with its zero point moved by as much."""
    source = dequantizer(operand(node, 1))
    stored = constant(source.inputs[0]) if source else None
    if source is None or stored is None or stored.dtype != ir.DataType.INT8:
        return None
    zero = constant(operand(source, 2))
    need(zero is not None and stored.size <= MAX_SCALE, "it has no constant zero point")
    moved = [
        op.constant(np.asarray(each.numpy().astype(int) + 128, np.uint8)) for each in (stored, zero) if each is not None
    ]
    (scale,) = op.like(source, moved[0], source.inputs[1], moved[1])
    return op.like(node, node.inputs[0], scale, *node.inputs[2:])


def float_weights(node: ir.Node, op: Draft) -> Replacement:
    """Dequantize constant vectors that have a scale for each element, which only a Conv or a Gemm can read."""
    floats = [_dequantize_vector(value) for value in node.inputs]
    if all(each is None for each in floats):
        return None
    inputs = (old if new is None else op.constant(new) for old, new in zip(node.inputs, floats, strict=True))
    return op.like(node, *inputs)


def _dequantize_vector(value: ir.Value | None) -> Array | None:
    source = dequantizer(past_identities(value))
    arrays = [small_array(each, MAX_SCALE) for each in source.inputs if each] if source else []
    known = [each for each in arrays if each is not None and each.ndim == 1 and each.size > 1]
    if not known or len(known) < len(arrays):
        return None
    stored, scale, *zero = known
    return np.asarray((stored.astype(np.int64) - sum(each.astype(np.int64) for each in zero)) * scale, scale.dtype)


VECTORS = dict.fromkeys((*NORMS, "Add", "Div", "Mul", "QuantizeLinear", "Sub"), float_weights)


def gelus(editor: Editor) -> Callable[[ir.Node], Rewrite | None]:
    """A GELU with a quantizer after each of its nodes, as one Gelu between its first and its last."""
    editor.infer()
    nodes = [*all_nodes(editor.model)]
    values = {value.name: value for node in nodes for value in (*node.inputs, *node.outputs) if value}
    firsts: dict[ir.Node | None, tuple[ir.Value, str]] = {}
    for match in catalog.find(without_quantizers(editor.model), ["gelu"]):
        members = [given(values[node.outputs[0].name]).producer() for node in match.nodes]
        x = operand(members[0], match.nodes[0].inputs.index(match.values["x"])) if members[0] else None
        if x and (source := x.producer()) and source.op_type in QUANTIZERS:
            firsts[members[-1]] = x, match.form

    def fuse(node: ir.Node, op: Draft) -> Replacement:
        x, form = firsts[node]
        if op.opset >= 20:
            return op.Gelu(x, approximate="tanh" if form == "tanh" else "none")
        need(form != "tanh", "before opset 20 there is no Gelu with Tanh")
        return op.emit("Gelu", [x], {}, domain="com.microsoft")

    return lambda node: fuse if node in firsts else None
