"""Whether ONNX Runtime made the same of a layer as of the one before it. Only then can it stand for those after it."""

from collections.abc import Mapping

import onnx

from ..model.layers import forms
from ..model.records import Repeat
from .records import Twins

Origins = Mapping[str, tuple[int, ...]]


def twins(resolved: onnx.ModelProto, origins: Origins, repeats: tuple[Repeat, ...]) -> tuple[Twins, ...] | None:
    """Pair each repeated layer's nodes with those of the layer before, or return None if any layer differs.

    A node belongs to the layer of its last origin.
    """
    place = {name: max(sources, default=-1) for name, sources in origins.items()}
    comparer = _NodeComparer(resolved, origins, place)

    def nodes_of(layer: range, offset: int = 0) -> list[onnx.NodeProto]:
        nodes = (node for node in resolved.graph.node if place[node.name] + offset in layer)
        return sorted(nodes, key=lambda node: place[node.name])

    pairings = []
    for repeat in repeats:
        earlier = nodes_of(repeat.layer, offset=repeat.length)
        later = nodes_of(repeat.layer)
        if not later or len(earlier) != len(later) or not all(map(comparer.are_alike, earlier, later)):
            return None
        pairings.append(Twins({a.name: b.name for a, b in zip(earlier, later, strict=True)}, repeat.copies))
    return tuple(pairings)


class _NodeComparer:
    def __init__(self, resolved: onnx.ModelProto, origins: Origins, place: Mapping[str, int]) -> None:
        self._origins = origins
        self._place = place
        self._forms = forms(resolved)
        self._makers = {name: (n, slot) for n in resolved.graph.node for slot, name in enumerate(n.output) if name}

    def are_alike(self, a: onnx.NodeProto, b: onnx.NodeProto) -> bool:
        if self._signature(a) != self._signature(b):
            return False
        inputs = zip(a.input, b.input, strict=True)
        return all(x == y or self._source_of(a, x) == self._source_of(b, y) for x, y in inputs)

    def _signature(self, node: onnx.NodeProto) -> list[object]:
        reach = [self._place[node.name] - each for each in self._origins[node.name]]
        tensors = ([self._forms.get(name) for name in names] for names in (node.input, node.output))
        return [node.op_type, [*node.attribute], reach, *tensors]

    def _source_of(self, reader: onnx.NodeProto, name: str) -> tuple[int, str, int] | None:
        """How far back a value is made, and by what."""
        if name not in self._makers:
            return None
        maker, slot = self._makers[name]
        return self._place[reader.name] - self._place[maker.name], maker.op_type, slot


def widened(origins: Origins, repeats: tuple[Repeat, ...]) -> dict[str, tuple[int, ...]]:
    """The origins, with their copies in the layers that were left out."""
    copies = {place: range(place, repeat.left_out.stop, repeat.length) for repeat in repeats for place in repeat.layer}
    return {
        name: tuple(sorted(copy for place in places for copy in copies.get(place, (place,))))
        for name, places in origins.items()
    }
