"""The Attention operator, written out with no tensor above rank 4."""

import onnx_ir as ir

from ...model.draft import Declined, Draft, dtype, given, need
from ...model.editor import Replacement
from ...model.reading import attribute, has_references, operand, rank
from ...patterns.match import Match
from .fit.indexing import as_bias


def expanded(match: Match, op: Draft) -> Replacement:
    """Batch and sequence lengths may be dynamic."""
    node = match.nodes[-1]
    if match.form != "single" or has_references(node):
        return None
    need(operand(node, 6) is None, "its cache is padded")
    need(not any(scores.name for scores in node.outputs[3:]), "it gives its scores too")
    need(all(attribute(node, f"{side}_window_size", -1) == -1 for side in ("left", "right")), "it has a window")
    query, key, value = (given(operand(node, index)) for index in range(3))
    data_type, is_packed = dtype(query), rank(query) == 3
    if is_packed:
        query = _split_heads(query, attribute(node, "q_num_heads"), op)
        key, value = (_split_heads(x, attribute(node, "kv_num_heads"), op) for x in (key, value))
    if past := operand(node, 4):
        key, value = op.Concat(past, key, axis=2), op.Concat(given(operand(node, 5)), value, axis=2)
    present = [key, value]
    heads, shared = _size(query, 1), _size(key, 1)
    if heads != shared:
        key, value = (op.Gather(x, [head * shared // heads for head in range(heads)], axis=1) for x in (key, value))

    # As in the operator, each side takes the scale's root, which keeps the product within float16.
    scale = attribute(node, "scale") or _size(query, 3) ** -0.5
    need(scale > 0, "its scale is negative")
    scores = op.MatMul(op.Mul(query, scale**0.5), op.Mul(op.Transpose(key, perm=[0, 1, 3, 2]), scale**0.5))
    if (cap := attribute(node, "softcap", 0.0)) > 0:
        scores = op.Mul(op.Tanh(op.Div(scores, cap)), cap)
    mask = operand(node, 3)
    if mask is not None:
        need(op.opset < 24 or _size(mask, -1) == _size(key, 2), "its mask may be shorter than its keys")
        mask = as_bias(mask, data_type, op) if dtype(mask) == ir.DataType.BOOL else mask
    bias = mask
    if attribute(node, "is_causal", 0):
        causal = as_bias(_causal(query, key, past, op), data_type, op)
        bias = causal if mask is None else op.Add(mask, causal)
    scores = scores if bias is None else op.Add(scores, bias)
    if (precision := attribute(node, "softmax_precision", data_type)) == data_type:
        weights = op.Softmax(scores, axis=-1)
    else:
        weights = op.Cast(op.Softmax(op.Cast(scores, to=precision), axis=-1), to=data_type)
    if mask is not None:
        # A query that may see no key gives zeros. ONNX Runtime counts the lowest float as masked too.
        lowest = float(data_type.min)
        weights = op.Where(op.Greater(op.reduce("ReduceMax", given(bias), [-1]), lowest), weights, 0.0)
    y = op.MatMul(weights, value)
    return [op.Reshape(op.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, -1]) if is_packed else y, *present]


def _size(value: ir.Value, axis: int) -> int:
    if value.shape is None or not isinstance(size := value.shape[axis], int):
        raise Declined("the number or size of its heads is not fixed")
    return size


def _split_heads(x: ir.Value, heads: int, op: Draft) -> ir.Value:
    return op.Transpose(op.Reshape(x, [0, 0, heads, _size(x, 2) // heads]), perm=[0, 2, 1, 3])


def _causal(query: ir.Value, key: ir.Value, past: ir.Value | None, op: Draft) -> ir.Value:
    """Which keys each query may see: the cached ones, and the new ones up to its own."""

    def length(x: ir.Value) -> ir.Value:
        size = op.Gather(op.Shape(x), 2)
        return size if (known := op.known(size)) is None else op.constant(known)

    positions = op.Reshape(op.Range(0, length(query), 1), [-1, 1])
    return op.LessOrEqual(op.Range(0, length(key), 1), op.Add(positions, length(past)) if past else positions)
