"""Between a set of nodes and the start and end nodes that name it.

Quark takes all that is reached forward from the start nodes; an end node is taken but not passed. So any set
can be named exactly: a node with a consumer outside is an end, and one that nothing inside reaches is a start.
"""

from collections.abc import Iterable

from .network import COMPUTE, NO_BOUNDARY, Network

MAX_SHARE = 0.25
SMALL = 24
"""A block of fewer nodes, with at most one compute node, has no parts worth a name."""


def is_too_large(net: Network, nodes: list[int]) -> bool:
    is_divisible = len(nodes) >= SMALL or sum(net.ops[i] in COMPUTE for i in nodes) > 1
    return is_divisible and len(nodes) > MAX_SHARE * len(net)


def resolve(net: Network, starts: Iterable[int], ends: set[int]) -> set[int]:
    reached = set(starts)
    pending = list(reached - ends)
    while pending:
        fresh = [i for i in net.consumers[pending.pop()] if i not in reached]
        reached.update(fresh)
        pending += [i for i in fresh if i not in ends]
    return reached


def enclose(net: Network, nodes: list[int]) -> tuple[list[int], list[int], list[int]]:
    """Members, starts and ends. A node that would be a boundary and may not be one is left out."""
    inside = set(nodes)
    ends = {i for i in nodes if not net.consumers[i] or not inside.issuperset(net.consumers[i])}

    def is_start(node: int) -> bool:
        return all(i not in inside or i in ends for i in net.producers[node])

    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node in inside and net.ops[node] in NO_BOUNDARY and (node in ends or is_start(node)):
            inside.remove(node)
            exposed = [i for i in net.producers[node] if i in inside and i not in ends]
            ends.update(exposed)
            pending += [*exposed, *net.consumers[node], *(c for i in exposed for c in net.consumers[i])]
    members = sorted(inside)
    return members, [i for i in members if is_start(i)], [i for i in members if i in ends]
