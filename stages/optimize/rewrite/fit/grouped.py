"""GroupQueryAttention with fixed shapes, and the norms that come with it, in standard operators."""

import numpy as np
import onnx_ir as ir

from ....model.draft import Declined, Draft, dims, dtype, given, need
from ....model.editor import Editor, Replacement
from ....model.reading import attribute, operand, static
from ....patterns import grouped
from ....patterns.decoders import GROUPED, head_size
from ....patterns.skip_norms import SKIP_NORMS, skip_norm
from ...passes import Choice

INT32 = ir.DataType.INT32


def expand(editor: Editor) -> Choice:
    return lambda node: _written_out if node.op_type == GROUPED else None


def expand_norms(editor: Editor) -> Choice:
    return lambda node: skip_norm if node.op_type in SKIP_NORMS else None


def _written_out(node: ir.Node, op: Draft) -> Replacement:
    """Each sequence's new entries go behind those of its past that are in use, which its length says."""
    batch, count, _ = dims(node.inputs[0])
    kind, size = dtype(node.inputs[0]), head_size(node)
    pasts = [past if past and 0 not in (static(past) or ()) else None for past in (operand(node, 3), operand(node, 4))]
    need(size and all(dtype(past) == kind for past in pasts if past), "its cache is quantized")
    length = _present_length(node, op, count, dims(pasts[0])[2] if pasts[0] else 0)

    one, slots = op.constant(1, INT32), op.constant(np.arange(length), INT32)
    total = op.Add(op.reshape(node.inputs[5], [batch, 1, 1, 1]), one)
    used = op.Max(op.Sub(total, op.constant(count, INT32)), op.constant(0, INT32))  # A first prompt may be padded.
    positions = op.Add(used, op.constant(np.arange(count)[:, None], INT32))
    query, *entries = grouped.new_heads(node, op, size or 0, op.reshape(positions, [batch, count]))

    column = op.constant(np.arange(length)[:, None], INT32)
    is_old = op.Cast(op.Less(column, used), to=kind)
    is_new = op.Cast(op.Equal(column, op.reshape(positions, [batch, 1, 1, count])), to=kind)
    keys, values = (
        op.Add(op.Mul(_padded(past, length, op), is_old), op.MatMul(is_new, new)) if past else op.MatMul(is_new, new)
        for past, new in zip(pasts, entries, strict=True)
    )

    rows = np.tile(np.arange(count), dims(query)[1] // dims(keys)[1])
    ends = op.Add(used, op.constant(rows[:, None] + 1, INT32))
    visible = op.And(op.Less(slots, ends), op.Less(slots, total))
    if (window := attribute(node, "local_window_size", 0)) > 0:
        visible = op.And(visible, op.Less(ends, op.constant(np.arange(length) + window + 1, INT32)))
    scores = grouped.hidden(grouped.scores_of(node, op, query, keys), op.Cast(visible, to=kind), op)
    return grouped.attended(scores, values, query, op), keys, values


def _present_length(node: ir.Node, op: Draft, count: int, past_length: int) -> int:
    if (total := op.known(node.inputs[6])) is not None:
        return max(int(total.item()), past_length)
    presents = [value for value in node.outputs[1:3] if value.uses() or value.is_graph_output()]
    if not presents:
        return past_length + count
    if shape := static(presents[0]):
        return shape[2]
    raise Declined(f"the length of its present depends on the value of {given(node.inputs[6]).name}")


def _padded(past: ir.Value, length: int, op: Draft) -> ir.Value:
    batch, heads, slots, size = dims(past)
    if slots == length:
        return past
    return op.Concat(past, op.constant(np.zeros((batch, heads, length - slots, size)), dtype(past)), axis=2)
