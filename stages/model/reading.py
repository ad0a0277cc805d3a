"""Questions about nodes and values. Each answers None when the graph does not say."""

import math
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray

# How far a constant may be from its ideal value and still be that value, rounded.
ROUNDING = {ir.DataType.FLOAT16: 1e-3, ir.DataType.BFLOAT16: 8e-3, ir.DataType.DOUBLE: 1e-7}
FLOAT_ROUNDING = 1e-5


def is_op(node: ir.Node, *op_types: str) -> bool:
    return node.op_type in op_types and node.domain in ("", "ai.onnx")


def producer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    node = value.producer() if value is not None else None
    return node if node is not None and is_op(node, *op_types) else None


def consumer(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The first reader of one of these types."""
    return next((use.node for use in value.uses() if is_op(use.node, *op_types)), None)


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def other(node: ir.Node, value: ir.Value) -> ir.Value | None:
    """The operand of a binary node that is not `value`."""
    return operand(node, 1 if node.inputs[0] is value else 0)


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """None if it is left to the caller of the enclosing function."""
    found = node.attributes.get(name)
    return default if found is None else found.value


def rank(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


@dataclass(frozen=True)
class Constants:
    """Reads the constants of one model."""

    ir_version: int

    def tensor(self, value: ir.Value | None) -> ir.TensorProtocol | None:
        """An initializer that callers cannot override, or a Constant. Its data is not read."""
        while node := producer(value, "Identity"):
            value = operand(node, 0)
        if value is None or (value.is_graph_input() and self.ir_version >= 4):
            return None
        if value.const_value is not None or (node := producer(value, "Constant")) is None:
            return value.const_value
        if any(a.is_ref() or a.name == "sparse_value" for a in node.attributes.values()):
            return None
        # The general call checks types at run time, which is slow.
        return attribute(node, "value") or ir.convenience.get_const_tensor(value)

    def array(self, value: ir.Value | None, limit: int = 64) -> NDArray[Any] | None:
        """A constant of at most `limit` numbers, perhaps behind a Cast."""
        cast = producer(value, "Cast")
        tensor = self.tensor(operand(cast, 0) if cast else value)
        if tensor is None or tensor.size > limit or tensor.dtype == ir.DataType.STRING:
            return None
        if cast is None:
            return tensor.numpy()
        to = attribute(cast, "to")
        return None if to in (None, ir.DataType.STRING) else tensor.numpy().astype(ir.DataType(to).numpy())

    def scalar(self, value: ir.Value | None) -> float | None:
        array = self.array(value, 1)
        return None if array is None or not array.size else float(array.item())

    def integers(self, value: ir.Value | None) -> list[int] | None:
        array = self.array(value)
        return None if array is None else [int(item) for item in array.flat]

    def axes(self, node: ir.Node) -> list[int] | None:
        """They are an attribute in older opsets and the second input in newer ones. Empty if there are none."""
        if (axes := operand(node, 1)) is not None:
            return self.integers(axes)
        listed = attribute(node, "axes", ())
        return None if listed is None else list(listed)

    def shape(self, value: ir.Value | None) -> ir.Shape | None:
        if (tensor := self.tensor(value)) is not None:
            return ir.Shape(tensor.shape.numpy())
        return None if value is None else value.shape

    def with_scalar(self, node: ir.Node | None) -> tuple[ir.Value, float] | None:
        """Read an Add, Mul or Div as an operand and a number. A division is read as a multiplication."""
        if node is None or len(node.inputs) != 2:
            return None
        left, right = node.inputs
        if left is not None and (number := self.scalar(right)) is not None:
            if node.op_type != "Div":
                return left, number
            return (left, 1 / number) if number else None
        if right is not None and node.op_type != "Div" and (number := self.scalar(left)) is not None:
            return right, number
        return None

    def scalars_of(self, nodes: list[ir.Node]) -> list[NDArray[Any]]:
        return [array for node in nodes for value in node.inputs if (array := self.array(value, 1)) is not None]

    def mismatch(self, nodes: list[ir.Node], expected: dict[str, tuple[float, float]]) -> str | None:
        """Name the first of some (found, ideal) numbers that rounding to the type of these nodes does not explain."""
        types = [ir.DataType.from_numpy(array.dtype) for array in self.scalars_of(nodes)]
        rounding = max((ROUNDING.get(t, FLOAT_ROUNDING) for t in types if t.is_floating_point()), default=0.0)
        for name, (found, ideal) in expected.items():
            if not math.isclose(found, ideal, rel_tol=rounding):
                return f"{name} is {found:.7g}, not {ideal:.7g}"
        return None

    def widening(self, nodes: list[ir.Node], x: ir.Value) -> str | None:
        """A constant of shape [1,1,1] is one number, yet gives the result three dimensions."""
        highest = max((array.ndim for array in self.scalars_of(nodes)), default=0)
        known = rank(x)
        return f"a constant of rank {highest} may add dimensions" if highest > (1 if known is None else known) else None
