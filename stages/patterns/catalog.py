"""Finding every pattern in one walk over the main graph, the local functions and all bodies.

A pattern grows from one telling node, its anchor. Only scalars and integer constants are read, and shapes are
used where present but never needed, so a model and its structure have the same matches.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import onnx_ir as ir

from ..model.reading import all_nodes, is_op
from . import attention, gelu, layers, norms, qdq
from .match import Kind, Match

Finder = Callable[[ir.Node], Match | None]

ANCHORS: dict[str, tuple[Finder, tuple[str, ...]]] = {
    "Erf": (gelu.gelu, ("gelu",)),
    "Tanh": (gelu.gelu, ("gelu",)),
    "Sqrt": (norms.norm, ("layer_norm", "rms_norm")),
    "Softmax": (attention.decomposed, ("attention",)),
    "Attention": (attention.single, ("attention",)),
    "MatMul": (layers.matmul_add, ("matmul_add",)),
    "BatchNormalization": (layers.conv_bn, ("conv_bn",)),
    "Transpose": (layers.reshape_transpose_reshape, ("reshape_transpose_reshape",)),
    "QuantizeLinear": (qdq.quantized, ("qdq",)),
    "DequantizeLinear": (qdq.weight, ("qdq",)),
}
KINDS = {
    "gelu": Kind((*gelu.EXACT_FORMS, "tanh"), ("x",)),
    "layer_norm": Kind(("pow", "mul"), ("x", "scale", "bias", "@axis", "@epsilon")),
    "rms_norm": Kind(("pow", "mul"), ("x", "scale", "@axis", "@epsilon")),
    "attention": Kind(("decomposed", "single"), ("query", "key", "value", "mask", "@scale")),
    "matmul_add": Kind(("constant", "variable"), ("x", "weight", "bias")),
    "conv_bn": Kind(("inference",), ("x", "weight")),
    "reshape_transpose_reshape": Kind(("high_rank",), ("x", "@rank")),
    "qdq": Kind(("group", "pair", "weight"), ("x",)),
}


def find(model: ir.Model, kinds: Collection[str] | None = None) -> list[Match]:
    """The true matches. Each can be replaced whole: nothing outside it reads a value from its interior."""
    return [match for match in _candidates(model, kinds) if match.reason is None and _is_closed(match)]


def with_near_misses(model: ir.Model, kinds: Collection[str] | None = None) -> list[Match]:
    """The true matches, and after them the places with a pattern's topology but a wrong constant or axis."""
    matches = (match for match in _candidates(model, kinds) if match.reason or _is_closed(match))
    return sorted(matches, key=lambda match: match.reason is not None)


def fused_norms(model: ir.Model, fused: Collection[str]) -> list[Match]:
    """The written-out norms that a provider runs as one operator. `fused` is its entry's field of that name."""
    matches = find(model, ["layer_norm", "rms_norm"]) if fused else []

    def is_fused(match: Match) -> bool:
        words = {match.kind, *match.values, *(node.op_type for node in match.nodes)}
        return any(words.issuperset(required.split()) for required in fused)

    return [match for match in matches if is_fused(match)]


def _candidates(model: ir.Model, kinds: Collection[str] | None) -> Iterator[Match]:
    wanted = set(KINDS if kinds is None else kinds)
    finders = {anchor: finder for anchor, (finder, its_kinds) in ANCHORS.items() if wanted.intersection(its_kinds)}
    place = {node: index for index, node in enumerate(all_nodes(model))}
    for node in place:
        if node.op_type in finders and is_op(node, node.op_type) and node.inputs and node.outputs:
            match = finders[node.op_type](node)
            if match and match.kind in wanted and all(member.graph is node.graph for member in match.nodes):
                yield replace(match, nodes=tuple(sorted(set(match.nodes), key=place.__getitem__)))


def _is_closed(match: Match) -> bool:
    """Whether nothing outside a match reads its inner values. A body's capture is a use by a node, so it counts too."""
    interior = [output for node in match.nodes[:-1] if not is_op(node, "DequantizeLinear") for output in node.outputs]
    return not any(
        value.is_graph_output() or any(use.node not in match.nodes for use in value.uses()) for value in interior
    )
