"""Questions about nodes and values. Each answers None when the graph does not say."""

import functools
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import onnx
import onnx_ir as ir

STANDARD = ("", "ai.onnx")
ROW_NORMS = ("LayerNormalization", "RMSNormalization")
WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
"""The permutations between an image's two layouts."""


def is_op(node: ir.Node, *op_types: str) -> bool:
    return node.op_type in op_types and node.domain in STANDARD


def producer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    node = value.producer() if value is not None else None
    return node if node is not None and is_op(node, *op_types) else None


def past_identities(value: ir.Value | None) -> ir.Value | None:
    """The value before any Identity nodes. An exporter ties equal weights with those."""
    while node := producer(value, "Identity"):
        value = operand(node, 0)
    return value


def consumer(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The first reader of one of these types."""
    return next((use.node for use in value.uses() if is_op(use.node, *op_types)), None)


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def other(node: ir.Node, value: ir.Value) -> ir.Value | None:
    """The operand of a binary node that is not `value`."""
    return operand(node, 1 if node.inputs[0] is value else 0)


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    """An attribute's value, or None if it is left to the caller of the enclosing function."""
    attr = node.attributes.get(name)
    return default if attr is None else attr.value


def output_axis(layer: ir.Node, weight_rank: int) -> int:
    """The axis of a layer's weight along which the output channels lie."""
    axes = {"Conv": 0, "ConvTranspose": 1, "Gemm": 1 - attribute(layer, "transB", 0)}
    return int(axes.get(layer.op_type, weight_rank - 1))


def has_references(node: ir.Node) -> bool:
    """Whether an attribute is left to the caller of the enclosing function."""
    return any(each.is_ref() for each in node.attributes.values())


def rank(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def sizes(shape: ir.Shape | None) -> tuple[int | str | None, ...] | None:
    """Each dimension's size, or else its name. Some exporters write an unknown one as -1."""
    if shape is None:
        return None
    return tuple(map(_size_or_name, shape))


def _size_or_name(dim: int | ir.SymbolicDim) -> int | str | None:
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    return dim.value


def static(value: ir.Value | None) -> list[int] | None:
    """The shape, if every dimension is fixed."""
    if value is None or value.shape is None:
        return None
    fixed = [size for size in value.shape if isinstance(size, int) and size >= 0]
    return fixed if len(fixed) == len(value.shape) else None


def is_static(value: ir.Value) -> bool:
    return static(value) is not None


def opset(imports: Mapping[str, int]) -> int:
    return imports.get("", imports.get("ai.onnx", 1))


@functools.cache
def schema(op_type: str, version: int, domain: str = "") -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(op_type, version, domain) if onnx.defs.has(op_type, version, domain) else None


@functools.cache
def defaults(of: onnx.defs.OpSchema | None) -> Mapping[str, ir.Attr]:
    """The attributes that an operator has when they are left out."""
    given = [each.default_value for each in of.attributes.values() if each.default_value.type] if of else []
    return {proto.name: ir.serde.deserialize_attribute(proto) for proto in given}


def required_inputs(graph: ir.Graph) -> list[ir.Value]:
    """The graph's inputs that have no default."""
    return [value for value in graph.inputs if value.const_value is None]


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """The nodes of the main graph, of local functions, and of every body inside them."""
    yield from model.graph.all_nodes()
    for function in model.functions.values():
        yield from function.all_nodes()


def bodies(node: ir.Node) -> list[ir.Graph]:
    return [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH and not a.is_ref()]


def captures(node: ir.Node) -> list[ir.Value]:
    """The values that a node's bodies read from outside."""
    captured: dict[ir.Value, None] = {}
    for body in bodies(node):
        read = (*(value for inner in body for value in reads(inner)), *body.outputs)
        captured |= {value: None for value in read if value.graph is not body}
    return list(captured)


def reads(node: ir.Node) -> list[ir.Value]:
    """Its inputs and its captures."""
    return [value for value in node.inputs if value is not None] + (captures(node) if node.attributes else [])


def upstream(values: Iterable[ir.Value], given: Container[ir.Value] = ()) -> list[ir.Node]:
    """The nodes that compute `values` from those that are `given`, each after the nodes that it reads from."""
    order: list[ir.Node] = []
    seen: set[ir.Node] = set()
    pending: list[ir.Value | ir.Node] = [*reversed([*values])]
    while pending:
        item = pending.pop()
        if isinstance(item, ir.Node):
            order.append(item)
        elif item not in given and (node := item.producer()) is not None and node not in seen:
            seen.add(node)
            pending += [node, *reversed(reads(node))]
    return order


def varying(graph: ir.Graph) -> set[ir.Value]:
    """The values that depend on the data of an input, and not just on its shape."""
    dependent = set(graph.inputs)
    for node in graph:
        if node.op_type not in ("Shape", "Size") and not dependent.isdisjoint(reads(node)):
            dependent.update(node.outputs)
    return dependent
