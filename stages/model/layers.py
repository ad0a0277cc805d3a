"""Equal layers in a row, and a graph with most of them left out.

    before  L L [L] L L L … L L  after   →   before  L L [L] L  after

The marked one stands for those that are gone. It keeps a layer on each side, and the one before it can be compared with
it. Layers are equal if only their names and their weights' values differ, and each reads only from the one before it
and from what all of them share.
"""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

import onnx

from onnxfit.cache.blobs import Blob

from ..workspace import Workspace
from . import protos
from .graphs import read_proto, store_proto
from .records import Layers, Model, Repeat
from .structure import weights_in

KEPT = 4
MIN_COPIES = 2
MIN_LENGTH = 32
"""Shorter layers are taken several at a time, so that no pattern or fusion reaches across a whole one."""
LENGTHS_TRIED = 8


def layers(workspace: Workspace, structure: Blob) -> Layers:
    model = read_proto(workspace, structure)
    nodes = model.graph.node
    if len(nodes) < (KEPT + MIN_COPIES) * MIN_LENGTH or model.functions or protos.has_bodies(model):
        return Layers()
    chosen: list[Repeat] = []
    for new in sorted(_RepeatFinder(model).repeats(), key=lambda repeat: -repeat.length * repeat.copies):
        if all(new.span.stop <= old.span.start or old.span.stop <= new.span.start for old in chosen):
            chosen.append(new)
    chosen.sort(key=lambda repeat: repeat.start)

    def reads_shapes(repeat: Repeat) -> bool:
        return any(nodes[place].op_type in ("Shape", "Size") for place in repeat.layer)

    steady = (repeat for repeat in chosen if not reads_shapes(repeat))
    return Layers(tuple(chosen), tuple(steady))


def abridge(workspace: Workspace, model: Model, repeats: tuple[Repeat, ...]) -> Model:
    return store_proto(workspace, cut(read_proto(workspace, model.graph), repeats)) if repeats else model


def cut(model: onnx.ModelProto, repeats: Sequence[Repeat]) -> onnx.ModelProto:
    """The model without the left-out layers of `repeats`. All inputs stay, read or not."""
    if not repeats:
        return model
    graph = model.graph
    short = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    short.graph.name = graph.name
    short.graph.node.extend(graph.node[place] for place in kept(len(graph.node), repeats))
    twins: dict[str, str] = {}
    for repeat in repeats:
        for place in repeat.layer:
            last = graph.node[place + repeat.copies * repeat.length]
            twins.update(zip(_names(last), _names(graph.node[place]), strict=True))
    for node in short.graph.node:
        node.input[:] = [twins.get(name, name) for name in node.input]
    gone = {name for repeat in repeats for place in repeat.left_out for name in graph.node[place].output}
    read = {name for node in short.graph.node for name in _names(node)}
    read.update(value.name for value in (*graph.input, *graph.output) if value.name not in gone)
    for field in ("input", "output", "initializer", "value_info"):
        getattr(short.graph, field).extend(each for each in getattr(graph, field) if each.name in read)
    return short


def kept(nodes: int, repeats: Sequence[Repeat]) -> Iterator[int]:
    ends = [0, *(end for each in repeats for end in (each.left_out.start, each.left_out.stop)), nodes]
    return itertools.chain(*map(range, ends[::2], ends[1::2]))


def _names(node: onnx.NodeProto) -> list[str]:
    return [*node.input, *node.output]


class _RepeatFinder:
    """Finds repeated layers. Nodes that look alike share a number, and each value has its first and last mention."""

    def __init__(self, model: onnx.ModelProto) -> None:
        known = forms(model)
        numbers: dict[Hashable, int] = {}
        self.names = [_names(node) for node in model.graph.node]
        self.looks: list[int] = []
        self.first: dict[str, tuple[int, int]] = {}
        self.last: dict[str, int] = {}
        for place, (node, names) in enumerate(zip(model.graph.node, self.names, strict=True)):
            is_tensor = node.op_type == "Constant" and names[-1] in known
            settings = [each.SerializeToString() for each in node.attribute if not (is_tensor and each.HasField("t"))]
            look = (node.op_type, node.domain, len(node.output), *settings, *map(known.get, names))
            self.looks.append(numbers.setdefault(look, len(numbers)))
            for slot, name in enumerate(names):
                if name:
                    self.first.setdefault(name, (place, slot))
                    self.last[name] = place

    def repeats(self) -> Iterator[Repeat]:
        latest: dict[int, int] = {}
        gaps = Counter[int]()
        for place, look in enumerate(self.looks):
            gaps[place - latest.get(look, place)] += 1
            latest[look] = place
        del gaps[0]
        common_gaps = [gap for gap, _ in gaps.most_common(LENGTHS_TRIED)]
        for length in dict.fromkeys(gap * math.ceil(MIN_LENGTH / gap) for gap in common_gaps):
            start = 0
            places = range(len(self.looks) - length)
            for is_repeated, run in itertools.groupby(self._is_repeated(place, length) for place in places):
                count = len([*run])
                copies = count // length + 1 - KEPT
                if is_repeated and copies >= MIN_COPIES:
                    yield Repeat(start + 2 * length, length, copies)
                start += count

    def _is_repeated(self, place: int, length: int) -> bool:
        if self.looks[place] != self.looks[place + length]:
            return False
        for name, twin in zip(self.names[place], self.names[place + length], strict=True):
            source, slot = self.first.get(name, (-1 - length, 0))
            if source < place - length:  # It is shared.
                if name != twin:
                    return False
            elif self.first.get(twin) != (source + length, slot) or self.last[name] > source + length:
                return False
        return True


def forms(model: onnx.ModelProto) -> dict[str, tuple[Hashable, ...]]:
    """All that the file says of each value, but for its name and the numbers of a weight."""
    by_name: dict[str, tuple[Hashable, ...]] = {"": ()}
    for role in ("input", "output", "value_info"):
        for value in getattr(model.graph, role):
            by_name[value.name] = (*by_name.get(value.name, ()), role, value.type.SerializeToString())
    weights = {name for _, name, _ in weights_in(model)}
    for name, tensor in protos.constants(model):
        if name:
            numbers = None if name in weights else protos.contents(tensor)
            by_name[name] = (*by_name.get(name, ()), tensor.data_type, *tensor.dims, numbers)
    return by_name
