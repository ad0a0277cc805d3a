"""`x[mask] = f(y[mask])` as a Where. Exporters write it with NonZero, whose shape depends on the data."""

import onnx_ir as ir

from ....model.draft import Declined, Draft, dims, dtype, given, need
from ....model.editor import Replacement
from ....model.reading import attribute, is_op, operand, producer, static
from .axes import cast
from .ranks import BROADCASTING, POINTWISE

MAX_DEPTH = 12
NOT_ELEMENTWISE = "the updates are not an elementwise function of floats under the same mask"


def masked_scatter(node: ir.Node, op: Draft) -> Replacement:
    data, indices, updates = map(given, node.inputs)
    mask = _mask(indices)
    shape = dims(data)
    need(attribute(node, "reduction", "none") == "none", "it has a reduction")
    need(dims(mask) == shape[: len(dims(mask))], "the mask does not have the data's shape")
    # The older exporter cuts the updates to the length that they already have.
    if (cut := producer(updates, "Slice")) and op.numbers(operand(cut, 1)) == [0]:
        need(operand(cut, 4) is None or op.numbers(cut.inputs[4]) == [1], "the updates are strided")
        updates = given(cut.inputs[0])
    everywhere = _compute_everywhere(updates, mask, op, MAX_DEPTH)
    need(dims(everywhere) == [] or dims(mask) == shape, "the mask chooses whole rows")
    is_signed = dtype(mask) in (ir.DataType.INT32, ir.DataType.INT64)  # An NPU casts what is negative to false.
    chosen = op.Not(op.Equal(mask, op.constant(0, dtype(mask)))) if is_signed else cast(mask, ir.DataType.BOOL, op)
    condition = op.reshape(chosen, dims(mask) + [1] * (len(shape) - len(dims(mask))))
    return op.Where(condition, everywhere, data)


def _mask(indices: ir.Value | None) -> ir.Value:
    """The mask whose true positions these indices list."""
    transpose = producer(indices, "Transpose")
    search = producer(transpose.inputs[0], "NonZero") if transpose else None
    if transpose is None or search is None or list(attribute(transpose, "perm", (1, 0))) != [1, 0]:
        raise Declined("its indices are not those of a mask")
    mask = given(search.inputs[0])
    while (expand := producer(mask, "Expand")) and dims(expand.inputs[0]) == dims(mask):
        mask = given(expand.inputs[0])
    return mask


def _compute_everywhere(value: ir.Value, mask: ir.Value, op: Draft, depth: int) -> ir.Value:
    """What `value` holds for the positions in the mask, computed for all positions."""
    if (shape := static(value)) is not None and set(shape) <= {1}:
        return op.reshape(value, [])
    if (node := value.producer()) is None or not depth:
        raise Declined(NOT_ELEMENTWISE)
    first = given(operand(node, 0))
    if is_op(node, "GatherND"):
        is_same = _mask(node.inputs[1]) is mask and dims(first) == dims(mask)
        need(is_same and not attribute(node, "batch_dims", 0), NOT_ELEMENTWISE)
        return first
    if is_op(node, "Expand") or (is_op(node, "Reshape") and op.numbers(operand(node, 1)) == [-1]):
        return _compute_everywhere(first, mask, op, depth - 1)
    # Outside the mask a float can at worst become NaN, which the Where drops. An integer division could trap.
    need(is_op(node, *BROADCASTING.split(), *POINTWISE.split()) and dtype(value).is_floating_point(), NOT_ELEMENTWISE)
    return op.like(node, *(each and _compute_everywhere(each, mask, op, depth - 1) for each in node.inputs))[0]
