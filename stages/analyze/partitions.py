"""Predict how many partitions a provider gets, the way ONNX Runtime groups the nodes that it takes."""

from collections.abc import Collection, Container, Sequence

import onnx_ir as ir

from ..model.reading import reads
from .precompiled import is_context


class Partitioner:
    def __init__(self, nodes: Sequence[ir.Node]) -> None:
        self._nodes, members = nodes, set(nodes)
        self._sources = {node: [p for v in reads(node) if (p := v.producer()) and p in members] for node in nodes}

    def groups(self, taken: Container[ir.Node]) -> list[list[ir.Node]]:
        """A partition grows until all that is left waits for a CPU node which itself waits for the partition."""
        turn: dict[ir.Node, int] = {}
        groups: dict[int | ir.Node, list[ir.Node]] = {}
        for node in self._nodes:
            is_taken = node in taken
            turn[node] = max((turn[s] + (s in taken and not is_taken) for s in self._sources[node]), default=0)
            if is_taken:
                groups.setdefault(node if is_context(node) else turn[node], []).append(node)
        return list(groups.values())

    def given_back(self, taken: Container[ir.Node], not_alone: Collection[str]) -> list[ir.Node]:
        """The nodes that would be a partition by themselves, which the provider does not think worth it."""
        lone = [group[0] for group in self.groups(taken) if len(group) == 1 and len(self._nodes) > 1]
        return [node for node in lone if node.op_type in not_alone or ("*" in not_alone and not is_context(node))]
