"""What an input means to the model, judged by where it flows and else by its name."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import onnx

from ..model import protos

# Their first input's values come out unchanged; for the second set, those of any input.
MOVES = {"Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
MOVES |= {"Transpose", "Unsqueeze"}
MERGES = {"Concat", "Where"}
LENGTH_INPUTS = {("LSTM", 4), ("GRU", 4), ("RNN", 4), ("ReverseSequence", 1)}
NONZERO_INPUTS = {("Div", 1), ("Mod", 1), ("TopK", 1), ("Tile", 1), ("Loop", 0), ("Slice", 4), ("Range", 2)}
INDEXERS = {"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND", "GatherBlockQuantized"}

Kind = Literal["mask", "position", "length", "index", "nonzero", "plain"]


@dataclass(frozen=True)
class Role:
    kind: Kind = "plain"
    limits: tuple[int | str, ...] = ()
    """The dimensions that it indexes, by size or by name."""
    channels: int | None = None
    """What a convolution needs its second dimension to be."""


class Roles:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._readers: defaultdict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        self._shapes: dict[str, list[int | str]] = {name: list(t.dims) for name, t in protos.constants(model)}
        self._functions = {(function.domain, function.name): function for function in model.functions}
        for value in (*model.graph.input, *model.graph.value_info):
            dims = value.type.tensor_type.shape.dim
            self._shapes.setdefault(value.name, [dim.dim_param or dim.dim_value for dim in dims])
        for node in protos.nodes(model):
            for place, name in enumerate(node.input):
                self._readers[name].append((node, place))
            if node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in self._shapes:
                self._shapes.setdefault(node.output[0], self._shapes[node.input[0]])

    def of(self, name: str) -> Role:
        uses = self._uses(name)
        places = {(node.op_type, place) for node, place in uses}
        limits = tuple(limit for node, place in uses for limit in self._limits(node, place) if limit)
        words = set(re.split("[^a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()))
        kind: Kind = "plain"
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
        elif ("Where", 0) in places:
            kind = "mask"
        return Role(kind, limits, self._channels(name))

    def _uses(self, name: str) -> list[tuple[onnx.NodeProto, int]]:
        uses, seen, pending = [], {name}, [name]
        while pending:
            for node, place in self._readers[pending.pop()]:
                uses.append((node, place))
                if function := self._functions.get((node.domain, node.op_type)):
                    onward = list(function.input[place : place + 1])
                else:
                    onward = list(node.output) * (node.op_type in MERGES or (node.op_type in MOVES and place == 0))
                pending += [value for value in onward if value not in seen]
                seen.update(onward)
        return uses

    def _limits(self, node: onnx.NodeProto, place: int) -> list[int | str]:
        if node.op_type == "EmbedLayerNormalization" and place < 2:
            return self._shapes.get(node.input[(2, 4)[place]], [])[:1]
        if node.op_type not in INDEXERS or place != 1:
            return []
        shape = self._shapes.get(node.input[0], [])
        axis = next((attribute.i for attribute in node.attribute if attribute.name.endswith("axis")), 0)
        return shape if node.op_type.endswith("ND") else shape[axis:][:1]

    def _channels(self, name: str) -> int | None:
        for node, place in self._readers[name]:
            if node.op_type == "Conv" and place == 0 and (shape := self._shapes.get(node.input[1])):
                group = next((attribute.i for attribute in node.attribute if attribute.name == "group"), 1)
                return shape[1] * group if isinstance(shape[1], int) else None
        return None
