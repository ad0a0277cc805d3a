"""What a step adds to its attention scores: the mask of its cache, and all that depends on distance.

With fixed shapes, a sliding window, ALiBi and T5's relative bias are each a constant with a column for every slot. It
is right for a past that ends just before the new tokens. The caller's past begins at slot 0, so those columns are
looked up, shifted by the gap between the two. How the constant was computed does not matter.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from ..errors import BadInput
from ..model import graphs
from ..model.constants import Array
from ..model.draft import Draft, given
from ..model.editor import Editor, Replacement
from ..model.reading import is_op, operand, producer, static, varying
from ..patterns import grouped
from ..runtime.children import Refused
from ..samples.running import run
from ..workspace import Workspace
from .slots import Slots

ELEMENTWISE = ("Add", "And", "Div", "Equal", "Greater", "Less", "Max", "Min", "Mul", "Not", "Or", "Sub", "Where")
OF_FIRST_INPUT = ("Cast", "Expand", "Identity", "Neg", "Reshape", "Slice", "Squeeze", "Tanh", "Tile", "Unsqueeze")
TERMS = {
    **dict.fromkeys(ELEMENTWISE, (0, 1, 2)),
    **dict.fromkeys(OF_FIRST_INPUT, (0,)),
    "ScatterND": (0, 2),
}
"""By operator, the inputs whose last axis is that of the result."""
SCORES = {"Softmax": 0, "Attention": 3}
HIDING = -1e4
"""A term that is no higher hides its score."""


def follow_positions(workspace: Workspace, editor: Editor, slots: Slots) -> bool:
    """Shift the constants that tell the slots of the past apart. Returns whether the order of the slots counts."""
    computed, terms = varying(editor.model.graph), list(_terms(editor.model.graph, slots.length))
    uses = [(node, value) for node, value in terms if value not in computed]
    counts_the_mask = any(producer(value, "CumSum") for _, value in terms)  # As BLOOM's ALiBi does.
    arrays = _evaluated(workspace, editor.model, list(dict.fromkeys(value for _, value in uses)))
    tables = {value: array for value, array in arrays.items() if _tells_slots_apart(array, slots)}

    def shift(node: ir.Node, op: Draft) -> Replacement:
        return op.like(node, *(_term(tables[each], slots, op) if each in tables else each for each in node.inputs))

    editor.rewrite({node: shift for node, value in uses if value in tables}.get)
    return bool(tables) or counts_the_mask


def _terms(graph: ir.Graph, length: int) -> Iterator[tuple[ir.Node, ir.Value]]:
    """The tensors that scores and masks are made of, back to the constants. Each comes with a node that reads it."""
    computed = varying(graph)
    pending = [(node, SCORES[node.op_type]) for node in graph if is_op(node, *SCORES)]
    seen = set()
    while pending:
        node, place = pending.pop()
        value = operand(node, place)
        if value is None or (static(value) or [0])[-1] != length:
            continue
        yield node, value
        maker = value.producer()
        if value in computed and maker and maker not in seen:
            seen.add(maker)
            pending += [(maker, each) for each in TERMS.get(maker.op_type, ())]


def _evaluated(workspace: Workspace, model: ir.Model, values: list[ir.Value]) -> Mapping[ir.Value, Array]:
    """None of them if that fails. The check of what the steps generate then has the last word."""
    try:
        (result,) = run(workspace, graphs.part(model, values, []), [{}], "disable") if values else [{}]
    except Refused:
        return {}
    return {} if isinstance(result, str) else {value: result[str(value.name)] for value in values}


def _tells_slots_apart(array: Array, slots: Slots) -> bool:
    return bool((array[..., : slots.first] != array[..., :1]).any())


def _term(array: Array, slots: Slots, op: Draft) -> ir.Value:
    """A mask stays apart from a bias that it was added to, since no one scale holds both."""
    is_visible = array > HIDING
    if array.dtype.kind != "f" or is_visible.all():
        return _shifted(array, slots, op)
    bias = _shifted(np.where(is_visible, array, 0).astype(array.dtype), slots, op)
    return op.Where(_shifted(is_visible, slots, op), bias, float(array.min()))


def _shifted(array: Array, slots: Slots, op: Draft) -> ir.Value:
    if not _tells_slots_apart(array, slots):
        return op.constant(array)
    columns = np.arange(slots.length)
    indices = op.Add(columns, op.Mul(slots.gap(op), (columns < slots.first).astype(np.int64)))
    doubled = np.concatenate([array, array], axis=-1)  # Only unused slots reach the second half.
    return op.Gather(op.constant(doubled), indices, axis=array.ndim - 1)


def add_mask(editor: Editor, caches: list[ir.Value], slots: Slots) -> None:
    """For a decoder that had none: hide the unused slots from each Softmax over a cache, and each later token too."""

    def masked(node: ir.Node, op: Draft) -> Replacement:
        scores = given(node.inputs[0])
        return op.like(node, grouped.hidden(scores, grouped.visible_slots(scores, slots.mask, slots.count, op), op))

    softmaxes = [node for cache in caches for node in _softmaxes_over(cache, slots.length)]
    count, declined = editor.rewrite(dict.fromkeys(softmaxes, masked).get)
    if declined or not count:
        raise BadInput("it has no attention mask, and no Softmax over its cache that could be given one")


def _softmaxes_over(cache: ir.Value, length: int) -> Iterator[ir.Node]:
    """Those that the cache reaches through one product."""
    pending = [(cache, False)]
    while pending:
        value, is_product = pending.pop()
        for node in value.consumers():
            if is_op(node, "Softmax"):
                yield node
            elif is_product and (node.op_type not in TERMS or (static(node.outputs[0]) or [0])[-1] != length):
                continue
            elif not is_op(node, "Shape"):
                pending.append((node.outputs[0], is_product or is_op(node, "MatMul", "Einsum")))
