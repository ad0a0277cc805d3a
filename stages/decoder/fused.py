"""ONNX Runtime's own layers for decoders, written with standard operators."""

import functools

import numpy as np
import onnx_ir as ir

from ..model.draft import Draft, dims, dtype, given, need
from ..model.editor import Replacement, Rewrite
from ..model.reading import attribute, operand

MASKED = 1e4
"""So much is taken from a hidden score. It is finite in half precision."""


def attention(node: ir.Node, op: Draft, mask: ir.Value, positions: ir.Value) -> Replacement:
    """GroupQueryAttention. The heads that share a key become more rows of one product, so no key is copied."""
    heads, shared = attribute(node, "num_heads"), attribute(node, "kv_num_heads")
    _, _, slots, size = dims(node.inputs[3])
    _, count = dims(positions)
    kind = dtype(node.inputs[0])
    need(not any(node.inputs[10:]) and attribute(node, "smooth_softmax", 0) < 1, "it has a bias, a sink or a norm")
    need(not any(value.name for value in node.outputs[3:]), "it gives its scores")
    window = attribute(node, "local_window_size", -1)
    need(not 0 < window < slots + count, f"it sees only the last {window} tokens, which is less than the cache")

    ends = [0, heads * size, (heads + shared) * size, (heads + 2 * shared) * size]
    flat = node.inputs[:3] if operand(node, 1) else [_part(node.inputs[0], ends[n], ends[n + 1], op) for n in range(3)]
    query, key, value = (_by_head(given(each), size, op) for each in flat)
    if attribute(node, "do_rotary", 0):
        angles = [op.Gather(table, operand(node, 9) or positions) for table in node.inputs[7:9]]
        query, key = (_rotated(each, angles, attribute(node, "rotary_interleaved", 0), op) for each in (query, key))
    keys, values = op.Concat(node.inputs[3], key, axis=2), op.Concat(node.inputs[4], value, axis=2)

    rows = op.reshape(
        op.Mul(query, attribute(node, "scale", 0.0) or size**-0.5), [1, shared, heads // shared * count, size]
    )
    scores = op.MatMul(rows, op.Transpose(keys, perm=[0, 1, 3, 2]))
    if cap := attribute(node, "softcap", 0.0):
        scores = op.Mul(op.Tanh(op.Div(scores, cap)), cap)
    visible = op.Cast(op.reshape(mask, [1, 1, 1, slots + count]), to=kind)
    if count > 1:
        causal = np.tile(np.tri(count, slots + count, slots), (heads // shared, 1))
        visible = op.Mul(visible, op.constant(causal, kind))
    weights = op.Softmax(op.Add(scores, op.Mul(op.Sub(visible, 1.0), MASKED)), axis=-1)
    return _packed(op.reshape(op.MatMul(weights, values), [1, heads, count, size]), op), key, value


def rotary_embedding(node: ir.Node, op: Draft) -> Replacement:
    if not node.domain:
        return None
    x, positions, *tables = map(given, node.inputs)
    need(len(dims(positions)) == 2 and attribute(node, "scale", 1.0) == 1, "it has an offset or a scale")
    angles, is_packed = [op.Gather(table, positions) for table in tables], len(dims(x)) == 3
    heads = attribute(node, "num_heads", 0)
    x = _by_head(x, dims(x)[2] // heads if heads else 2 * dims(tables[0])[1], op) if is_packed else x
    y = _rotated(x, angles, attribute(node, "interleaved", 0), op)
    return _packed(y, op) if is_packed else y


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


def _rotated(x: ir.Value, angles: list[ir.Value], is_interleaved: int, op: Draft) -> ir.Value:
    (_, _, count, size), half = dims(x), dims(angles[0])[-1]
    cos, sin = (op.reshape(each, [1, 1, count, half]) for each in angles)
    a, b = (_part(x, n, 2 * half, op, 2) if is_interleaved else _part(x, n * half, (n + 1) * half, op) for n in (0, 1))
    y = op.Concat(op.Sub(op.Mul(a, cos), op.Mul(b, sin)), op.Add(op.Mul(b, cos), op.Mul(a, sin)), axis=-1)
    y = op.Gather(y, [at // 2 + at % 2 * half for at in range(2 * half)], axis=3) if is_interleaved else y
    return op.Concat(y, _part(x, 2 * half, size, op), axis=-1) if 2 * half < size else y


def _part(x: ir.Value | None, start: int, end: int, op: Draft, step: int = 1) -> ir.Value:
    return op.Slice(x, [start], [end], [len(dims(x)) - 1], [step])


def _by_head(x: ir.Value, size: int, op: Draft) -> ir.Value:
    return op.Transpose(op.reshape(x, [*dims(x)[:2], dims(x)[2] // size, size]), perm=[0, 2, 1, 3])


def _packed(x: ir.Value, op: Draft) -> ir.Value:
    batch, heads, count, size = dims(x)
    return op.reshape(op.Transpose(x, perm=[0, 2, 1, 3]), [batch, count, heads * size])


LAYERS: dict[str, Rewrite] = {
    "RotaryEmbedding": rotary_embedding,
    "SimplifiedLayerNormalization": rms_norm,
    "SkipLayerNormalization": skip_norm,
    "SkipSimplifiedLayerNormalization": skip_norm,
}
