"""The Attention operator: with an additive mask, or written out with no tensor above rank 4."""

import functools
import math

import onnx_ir as ir

from ...model.draft import Declined, Draft, dtype, given, need
from ...model.editor import Replacement
from ...model.reading import attribute, has_references, operand, rank
from ...patterns.match import Match
from .fit.axes import cast, padded


def additive_mask(node: ir.Node, op: Draft) -> Replacement:
    """Replace a boolean mask by an additive one.

    A query that may see no key must give zeros. An NPU has no infinity to tell it by, so its row is multiplied by 0.
    """
    if (mask := operand(node, 3)) is None or dtype(mask) != ir.DataType.BOOL:
        return None
    need(operand(node, 6) is None and _window(node) == [-1, -1], "it has a window, or its cache is padded")
    query, key = given(node.inputs[0]), given(node.inputs[1])
    data_type = dtype(query)
    y, *others = op.like(node, *node.inputs[:3], _as_bias(mask, data_type, op), *node.inputs[4:])
    key_count = _sequence_length(key, op)
    if operand(node, 4) is not None:
        key_count = op.Add(key_count, _sequence_length(given(node.inputs[4]), op))
    conditions = _visibility_conditions(node, _sequence_length(query, op), key_count, op)
    visible = functools.reduce(op.And, conditions, mask)
    sees = op.reduce("ReduceMax", op.Cast(visible, to=data_type), [-1])
    if others[2:] and attribute(node, "qk_matmul_output_mode", 0) == 3:
        others[2] = op.Mul(others[2], sees)
    if rank(query) == 4:
        return op.Mul(y, sees), *others
    value_head_size = _size(given(node.inputs[2]), 2) // attribute(node, "kv_num_heads")
    heads = _split_heads(y, attribute(node, "q_num_heads"), op, value_head_size)
    return _merge_heads(op.Mul(heads, sees), op), *others


def expanded(match: Match, op: Draft) -> Replacement:
    """Write Attention out as MatMuls and a Softmax. Batch and sequence lengths may be dynamic."""
    node = match.nodes[-1]
    if match.form != "single" or has_references(node):
        return None
    query, key, value = (given(operand(node, index)) for index in range(3))
    data_type = dtype(query)
    is_packed = rank(query) == 3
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
    cap = attribute(node, "softcap", 0.0)
    capped = op.Mul(op.Tanh(op.Div(scores, cap)), cap) if cap > 0 else scores
    visible = _visibility_conditions(node, _sequence_length(query, op), _sequence_length(key, op), op)
    mask = operand(node, 3)
    biases = [_as_bias(functools.reduce(op.And, visible), data_type, op)] if visible else []
    if mask is not None:
        bias = _as_bias(mask, data_type, op) if dtype(mask) == ir.DataType.BOOL else mask
        missing = _size(key, 2) - _size(mask, -1) if op.opset >= 24 else 0
        biases.append(padded(bias, -1, 0, missing, -math.inf, op) if missing else bias)
    biased = op.Add(capped, functools.reduce(op.Add, biases)) if biases else capped
    if operand(node, 6):  # The unfilled part of a cache may hold anything.
        biased = op.Where(functools.reduce(op.And, visible), biased, -math.inf)
        value = op.Where(op.Transpose(visible[0], perm=[0, 1, 3, 2]), value, 0.0)
    sees = None
    if mask is not None or operand(node, 6) or _window(node) != [-1, -1]:
        # A query that may see no key gives zeros. ONNX Runtime counts the lowest float as masked too.
        if mask is not None:
            is_ready = dtype(mask) == ir.DataType.BOOL and biases[-1] is bias
            visible = [*visible, mask if is_ready else op.Greater(biases[-1], float(data_type.min))]
        seen = functools.reduce(op.And, visible)
        sees = op.Greater(op.reduce("ReduceMax", op.Cast(seen, to=data_type), [-1]), 0.0)
    logits = op.Where(sees, biased, 0.0) if sees else biased
    precision = attribute(node, "softmax_precision", data_type)
    precision = data_type if precision == ir.DataType.DOUBLE else ir.DataType(precision)
    weights = cast(op.Softmax(cast(logits, precision, op), axis=-1), data_type, op)
    y = op.MatMul(weights, value)
    if sees:
        y = op.Where(sees, y, 0.0)
        weights = op.Where(sees, weights, 0.0)
    shown = (scores, capped, biased, weights)[attribute(node, "qk_matmul_output_mode", 0)]
    if is_packed:
        y = _merge_heads(y, op)
    return y, *present, shown


def _as_bias(mask: ir.Value, data_type: ir.DataType, op: Draft) -> ir.Value:
    """What Attention adds to the scores for a boolean mask."""
    return op.Where(mask, op.constant(0, data_type), op.constant(-math.inf, data_type))


def _size(value: ir.Value, axis: int) -> int:
    size = None if value.shape is None else value.shape[axis]
    if not isinstance(size, int):
        raise Declined("the number or size of its heads is not fixed")
    return size


def _sequence_length(x: ir.Value, op: Draft) -> ir.Value:
    """The length of the sequence, whether the heads are packed or not."""
    size = op.Gather(op.Shape(x), -2)
    known = op.known(size)
    return size if known is None else op.constant(known)


def _split_heads(x: ir.Value, heads: int, op: Draft, size: int | None = None) -> ir.Value:
    return op.Transpose(op.Reshape(x, [0, 0, heads, size or _size(x, 2) // heads]), perm=[0, 2, 1, 3])


def _merge_heads(x: ir.Value, op: Draft) -> ir.Value:
    return op.Reshape(op.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])


def _window(node: ir.Node) -> list[int]:
    return [attribute(node, f"{side}_window_size", -1) for side in ("left", "right")]


def _visibility_conditions(node: ir.Node, queries: ir.Value, keys: ir.Value, op: Draft) -> list[ir.Value]:
    """The conditions, beside the mask, on which a query sees a key. The queries come after what is cached."""
    left, right = _window(node)
    if attribute(node, "is_causal", 0):
        right = 0
    past = operand(node, 4)
    filled = operand(node, 6)
    query_positions = op.Reshape(op.Range(0, queries, 1), [-1, 1])
    key_positions = op.Range(0, keys, 1)
    conditions = []
    if filled:
        ends = op.Reshape(filled, [-1, 1, 1, 1])
        conditions.append(op.Less(key_positions, ends))
        query_positions = op.Add(query_positions, op.Sub(ends, queries))
    elif past:
        query_positions = op.Add(query_positions, _sequence_length(past, op))
    if right >= 0:
        last_visible = op.Add(query_positions, right) if right else query_positions
        conditions.append(op.LessOrEqual(key_positions, last_visible))
    if left >= 0:
        first_visible = op.Sub(query_positions, left)
        conditions.append(op.LessOrEqual(first_visible, key_positions))
    return conditions
