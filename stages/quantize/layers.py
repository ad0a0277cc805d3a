"""A layer with weights, seen as a product of matrices. A Conv multiplies the patches of its input, in groups."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxfit.cache.files import digest

from ..model.constants import Array, constant, fingerprint, weight_of
from ..model.draft import given
from ..model.reading import attribute, is_op, operand, output_axis, producer
from ..model.windows import windows

WEIGHT, BIAS = 1, 2
"""Their places among the inputs of a Conv or a Gemm."""


@dataclass(frozen=True)
class Layer:
    node: ir.Node
    weight: ir.TensorProtocol

    @property
    def output_axis(self) -> int:
        """Of its weight."""
        return output_axis(self.node, len(self.weight.shape))

    @property
    def groups(self) -> int:
        return int(attribute(self.node, "group", 1))

    @property
    def depth(self) -> int:
        """How many products each output sums."""
        return self.weight.size // self.weight.shape.numpy()[self.output_axis]

    @property
    def key(self) -> str:
        """The same for all layers that read one weight in one way, in any model. The weight is not read."""
        value = given(self.node.inputs[WEIGHT])
        transpose = producer(value, "Transpose")
        stored = constant(transpose.inputs[0] if transpose else value)
        assert stored is not None
        return digest([repr((fingerprint(stored), bool(transpose), self.output_axis, self.groups)).encode()])

    def rows(self, x: Array, most: int, random: np.random.Generator) -> Array:
        """A random choice of the vectors that it multiplies in the input `x`, as [rows, groups, depth]."""
        if is_op(self.node, "Conv"):
            vectors = _patches(self.node, x, self.weight.shape.numpy()[2:])
            places = vectors.shape[: x.ndim - 1]
        else:
            vectors = x.reshape(-1, self.depth)
            places = vectors.shape[:1]
        count = math.prod(places)
        chosen = np.sort(random.choice(count, min(most, count), replace=False))
        return np.asarray(vectors[np.unravel_index(chosen, places)].reshape(-1, self.groups, self.depth))


def layer_of(node: ir.Node) -> Layer | None:
    """For a Conv, or a product with a matrix, whose weights are float32 constants."""
    weight = weight_of(operand(node, WEIGHT)) if is_op(node, "Conv", "Gemm", "MatMul") else None
    if weight is None or weight.dtype != ir.DataType.FLOAT or not weight.size:
        return None
    has_factors = attribute(node, "alpha", 1) != 1 or attribute(node, "beta", 1) != 1
    is_plain_product = len(weight.shape) == 2 and not (has_factors or attribute(node, "transA"))
    return Layer(node, weight) if is_op(node, "Conv") or is_plain_product else None


def as_matrices(weight: Array, axis: int, groups: int) -> Array:
    """A weight whose output channels are along `axis`, as [groups, depth, outputs]."""
    by_output = np.moveaxis(weight, axis, 0)
    return by_output.reshape(groups, len(by_output) // groups, -1).transpose(0, 2, 1)


def from_matrices(matrices: Array, shape: Sequence[int], axis: int) -> Array:
    """The reverse of `as_matrices`."""
    by_output = matrices.transpose(0, 2, 1).reshape(shape[axis], *shape[:axis], *shape[axis + 1 :])
    return np.ascontiguousarray(np.moveaxis(by_output, 0, axis))


def _patches(conv: ir.Node, x: Array, kernel: Sequence[int]) -> Array:
    """A view of all that a Conv's kernel meets, as [batch, *places, channels, *kernel]."""
    axes = windows(conv, list(x.shape), kernel)
    padded = np.pad(x, [(0, 0), (0, 0), *((each.before, each.after) for each in axes)])
    spans = np.lib.stride_tricks.sliding_window_view(padded, [each.span for each in axes], tuple(range(2, x.ndim)))
    steps = [1, 1, *(each.stride for each in axes), *(each.dilation for each in axes)]
    return np.moveaxis(spans[tuple(slice(None, None, step) for step in steps)], 1, x.ndim - 1)
