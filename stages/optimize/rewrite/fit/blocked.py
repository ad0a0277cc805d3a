"""Weights that are quantized in blocks, beside float activations. A provider takes them only inside a MatMulNBits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from ....model import graphs
from ....model.constants import Array, constant, values_of
from ....model.draft import Declined, Draft, dims, dtype, given, need
from ....model.editor import Editor, Replacement, Rewrite
from ....model.qdq import dequantizer, group
from ....model.reading import attribute, is_op, operand

BLOCK_SIZES = (16, 32, 64, 128, 256)
"""Those that ONNX Runtime's kernel has."""
Choice = Callable[[ir.Node], Rewrite | None]


@dataclass(frozen=True)
class BlockedWeight:
    name: str
    integers: ir.TensorProtocol
    scales: ir.TensorProtocol
    zero_points: ir.TensorProtocol | None
    axis: int
    block_size: int

    @classmethod
    def of(cls, value: ir.Value | None) -> "BlockedWeight | None":
        node = dequantizer(value)
        if node is None or not attribute(node, "block_size"):
            return None
        integers, scales, zero_points = (constant(operand(node, place)) for place in range(3))
        if integers is None or scales is None or (zero_points is None and operand(node, 2)):
            return None
        axis = attribute(node, "axis", 1) % integers.shape.rank()
        return cls(str(given(node.inputs[0]).name), integers, scales, zero_points, axis, attribute(node, "block_size"))

    def floats(self) -> Array:
        def for_each_weight(tensor: ir.TensorProtocol) -> Array:
            blocks = np.arange(self.integers.shape.numpy()[self.axis]) // self.block_size
            return values_of(tensor).astype(np.float32).take(blocks, self.axis)

        steps = values_of(self.integers).astype(np.float32)
        if self.zero_points is not None:
            steps -= for_each_weight(self.zero_points)
        return np.asarray(steps * for_each_weight(self.scales))


def pack(editor: Editor) -> Choice:
    """A MatMul or a Gemm of such weights, as a MatMulNBits."""
    return lambda node: partial(_packed, editor=editor) if is_op(node, "Gemm", "MatMul") and not group(node) else None


def _packed(node: ir.Node, op: Draft, editor: Editor) -> Replacement:
    if (weight := BlockedWeight.of(node.inputs[1])) is None:
        return None
    stored, is_transposed = weight.integers, attribute(node, "transB", 0)
    is_plain = attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1 and not attribute(node, "transA")
    need(is_plain and stored.shape.rank() == 2 and weight.axis == is_transposed, "its blocks are not of the inputs")
    need(stored.dtype.is_integer() and stored.dtype.bitwidth in (4, 8), "its weights are not integers of 4 or 8 bits")
    depth, width = stored.shape.numpy()[:: -1 if is_transposed else 1]
    need(weight.block_size in BLOCK_SIZES and depth % weight.block_size == 0, "MatMulNBits has no such blocks")
    bits, blocks = stored.dtype.bitwidth, depth // weight.block_size

    def new_weight(name: str, source: ir.TensorProtocol, compute: Callable[[], Array], *shape: int) -> ir.Value:
        kind = source.dtype if source is weight.scales else ir.DataType.UINT8
        return editor.new_weight(f"{weight.name}_{name}", graphs.derived(source, compute, kind, shape))

    def by_output(tensor: ir.TensorProtocol) -> Array:
        return values_of(tensor) if is_transposed else values_of(tensor).T

    def unsigned(tensor: ir.TensorProtocol) -> Array:
        return _two_to_a_byte((by_output(tensor).astype(np.int16) - int(stored.dtype.min)).astype(np.uint8), bits)

    inputs = [
        new_weight("packed", stored, lambda: unsigned(stored), width, blocks, weight.block_size * bits // 8),
        new_weight("scales", weight.scales, lambda: by_output(weight.scales), width * blocks),
    ]
    zero_bytes = width * math.ceil(blocks * bits / 8)
    if (zero_points := weight.zero_points) is not None:
        inputs.append(new_weight("zero_points", zero_points, lambda: unsigned(zero_points), zero_bytes))
    elif not stored.dtype.is_signed():  # MatMulNBits would take the middle of the range for 0.
        inputs.append(op.constant(np.zeros(zero_bytes, np.uint8)))
    settings = {"K": depth, "N": width, "bits": bits, "block_size": weight.block_size}
    return _product(given(node.inputs[0]), inputs, operand(node, 2), settings, op)


def _two_to_a_byte(rows: Array, bits: int) -> Array:
    if bits == 8:
        return rows
    even = np.pad(rows, [(0, 0), (0, rows.shape[1] % 2)])
    return np.asarray(even[:, 0::2] | even[:, 1::2] << 4)


def simplify(editor: Editor) -> Choice:
    """A MatMulNBits with an input of rank 3, and with its bias in an Add."""
    return lambda node: _simplified if node.op_type == "MatMulNBits" else None


def _simplified(node: ir.Node, op: Draft) -> Replacement:
    x, bias = given(node.inputs[0]), operand(node, 5)
    if len(dims(x)) == 3 and bias is None:
        return None
    if operand(node, 4):
        raise Declined("its inputs are reordered")
    weights = [each for each in node.inputs[1:4] if each]
    return _product(x, weights, bias, {name: attr.value for name, attr in node.attributes.items()}, op)


def _product(
    x: ir.Value, weights: list[ir.Value], bias: ir.Value | None, settings: dict[str, int], op: Draft
) -> ir.Value:
    leading = dims(x)[:-1]
    rows = x if len(leading) == 2 else op.reshape(x, [1, math.prod(leading), settings["K"]])
    (product,) = op.emit("MatMulNBits", [rows, *weights], settings, domain="com.microsoft")
    result = op.reshape(product, [*leading, settings["N"]])
    return op.Add(result, bias) if bias else result


def dequantize(editor: Editor) -> Choice:
    """As floats, for any other reader that is in no QDQ group."""

    def in_floats(node: ir.Node, op: Draft) -> Replacement:
        weight = BlockedWeight.of(node.outputs[0])
        if weight is None or any(map(group, node.successors())):
            return None
        kind, shape = dtype(node.outputs[0]), weight.integers.shape.numpy()
        return op.weight(graphs.derived(weight.integers, lambda: weight.floats().astype(kind.numpy()), kind, shape))

    return lambda node: in_floats if is_op(node, "DequantizeLinear") else None
