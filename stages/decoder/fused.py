"""ONNX Runtime's own layers for decoders, written with standard operators."""

import onnx_ir as ir

from ..model.draft import Draft, dims, given, need
from ..model.editor import Replacement, Rewrite
from ..model.reading import attribute
from ..patterns import grouped
from ..patterns.skip_norms import SKIP_NORMS, by_rms, skip_norm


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
    return by_rms(given(node.inputs[0]), node.inputs[1], attribute(node, "epsilon", 1e-5), op)


LAYERS: dict[str, Rewrite] = {
    "RotaryEmbedding": rotary_embedding,
    "SimplifiedLayerNormalization": rms_norm,
    **dict.fromkeys(SKIP_NORMS, skip_norm),
}
