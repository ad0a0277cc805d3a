"""Reading QuantizeLinear and DequantizeLinear nodes, in ONNX's domain or ONNX Runtime's."""

import math
from dataclasses import dataclass
from typing import Self

import onnx_ir as ir

from .constants import constant, scalar
from .reading import all_nodes, is_op, operand, past_identities

QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
FLOAT_SETTINGS = ("Clip", "MatMulNBits", "Pad", "Resize", "Upsample")
"""Their later inputs are settings, which may stay float in a quantized model."""


@dataclass(frozen=True)
class Quantization:
    """What one QuantizeLinear or DequantizeLinear says of a tensor."""

    node: ir.Node
    integers: ir.Value
    dtype: ir.DataType
    scale: float | None
    """None unless it is one constant number, as is `zero`."""
    zero: float | None

    @classmethod
    def of(cls, node: ir.Node) -> Self:
        integers = node.outputs[0] if node.op_type == "QuantizeLinear" else node.inputs[0]
        assert integers is not None
        stored = constant(integers) or constant(operand(node, 2))
        dtype = integers.dtype or (stored.dtype if stored is not None else ir.DataType.UINT8)
        return cls(node, integers, dtype, *parameters(node))

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The lowest and the highest value that it can hold."""
        if self.scale is None or self.zero is None or not self.dtype.is_integer():
            return None
        return (self.dtype.min - self.zero) * self.scale, (self.dtype.max - self.zero) * self.scale

    def is_like(self, other: "Quantization") -> bool:
        """Whether the same integers mean the same in both."""
        if self.scale is None or other.scale is None:
            return [*map(past_identities, self.node.inputs[1:])] == [*map(past_identities, other.node.inputs[1:])]
        return (self.dtype, self.zero) == (other.dtype, other.zero) and math.isclose(
            self.scale, other.scale, rel_tol=1e-3
        )


@dataclass(frozen=True)
class Group:
    """A QDQ group, by how its tensors are quantized. None stands for one that is not."""

    core: ir.Node
    inputs: tuple[Quantization | None, ...]
    result: Quantization | None


def is_setting(node: ir.Node, place: int) -> bool:
    return place > 0 and node.op_type in FLOAT_SETTINGS


def dequantizer(value: ir.Value | None) -> ir.Node | None:
    """The DequantizeLinear that gives a value."""
    node = value.producer() if value is not None else None
    return node if node is not None and node.op_type == "DequantizeLinear" else None


def is_quantized_weight(value: ir.Value | None) -> bool:
    source = dequantizer(value)
    return source is not None and constant(source.inputs[0]) is not None


def quantizer(value: ir.Value) -> tuple[ir.Node, ...]:
    """The QuantizeLinear that alone reads a value, after the Relu or Clip that its range makes redundant, if any."""
    nodes = _sole_reader(value)
    if nodes and nodes[0].op_type in ("Relu", "Clip"):
        nodes += _sole_reader(nodes[0].outputs[0])
    return nodes if nodes and nodes[-1].op_type == "QuantizeLinear" else ()


def is_quantized_next(node: ir.Node, *op_types: str) -> bool:
    """Whether it is of one of these types, and a QuantizeLinear reads its result."""
    return is_op(node, *op_types) and any(each.op_type == "QuantizeLinear" for each in node.successors())


def group(node: ir.Node) -> tuple[ir.Node, ...] | None:
    """The QDQ group around a node, in order, if all its float inputs are dequantized and its float outputs quantized.

    Providers run such a group in integers. Neighbouring groups can share a DequantizeLinear.
    """
    before = [source for value in node.inputs if (source := dequantizer(value))]
    if not before or node.op_type in QUANTIZERS:
        return None
    floats = [value for place, value in enumerate(node.inputs) if _may_be_float(value) and not is_setting(node, place)]
    after = [quantizer(value) for value in node.outputs if _may_be_float(value)]
    if not all(map(dequantizer, floats)) or not all(after):
        return None
    return (*dict.fromkeys(before), node, *(each for nodes in after for each in nodes))


def read_group(node: ir.Node) -> Group | None:
    if group(node) is None:
        return None
    sources = map(dequantizer, node.inputs)
    after = quantizer(node.outputs[0])
    inputs = tuple(Quantization.of(source) if source else None for source in sources)
    return Group(node, inputs, Quantization.of(after[-1]) if after else None)


def parameters(node: ir.Node) -> tuple[float | None, float | None]:
    """A quantizer's scale and zero point, each if it is one constant number."""
    scale = scalar(operand(node, 1))
    zero_point = operand(node, 2)
    return scale, scalar(zero_point) if zero_point else 0.0


def without_quantizers(model: ir.Model) -> ir.Model:
    """A copy in which patterns show through their Q and DQ nodes."""
    copy = model.clone()
    for node in list(all_nodes(copy)):
        if node.op_type in QUANTIZERS and node.graph is not None and (x := node.inputs[0]) is not None:
            stored = scalar(x)
            scale, zero = parameters(node)
            if stored is not None and scale is not None and zero is not None:
                x = ir.val(f"{node.name}_value", const_value=ir.tensor((stored - zero) * scale, ir.DataType.FLOAT))
                node.graph.register_initializer(x)
            if not node.outputs[0].is_graph_output():
                node.outputs[0].replace_all_uses_with(x)
                node.graph.remove(node, safe=True)
    return copy


def _sole_reader(value: ir.Value) -> tuple[ir.Node, ...]:
    return tuple(value.consumers()) if len(value.uses()) == 1 and not value.is_graph_output() else ()


def _may_be_float(value: ir.Value | None) -> bool:
    if value is None or not value.name:
        return False
    tensor = constant(value)
    dtype = tensor.dtype if tensor is not None else value.dtype
    return dtype is None or dtype.is_floating_point()
