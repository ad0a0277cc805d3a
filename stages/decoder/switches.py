"""An If that chooses tables by the length of the text, as LongRoPE does. A fixed cache always has its full length."""

import onnx_ir as ir

from ..model.constants import constant
from ..model.draft import Declined, Draft, dims, dtype, given
from ..model.editor import Replacement, taken_branch
from ..model.reading import attribute, is_op, producer, static, upstream
from .slots import Slots

COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")


def length_switches(graph: ir.Graph) -> dict[ir.Node, int]:
    """The Ifs that compare something of the inputs with a constant, each with the place of the former."""
    switches = {}
    for node in graph:
        if is_op(node, "If") and (comparison := _comparison_of(node)):
            places = [place for place, value in enumerate(comparison.inputs) if _is_of_inputs(given(value))]
            if len(places) == 1:
                switches[node] = places[0]
    return switches


def _comparison_of(node: ir.Node) -> ir.Node | None:
    condition = node.inputs[0]
    while cast := producer(condition, "Cast", "Identity"):
        condition = cast.inputs[0]
    return producer(condition, *COMPARISONS)


def _is_of_inputs(value: ir.Value) -> bool:
    return any(each and each.is_graph_input() for node in upstream([value]) for each in node.inputs)


def by_true_length(node: ir.Node, op: Draft, place: int, slots: Slots) -> Replacement:
    comparison = _comparison_of(node)
    assert comparison
    operands, condition = list(comparison.inputs), node.inputs[0]
    if (length := op.known(operands[place])) is not None:
        if length.ravel().tolist() != [slots.length] or op.numbers(operands[1 - place])[0] > slots.length:
            return taken_branch(node, op)
        operands[place] = op.Cast(slots.total(op), to=dtype(operands[place]))
        (condition,) = op.like(comparison, *operands)
    pairs = zip(_tables(node, "then_branch", op), _tables(node, "else_branch", op), strict=True)
    return [op.Where(condition, chosen, otherwise) for chosen, otherwise in pairs]


def _tables(node: ir.Node, branch: str, op: Draft) -> list[ir.Value]:
    tensors = [constant(value) for value in attribute(node, branch).outputs]
    if any(tensor is None for tensor in tensors):
        raise Declined("a branch computes its result")
    return [op.weight(tensor) for tensor in tensors if tensor is not None]


def look_up_before_choosing(node: ir.Node, op: Draft) -> Replacement:
    """For a Gather from one of two tables, so that a step does not copy a whole table."""
    choice = producer(node.inputs[0], "Where")
    if choice is None or static(choice.inputs[0]) not in ([], [1]):
        return None
    if any(constant(table) is None or dims(table) != dims(node.inputs[0]) for table in choice.inputs[1:]):
        return None
    rows = [op.like(node, table, node.inputs[1])[0] for table in choice.inputs[1:]]
    return op.Where(choice.inputs[0], *rows)
