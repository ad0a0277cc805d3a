"""Reading constants. Each function returns None for a value that is not constant."""

import copy
import math
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray

from .reading import attribute, has_references, operand, past_identities, producer

Array = NDArray[Any]


def constant(value: ir.Value | None) -> ir.TensorProtocol | None:
    """An initializer that callers cannot override, or a Constant. Its data is not read."""
    if (value := past_identities(value)) is None or value.is_graph_input():
        return None
    if value.const_value is not None or (node := producer(value, "Constant")) is None:
        return value.const_value
    if has_references(node) or "sparse_value" in node.attributes:
        return None
    # The general call checks types at run time, which is slow.
    return attribute(node, "value") or ir.convenience.get_const_tensor(value)


def small_array(value: ir.Value | None, limit: int = 64) -> Array | None:
    """A constant of at most `limit` numbers, perhaps behind a Cast."""
    cast = producer(value, "Cast")
    tensor = constant(operand(cast, 0) if cast else value)
    if tensor is None or tensor.size > limit or tensor.dtype == ir.DataType.STRING:
        return None
    if cast is None:
        return tensor.numpy()
    to = attribute(cast, "to")
    return None if to in (None, ir.DataType.STRING) else tensor.numpy().astype(ir.DataType(to).numpy())


def scalar(value: ir.Value | None) -> float | None:
    array = small_array(value, 1)
    return None if array is None or not array.size else float(array.item())


def axes_of(node: ir.Node) -> list[int] | None:
    """A node's axes, or an empty list. They are an attribute in older opsets and the second input in newer ones."""
    axes_input = operand(node, 1)
    listed = small_array(axes_input) if axes_input else attribute(node, "axes", ())
    return None if listed is None else [int(axis) for axis in getattr(listed, "flat", listed)]


def shape_of(value: ir.Value | None) -> ir.Shape | None:
    """The shape of a constant's tensor, or else the value's declared shape."""
    if (tensor := constant(value)) is not None:
        return ir.Shape(tensor.shape.numpy())
    return None if value is None else value.shape


def fingerprint(tensor: ir.TensorProtocol) -> tuple[object, ...]:
    """A key that is equal for equal tensors. A weight is not read, since its location is its digest."""
    if isinstance(tensor, ir.ExternalTensor):
        return tensor.dtype, tensor.shape.numpy(), tensor.location
    data = tuple(tensor.numpy().flat) if tensor.dtype == ir.DataType.STRING else tensor.tobytes()
    return tensor.dtype, tensor.shape.numpy(), data


def settings(node: ir.Node) -> dict[str, object]:
    """A node's attributes, in a form that can be compared and hashed. Bodies are left out."""
    comparable: dict[str, object] = {}
    for attr in node.attributes.values():
        if attr.type == ir.AttributeType.TENSOR:
            comparable[attr.name] = fingerprint(attr.value)
        elif attr.type != ir.AttributeType.GRAPH:
            comparable[attr.name] = repr(attr.value)
    return comparable


def values_of(tensor: ir.TensorProtocol) -> Array:
    """A tensor as an array. It reads a copy, because a weight keeps its file mapped for as long as it lives."""
    return copy.copy(tensor).numpy()


def weight_of(value: ir.Value | None) -> ir.TensorProtocol | None:
    """A constant, or a Transpose of one, which is how a head is tied to an embedding. That is computed when read."""
    if (node := producer(value, "Transpose")) is None or (tensor := constant(node.inputs[0])) is None:
        return constant(value)
    order = [*node.attributes.get_ints("perm", [*range(len(tensor.shape))][::-1])]
    shape = ir.Shape([tensor.shape[axis] for axis in order])
    return ir.LazyTensor(lambda: ir.Tensor(values_of(tensor).transpose(order).copy()), tensor.dtype, shape)


def clip_bounds(clip: ir.Node) -> tuple[float, float]:
    """A Clip's minimum and maximum. A bound that is not one constant number counts as infinite."""
    low, high = scalar(operand(clip, 1)), scalar(operand(clip, 2))
    return -math.inf if low is None else low, math.inf if high is None else high
