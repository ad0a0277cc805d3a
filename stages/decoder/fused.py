"""ONNX Runtime's own layers for decoders, written with standard operators."""

import functools

import onnx_ir as ir

from ..model.draft import Draft, dims, dtype, given, need
from ..model.editor import Replacement, Rewrite
from ..model.reading import attribute, operand
from ..patterns import grouped


def attention(node: ir.Node, op: Draft, mask: ir.Value, positions: ir.Value) -> Replacement:
    """GroupQueryAttention, for a step with a fixed cache."""
    query, key, value = grouped.new_heads(node, op, dims(node.inputs[3])[3], positions)
    keys, values = op.Concat(node.inputs[3], key, axis=2), op.Concat(node.inputs[4], value, axis=2)
    scores = grouped.scores_of(node, op, query, keys)
    visible = grouped.visible_slots(scores, mask, dims(query)[2], op, attribute(node, "local_window_size", 0))
    return grouped.attended(grouped.hidden(scores, visible, op), values, query, op), key, value


def rotary_embedding(node: ir.Node, op: Draft) -> Replacement:
    if not node.domain:
        return None
    x, positions, *tables = map(given, node.inputs)
    need(len(dims(positions)) == 2 and attribute(node, "scale", 1.0) == 1, "it has an offset or a scale")
    angles, is_packed = [op.Gather(table, positions) for table in tables], len(dims(x)) == 3
    heads = attribute(node, "num_heads", 0)
    x = grouped.by_head(x, dims(x)[2] // heads if heads else 2 * dims(tables[0])[1], op) if is_packed else x
    y = grouped.rotated(x, angles, attribute(node, "interleaved", 0), op)
    return grouped.packed(y, op) if is_packed else y


def rms_norm(node: ir.Node, op: Draft) -> Replacement:
    need(attribute(node, "axis", -1) in (-1, len(dims(node.inputs[0])) - 1), "it is over several axes")
    return _by_rms(given(node.inputs[0]), node.inputs[1], attribute(node, "epsilon", 1e-5), op)


def skip_norm(node: ir.Node, op: Draft) -> Replacement:
    need(not any(value.name for value in node.outputs[1:3]), "it gives its statistics")
    is_rms, epsilon = "Simplified" in node.op_type, attribute(node, "epsilon", 1e-12)
    total = functools.reduce(op.Add, filter(None, [*node.inputs[:2], operand(node, 3 if is_rms else 4)]))
    if is_rms:
        return _by_rms(total, node.inputs[2], epsilon, op), None, None, total
    return op.LayerNormalization(total, *filter(None, node.inputs[2:4]), epsilon=epsilon), None, None, total


def _by_rms(x: ir.Value, scale: ir.Value | None, epsilon: float, op: Draft) -> ir.Value:
    """As exporters write it, which is the form that the repairs for half precision know."""
    is_half = dtype(x) != ir.DataType.FLOAT
    wide = op.Cast(x, to=ir.DataType.FLOAT) if is_half else x
    y = op.Div(wide, op.Sqrt(op.Add(op.reduce("ReduceMean", op.Pow(wide, 2.0), [-1]), epsilon)))
    return op.Mul(op.Cast(y, to=dtype(x)) if is_half else y, scale)


LAYERS: dict[str, Rewrite] = {
    "RotaryEmbedding": rotary_embedding,
    "SimplifiedLayerNormalization": rms_norm,
    "SkipLayerNormalization": skip_norm,
    "SkipSimplifiedLayerNormalization": skip_norm,
}
