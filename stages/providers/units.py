"""The pieces that a provider takes or refuses whole: a node, a node with its Q and DQ nodes, or a pattern."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass

from ..model.constants import constant
from ..model.qdq import group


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
    """Every node in a unit. Only a DequantizeLinear that is shared can be in several."""
    nodes = list(nodes)
    groups = {node: members for node in nodes if (members := group(node))}
    grouped = {member for members in groups.values() for member in members}
    for node in nodes:
        if node in groups or node not in grouped:
            yield Unit(subject_of(node), node, groups.get(node, (node,)))


def kind(value: ir.Value) -> str:
    """Where a value comes from: a constant, a model input, a QuantizeLinear, or any other node."""
    if constant(value) is not None:
        return "constant"
    if (source := value.producer()) is None:
        return "input"
    while source.op_type == "Transpose" and (before := source.inputs[0] and source.inputs[0].producer()):
        source = before  # ONNX Runtime moves these between a Q and its DQ, and the scale goes with them.
    return "quantized" if source.op_type == "QuantizeLinear" else "computed"


def lift_constants(model: ir.Model) -> ir.Model:
    """Constant nodes become initializers, as they do when ONNX Runtime loads a model."""
    return LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model).model
