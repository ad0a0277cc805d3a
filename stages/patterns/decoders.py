"""A decoder: a model that is given tokens and a past, and gives scores for the next token and that past, grown."""

from dataclasses import dataclass

import onnx_ir as ir

from ..model.draft import Declined, Draft, given, need
from ..model.editor import Editor, Replacement, taken_branch
from ..model.reading import attribute, is_op, operand, past_identities, rank, required_inputs, sizes, varying

GROUPED = "GroupQueryAttention"
SLOTS = "cache_position"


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
    """Their ids, or their embeddings."""
    mask: ir.Value | None
    positions: ir.Value | None
    slots: ir.Value | None
    """Where in the cache the new tokens go."""
    logits: ir.Value
    caches: list[Cache]
    given: list[ir.Value]
    """The inputs that are the same in every step, such as an encoder's keys and values."""


def decoding(graph: ir.Graph) -> Decoding:
    """A decoder's inputs, outputs and caches. Raises `Declined` for any other model."""
    caches = [cache for value in required_inputs(graph) if (cache := _cache(value))]
    need(caches, "no input grows into an output, by a Concat or a GroupQueryAttention; export it with its past")
    pasts = {cache.past for cache in caches}
    rest = [value for value in required_inputs(graph) if value not in pasts]
    mask = next((value for value in rest if is_named(value, "mask") and not is_named(value, "encoder")), None)
    if mask and rank(mask) != 2:
        raise Declined(f"its mask {mask.name} is not of rank 2, with a place for each token")
    slots = next((value for value in rest if value.name == SLOTS), None)
    positions = next((value for value in rest if is_named(value, "position") and value is not slots), None)
    rest = [value for value in rest if value not in (mask, positions, slots)]
    tokens = next(filter(are_tokens, rest), None)
    if tokens is None:
        raise Declined("none of its inputs is a batch of tokens, or their embeddings")
    presents = {cache.present for cache in caches}
    others = [value for value in graph.outputs if value not in presents]
    scores = [value for value in others if rank(value) == 3]
    logits = max(scores, key=lambda value: is_named(value, "logits"), default=None)
    if logits is None:
        raise Declined("no output has scores for each token")

    passed = [value for value in rest if value is not tokens]
    computed = [value for value in others if value is not logits and value not in idle_outputs(graph)]
    for value in passed:
        _require_the_same_in_every_step(value, computed)
    return Decoding(tokens, mask, positions, slots, logits, caches, passed)


def is_named(value: ir.Value, word: str) -> bool:
    return word in str(value.name).lower()


def are_tokens(value: ir.Value) -> bool:
    if value.dtype and value.dtype.is_integer():
        return rank(value) == 2 and not is_named(value, "mask")
    return rank(value) == 3 and is_named(value, "embed")


def idle_outputs(graph: ir.Graph) -> list[ir.Value]:
    """Those that are an input again, or a constant. Exports give the encoder's keys and values back so."""
    computed = varying(graph) - set(graph.inputs)
    return [value for value in graph.outputs if past_identities(value) not in computed]


def _require_the_same_in_every_step(value: ir.Value, outputs: list[ir.Value]) -> None:
    name = str(value.name)
    if not (is_named(value, "mask") or (value.dtype and value.dtype.is_floating_point())):
        raise Declined(f"nothing is known of its input {name}; +values.{name}=VALUE makes that a constant")
    for output in outputs:
        if output.name == name.replace("past", "present") or sizes(output.shape) == sizes(value.shape):
            raise Declined(
                f"its input {name} is a state, which each step renews as {output.name}. "
                "The padding of a step would reach it, so a decoder with a state is not taken"
            )


def _cache(past: ir.Value) -> Cache | None:
    for node, place in (use for value in _copies(past, past.dtype) for use in value.uses()):
        if is_op(node, "Concat") and place == 0 and len(node.inputs) == 2 and (shape := sizes(past.shape)):
            grown = node.outputs[0]
            axis = attribute(node, "axis") % len(shape)
        elif node.op_type == GROUPED and place in (3, 4) and len(node.outputs) > 2 and rank(past) == 4:
            grown = node.outputs[place - 2]
            axis = 2
        else:
            continue
        if present := next((value for value in _copies(grown, past.dtype) if value.is_graph_output()), None):
            return Cache(past, present, node, axis)
    return None


def _copies(value: ir.Value, kind: ir.DataType | None) -> list[ir.Value]:
    copies = [value]
    for copy in copies:
        readers = [node for node in copy.consumers() if is_op(node, "Identity", "Cast")]
        copies += [node.outputs[0] for node in readers if attribute(node, "to", kind) == kind]
    return copies


def head_size(node: ir.Node) -> int | None:
    """The head size of a GroupQueryAttention, whose query may have the key and the value packed behind it."""
    query = operand(node, 0)
    heads = attribute(node, "num_heads", 0)
    if not operand(node, 1):
        heads += 2 * attribute(node, "kv_num_heads", 0)
    width = (sizes(query.shape) or [None])[-1] if query else None
    return width // heads if isinstance(width, int) and heads else None


def take_branch(model: ir.Model, with_past: bool) -> bool:
    """Make a merged export one of its two halves, in place. Returns whether it was one.

    It keeps all its layers in an If: those for the first step in one branch, and those with a past in the other.
    """
    graph = model.graph
    merged = [node for node in graph if is_op(node, "If") and any(each.is_graph_output() for each in node.outputs)]
    if not merged:
        return False

    def branch(node: ir.Node, op: Draft) -> Replacement:
        if node.inputs[0] in required_inputs(graph) and is_named(given(node.inputs[0]), "cache"):
            return op.inline(attribute(node, "then_branch" if with_past else "else_branch"))
        return taken_branch(node, op)

    editor = Editor(model)
    count, _ = editor.rewrite(dict.fromkeys(merged, branch).get, infers=False)
    editor.prune_all()
    editor.finish()
    for value in [value for value in required_inputs(graph) if count and not value.uses()]:
        graph.inputs.remove(value)
    return count > 0
