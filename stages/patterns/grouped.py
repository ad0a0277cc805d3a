"""The arithmetic of ONNX Runtime's GroupQueryAttention and RotaryEmbedding, in standard operators."""

import numpy as np
import onnx_ir as ir

from ..model.draft import Draft, dims, dtype, given, need
from ..model.reading import attribute, operand

MASKED = 1e4
"""So much is taken from a hidden score. It is finite in half precision."""


def new_heads(node: ir.Node, op: Draft, size: int, positions: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The queries, keys and values of the new tokens, as [batch, heads, tokens, size] and rotated."""
    heads, shared = attribute(node, "num_heads"), attribute(node, "kv_num_heads")
    need(not any(node.inputs[10:]) and attribute(node, "smooth_softmax", 0) < 1, "it has a bias, a sink or a norm")
    need(not any(value.name for value in node.outputs[3:]), "it gives its scores")
    ends = [0, heads * size, (heads + shared) * size, (heads + 2 * shared) * size]
    flat = node.inputs[:3] if operand(node, 1) else [_part(node.inputs[0], ends[n], ends[n + 1], op) for n in range(3)]
    query, key, value = (by_head(given(each), size, op) for each in flat)
    if attribute(node, "do_rotary", 0):
        angles = [op.Gather(table, operand(node, 9) or positions) for table in node.inputs[7:9]]
        query, key = (rotated(each, angles, attribute(node, "rotary_interleaved", 0), op) for each in (query, key))
    return query, key, value


def scores_of(node: ir.Node, op: Draft, query: ir.Value, keys: ir.Value) -> ir.Value:
    """The heads that share a key become more rows of one product, so no key is copied."""
    (batch, heads, count, size), shared = dims(query), dims(keys)[1]
    scaled = op.Mul(query, attribute(node, "scale", 0.0) or size**-0.5)
    rows = op.reshape(scaled, [batch, shared, heads // shared * count, size])
    scores = op.MatMul(rows, op.Transpose(keys, perm=[0, 1, 3, 2]))
    cap = attribute(node, "softcap", 0.0)
    return op.Mul(op.Tanh(op.Div(scores, cap)), cap) if cap else scores


def hidden(scores: ir.Value, visible: ir.Value, op: Draft) -> ir.Value:
    """`visible` has 1 for a score that counts, and 0 for one that does not."""
    return op.Add(scores, op.Mul(op.Sub(visible, 1.0), MASKED))


def visible_slots(scores: ir.Value, mask: ir.Value, count: int, op: Draft, window: int = 0) -> ir.Value:
    """The slots of a fixed cache that each row of scores may see: those in use, up to its own and within a window."""
    *outer, rows, length = dims(scores)
    visible = op.Cast(op.reshape(mask, [1] * len(outer) + [1, length]), to=dtype(scores))
    band = np.tri(count, length, length - count)
    if window > 0:
        band -= np.tri(count, length, length - count - window)
    if band.all():
        return visible
    return op.Mul(visible, op.constant(np.tile(band, (rows // count, 1)), dtype(scores)))


def attended(scores: ir.Value, values: ir.Value, query: ir.Value, op: Draft) -> ir.Value:
    return packed(op.reshape(op.MatMul(op.Softmax(scores, axis=-1), values), dims(query)), op)


def rotated(x: ir.Value, angles: list[ir.Value], is_interleaved: int, op: Draft) -> ir.Value:
    (_, _, count, size), (batch, _, half) = dims(x), dims(angles[0])
    cos, sin = (op.reshape(each, [batch, 1, count, half]) for each in angles)
    a, b = (_part(x, n, 2 * half, op, 2) if is_interleaved else _part(x, n * half, (n + 1) * half, op) for n in (0, 1))
    y = op.Concat(op.Sub(op.Mul(a, cos), op.Mul(b, sin)), op.Add(op.Mul(b, cos), op.Mul(a, sin)), axis=-1)
    y = op.Gather(y, [at // 2 + at % 2 * half for at in range(2 * half)], axis=3) if is_interleaved else y
    return op.Concat(y, _part(x, 2 * half, size, op), axis=-1) if 2 * half < size else y


def by_head(x: ir.Value, size: int, op: Draft) -> ir.Value:
    return op.Transpose(op.reshape(x, [*dims(x)[:2], dims(x)[2] // size, size]), perm=[0, 2, 1, 3])


def packed(x: ir.Value, op: Draft) -> ir.Value:
    batch, heads, count, size = dims(x)
    return op.reshape(op.Transpose(x, perm=[0, 2, 1, 3]), [batch, count, heads * size])


def _part(x: ir.Value | None, start: int, end: int, op: Draft, step: int = 1) -> ir.Value:
    return op.Slice(x, [start], [end], [len(dims(x)) - 1], [step])
