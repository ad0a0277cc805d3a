"""The pieces that a provider takes or refuses whole: a node, a node with its Q and DQ nodes, or a pattern."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass

QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
FLOAT_SETTINGS = ("Clip", "Pad", "Resize", "Upsample")
"""Their later inputs are settings, which may stay float in a quantized model."""


@dataclass(frozen=True)
class Unit:
    subject: str
    """What the rules file it under."""
    core: ir.Node
    nodes: tuple[ir.Node, ...]
    form: str = ""

    @property
    def is_pattern(self) -> bool:
        return self.subject.startswith("pattern:")


def subject_of(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def units(nodes: Iterable[ir.Node]) -> Iterator[Unit]:
    """Every node in exactly one unit."""
    nodes = list(nodes)
    groups = {node: group for node in nodes if (group := _with_quantizers(node))}
    grouped = {member for group in groups.values() for member in group}
    for node in nodes:
        if node in groups or node not in grouped:
            yield Unit(subject_of(node), node, groups.get(node, (node,)))


def captures(node: ir.Node) -> list[ir.Value]:
    """The values that a node's bodies read from outside."""
    inner = [child for body in bodies(node) for child in ir.traversal.RecursiveGraphIterator(body)]
    graphs = {child.graph for child in inner} | set(bodies(node))
    read = [value for child in inner for value in child.inputs] + [v for body in bodies(node) for v in body.outputs]
    return list(dict.fromkeys(value for value in read if value is not None and value.graph not in graphs))


def bodies(node: ir.Node) -> list[ir.Graph]:
    return [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]


def constant(value: ir.Value) -> ir.TensorProtocol | None:
    """An initializer that is also an input can be overridden, so it is no constant."""
    return None if value.is_graph_input() else value.const_value


def kind(value: ir.Value) -> str:
    """Where a value comes from: a constant, a model input, a QuantizeLinear, or any other node."""
    if constant(value) is not None:
        return "constant"
    if (source := value.producer()) is None:
        return "input"
    while source.op_type == "Transpose" and (before := source.inputs[0] and source.inputs[0].producer()):
        source = before  # ONNX Runtime moves these between a Q and its DQ, and the scale goes with them.
    return "quantized" if source.op_type == "QuantizeLinear" else "computed"


def is_setting(node: ir.Node, place: int) -> bool:
    return place > 0 and node.op_type in FLOAT_SETTINGS


def lift_constants(model: ir.Model) -> ir.Model:
    """Constant nodes become initializers, as they do when ONNX Runtime loads a model."""
    return LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model).model


def _with_quantizers(node: ir.Node) -> tuple[ir.Node, ...] | None:
    """The QDQ group around `node`, if all its float inputs are dequantized and all its float outputs quantized."""
    if node.op_type in QUANTIZERS:
        return None
    before = []
    for place, value in enumerate(node.inputs):
        if value is not None and _is_float(value):
            source = value.producer()
            if source is not None and source.op_type == "DequantizeLinear" and _sole_consumer(value) is node:
                before.append(source)
            elif not is_setting(node, place):
                return None
    after = []
    for value in filter(_is_float, node.outputs) if before else ():
        user = _sole_consumer(value)
        if user is not None and user.op_type in ("Relu", "Clip"):  # The quantizer's range makes it redundant.
            after.append(user)
            user = _sole_consumer(user.outputs[0])
        if user is None or user.op_type != "QuantizeLinear":
            return None
        after.append(user)
    return (*dict.fromkeys(before), node, *after) if before else None


def _is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()


def _sole_consumer(value: ir.Value) -> ir.Node | None:
    if value.is_graph_output() or len(value.uses()) > 8:
        return None
    consumers = value.consumers()
    return consumers[0] if len(consumers) == 1 else None
