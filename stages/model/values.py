"""Making an input a constant."""

import math

import numpy as np
import onnx

from ..errors import BadInput
from .records import Value

MAX_ELEMENTS = 1 << 22


def make_constant(graph: onnx.GraphProto, name: str, given: Value) -> None:
    """Turn an input into an initializer. One number fills the whole input, and a list gives its elements in order."""
    (declared,) = (value for value in graph.input if value.name == name)
    tensor = onnx.numpy_helper.from_array(_array(name, declared.type.tensor_type, given), name)
    graph.input.remove(declared)
    for default in [each for each in graph.initializer if each.name == name]:
        graph.initializer.remove(default)
    graph.initializer.append(tensor)


def _array(name: str, kind: onnx.TypeProto.Tensor, given: Value) -> np.ndarray:
    if kind.elem_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
        raise BadInput(f"values.{name}: that input is no tensor of numbers")
    wanted = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
    try:
        with np.errstate(over="raise"):
            numbers = np.array(given, wanted)
        if "float" not in wanted.name and numbers.tolist() != given:
            raise ValueError
    except (ArithmeticError, ValueError):
        raise BadInput(f"values.{name}: that input is {wanted.name}, which cannot hold {given}") from None
    shape = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in kind.shape.dim]
    shown = f"[{','.join('?' if size < 0 else str(size) for size in shape)}]"
    if not kind.HasField("shape"):
        return numbers
    if not numbers.ndim and min(shape, default=0) >= 0:
        if math.prod(shape) > MAX_ELEMENTS:
            raise BadInput(f"values.{name}: its shape {shown} has more than {MAX_ELEMENTS:,} elements, the limit")
        return np.full(shape, numbers)
    try:
        return numbers.reshape(shape)
    except ValueError:
        raise BadInput(f"values.{name}: {given} does not fill its shape {shown}") from None
