"""Group the nodes that fall back by root cause, and rank the causes by the partitions that they cost."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from typing import NamedTuple

import onnx_ir as ir

from .dynamism import Root, dynamic_names
from .judge import LEVELS, Ruling
from .partitions import Partitioner
from .records import CauseKind, Obstruction, SupportLevel

MAX_COSTED = 40
"""Costing a cause takes a walk over the graph, so only this many of the largest causes are costed."""
KINDS = {
    "refuses": CauseKind.OPERATOR,
    "fails": CauseKind.ERROR,
    "miscomputes": CauseKind.WRONG_RESULT,
    "unknown": CauseKind.UNKNOWN,
}


class RootCause(NamedTuple):
    kind: CauseKind
    summary: str
    reason: str
    target: str
    overrides: tuple[str, ...] = ()


def obstructions(
    graph: ir.Graph,
    rulings: Mapping[ir.Node, Ruling],
    victims: Mapping[ir.Node, Root],
    taken: Set[ir.Node],
    partitioner: Partitioner,
    copies: Counter[str],
) -> tuple[Obstruction, ...]:
    """Group the rulings by root cause, with errors first and then by cost.

    `victims` are refused only for a shape that is not fixed. `copies` counts the layers that a node stands for.
    """
    members: defaultdict[RootCause, list[ir.Node]] = defaultdict(list)
    for node, ruling in rulings.items():
        if node in victims and ruling.outcome == "refuses":
            cause = _shape_cause(graph, victims[node])
        else:
            cause = RootCause(KINDS[ruling.outcome], ruling.current, ruling.reason, ruling.target, ruling.overrides)
        members[cause].append(node)
    if not members:
        return ()

    partitions = len(partitioner.groups(taken))
    copies_of = {cause: sum(copies[str(node.name)] for node in nodes) for cause, nodes in members.items()}
    largest_first = sorted(members, key=lambda cause: -len(members[cause]) - copies_of[cause])
    results = []
    for rank, cause in enumerate(largest_first):
        nodes = members[cause]
        ruling = rulings[nodes[0]]
        cost = 0
        if rank < MAX_COSTED:
            partitions_if_fixed = len(partitioner.groups({*taken, *nodes}))
            cost = max(0, partitions - partitions_if_fixed)
        obstruction = Obstruction(
            **cause._asdict(),
            nodes=tuple(node.name or "" for node in nodes),
            op_types=tuple(sorted({node.op_type for node in nodes})),
            cost=cost,
            level=LEVELS[ruling.outcome],
            symptom=ruling.symptom,
            copies=copies_of[cause],
        )
        results.append(obstruction)
    return tuple(sorted(results, key=lambda each: (each.level != SupportLevel.UNSUPPORTED, -each.cost, -each.size)))


def _shape_cause(graph: ir.Graph, root: Root) -> RootCause:
    if root.node is None:
        names = ", ".join(dynamic_names(graph)) or "an input of unknown rank"
        reason = "The provider takes only tensors of fixed shape. Pin each dimension to the size that you will run."
        return RootCause(root.kind, f"Dynamic input dimensions: {names}", reason, "fixed input shapes")
    if root.kind == CauseKind.DATA_DEPENDENT_SHAPE:
        summary = f"Shapes that depend on the data, from {root.node.op_type}"
        reason = "No pin can fix a size that is known only when the model runs."
        return RootCause(root.kind, summary, reason, "a fixed size, with a mask")
    summary = f"Shapes that are not inferred, from {root.node.op_type}"
    reason = "ONNX Runtime does not work this shape out at load, so the provider sees it as dynamic."
    return RootCause(root.kind, summary, reason, "shape arithmetic folded to constants")
