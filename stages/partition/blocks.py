"""A model's blocks: cut at the landmarks, say what each piece is, split what is too large, and name it all."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass

from onnxfit.cache.blobs import Blob

from ..model.graphs import read
from ..workspace import Workspace
from . import landmarks
from .boundaries import MAX_SHARE, enclose, is_too_large
from .network import COMPUTE, CONVS, NO_BOUNDARY, Network
from .records import Block, Partition

KINDS = {
    "Stem": ("stem", "Input convolutions"),
    "BackboneStage": ("stage", "Backbone stage at one resolution"),
    "SEBlock": ("se", "Squeeze-and-excitation"),
    "PatchEmbedding": ("patch_embedding", "Patch projection"),
    "SelfAttentionBlock": ("attention", "Attention with its norm and residual"),
    "FFNBlock": ("ffn", "Feed-forward network with its norm and residual"),
    "TransformerLayer": ("layer", "Transformer layer"),
    "SPPF": ("sppf", "Spatial pyramid pooling"),
    "FPNNeck": ("fpn", "Top-down path: upsample and merge"),
    "PANNeck": ("pan", "Bottom-up path: downsample and merge"),
    "DetectionHead": ("detection_head", "Predictions from several scales"),
    "ClassificationHead": ("head", "Pooling and classifier"),
    "Embedding": ("embedding", "Embedding look-up"),
    "Head": ("head", "Output layers"),
    "Block": ("block", "Other nodes"),
}


@dataclass
class Piece:
    kind: str
    nodes: list[int]


def partition(workspace: Workspace, structure: Blob, granularity: str) -> Partition:
    net = Network(read(workspace, structure).graph)
    pieces = _pieces(net, granularity == "sublayer")
    totals = Counter(KINDS[piece.kind][0] for piece in pieces)
    seen = Counter[str]()
    blocks = []
    for piece in pieces:
        stem = KINDS[piece.kind][0]
        name = f"{stem}_{seen[stem]}" if totals[stem] > 1 else stem
        seen[stem] += 1
        enclosed = (enclose(net, nodes) for nodes in _split(net, piece.nodes))
        parts = [(nodes, starts, ends) for nodes, starts, ends in enclosed if nodes]
        for number, (nodes, starts, ends) in enumerate(parts, 1):
            suffix = f"_part{number}" if len(parts) > 1 else ""
            share = f", part {number} of {len(parts)}" if len(parts) > 1 else ""
            description = f"{KINDS[piece.kind][1]}{share}{_shared_module(net, nodes)}: {_describe_contents(net, nodes)}"
            start_names, end_names = (tuple(net.names[i] for i in side) for side in (starts, ends))
            blocks.append(Block(name + suffix, piece.kind, description, start_names, end_names, tuple(nodes)))
    unwritable = naming_fault(net) or (None if blocks else "the model has no node that can bound a block")
    return Partition(net.quantized, tuple(blocks), notes(net, blocks), unwritable)


def naming_fault(net: Network) -> str | None:
    # Quark walks by name, but never arrives at a Constant.
    names = Counter(net.names)
    count = sum(not node.name or names[node.name] > 1 for node in net.nodes if node.op_type != "Constant")
    if not count:
        return None
    return f"Quark finds nodes by name, and names are missing or repeated on {count:,}; `onnxfit optimize` mends that"


def notes(net: Network, blocks: list[Block]) -> tuple[str, ...]:
    lines = []
    grouped = {i for block in blocks for i in block.nodes}
    if left := Counter(op for i, op in enumerate(net.ops) if i not in grouped):
        lines.append(f"In no block: {_list_counts(left)}")
    if large := [block.name for block in blocks if len(block.nodes) > MAX_SHARE * len(net)]:
        lines.append(f"above {MAX_SHARE:.0%} of the nodes, which Quark's validator refuses: {', '.join(large)}")
    return tuple(lines)


def _pieces(net: Network, sublayers: bool) -> list[Piece]:
    cuts, kinds = landmarks.find_cuts(net, sublayers)
    pieces: list[Piece] = []
    in_neck = False
    for cut, nodes in zip([*cuts, None], _groups(net, cuts), strict=True):
        if not nodes:
            continue
        kind = kinds[cut] if cut in kinds else _kind(net, nodes, not pieces, cut is None, in_neck)
        in_neck = in_neck or kind == "FPNNeck"
        is_slight = kind != "Embedding" and not any(net.ops[i] in COMPUTE for i in nodes)
        # What follows the last layer stays apart, so that all layers are alike.
        is_ending = cut is None and bool(kinds) and not net.is_lone_activation(nodes)
        if pieces and is_slight and not is_ending:
            pieces[-1].nodes += nodes
        else:
            pieces.append(Piece(kind, nodes))
    for piece, following in itertools.pairwise(pieces):
        is_strided = any(landmarks.is_downsample(net, i) for i in piece.nodes)
        is_single = sum(net.weighted[i] for i in piece.nodes) == 1
        if is_strided and is_single and following.kind in ("TransformerLayer", "SelfAttentionBlock"):
            piece.kind = "PatchEmbedding"
    return pieces


def _groups(net: Network, cuts: list[int]) -> list[list[int]]:
    """The nodes of each cut, and lastly the rest. A node belongs to the first cut that needs it."""
    rest = len(cuts)
    places = {cut: place for place, cut in enumerate(cuts)}
    group = [rest] * len(net)
    for node in reversed(range(len(net))):
        users = (*net.consumers[node], *net.after[node])
        group[node] = min([places.get(node, rest), *(group[i] for i in users)])
    groups: list[list[int]] = [[] for _ in range(rest + 1)]
    for node, op in enumerate(net.ops):
        # A side output, such as a key cache, stays with the layer that makes it.
        if group[node] == rest and op not in COMPUTE and places.keys().isdisjoint(net.before[node]):
            group[node] = max((group[i] for i in net.before[node]), default=rest)
        if net.variable[node] or op in COMPUTE:
            groups[group[node]].append(node)
    return groups if any(groups) else [*groups[:-1], list(range(len(net)))]


def _kind(net: Network, nodes: list[int], is_first: bool, is_last: bool, in_neck: bool) -> str:
    ops = {net.ops[i] for i in nodes}
    convolves = not ops.isdisjoint(CONVS)
    if is_first and is_last:
        return "Block"
    if is_last:
        inside = set(nodes)
        scales = {i for node in nodes if net.ops[node] in CONVS for i in net.before[node] if i not in inside}
        pools = any(landmarks.is_global_pool(net, i) or net.ops[i] == "Gemm" for i in nodes)
        if len(scales) > 1:
            return "DetectionHead"
        return "ClassificationHead" if pools and ops & COMPUTE else "Head"
    if any(net.ops[i] == "Gather" and net.after[i] and not net.before[i] for i in nodes) and not convolves:
        return "Embedding"
    if not convolves:
        return "Block"
    if is_first:
        return "Stem"
    if any(landmarks.is_pyramid(net, i) for i in nodes):
        return "SPPF"
    if any(landmarks.is_upsample(net, i) for i in nodes):
        return "FPNNeck"
    if in_neck:
        return "PANNeck" if any(landmarks.is_downsample(net, i) for i in nodes) else "FPNNeck"
    return "SEBlock" if any(landmarks.excitation(net, i) == nodes[-1] for i in nodes) else "BackboneStage"


def _split(net: Network, nodes: list[int]) -> list[list[int]]:
    """Halve a piece where the fewest features cross, until its parts are small enough."""
    done = []
    pending = [sorted(nodes)]
    while pending:
        part = pending.pop()
        if is_too_large(net, enclose(net, part)[0]):
            place = _best_split_point(net, part)
            pending += [part[place:], part[:place]]
        else:
            done.append(part)
    return done


def _best_split_point(net: Network, nodes: list[int]) -> int:
    count = len(nodes)
    places = {node: place for place, node in enumerate(nodes)}
    change = [0] * (count + 1)
    for source in {i for node in nodes for i in net.before[node]}:
        change[places.get(source, -1) + 1] += 1
        change[max(places.get(i, -1) for i in net.after[source]) + 1] -= 1
    crossing = list(itertools.accumulate(change))
    computes = [place for place, node in enumerate(nodes) if net.ops[node] in COMPUTE]

    def cost(place: int) -> tuple[bool, bool, bool, int, int]:
        op = net.ops[nodes[place]]
        computes_on_both_sides = bool(computes) and computes[0] < place <= computes[-1]
        opens = op in COMPUTE or op.endswith("LayerNormalization")
        off_centre = abs(2 * place - count)
        return not computes_on_both_sides, off_centre > 0.7 * count, not opens, crossing[place], off_centre

    return min(range(1, count), key=cost)


def _shared_module(net: Network, nodes: list[int]) -> str:
    """The module that the compute nodes share, by their tags or their names. It only adorns the description."""
    paths = []
    for node in (net.nodes[i] for i in nodes if net.ops[i] in COMPUTE):
        tags = node.metadata_props
        scopes = re.findall("'([^']*)'", tags.get("pkg.torch.onnx.name_scopes", ""))[:-1]
        path = tags.get("winml.hierarchy.tag") or (node.name or "").rpartition("/")[0]
        paths.append(scopes[-1].split(".") if scopes else path.strip("/").split("/"))
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    module = ".".join(names[0] for names in shared)
    return f" ({module})" if module else ""


def _describe_contents(net: Network, nodes: list[int]) -> str:
    ops = Counter(net.ops[i] for i in nodes if net.ops[i] not in NO_BOUNDARY)
    return _list_counts(Counter({op: count for op, count in ops.items() if op in COMPUTE}) or ops)


def _list_counts(ops: Counter[str]) -> str:
    return ", ".join(f"{count:,} {op}" for op, count in ops.most_common(4)) + (", …" if len(ops) > 4 else "")
