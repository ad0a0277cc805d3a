"""One step of a decoder, with every shape fixed.

With a cache of length L and S new tokens, each past has L - S slots and each present only the S new entries.
The mask covers the slots and then the new tokens, and hides those that are unused.
"""

from functools import partial

import onnx_ir as ir

from ..errors import BadInput
from ..model import graphs
from ..model.constants import constant
from ..model.draft import Declined, Draft, given
from ..model.editor import Editor, Replacement, Rewrite, taken_branch
from ..model.reading import attribute, consumer, is_op
from ..model.records import Model
from ..patterns.decoders import GROUPED, Decoding, decoding
from ..workspace import Workspace
from . import fused, positions
from .interface import unbranched
from .records import Interface


def step(workspace: Workspace, model: Model, interface: Interface, tokens: int, length: int) -> Model:
    opened = unbranched(workspace, model.graph)
    decoder = decoding(opened.graph)
    places = decoder.positions or _add_positions(opened.graph, decoder, interface.positions)
    _pin(opened.graph, interface, tokens, length)
    _give_only_new_entries(opened, decoder)
    editor = Editor(opened)

    def choose(node: ir.Node) -> Rewrite | None:
        if node.op_type == GROUPED:
            return partial(fused.attention, mask=decoder.mask, positions=places)
        if is_op(node, "Cast", "Gather", "Slice") and not decoder.positions:
            return partial(positions.from_input, positions=places, first=length - tokens)
        if is_op(node, "Transpose"):
            return partial(_transposed_table, editor=editor)
        return {"If": taken_branch, "Shape": _known, **fused.LAYERS}.get(node.op_type)

    for node, why in editor.rewrite(choose)[1].items():
        if node.op_type == GROUPED:
            raise BadInput(f"its {GROUPED} {node.name} cannot be given a fixed cache: {why}")
    positions.require_room(workspace, opened, places, length)
    positions.tabulate(workspace, editor, places, length)
    shapes = [value.shape for value in opened.graph.outputs]
    for value, shape in zip(editor.finish().graph.outputs, shapes, strict=True):
        value.shape = shape
    return graphs.store(workspace, opened)


def _add_positions(graph: ir.Graph, decoder: Decoding, name: str) -> ir.Value:
    made = ir.Value(name=name, type=ir.TensorType(ir.DataType.INT64))
    graph.inputs.insert(graph.inputs.index(decoder.mask) + 1, made)
    return made


def _pin(graph: ir.Graph, interface: Interface, tokens: int, length: int) -> None:
    """What the file says of any other shape is forgotten, since its names for dimensions are often wrong."""
    shapes = {interface.tokens: [1, tokens], interface.positions: [1, tokens], interface.mask: [1, length]}
    for past in interface.pasts:
        shapes[past.name] = [length - tokens if axis == past.axis else size for axis, size in enumerate(past.shape)]
    for value in (value for value in graph.inputs if value.name in shapes):
        value.shape = ir.Shape(shapes[str(value.name)])
    for value in (value for node in graph.all_nodes() for value in node.outputs):
        value.shape = None


def _give_only_new_entries(model: ir.Model, decoder: Decoding) -> None:
    """A GroupQueryAttention sees to its own, as it is written out."""
    graph, editor = model.graph, Editor(model)
    for cache in (each for each in decoder.caches if each.node.op_type != GROUPED):
        name, cache.present.name = cache.present.name, editor.new_value(f"{cache.present.name}/whole").name
        present = ir.Value(name=name, type=cache.present.type)
        graph.append(ir.node("Identity", [given(cache.node.inputs[1])], outputs=[present]))
        graph.outputs[graph.outputs.index(cache.present)] = present


def _known(node: ir.Node, op: Draft) -> Replacement:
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
