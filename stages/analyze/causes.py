"""Group the nodes that fall back by root cause, and rank the causes by the partitions that they cost."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Set

import onnx_ir as ir

from .dynamism import Root, dynamic_names
from .judge import LEVELS, Ruling
from .partitions import Partitioner
from .records import WRONG_RESULT, Obstruction, SupportLevel

MAX_COSTED = 40
"""Each cost is a walk over the graph, so only the causes with the most nodes get one."""
KINDS = {"refuses": "operator", "fails": "error", "miscomputes": WRONG_RESULT, "unknown": "unknown"}


def obstructions(
    graph: ir.Graph,
    rulings: Mapping[ir.Node, Ruling],
    victims: Mapping[ir.Node, Root],
    taken: Set[ir.Node],
    partitioner: Partitioner,
    copies: Counter[str],
) -> tuple[Obstruction, ...]:
    members: defaultdict[tuple[str, str, str, str], list[ir.Node]] = defaultdict(list)
    for node, ruling in rulings.items():
        if node in victims and ruling.outcome == "refuses":
            members[_shape_cause(graph, victims[node])].append(node)
        else:
            members[KINDS[ruling.outcome], ruling.current, ruling.reason, ruling.target].append(node)
    if not members:
        return ()
    now, found = len(partitioner.groups(taken)), []
    more = {cause: sum(copies[str(node.name)] for node in nodes) for cause, nodes in members.items()}
    for place, cause in enumerate(sorted(members, key=lambda cause: -len(members[cause]) - more[cause])):
        nodes = members[cause]
        cost = max(0, now - len(partitioner.groups({*taken, *nodes}))) if place < MAX_COSTED else 0
        names, op_types = tuple(node.name or "" for node in nodes), tuple(sorted({node.op_type for node in nodes}))
        ruling = rulings[nodes[0]]
        level = LEVELS[ruling.outcome]
        found.append(Obstruction(*cause, names, op_types, cost, level, ruling.symptom, copies=more[cause]))
    return tuple(sorted(found, key=lambda cause: (cause.level != SupportLevel.UNSUPPORTED, -cause.cost, -cause.size)))


def _shape_cause(graph: ir.Graph, root: Root) -> tuple[str, str, str, str]:
    """The kind, the summary, the reason and the target."""
    if root.node is None:
        names = ", ".join(dynamic_names(graph)) or "an input of unknown rank"
        reason = "The provider takes only tensors of fixed shape. Pin each dimension to the size that you will run."
        return root.kind, f"Dynamic input dimensions: {names}", reason, "fixed input shapes"
    if root.kind == "data_dependent_shape":
        summary = f"Shapes that depend on the data, from {root.node.op_type}"
        reason = "No pin can fix a size that is known only when the model runs."
        return root.kind, summary, reason, "a fixed size, with a mask"
    summary = f"Shapes that are not inferred, from {root.node.op_type}"
    reason = "ONNX Runtime does not work this shape out at load, so the provider sees it as dynamic."
    return root.kind, summary, reason, "shape arithmetic folded to constants"
