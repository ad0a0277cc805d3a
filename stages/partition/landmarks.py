"""Finding the nodes at which blocks end, from structure alone.

A cut is such a node. Its block is what it depends on, less the blocks of the cuts before it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from .flow import ATTENTIONS, CONVS, PRODUCTS, QDQ, Flow

REACH = 1000
"""No search looks at more nodes, which keeps time linear."""
JOINS = {"Add", "Sum", "QLinearAdd", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"}
POOLS = {"MaxPool", "AveragePool"}
UPSAMPLES = {"Resize", "Upsample", "ConvTranspose", "DepthToSpace"}
TRANSPARENT = QDQ | {"Cast", "Identity", "Dropout", "Mul", "Reshape", "Transpose"}


@dataclass
class Residual:
    source: int
    end: int
    attends: bool
    convolves: bool


def walk(edges: list[list[int]], start: int, flow: Flow, depths: range) -> Iterator[int]:
    """The nodes near `start`, nearest first, as long as their depth is in `depths`."""
    order, seen = [start], {start}
    for node in order:
        yield node
        fresh = [i for i in edges[node][:REACH] if i not in seen and flow.depth[i] in depths]
        seen.update(fresh)
        order += fresh[: REACH - len(order)]


def is_attention(flow: Flow, node: int) -> bool:
    if flow.ops[node] != "Softmax":
        return flow.ops[node] in ATTENTIONS or flow.ops[node] == "GridSample"
    near = islice(walk(flow.after, node, flow, range(flow.depth[node] + 2)), 32)
    return any(flow.ops[i] in PRODUCTS and not flow.weighted[i] for i in near)


def residuals(flow: Flow) -> list[Residual]:
    """Each `x + f(x)` in which f computes, with the norm or activation that follows it on the trunk."""
    attention = {i for i in range(len(flow)) if is_attention(flow, i)}
    found: dict[int, Residual] = {}
    for join, op in enumerate(flow.ops):
        if op not in JOINS or len(flow.before[join]) != 2:
            continue
        skip, deep = sorted(flow.before[join], key=lambda i: flow.depth[i])
        if flow.depth[skip] == flow.depth[deep]:
            continue
        near = set(walk(flow.before, deep, flow, range(flow.depth[skip], flow.depth[deep] + 1)))
        while skip not in near and flow.ops[skip] in TRANSPARENT and len(flow.before[skip]) == 1:
            skip = flow.before[skip][0]
        if skip not in near:
            continue
        branch = {skip}
        for i in sorted(near):
            if not branch.isdisjoint(flow.before[i]):
                branch.add(i)
        branch.remove(skip)
        # A skip over whole layers is no layer.
        if not any(found[i].attends for i in branch if i in found):
            convolves = any(flow.ops[i] in CONVS for i in branch)
            found[join] = Residual(skip, join, not attention.isdisjoint(branch), convolves)
            for i in branch:
                found.pop(i, None)
    _extend(flow, list(found.values()))
    return list(found.values())


def _extend(flow: Flow, found: list[Residual]) -> None:
    """A residual lasts until the next begins. The last of a stack ends as the one before it did."""
    sources = {residual.source for residual in found}
    previous: list[str] = []
    for residual in found:
        depth = flow.depth[residual.end]
        tail = sorted(walk(flow.after, residual.end, flow, range(depth, depth + 1)))
        ops = [flow.ops[i] for i in tail]
        if following := [place for place, i in enumerate(tail) if i in sources]:
            previous = ops[: following[0] + 1]
        if previous and ops[: len(previous)] == previous:
            residual.end = tail[len(previous) - 1]


def is_downsample(flow: Flow, node: int) -> bool:
    op = flow.ops[node]
    return (op in CONVS or op in POOLS) and op not in UPSAMPLES and max(flow.ints(node, "strides"), default=1) > 1


def is_upsample(flow: Flow, node: int) -> bool:
    return flow.ops[node] in UPSAMPLES and bool(flow.before[node])


def is_global_pool(flow: Flow, node: int) -> bool:
    op = flow.ops[node]
    if op == "ReduceMean":
        # The mean inside a norm is subtracted, or has an epsilon added.
        return not any(flow.ops[i] in ("Sub", "Add") for i in flow.after[node])
    return op in ("GlobalAveragePool", "QLinearGlobalAveragePool")


def is_pyramid(flow: Flow, node: int) -> bool:
    """The Concat of an SPP or SPPF."""
    if flow.ops[node] != "Concat" or len(flow.before[node]) < 3:
        return False
    near = walk(flow.before, node, flow, range(flow.depth[node], flow.depth[node] + 1))
    return sum(flow.ops[i] == "MaxPool" and not is_downsample(flow, i) for i in near) >= 3


def excitation(flow: Flow, pool: int) -> int | None:
    """The Mul by which a squeeze-and-excitation scales the input of `pool`."""
    if not (is_global_pool(flow, pool) and flow.before[pool]):
        return None
    gates = (i for i in flow.after[flow.before[pool][0]] if flow.ops[i] == "Mul")
    return next((i for i in gates if 0 < flow.depth[i] - flow.depth[pool] <= 2), None)


def last_at(flow: Flow, node: int, depth: int) -> int | None:
    """Downstream of `node`, what feeds the first node that goes deeper than `depth` or upsamples there."""
    near = walk(flow.after, node, flow, range(depth + 2))
    deeper = [i for i in near if flow.depth[i] + is_upsample(flow, i) > depth]
    return flow.feeder(min(deeper)) if deeper else None


def _conv_behind(flow: Flow, node: int | None) -> int | None:
    while node is not None and not flow.weighted[node]:
        node = flow.feeder(node)
    return node


def _stage_input(flow: Flow, node: int) -> int | None:
    """A bottleneck that strides in its second convolution begins at its first."""
    feeder = flow.feeder(node)
    first = _conv_behind(flow, feeder) if flow.ops[node] in CONVS else None
    if first is not None and set(flow.ints(first, "kernel_shape")) <= {1} and flow.ops[first] in CONVS:
        entry = flow.feeder(first)
        is_depthwise = max(flow.ints(node, "group"), default=1) > 1
        is_inner = feeder is not None and len(flow.after[feeder]) == 1
        if entry is not None and is_inner and (is_depthwise or len(flow.after[entry]) > 1):
            return entry
    return feeder


def spatial_cuts(flow: Flow, excitations: bool) -> set[int]:
    """The ends of a convolutional network's stem, stages, pyramid and neck."""
    nodes = range(len(flow))
    first = next((i for i in nodes if flow.weighted[i]), None)
    if first is None or flow.ops[first] not in CONVS:
        return set()
    cuts = {last_at(flow, first, 1)}
    turns = []
    for node in nodes:
        if is_upsample(flow, node):
            turns.append(flow.feeder(node))
        elif is_downsample(flow, node) and flow.depth[node] > 1:
            (turns.append if turns else cuts.add)(_stage_input(flow, node))
        elif is_pyramid(flow, node) and (conv := _conv_behind(flow, node)) is not None:
            cuts |= {flow.feeder(conv), last_at(flow, node, flow.depth[node] + 1)}
        elif excitations and (gate := excitation(flow, node)) is not None:
            cuts |= {flow.feeder(node), gate}
    neck = sorted({i for i in turns if i is not None})
    if len(neck) > 1:
        # Nothing marks the end of the neck's last level, but it is as deep as the level before.
        cuts.add(last_at(flow, neck[-1], 2 * flow.depth[neck[-1]] - flow.depth[neck[-2]]))
    pool = next((i for i in reversed(nodes) if is_global_pool(flow, i)), None)
    if pool is not None and excitation(flow, pool) is None:
        cuts.add(flow.feeder(pool))
    return {i for i in (*cuts, *neck) if i is not None}


