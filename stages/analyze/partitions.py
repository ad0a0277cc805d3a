"""Predict how many partitions a provider gets, the way ONNX Runtime groups the nodes that it takes."""

from collections.abc import Collection, Container, Sequence

import onnx_ir as ir

from ..model.reading import reads
from .precompiled import is_context
from .records import Twins

Stretch = tuple[list[ir.Node], dict[ir.Node, ir.Node]]


class Partitioner:
    def __init__(self, nodes: Sequence[ir.Node], twins: Sequence[Twins] = ()) -> None:
        self._nodes = nodes
        members = set(nodes)
        self._sources: dict[ir.Node, list[ir.Node]] = {}
        for node in nodes:
            producers = (value.producer() for value in reads(node))
            self._sources[node] = [source for source in producers if source is not None and source in members]
        self._stretches = self._unroll_layers(twins)

    def groups(self, taken: Container[ir.Node]) -> list[list[ir.Node]]:
        """The partitions. One grows until all that is left waits for a CPU node which itself waits for it."""
        turn: dict[ir.Node, int] = {}
        groups: dict[int | ir.Node, list[ir.Node]] = {}
        for nodes, heirs in self._stretches:
            for node in nodes:
                is_taken = node in taken
                turn[node] = max((turn[s] + (s in taken and not is_taken) for s in self._sources[node]), default=0)
                if is_taken:
                    groups.setdefault(node if is_context(node) else turn[node], []).append(node)
            turn |= {earlier: turn[later] for earlier, later in heirs.items()}
        return list(groups.values())

    def _unroll_layers(self, twins: Sequence[Twins]) -> list[Stretch]:
        """The runs of nodes to walk, with a layer repeated for each copy. It then stands in for the layer before."""
        stretches: list[Stretch] = []
        named = {node.name: node for node in self._nodes}
        rest = list(self._nodes)
        layers = [{named[earlier]: named[later] for earlier, later in each.nodes.items()} for each in twins]
        for number, heirs in enumerate(layers):
            waiting = {node for each in layers[number:] for node in each.values()}
            for node in rest:
                if not waiting.isdisjoint(self._sources[node]):
                    waiting.add(node)
            stretches.append(([node for node in rest if node not in waiting], {}))
            rest = [node for node in rest if node in waiting]
            layer = set(heirs.values())
            stretches += [([node for node in rest if node in layer], heirs)] * twins[number].copies
        return [*stretches, (rest, {})]

    def given_back(self, taken: Container[ir.Node], not_alone: Collection[str]) -> list[ir.Node]:
        """The nodes that would be a partition by themselves, which the provider does not think worth it."""
        lone = [group[0] for group in self.groups(taken) if len(group) == 1 and len(self._nodes) > 1]
        return [node for node in lone if node.op_type in not_alone]
