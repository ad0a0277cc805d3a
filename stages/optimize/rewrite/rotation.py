"""Rotating a residual stream, as in QuaRot, so that no channel of it or of its weights stands out.

An RMSNorm commutes with a rotation once its scale has moved into the layers that read it. So only weights change.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np
import onnx_ir as ir

from ...model import graphs
from ...model.constants import Array, constant, scalar, values_of, weight_of
from ...model.draft import Declined, Draft, dims, given, need
from ...model.editor import Editor, Replacement, Rewrite
from ...model.reading import attribute, is_op, operand, output_axis, static
from ...model.traits import RESHAPES

MAX_WIDTH = 16384
"""The rotation is a dense matrix."""
Change = Callable[[Array], Array]


@dataclass
class Stream:
    width: int
    tensors: set[ir.Value] = field(default_factory=set)
    changes: dict[tuple[ir.Node, int], Change] = field(default_factory=dict)
    """What becomes of the constant at each of some nodes' inputs."""

    def grow(self, start: ir.Value) -> None:
        """Raises `Declined` unless all that makes and reads it can take the rotation."""
        pending = [start]
        while pending:
            value = pending.pop()
            if value not in self.tensors:
                self.tensors.add(value)
                self._require_inner(value)
                pending += self._before(value)
                pending += [each for reader in value.consumers() for each in self._after(reader, value)]

    def _before(self, value: ir.Value) -> list[ir.Value]:
        node = value.producer()
        assert node
        if is_op(node, "Gather") and not attribute(node, "axis"):
            self._change(node, 0, 2, self._rotated)
        elif _is_linear(node):
            self._change(node, 1, 2, partial(self._rotated, axis=output_axis(node, 2)))
            if operand(node, 2):
                self._change(node, 2, 1, self._rotated)
        else:
            return self._terms(node)
        return []

    def _after(self, reader: ir.Node, value: ir.Value) -> list[ir.Value]:
        if is_op(reader, "Shape"):
            return []
        if not is_op(reader, "RMSNormalization"):
            need(value in self._terms(reader), "it is read as a setting")
            return [reader.outputs[0]]
        need(attribute(reader, "axis", -1) in (-1, len(dims(value)) - 1), "a norm is over other axes")
        self._change(reader, 1, 1, np.ones_like)
        scale = constant(reader.inputs[1])
        assert scale is not None
        self._unrotate(reader.outputs[0], scale)
        return []

    def _unrotate(self, normalized: ir.Value, scale: ir.TensorProtocol) -> None:
        """Have the layers that read a norm's result undo the rotation, and apply its scale."""
        self._require_inner(normalized)
        for reader, place in normalized.uses():
            if is_op(reader, "Shape"):
                continue
            need(place == 0, "a norm's result is read as a weight")
            if _is_linear(reader):
                self._change(reader, 1, 2, partial(self._rotated, axis=1 - output_axis(reader, 2), scale=scale))
            else:
                need(_keeps_rows(reader), "a norm's result is read by another node than a layer")
                self._unrotate(reader.outputs[0], scale)

    def _terms(self, node: ir.Node) -> list[ir.Value]:
        """The inputs that are in the stream, of a node whose result is."""
        first, second = given(operand(node, 0)), operand(node, 1)
        if is_op(node, "Add", "Sub"):
            for place in (place for place in (0, 1) if constant(node.inputs[place]) is not None):
                self._change(node, place, None, self._rotated)
            return [given(each) for each in node.inputs if constant(each) is None]
        if is_op(node, "Mul") and scalar(first) is not None:
            return [given(second)]
        need(_keeps_rows(node) or (is_op(node, "Div", "Mul") and scalar(second) is not None), "a node mixes channels")
        return [first]

    def _change(self, node: ir.Node, place: int, rank: int | None, change: Change) -> None:
        tensor = weight_of(node.inputs[place])
        need(tensor is not None and tensor.dtype == ir.DataType.FLOAT, "a weight is not a float32 constant")
        assert tensor is not None
        shape = tensor.shape.numpy()
        need(rank in (None, len(shape)) and (rank == 2 or shape[-1:] == (self.width,)), "a weight is broadcast")
        need(
            self.changes.setdefault((node, place), change) is change or not _is_linear(node), "a layer is at both ends"
        )

    def _require_inner(self, value: ir.Value) -> None:
        need(value.producer() and not value.is_graph_output(), "it is an input or an output of the model")
        need(all(reader.graph is value.graph for reader in value.consumers()), "a body reads it")
        need(dims(value)[-1:] == [self.width], "its channels move")

    def _rotated(self, weight: Array, axis: int = -1, scale: ir.TensorProtocol | None = None) -> Array:
        rows = np.moveaxis(weight, axis, -1)
        scaled = rows if scale is None else rows * values_of(scale)
        return np.moveaxis(scaled @ _rotation(self.width), -1, axis)


def rotate_streams(editor: Editor) -> Callable[[ir.Node], Rewrite | None]:
    editor.infer()
    changes: dict[tuple[ir.Node, int], Change] = {}
    seen: set[ir.Value] = set()
    for norm in editor.model.graph:
        shape = static(norm.inputs[0]) if is_op(norm, "RMSNormalization") and norm.inputs[0] not in seen else None
        if shape and shape[-1] <= MAX_WIDTH:
            stream = Stream(shape[-1])
            with suppress(Declined):
                stream.grow(given(norm.inputs[0]))
                need(changes.keys().isdisjoint(stream.changes), "a layer joins it to another stream")
                changes |= stream.changes
            seen |= stream.tensors

    def with_new_weights(node: ir.Node, op: Draft) -> Replacement:
        inputs = list(node.inputs)
        for place, value in enumerate(node.inputs):
            if value and (change := changes.get((node, place))):
                inputs[place] = editor.new_weight(f"{value.name}_rotated", _changed(value, change))
        return op.like(node, *inputs)

    changed = {node for node, _ in changes}
    return lambda node: with_new_weights if node in changed else None


def _changed(value: ir.Value, change: Change) -> ir.TensorProtocol:
    tensor, maker = weight_of(value), value.producer()
    assert tensor is not None
    source = constant(maker.inputs[0]) if maker and is_op(maker, "Transpose") else tensor
    assert source is not None
    return graphs.derived(source, lambda: change(values_of(tensor)), tensor.dtype, tensor.shape.numpy())


def _is_linear(node: ir.Node) -> bool:
    return is_op(node, "Gemm", "MatMul") and not attribute(node, "transA")


def _keeps_rows(node: ir.Node) -> bool:
    """Given that the last axis keeps its size."""
    is_plain_slice = is_op(node, "Slice") and (operand(node, 4) is None or scalar(operand(node, 4)) == 1)
    is_idle_cast = is_op(node, "Cast") and attribute(node, "to") == ir.DataType.FLOAT
    return is_op(node, "Identity", *RESHAPES) or is_idle_cast or is_plain_slice


@lru_cache(maxsize=1)
def _rotation(width: int) -> Array:
    """A DCT-IV after seeded signs. It is orthogonal at any size, and spreads each channel over all the others."""
    places = np.arange(width) + 0.5
    signs = np.where(np.random.RandomState(0).random_sample(width) < 0.5, -1, 1)
    return np.asarray(
        signs[:, None] * np.sqrt(2 / width) * np.cos(np.pi / width * np.outer(places, places)), np.float32
    )
