"""One step of a decoder, with every shape fixed.

With a cache of length L and S new tokens, each past has L - S slots and each present only the S new entries.
The mask covers the slots and then the new tokens, and hides those that are unused.
"""

from functools import partial

import numpy as np
import onnx_ir as ir

from ..errors import BadInput
from ..model import graphs
from ..model.constants import constant
from ..model.draft import Declined, Draft, dtype, given
from ..model.editor import Editor, Replacement, Rewrite, taken_branch
from ..model.reading import attribute, consumer, is_op, sizes, static
from ..model.records import Model
from ..patterns.decoders import GROUPED, Decoding, decoding, idle_outputs
from ..workspace import Workspace
from . import distances, fused, positions, switches
from .records import FixedStep, Interface
from .slots import Slots


def step(workspace: Workspace, model: Model, interface: Interface, tokens: int, length: int) -> FixedStep:
    opened = graphs.read(workspace, model.graph)
    graph, decoder = opened.graph, decoding(opened.graph)
    mask = decoder.mask or _add_input(graph, interface.mask, after=decoder.tokens)
    places = decoder.positions or _add_input(graph, interface.positions, after=mask)
    slots = Slots(mask, places, tokens, length)
    for value in idle_outputs(graph):
        graph.outputs.remove(value)
    _pin(graph, decoder, interface, slots)
    _give_only_new_entries(opened, decoder)

    editor = Editor(opened)
    editor.prune_all()
    from_input = None if decoder.positions else partial(positions.from_input, positions=places, first=slots.first)
    _make_shapes_known(editor, slots, from_input)
    needs_order = distances.follow_positions(workspace, editor, slots)
    if decoder.mask is None:
        distances.add_mask(editor, [cache.node.outputs[0] for cache in decoder.caches], slots)
    # A Cast of the slots may have been part of a distance, so it has waited until now.
    later = {"Cast": from_input, "Gather": switches.look_up_before_choosing}
    later["Add"] = None if decoder.positions else partial(positions.past_length_from_input, slots=slots)
    editor.rewrite(lambda node: later.get(node.op_type))
    positions.require_room(workspace, opened, places, length)
    positions.tabulate(workspace, editor, places, length)
    shapes = [value.shape for value in graph.outputs]
    for value, shape in zip(editor.finish().graph.outputs, shapes, strict=True):
        value.shape = shape
    return FixedStep(graphs.store(workspace, opened), needs_order)


def _make_shapes_known(editor: Editor, slots: Slots, from_input: Rewrite | None) -> None:
    """Replace all that hides a shape, or that takes one for a position or for the length of the text."""
    by_length = switches.length_switches(editor.model.graph)

    def choose(node: ir.Node) -> Rewrite | None:
        if node.op_type == GROUPED:
            return partial(fused.attention, mask=slots.mask, positions=slots.positions)
        if node in by_length:
            return partial(switches.by_true_length, place=by_length[node], slots=slots)
        if is_op(node, "Gather", "Slice"):
            return from_input
        if is_op(node, "Transpose"):
            return partial(_transposed_table, editor=editor)
        return {"If": taken_branch, "Shape": known_shape, **fused.LAYERS}.get(node.op_type)

    for node, why in editor.rewrite(choose)[1].items():
        if node.op_type == GROUPED:
            raise BadInput(f"its {GROUPED} {node.name} cannot be given a fixed cache: {why}")


def _add_input(graph: ir.Graph, name: str, after: ir.Value) -> ir.Value:
    made = ir.Value(name=name, type=ir.TensorType(ir.DataType.INT64))
    graph.inputs.insert(graph.inputs.index(after) + 1, made)
    return made


def _pin(graph: ir.Graph, decoder: Decoding, interface: Interface, slots: Slots) -> None:
    """What the file says of any other shape is forgotten, since its names for dimensions are often wrong."""
    axes, width = (sizes(slots.positions.shape) or ())[:-2], (sizes(decoder.tokens.shape) or ())[2:]
    slots.mask.shape = ir.Shape([1, slots.length])
    slots.positions.shape = ir.Shape([*axes, 1, slots.count])
    decoder.tokens.shape = ir.Shape([1, slots.count, *width])
    for cache, past in zip(decoder.caches, interface.pasts, strict=True):
        cache.past.shape = ir.Shape(slots.first if axis == past.axis else size for axis, size in enumerate(past.shape))
    for value in decoder.given:
        value.shape = ir.Shape(static(value) or [1, *(sizes(value.shape) or ())[1:]])
    for value in (value for node in graph.all_nodes() for value in node.outputs):
        value.shape = None
    if decoder.slots:
        graph.inputs.remove(decoder.slots)
        decoder.slots.const_value = ir.tensor(np.arange(slots.first, slots.length), dtype(decoder.slots))
        decoder.slots.shape = ir.Shape([slots.count])
        graph.register_initializer(decoder.slots)


def _give_only_new_entries(model: ir.Model, decoder: Decoding) -> None:
    """A GroupQueryAttention sees to its own, as it is written out."""
    graph, editor = model.graph, Editor(model)
    for cache in (each for each in decoder.caches if each.node.op_type != GROUPED):
        name, cache.present.name = cache.present.name, editor.new_value(f"{cache.present.name}/whole").name
        present = ir.Value(name=name, type=cache.present.type)
        graph.append(ir.node("Identity", [given(cache.node.inputs[1])], outputs=[present]))
        graph.outputs[graph.outputs.index(cache.present)] = present


def known_shape(node: ir.Node, op: Draft) -> Replacement:
    if (array := op.known(node.outputs[0])) is None:
        raise Declined("a shape is not fixed")
    return op.constant(array)


def _transposed_table(node: ir.Node, op: Draft, editor: Editor) -> Replacement:
    """An embedding that is the head's weights, transposed. A session would copy it so too, but not quantized."""
    weight, table = constant(node.inputs[0]), node.outputs[0]
    if weight is None or not weight.dtype.is_floating_point() or not consumer(table, "Gather"):
        return None
    turned = ir.tensor(weight.numpy().transpose(attribute(node, "perm")).copy())
    return op.Identity(editor.new_weight(f"{table.name}/table", turned))
