"""Settling at build time what a runtime fails to work out at load, so that it can infer every shape."""

import onnx_ir as ir

from ....model.draft import Declined, Draft, dims, dtype, given, need
from ....model.editor import Replacement, Rewrite, taken_branch
from ....model.inference import EVALUATED, MAX_SHAPE
from ....model.reading import attribute, is_op, operand, producer

SHAPED_BY_FLOATS = ("OneHot", "Range", "Resize", "Upsample")


def fold(node: ir.Node, op: Draft) -> Replacement:
    """Fold a node whose results are small enough to be shapes, so the file does not grow. The rest folds at load."""
    known = [op.known(value) for value in node.outputs]
    arrays = [array for array in known if array is not None and array.size <= MAX_SHAPE]
    first = node.outputs[0]
    if len(arrays) < len(node.outputs) or (node.op_type == "Identity" and first.is_graph_output()):
        return None
    is_shape = not dtype(first).is_floating_point() or any(is_op(use.node, *SHAPED_BY_FLOATS) for use in first.uses())
    return [op.constant(array) for array in arrays] if is_shape else None


def known_places(node: ir.Node, op: Draft) -> Replacement:
    """Fold a NonZero of a constant, whatever its size. ONNX Runtime folds nothing whose shape it cannot infer."""
    places = op.known(node.outputs[0])
    return None if places is None else op.constant(places)


def comparison(node: ir.Node, op: Draft) -> Replacement:
    """Fold or write out ≥ and ≤. Before opset 16, ONNX infers no shape for them, nor for anything after them."""
    if op.opset >= 16:
        return fold(node, op)
    a, b = node.inputs if node.op_type == "GreaterOrEqual" else reversed(node.inputs)
    x, y = op.known(a), op.known(b)
    if x is not None and y is not None and x.size * y.size <= MAX_SHAPE:
        return op.constant(x >= y)
    dims(a)  # These decline the rewrite unless the shapes are fixed.
    dims(b)
    return op.Not(op.Less(a, b)) if dtype(a).is_integer() else op.Or(op.Greater(a, b), op.Equal(a, b))


def _items(sequence: ir.Value | None, op: Draft) -> list[ir.Value]:
    """The tensors of a sequence whose length is fixed."""
    appended: list[ir.Value] = []
    while (insert := producer(sequence, "SequenceInsert")) and operand(insert, 2) is None:
        sequence = insert.inputs[0]
        appended.append(given(insert.inputs[1]))
    appended.reverse()
    if node := producer(sequence, "SequenceConstruct", "SequenceEmpty"):
        return [*map(given, node.inputs), *appended]
    if (node := producer(sequence, "SplitToSequence")) is None:
        raise Declined("the length of the sequence is not fixed")
    x = node.inputs[0]
    split = operand(node, 1)
    axis = attribute(node, "axis", 0)
    shape = dims(x)
    sizes = op.numbers(split) if split else [1]
    is_even = split is None or not dims(split)
    if is_even:
        sizes = [min(sizes[0], shape[axis] - start) for start in range(0, shape[axis], sizes[0])]
    if op.opset >= 13:
        pieces = list(op.emit("Split", (x, sizes), {"axis": axis}, len(sizes)))
    else:
        pieces = list(op.emit("Split", (x,), {"axis": axis, "split": sizes}, len(sizes)))
    if is_even and not attribute(node, "keepdims", 1):  # So ONNX Runtime does, though ONNX ignores it with a split.
        need(set(sizes) == {1}, "it drops an axis whose size is not 1")
        del shape[axis]
        pieces = [op.reshape(piece, shape) for piece in pieces]
    return [*pieces, *appended]


def sequence_at(node: ir.Node, op: Draft) -> Replacement:
    items = _items(node.inputs[0], op)
    position = op.numbers(node.inputs[1])[0]
    return items[position] if -len(items) <= position < len(items) else None


def sequence_length(node: ir.Node, op: Draft) -> Replacement:
    return op.constant(len(_items(node.inputs[0], op)), ir.DataType.INT64)


def concat_from_sequence(node: ir.Node, op: Draft) -> Replacement:
    items = _items(node.inputs[0], op)
    axis = attribute(node, "axis")
    if attribute(node, "new_axis", 0):
        items = [op.Unsqueeze(item, [axis]) if op.opset >= 13 else op.Unsqueeze(item, axes=[axis]) for item in items]
    return op.Concat(*items, axis=axis)


SHAPE_ARITHMETIC: dict[str, Rewrite] = {
    **dict.fromkeys((*EVALUATED, "Shape", "Size"), fold),
    **dict.fromkeys(("GreaterOrEqual", "LessOrEqual"), comparison),
    "NonZero": known_places,
    "If": taken_branch,
    "SequenceAt": sequence_at,
    "SequenceLength": sequence_length,
    "ConcatFromSequence": concat_from_sequence,
}
