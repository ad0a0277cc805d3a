"""Spans: the tensors between some layers that can scale each channel, and those that can undo it.

All that lies between must commute with a positive factor for each channel, as a Relu, a pool or a residual Add does.
Any other reader, such as a gate, is an exit: it costs a Mul that undoes the factors for it.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field

import onnx_ir as ir

from ..model.constants import constant
from ..model.draft import Declined, dims, given, need
from ..model.reading import ROW_NORMS, attribute, is_op, operand, producer
from ..model.traits import RESHAPES
from .layers import BIAS, WEIGHT, Layer, layer_of
from .saturation import GATES

POOLS = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMean", "Resize")
COMMUTING = ("HardSwish", "Identity", "LeakyRelu", "Relu", *POOLS, *RESHAPES)
"""A HardSwish does once it is written as its input times a gate."""


@dataclass
class Span:
    is_branch: bool
    """It has exits where it would join another branch or could not go on. Otherwise only gates are exits."""
    channels: int = 0
    tensors: dict[ir.Value, int] = field(default_factory=dict)
    """Each with the axis of its channels."""
    constants: list[tuple[ir.Node, int, int]] = field(default_factory=list)
    """Those that take the factors: the node, the constant's place among its inputs, and the axis of the channels."""
    sinks: list[Layer] = field(default_factory=list)
    exits: list[tuple[ir.Node, int]] = field(default_factory=list)
    """Each reader with the place of its input."""

    @property
    def name(self) -> str:
        return f"{next(iter(self.tensors)).name}{'/branch' if self.is_branch else ''}"


def spans(graph: ir.Graph) -> list[Span]:
    """First the branches, which may share tensors with the others. The graph's shapes must have been inferred."""
    whole = _spans(graph, is_branch=False)
    known = {frozenset(span.tensors) for span in whole}
    return [span for span in _spans(graph, is_branch=True) if frozenset(span.tensors) not in known] + whole


def _spans(graph: ir.Graph, is_branch: bool) -> list[Span]:
    complete: list[Span] = []
    covered: set[ir.Value] = set()
    for node in graph:
        if (layer_of(node) or is_op(node, *ROW_NORMS)) and node.outputs[0] not in covered:
            span = Span(is_branch)
            with suppress(Declined):
                _grow(span, node.outputs[0], _channel_axis(node, node.outputs[0]))
                complete.append(span)
            covered.update(span.tensors)
    return [span for span in complete if span.sinks]


def _grow(span: Span, start: ir.Value, start_axis: int) -> None:
    """Raises `Declined` if a tensor is reached whose maker or reader cannot take part."""
    span.channels = dims(start)[start_axis]
    need(span.channels > 1, "it has one channel")
    pending = [(start, start_axis)]
    while pending:
        value, axis = pending.pop()
        if span.tensors.get(value) == axis:
            continue
        need(value not in span.tensors and dims(value)[axis : axis + 1] == [span.channels], "its channels move")
        need(value.producer() and not value.is_graph_output(), "it is at the model's edge")
        span.tensors[value] = axis
        pending += _before(span, value, axis)
        for reader, place in value.uses():
            need(reader.graph is value.graph, "a body reads it")
            try:
                pending += _after(span, reader, place, axis)
            except Declined:
                need(span.is_branch, "a reader cannot take part")
                span.exits.append((reader, place))


def _before(span: Span, value: ir.Value, axis: int) -> list[tuple[ir.Value, int]]:
    """Have the maker of a tensor scale it. Returns the tensors that must be scaled for that."""
    node = value.producer()
    assert node
    layer = layer_of(node)
    if layer or is_op(node, *ROW_NORMS):
        need(value is node.outputs[0] and axis == _channel_axis(node, value), "its channels are along another axis")
        _take(span, node, WEIGHT, layer.output_axis if layer else -1)
        if operand(node, BIAS):
            _take(span, node, BIAS, -1)
        return []
    scaled = []
    for place in _carriers(node):
        if constant(node.inputs[place]) is None:
            scaled.append((given(node.inputs[place]), _moved_axis(node, value, given(node.inputs[place]), axis)))
        else:
            _take(span, node, place, axis - len(dims(value)))
    return scaled


def _after(span: Span, reader: ir.Node, place: int, axis: int) -> list[tuple[ir.Value, int]]:
    """Have a reader undo the factors or hand them on. Returns the tensors that it hands them to."""
    value = given(reader.inputs[place])
    if layer := layer_of(reader):
        need(place == 0 and axis == _channel_axis(reader, value), "it sums along another axis")
        need(_is_own(reader.inputs[WEIGHT]), "its weight is shared")
        span.sinks.append(layer)
        return []
    if is_op(reader, *GATES, "HardSwish"):
        span.exits.append((reader, place))
    if is_op(reader, *GATES):
        return []
    joins_branches = is_op(reader, "Add", "Sub") and all(constant(each) is None for each in reader.inputs)
    need(not (span.is_branch and joins_branches), "it joins another branch")
    need(place in _carriers(reader), "it is the other factor")
    return [(reader.outputs[0], _moved_axis(reader, value, reader.outputs[0], axis))]


def _carriers(node: ir.Node) -> list[int]:
    """The places of the inputs that must be scaled for its result to be."""
    need(len(node.outputs) == 1, "it has several results")
    if is_op(node, "Add", "Sub"):
        return [0, 1]
    if is_op(node, "Mul"):  # Of two factors, the one that comes most directly from a layer.
        return [min((0, 1), key=lambda place: _indirectness(node.inputs[place]))]
    need(is_op(node, *COMMUTING), "it does not commute with a factor")
    need(attribute(node, "extrapolation_value", 0) == 0, "it adds values of its own")
    return [0]


def _indirectness(factor: ir.Value | None) -> int:
    if constant(factor) is not None or producer(factor, *GATES):
        return 2
    return 0 if producer(factor, "Add", "Conv", "Gemm", "MatMul", *RESHAPES) else 1


def _moved_axis(node: ir.Node, known: ir.Value, other: ir.Value, axis: int) -> int:
    """The axis of the channels in the tensor on the other side of a node."""
    shape, other_shape = dims(known), dims(other)
    if is_op(node, *RESHAPES):
        axes = (at for at, size in enumerate(other_shape) if size == shape[axis])
        moved = next((at for at in axes if math.prod(other_shape[:at]) == math.prod(shape[:axis])), None)
        if moved is None:
            raise Declined("it merges the channels with another axis")
        return moved
    need(len(shape) == len(other_shape), "it changes the rank")
    need(axis == 1 or not is_op(node, *POOLS), "it may pool the channels")
    return axis


def _take(span: Span, node: ir.Node, place: int, axis: int) -> None:
    tensor = constant(operand(node, place))
    need(tensor is not None and (tensor.shape.rank() < 2 or _is_own(node.inputs[place])), "its weight is shared")
    assert tensor is not None
    need(tensor.shape.numpy()[axis:][:1] == (span.channels,) and -axis <= tensor.shape.rank(), "it is broadcast")
    span.constants.append((node, place, axis))


def _is_own(weight: ir.Value | None) -> bool:
    """A shared one would have to be copied."""
    return weight is not None and weight.const_value is not None and len(weight.uses()) == 1


def _channel_axis(node: ir.Node, value: ir.Value) -> int:
    """In the input or the result of a layer or a norm."""
    last = len(dims(value)) - 1
    need(last >= 0 and (not is_op(node, *ROW_NORMS) or attribute(node, "axis", -1) in (-1, last)), "it has no channels")
    return 1 if is_op(node, "Conv") else last
