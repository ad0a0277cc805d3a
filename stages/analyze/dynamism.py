"""Where unknown shapes begin, so that one dynamic dimension is reported in place of its many victims."""

from dataclasses import dataclass

import onnx_ir as ir

from ..model.reading import bodies, is_static, reads, sizes
from ..model.traits import SIZED_BY_DATA
from .records import CauseKind

BY_DIFFICULTY = (CauseKind.DYNAMIC_INPUT, CauseKind.UNINFERRED_SHAPE, CauseKind.DATA_DEPENDENT_SHAPE)
"""Each is harder to cure than the one before."""


@dataclass(frozen=True)
class Root:
    kind: CauseKind
    node: ir.Node | None = None


class Dynamism:
    def __init__(self, graph: ir.Graph) -> None:
        self.roots: dict[ir.Node, Root] = {}
        """For each node at or after an unknown shape, the hardest root that reaches it."""
        self._reached = {value: Root(CauseKind.DYNAMIC_INPUT) for value in graph.inputs if not is_static(value)}
        self._from_data = set(graph.inputs)
        self._walk(graph)

    def is_shape_arithmetic(self, node: ir.Node | None) -> bool:
        """Whether the node would be folded away if all shapes were known."""
        return node is not None and node in self.roots and self._from_data.isdisjoint(node.outputs)

    def _walk(self, graph: ir.Graph) -> None:
        for node in graph:
            read = reads(node)
            if node.op_type not in ("Shape", "Size") and not self._from_data.isdisjoint(read):
                self._from_data.update(node.outputs)
            upstream = (self._reached[value] for value in read if value in self._reached)
            root = max(upstream, key=lambda each: BY_DIFFICULTY.index(each.kind), default=None)
            if not all(is_static(value) for value in node.outputs if value.name):
                deciding = node.inputs[SIZED_BY_DATA.get(node.op_type, slice(0))]
                if not self._from_data.isdisjoint(deciding) and (root is None or root.kind != BY_DIFFICULTY[-1]):
                    root = Root(CauseKind.DATA_DEPENDENT_SHAPE, node)
                root = root or Root(CauseKind.UNINFERRED_SHAPE, node)
            if root:
                self.roots[node] = root
                self._reached |= dict.fromkeys(node.outputs, root)
            for body in bodies(node):
                self._from_data.update(body.inputs)
                self._walk(body)


def dynamic_names(graph: ir.Graph) -> list[str]:
    """The names of the inputs' dynamic dimensions. An input that has an unnamed one is listed by its own name."""
    names = []
    for value in graph.inputs:
        shape = sizes(value.shape) or ()
        if None in shape:
            names.append(str(value.name))
        else:
            names += [size for size in shape if isinstance(size, str)]
    return list(dict.fromkeys(names))