def find_cuts(flow: Flow, sublayers: bool) -> tuple[list[int], dict[int, str]]:
    """All cuts in order, and the kinds of those that end a layer or half of one."""
    spatial = spatial_cuts(flow, sublayers)
    has_stages = any(is_downsample(flow, i) for i in range(len(flow)))
    layers: dict[int, list[Residual]] = {}
    for residual in residuals(flow):
        layer = layers.get(residual.source)
        # Self-attention, perhaps cross-attention, and then the FFN that closes the layer.
        if layer and layer[-1].attends and not (residual.attends and _is_self_attention(flow, residual)):
            layers[residual.end] = [*layers.pop(residual.source), residual]
        elif residual.attends or not (residual.convolves and has_stages):
            layers[residual.end] = [residual]
    kinds: dict[int, str] = {}
    cuts = set(spatial)
    for layer in layers.values():
        cuts -= set(range(layer[0].source + 1, layer[-1].end)) & spatial
        cuts.add(layer[0].source)
        if len(layer) == 1 and layer[0].attends:
            kinds[layer[0].end] = "TransformerLayer"
        elif sublayers or len(layer) == 1:
            for part in layer:
                kinds[part.end] = "SelfAttentionBlock" if part.attends else "Block" if part.convolves else "FFNBlock"
            if len(layer) > 1 and not layer[-1].attends:
                kinds[layer[-1].end] = "FFNBlock"
        else:
            kinds[layer[-1].end] = "TransformerLayer"
    return sorted(cuts | kinds.keys()), kinds


def _is_self_attention(flow: Flow, residual: Residual) -> bool:
    """Cross-attention has projections that do not depend on the residual's source."""
    own = set(walk(flow.after, residual.source, flow, range(flow.depth[residual.end] + 1)))
    return not any(i not in own for node in own if flow.ops[node] in PRODUCTS | ATTENTIONS for i in flow.before[node])
