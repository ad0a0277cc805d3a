from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from ...model.qdq import QUANTIZERS, Group, read_group
from ...model.reading import has_references, is_op
from ...model.traits import RESHAPES

IsOnProvider = Callable[[ir.Node], bool]


@dataclass(frozen=True)
class Fault:
    name: str
    op_types: tuple[str, ...]
    summary: str
    """The node that has the fault, as a cause's title."""
    of_float: Callable[[ir.Node], bool] | None = None
    """The condition on a node outside a QDQ group."""
    of_group: Callable[[Group], bool] | None = None
    """The condition on a QDQ group."""
    outcome: Literal["miscomputes", "fails", "refuses"] = "miscomputes"
    boundary: Literal["inputs", "result"] | None = None
    """The group is wrong only if these integers pass between the CPU and the provider."""

    def applies(self, node: ir.Node, is_on_provider: IsOnProvider) -> bool:
        is_known = is_op(node, *self.op_types) or node.op_type in set(QUANTIZERS).intersection(self.op_types)
        if not is_known or has_references(node):
            return False
        if (group := read_group(node)) is None:
            return bool(self.of_float and self.of_float(node))
        return bool(self.of_group and self.of_group(group)) and self._is_at_boundary(group, is_on_provider)

    def _is_at_boundary(self, group: Group, is_on_provider: IsOnProvider) -> bool:
        """Whether the integers cross to or from the CPU as `boundary` asks.

        A quantizer at the model's edge counts as the CPU's, since an option of the session decides that.
        """
        if self.boundary == "inputs":
            return any(each and _comes_from_cpu(each.integers, is_on_provider) for each in group.inputs)
        if self.boundary == "result":
            return group.result is not None and _goes_to_cpu(group.result.integers, is_on_provider)
        return True


def first_fault(faults: Iterable[Fault], node: ir.Node, is_on_provider: IsOnProvider) -> Fault | None:
    return next((each for each in faults if node.op_type in each.op_types and each.applies(node, is_on_provider)), None)


def _comes_from_cpu(integers: ir.Value, is_on_provider: IsOnProvider) -> bool:
    if (source := integers.producer()) is None:
        return integers.is_graph_input()
    return not is_on_provider(source) or any(each and each.is_graph_input() for each in source.inputs[:1])


def _goes_to_cpu(integers: ir.Value, is_on_provider: IsOnProvider) -> bool:
    readers = integers.consumers()
    results = (integers, *(reader.outputs[0] for reader in readers))
    if any(each.is_graph_output() for each in results) or not all(map(is_on_provider, readers)):
        return True
    # A node that only moves them hands the same integers on.
    movers = (node for value in results for node in value.consumers() if is_op(node, "Transpose", *RESHAPES))
    groups = map(read_group, movers)
    return any(each and each.result and _goes_to_cpu(each.result.integers, is_on_provider) for each in groups)
