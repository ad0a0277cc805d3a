"""Where to cut a model whose shapes depend on its data, so that the part after the cut can have fixed ones."""

from itertools import accumulate

import onnx_ir as ir

from ..model.draft import RANDOM
from ..model.reading import WEIGHTED, is_op, reads, required_inputs, upstream, varying
from ..model.traits import SIZED_BY_DATA

LEAST_SHARE = 0.25
"""Of the layers that could be after the cut."""
MOST_TENSORS = 4


def best_cut(graph: ir.Graph) -> list[ir.Value]:
    """The earliest of the cuts with the fewest tensors. It is empty if no cut is needed, or if none helps."""
    nodes, computed = list(graph), varying(graph)
    sized = [node for node in nodes if not computed.isdisjoint(_deciding(node))]
    decisive = [value for node in sized if not is_op(node, "NonZero") for value in _deciding(node)]
    if not any(is_op(node, *WEIGHTED) for node in upstream(decisive)):
        return []  # A mask or a constant input may make do.
    obstacles = {*sized, *(node for node in nodes if node.op_type.startswith(RANDOM) and node.op_type != "Dropout")}
    first = max(place for place, node in enumerate(nodes) if node in obstacles) + 1
    layers_before = [0, *accumulate(is_op(node, *WEIGHTED) for node in nodes)]
    layers_after = [layers_before[-1] - count for count in layers_before]
    least = max(LEAST_SHARE * layers_after[first], 1)
    cuts = [cut for place, cut in _cuts(graph, nodes, first) if layers_after[place] >= least]
    return min((cut for cut in cuts if 0 < len(cut) <= MOST_TENSORS), key=len, default=[])


def _deciding(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs[SIZED_BY_DATA.get(node.op_type, slice(0))] if value]


def _cuts(graph: ir.Graph, nodes: list[ir.Node], first: int) -> list[tuple[int, list[ir.Value]]]:
    """For each node from `first` on, the tensors that are computed before it and read from it on."""
    last_reader = {value: place for place, node in enumerate(nodes) for value in reads(node)}
    of_inputs = set(required_inputs(graph))
    live: list[ir.Value] = []
    cuts = []
    for place, node in enumerate(nodes):
        live = [value for value in live if last_reader.get(value, -1) >= place]
        if place >= first:
            cuts.append((place, live))
        if not of_inputs.isdisjoint(reads(node)):
            of_inputs.update(node.outputs)
            live = [*live, *node.outputs]
    return cuts
