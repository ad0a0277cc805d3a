"""New nodes, written as expressions and checked against the model's opset before they enter the graph."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from .constants import Array
from .inference import Inference
from .reading import has_references, is_op, operand, producer, static
from .records import Limits
from .traits import RESHAPES

RANDOM = ("Bernoulli", "BiasDropout", "Dropout", "Multinomial", "Random")
NO_KERNEL = {"Conv": ("DOUBLE",), "Where": ("BOOL", "INT16", "UINT16", "UINT64")}
"""Types that ONNX allows for these results, and that ONNX Runtime's CPU lacks."""


class Declined(Exception):
    """A rewrite is meant for this place but cannot be made here. The message says why, and `-v` shows it."""


def need(condition: object, otherwise: str) -> None:
    if not condition:
        raise Declined(otherwise)


def given(value: ir.Value | None) -> ir.Value:
    if value is None:
        raise Declined("an input is missing")
    return value


def dims(value: ir.Value | None) -> list[int]:
    """A fixed shape, with no dimension of 0, which Reshape reads in its own way."""
    if (shape := static(value)) is None or 0 in shape:
        raise Declined("a shape is not fixed" if shape is None else "a tensor is empty")
    return shape


def dtype(value: ir.Value | None) -> ir.DataType:
    if value is None or value.dtype is None:
        raise Declined("a type is not known")
    return value.dtype


class Draft:
    """The nodes that are to replace one node: `op.Mul(op.Sigmoid(x), 0.5)`.

    A float takes the type of the float operand beside it; ints, and lists of them, are int64. A node that the
    opset lacks, or lacks for these types, raises `Declined`. One that this pass already made is reused,
    unless it is random.
    """

    def __init__(self, opset: int, inference: Inference, made: dict[Hashable, ir.Node], limits: Limits) -> None:
        self.opset = opset
        self.limits = limits
        self.nodes: list[ir.Node] = []
        self._inference = inference
        self._made = made

    def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
        return functools.partial(self._single, op_type)

    def _single(self, op_type: str, /, *inputs: object, **attributes: Any) -> ir.Value:
        return self.emit(op_type, inputs, attributes)[0]

    def emit(
        self, op_type: str, inputs: Sequence[object], attributes: dict[str, Any], outputs: int = 1, domain: str = ""
    ) -> Sequence[ir.Value]:
        values = [self._operand(item, inputs) for item in inputs]
        never_equal = object() if op_type.startswith(RANDOM) else None  # A random node must not be reused.
        key = (domain, op_type, *values, repr(attributes), outputs, never_equal)
        return self._node(key, lambda: ir.node(op_type, values, attributes, domain=domain, num_outputs=outputs)).outputs

    def like(self, node: ir.Node, *inputs: object, **attributes: Any) -> Sequence[ir.Value]:
        """The same operator with other inputs, and with some attributes changed."""
        need(not has_references(node), "an attribute is left to the function's caller")
        return self.emit(node.op_type, inputs, {**node.attributes, **attributes}, len(node.outputs), node.domain)

    def constant(self, numbers: Any, data_type: ir.DataType | None = None) -> ir.Value:
        array = np.asarray(numbers, None if data_type is None else data_type.numpy())
        key = (array.dtype, array.shape, array.tobytes())
        return self._node(key, lambda: _constant_node(ir.tensor(array.copy()))).outputs[0]

    def weight(self, tensor: ir.TensorProtocol) -> ir.Value:
        """A constant whose data is not read."""
        return self._node(object(), lambda: _constant_node(tensor)).outputs[0]

    def known(self, value: ir.Value | None) -> Array | None:
        return self._inference.array(value)

    def numbers(self, value: ir.Value | None) -> list[Any]:
        if (array := self.known(value)) is None:
            raise Declined("a setting is computed at run time")
        return list(array.ravel().tolist())

    def axes(self, node: ir.Node) -> list[int]:
        """The axes of a reduction, counted from the front and sorted."""
        need(node.attributes.get_int("noop_with_empty_axes", 0) == 0, "it has noop_with_empty_axes")
        listed = self.numbers(node.inputs[1]) if operand(node, 1) else node.attributes.get_ints("axes", ())
        rank = len(dims(node.inputs[0]))
        return sorted(axis % rank for axis in listed or range(rank))

    def reduce(self, op_type: str, x: ir.Value, axes: list[int], keepdims: int = 1) -> ir.Value:
        if self.opset >= (13 if op_type == "ReduceSum" else 18):
            return self._single(op_type, x, axes, keepdims=keepdims)
        return self._single(op_type, x, axes=axes, keepdims=keepdims)

    def reshape(self, x: ir.Value | None, shape: Sequence[int]) -> ir.Value:
        """Reshape `x`, skipping the reshapes that produce it, so that the shapes between them never exist."""
        x = given(x)
        while static(x) != list(shape) and (before := producer(x, *RESHAPES)) and static(before.inputs[0]) is not None:
            x = given(before.inputs[0])
        return x if static(x) == list(shape) else self.Reshape(x, list(shape))

    def inline(self, body: ir.Graph) -> list[ir.Value]:
        """Take over the nodes of a body that has no inputs. Returns its results."""
        results = list(body.outputs)
        body.outputs.clear()
        for weight in list(body.initializers.values()):
            self.nodes.append(ir.node("Constant", [], {"value": weight.const_value}))
            weight.replace_all_uses_with(self.nodes[-1].outputs[0])
            results = [self.nodes[-1].outputs[0] if result is weight else result for result in results]
        moved = list(body)
        self.nodes += moved
        body.remove(moved)
        return results

    def _operand(self, item: object, inputs: Sequence[object]) -> ir.Value | None:
        if item is None or isinstance(item, ir.Value):
            return item
        if isinstance(item, float):
            types = (value.dtype for value in inputs if isinstance(value, ir.Value) and value.dtype)
            beside = next((each for each in types if each.is_floating_point()), None)
            need(beside, "it is not known to work on floats")
            return self.constant(item, beside)
        return self.constant(item, None if isinstance(item, np.ndarray) else ir.DataType.INT64)

    def _node(self, key: Hashable, make: Callable[[], ir.Node]) -> ir.Node:
        node = self._made.get(key)
        if node is None or (node.graph is None and node not in self.nodes):
            node = self._made[key] = make()
            self.nodes.append(node)
            is_valid = self._inference.visit(node, self.opset) or not is_op(node, node.op_type)
            need(is_valid, f"opset {self.opset} has no such {node.op_type}")
            result = str(node.outputs[0].dtype)
            need(
                result not in NO_KERNEL.get(node.op_type, ()),
                f"ONNX Runtime has no {node.op_type} for {result.lower()}",
            )
        return node


def _constant_node(tensor: ir.TensorProtocol) -> ir.Node:
    """Much quicker than `ir.node`, which finds an attribute's type by testing it against protocols."""
    return ir.Node("", "Constant", [], [ir.AttrTensor("value", tensor)])
