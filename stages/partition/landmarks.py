"""Finding the nodes at which blocks end, from structure alone.

A cut is such a node. Its block is what it depends on, less the blocks of the cuts before it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from .network import ATTENTIONS, CONVS, PRODUCTS, QDQ, Network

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


def walk(edges: list[list[int]], start: int, net: Network, depths: range) -> Iterator[int]:
    """The nodes near `start`, nearest first, as long as their depth is in `depths`."""
    order = [start]
    seen = {start}
    for node in order:
        yield node
        fresh = [i for i in edges[node][:REACH] if i not in seen and net.depth[i] in depths]
        seen.update(fresh)
        order += fresh[: REACH - len(order)]


def is_attention(net: Network, node: int) -> bool:
    if net.ops[node] != "Softmax":
        return net.ops[node] in ATTENTIONS or net.ops[node] == "GridSample"
    near = islice(walk(net.after, node, net, range(net.depth[node] + 2)), 32)
    return any(net.ops[i] in PRODUCTS and not net.weighted[i] for i in near)


def residuals(net: Network) -> list[Residual]:
    """Each `x + f(x)` in which f computes, with the norm or activation that follows it on the trunk."""
    attention = {i for i in range(len(net)) if is_attention(net, i)}
    by_join: dict[int, Residual] = {}
    for join, op in enumerate(net.ops):
        if op not in JOINS or len(net.before[join]) != 2:
            continue
        skip, deep = sorted(net.before[join], key=lambda i: net.depth[i])
        if net.depth[skip] == net.depth[deep]:
            continue
        near = set(walk(net.before, deep, net, range(net.depth[skip], net.depth[deep] + 1)))
        while skip not in near and net.ops[skip] in TRANSPARENT and len(net.before[skip]) == 1:
            skip = net.before[skip][0]
        if skip not in near:
            continue
        branch = {skip}
        for i in sorted(near):
            if not branch.isdisjoint(net.before[i]):
                branch.add(i)
        branch.remove(skip)
        # A skip over whole layers is no layer.
        if not any(by_join[i].attends for i in branch if i in by_join):
            convolves = any(net.ops[i] in CONVS for i in branch)
            by_join[join] = Residual(skip, join, not attention.isdisjoint(branch), convolves)
            for i in branch:
                by_join.pop(i, None)
    _extend_residuals(net, list(by_join.values()))
    return list(by_join.values())


def _extend_residuals(net: Network, stack: list[Residual]) -> None:
    """Move each residual's end to where the next begins. The last of a stack ends as the one before it did."""
    sources = {residual.source for residual in stack}
    previous: list[str] = []
    for residual in stack:
        depth = net.depth[residual.end]
        tail = sorted(walk(net.after, residual.end, net, range(depth, depth + 1)))
        ops = [net.ops[i] for i in tail]
        if following := [place for place, i in enumerate(tail) if i in sources]:
            previous = ops[: following[0] + 1]
        if previous and ops[: len(previous)] == previous:
            residual.end = tail[len(previous) - 1]


def is_downsample(net: Network, node: int) -> bool:
    op = net.ops[node]
    return (op in CONVS or op in POOLS) and op not in UPSAMPLES and max(net.ints(node, "strides"), default=1) > 1


def is_upsample(net: Network, node: int) -> bool:
    return net.ops[node] in UPSAMPLES and bool(net.before[node])


def is_global_pool(net: Network, node: int) -> bool:
    op = net.ops[node]
    if op == "ReduceMean":
        # The mean inside a norm is subtracted, or has an epsilon added.
        return not any(net.ops[i] in ("Sub", "Add") for i in net.after[node])
    return op in ("GlobalAveragePool", "QLinearGlobalAveragePool")


def is_pyramid(net: Network, node: int) -> bool:
    """The Concat of an SPP or SPPF."""
    if net.ops[node] != "Concat" or len(net.before[node]) < 3:
        return False
    near = walk(net.before, node, net, range(net.depth[node], net.depth[node] + 1))
    return sum(net.ops[i] == "MaxPool" and not is_downsample(net, i) for i in near) >= 3


