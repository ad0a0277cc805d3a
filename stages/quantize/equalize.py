"""Raise the channels of each span by its powers of two. The float model's outputs stay exactly as they were."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..model import graphs
from ..model.constants import Array, constant, values_of
from ..model.draft import Draft, dims, given
from ..model.editor import Editor, Replacement
from ..model.reading import is_op
from ..model.records import Model
from ..workspace import Workspace
from .layers import WEIGHT, Layer, as_matrices, from_matrices
from .records import Transformed
from .saturation import HARD_SWISH_SLOPE
from .spans import spans

EXACT_POWERS_OF_TWO = (0.0, 255 / 2**7, 0.0, 65535 / 2**15)
"""The ranges in which 8 bits and 16 hold 1, 1/2 and so on with no error."""


class ExitNames(NamedTuple):
    """Of the tensors that an exit from a span gains, by which their ranges are known."""

    factors: str
    restored: str
    gate: str

    @classmethod
    def of(cls, node: ir.Node, place: int) -> "ExitNames":
        return cls(*(f"{node.outputs[0].name}/input_{place}_{part}" for part in cls._fields))


def equalize(
    workspace: Workspace, model: Model, places: dict[str, tuple[int, ...]], exponents: dict[str, str]
) -> Transformed:
    """`places` has the nodes of each block, and `exponents` those of each span."""
    opened = graphs.read(workspace, model.graph)
    editor = Editor(opened)
    editor.infer()
    nodes = list(opened.graph)
    block_of = {nodes[at]: block for block, members in places.items() for at in members}
    undoing = defaultdict[ir.Node, dict[int, Array]](dict)
    for span in spans(opened.graph):
        if len(exponents.get(span.name, "")) != span.channels:
            continue
        factors = np.array([2 ** int(digit) for digit in exponents[span.name]], np.float32)
        for node, place, axis in span.constants:
            _scale_constant(editor, node, place, factors, axis)
        for sink in span.sinks:
            _scale_inputs(editor, sink, 1 / factors)
        for node, place in span.exits:
            x = given(node.inputs[place])
            undoing[node][place] = _along(1 / factors, span.tensors[x], len(dims(x)))

    def restore_inputs(node: ir.Node, op: Draft) -> Replacement:
        inputs = list(node.inputs)
        for place, vector in undoing[node].items():
            names = ExitNames.of(node, place)
            factors = editor.new_weight(names.factors, ir.tensor(vector))
            inputs[place] = editor.named(op.Mul(inputs[place], factors), names.restored)
        if is_op(node, "HardSwish"):
            gate = editor.named(op.HardSigmoid(inputs[0], alpha=HARD_SWISH_SLOPE), ExitNames.of(node, 0).gate)
            results: Sequence[ir.Value] = [op.Mul(node.inputs[0], gate)]
        else:
            results = op.like(node, *inputs)
        block_of.update(dict.fromkeys(op.nodes, block_of[node]))
        return results

    editor.rewrite(lambda node: restore_inputs if node in undoing else None)
    editor.prune_all()
    editor.finish()
    new_places = {
        block: tuple(at for at, node in enumerate(opened.graph) if block_of[node] == block) for block in places
    }
    return Transformed(graphs.store(workspace, opened), new_places, {})


def _along(vector: Array, axis: int, rank: int) -> Array:
    return vector.reshape(-1, *[1] * (rank - 1 - axis % rank))


def _scale_constant(editor: Editor, node: ir.Node, place: int, factors: Array, axis: int) -> None:
    tensor = constant(node.inputs[place])
    assert tensor is not None
    _replace(editor, node, place, lambda: values_of(tensor) * _along(factors, axis, tensor.shape.rank()))


def _scale_inputs(editor: Editor, sink: Layer, factors: Array) -> None:
    tensor = constant(sink.node.inputs[WEIGHT])  # The span that it starts may have scaled it already.
    assert tensor is not None
    for_each_product = factors.repeat(sink.groups * sink.depth // len(factors)).reshape(sink.groups, -1, 1)

    def scaled() -> Array:
        matrices = as_matrices(values_of(tensor), sink.output_axis, sink.groups)
        return from_matrices(matrices * for_each_product, tensor.shape.numpy(), sink.output_axis)

    _replace(editor, sink.node, WEIGHT, scaled)


def _replace(editor: Editor, node: ir.Node, place: int, compute: Callable[[], Array]) -> None:
    """Give a node another constant of the same shape, which is computed when it is stored."""
    old = given(node.inputs[place])
    tensor = constant(old)
    assert tensor is not None
    scaled = graphs.derived(tensor, compute, tensor.dtype, tensor.shape.numpy())
    new = editor.new_weight(f"{str(old.name).removesuffix('_equalized')}_equalized", scaled)
    editor.model.graph.register_initializer(new)
    node.replace_input_with(place, new)
