"""What an input means to the model, judged by where it flows and else by its name."""

import re
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from ..model.constants import scalar, shape_of
from ..model.reading import attribute, is_op, operand, sizes

# Their first input's values come out unchanged; for the second set, those of any input.
MOVES = {"Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
MOVES |= {"Transpose", "Unsqueeze"}
MERGES = {"Concat", "Where"}
KEEP_SHAPE = {"Cast", "DequantizeLinear", "Identity"}
LENGTH_INPUTS = {("LSTM", 4), ("GRU", 4), ("RNN", 4), ("ReverseSequence", 1)}
NONZERO_INPUTS = {("Div", 1), ("Mod", 1), ("TopK", 1), ("Tile", 1), ("Loop", 0), ("Slice", 4), ("Range", 2)}
INDEXERS = {"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND", "GatherBlockQuantized"}

Kind = Literal["mask", "position", "length", "index", "nonzero", "any"]


@dataclass(frozen=True)
class Role:
    kind: Kind = "any"
    limits: tuple[int | str, ...] = ()
    """The dimensions that it indexes, by size or by name."""
    channels: int | None = None
    """What a convolution needs its second dimension to be."""


def role_of(value: ir.Value, model: ir.Model) -> Role:
    name, uses = str(value.name), _uses(value, model)
    places = {(node.op_type, place) for node, place in uses}
    limits = tuple(limit for node, place in uses for limit in _limits(node, place) if limit)
    words = set(re.split("[^a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()))
    kind: Kind = "any"
    if "mask" in name.lower() and not words & {"ids", "positions", "indices", "index"}:
        kind = "mask"
    elif places & LENGTH_INPUTS or words & {"len", "lens", "length", "lengths", "seqlen", "seqlens"}:
        kind = "length"
    elif words & {"pos", "position", "positions"}:
        kind = "position"
    elif limits or any(op in INDEXERS and place == 1 for op, place in places):
        kind = "index"
    elif places & NONZERO_INPUTS:
        kind = "nonzero"
    elif places & {("Where", 0), ("Attention", 3)} or any(_becomes_bias(node) for node, _ in uses):
        kind = "mask"
    return Role(kind, limits, _channels(value))


def _becomes_bias(node: ir.Node) -> bool:
    """As in (1 - mask) * -10000."""
    readers = node.outputs[0].consumers() if is_op(node, "Sub") and 1 in map(scalar, node.inputs) else []
    return any(is_op(each, "Mul") and abs(scalar(factor) or 0) >= 1e4 for each in readers for factor in each.inputs)


def _uses(value: ir.Value, model: ir.Model) -> list[tuple[ir.Node, int]]:
    uses: list[tuple[ir.Node, int]] = []
    seen, pending = {value}, [value]
    while pending:
        for node, place in pending.pop().uses():
            uses.append((node, place))
            if function := model.functions.get(node.op_identifier()):
                onward = list(function.inputs[place : place + 1])
            else:
                onward = list(node.outputs) if node.op_type in MERGES or (node.op_type in MOVES and place == 0) else []
            pending += [each for each in onward if each not in seen]
            seen.update(onward)
    return uses


def _shape(value: ir.Value | None) -> tuple[int | str | None, ...]:
    while value and value.shape is None and (node := value.producer()) and node.op_type in KEEP_SHAPE:
        value = node.inputs[0]
    return sizes(shape_of(value)) or ()


def _limits(node: ir.Node, place: int) -> tuple[int | str | None, ...]:
    if node.op_type == "EmbedLayerNormalization" and place < 2:
        return _shape(operand(node, (2, 4)[place]))[:1]
    if node.op_type not in INDEXERS or place != 1:
        return ()
    shape, axis = _shape(node.inputs[0]), attribute(node, "axis") or attribute(node, "gather_axis") or 0
    return shape if node.op_type.endswith("ND") else shape[axis:][:1]


def _channels(value: ir.Value) -> int | None:
    for node, place in value.uses():
        shape = _shape(operand(node, 1)) if node.op_type == "Conv" and place == 0 else ()
        if len(shape) > 1:
            return shape[1] * int(attribute(node, "group") or 1) if isinstance(shape[1], int) else None
    return None
