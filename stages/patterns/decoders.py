"""A decoder: a model that is given tokens and a past, and gives scores for the next token and that past, grown."""

from dataclasses import dataclass

import onnx_ir as ir

from ..model.draft import Declined, need
from ..model.reading import attribute, is_op, operand, rank, required_inputs, sizes

GROUPED = "GroupQueryAttention"


@dataclass(frozen=True)
class Cache:
    past: ir.Value
    present: ir.Value
    node: ir.Node
    """It appends the new entries."""
    axis: int


@dataclass(frozen=True)
class Decoding:
    tokens: ir.Value
    mask: ir.Value
    positions: ir.Value | None
    logits: ir.Value
    caches: list[Cache]


def decoding(graph: ir.Graph) -> Decoding:
    """A decoder's inputs, outputs and caches. Raises `Declined` for any other model."""
    caches = [cache for value in required_inputs(graph) if (cache := _cache(value))]
    need(caches, "no input grows into an output, by a Concat or a GroupQueryAttention; export it with its past")
    pasts = {cache.past for cache in caches}
    presents = {cache.present for cache in caches}
    rest = [value for value in required_inputs(graph) if value not in pasts]
    mask = next((value for value in rest if "mask" in str(value.name).lower()), None)
    positions = next((value for value in rest if "position" in str(value.name).lower()), None)
    if mask is None or rank(mask) != 2:
        raise Declined("it has no attention mask of rank 2, by which to hide the unused part of a cache")
    rest = [value for value in rest if value not in (mask, positions)]
    tokens = next((each for each in rest if each.dtype and each.dtype.is_integer() and rank(each) == 2), None)
    if tokens is None:
        raise Declined("none of its inputs is a batch of tokens")
    for name in (value.name for value in rest if value is not tokens):
        raise Declined(f"nothing is known of its input {name}; +values.{name}=VALUE makes that a constant")
    logits = next((value for value in graph.outputs if value not in presents and rank(value) == 3), None)
    if logits is None:
        raise Declined("no output has scores for each token")
    return Decoding(tokens, mask, positions, logits, caches)


def _cache(past: ir.Value) -> Cache | None:
    for node, place in (use for value in _copies(past) for use in value.uses()):
        if is_op(node, "Concat") and place == 0 and len(node.inputs) == 2 and (shape := sizes(past.shape)):
            grown = node.outputs[0]
            axis = attribute(node, "axis") % len(shape)
        elif node.op_type == GROUPED and place in (3, 4) and len(node.outputs) > 2 and rank(past) == 4:
            grown = node.outputs[place - 2]
            axis = 2
        else:
            continue
        if present := next((value for value in _copies(grown) if value.is_graph_output()), None):
            return Cache(past, present, node, axis)
    return None


def _copies(value: ir.Value) -> list[ir.Value]:
    copies = [value]
    for copy in copies:
        copies += [use.node.outputs[0] for use in copy.uses() if is_op(use.node, "Identity")]
    return copies


def head_size(node: ir.Node) -> int | None:
    """The head size of a GroupQueryAttention, whose query may have the key and the value packed behind it."""
    query = operand(node, 0)
    heads = attribute(node, "num_heads", 0)
    if not operand(node, 1):
        heads += 2 * attribute(node, "kv_num_heads", 0)
    width = (sizes(query.shape) or [None])[-1] if query else None
    return width // heads if isinstance(width, int) and heads else None