def excitation(net: Network, pool: int) -> int | None:
    """The Mul by which a squeeze-and-excitation scales the input of `pool`."""
    if not (is_global_pool(net, pool) and net.before[pool]):
        return None
    gates = (i for i in net.after[net.before[pool][0]] if net.ops[i] == "Mul")
    return next((i for i in gates if 0 < net.depth[i] - net.depth[pool] <= 2), None)


def last_at(net: Network, node: int, depth: int) -> int | None:
    """Downstream of `node`, what feeds the first node that goes deeper than `depth` or upsamples there."""
    near = walk(net.after, node, net, range(depth + 2))
    deeper = [i for i in near if net.depth[i] + is_upsample(net, i) > depth]
    return net.feeder(min(deeper)) if deeper else None


def _conv_behind(net: Network, node: int | None) -> int | None:
    while node is not None and not net.weighted[node]:
        node = net.feeder(node)
    return node


def _stage_input(net: Network, node: int) -> int | None:
    """The node that feeds the stage of `node`. A bottleneck that strides in its second Conv begins at its first."""
    feeder = net.feeder(node)
    first = _conv_behind(net, feeder) if net.ops[node] in CONVS else None
    if first is not None and set(net.ints(first, "kernel_shape")) <= {1} and net.ops[first] in CONVS:
        entry = net.feeder(first)
        is_depthwise = max(net.ints(node, "group"), default=1) > 1
        is_inner = feeder is not None and len(net.after[feeder]) == 1
        if entry is not None and is_inner and (is_depthwise or len(net.after[entry]) > 1):
            return entry
    return feeder


def spatial_cuts(net: Network, excitations: bool) -> set[int]:
    """The ends of a convolutional network's stem, stages, pyramid and neck."""
    nodes = range(len(net))
    first = next((i for i in nodes if net.weighted[i]), None)
    if first is None or net.ops[first] not in CONVS:
        return set()
    cuts = {last_at(net, first, 1)}
    turns = []
    for node in nodes:
        if is_upsample(net, node):
            turns.append(net.feeder(node))
        elif is_downsample(net, node) and net.depth[node] > 1:
            stage_input = _stage_input(net, node)
            if turns:
                turns.append(stage_input)
            else:
                cuts.add(stage_input)
        elif is_pyramid(net, node) and (conv := _conv_behind(net, node)) is not None:
            cuts |= {net.feeder(conv), last_at(net, node, net.depth[node] + 1)}
        elif excitations and (gate := excitation(net, node)) is not None:
            cuts |= {net.feeder(node), gate}
    neck = sorted({i for i in turns if i is not None})
    if len(neck) > 1:
        # Nothing marks the end of the neck's last level, but it is as deep as the level before.
        cuts.add(last_at(net, neck[-1], 2 * net.depth[neck[-1]] - net.depth[neck[-2]]))
    pool = next((i for i in reversed(nodes) if is_global_pool(net, i)), None)
    if pool is not None and excitation(net, pool) is None:
        cuts.add(net.feeder(pool))
    return {i for i in (*cuts, *neck) if i is not None}


def find_cuts(net: Network, sublayers: bool) -> tuple[list[int], dict[int, str]]:
    """All cuts in order, and the kinds of those that end a layer or half of one."""
    spatial = spatial_cuts(net, sublayers)
    has_stages = any(is_downsample(net, i) for i in range(len(net)))
    layers: dict[int, list[Residual]] = {}
    for residual in residuals(net):
        layer = layers.get(residual.source)
        # Self-attention, perhaps cross-attention, and then the FFN that closes the layer.
        if layer and layer[-1].attends and not (residual.attends and _is_self_attention(net, residual)):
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
                if part.attends:
                    kinds[part.end] = "SelfAttentionBlock"
                else:
                    kinds[part.end] = "Block" if part.convolves else "FFNBlock"
            if len(layer) > 1 and not layer[-1].attends:
                kinds[layer[-1].end] = "FFNBlock"
        else:
            kinds[layer[-1].end] = "TransformerLayer"
    return sorted(cuts | kinds.keys()), kinds


def _is_self_attention(net: Network, residual: Residual) -> bool:
    """Whether all its products depend only on the residual's source. In cross-attention some projections do not."""
    downstream = set(walk(net.after, residual.source, net, range(net.depth[residual.end] + 1)))
    products = (node for node in downstream if net.ops[node] in PRODUCTS | ATTENTIONS)
    return all(downstream.issuperset(net.before[node]) for node in products)
