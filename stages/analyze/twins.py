"""Whether ONNX Runtime made the same of a layer as of the one before it. Only then can it stand for those after it."""

from collections.abc import Mapping

import onnx

from ..model.layers import forms
from ..model.records import Repeat
from .records import Twins

Origins = Mapping[str, tuple[int, ...]]


def twins(resolved: onnx.ModelProto, origins: Origins, repeats: tuple[Repeat, ...]) -> tuple[Twins, ...] | None:
    """None if any layer differs. A node belongs where the last of its origins is."""
    place = {name: max(own, default=-1) for name, own in origins.items()}
    looks, found = _Looks(resolved, origins, place), []
    for each in repeats:
        earlier, later = (
            sorted((n for n in resolved.graph.node if place[n.name] + back in each.layer), key=lambda n: place[n.name])
            for back in (each.length, 0)
        )
        if not later or len(earlier) != len(later) or not all(map(looks.are_alike, earlier, later)):
            return None
        found.append(Twins({a.name: b.name for a, b in zip(earlier, later, strict=True)}, each.copies))
    return tuple(found)


class _Looks:
    def __init__(self, resolved: onnx.ModelProto, origins: Origins, place: Mapping[str, int]) -> None:
        self._origins, self._place, self._forms = origins, place, forms(resolved)
        self._makers = {name: (n, slot) for n in resolved.graph.node for slot, name in enumerate(n.output) if name}

    def are_alike(self, a: onnx.NodeProto, b: onnx.NodeProto) -> bool:
        sources = zip(a.input, b.input, strict=True)
        return self._own(a) == self._own(b) and all(x == y or self._way(a, x) == self._way(b, y) for x, y in sources)

    def _own(self, node: onnx.NodeProto) -> list[object]:
        reach = [self._place[node.name] - each for each in self._origins[node.name]]
        tensors = ([self._forms.get(name) for name in names] for names in (node.input, node.output))
        return [node.op_type, [*node.attribute], reach, *tensors]

    def _way(self, reader: onnx.NodeProto, name: str) -> tuple[int, str, int] | None:
        """How far back a value is made, and by what."""
        if name not in self._makers:
            return None
        maker, slot = self._makers[name]
        return self._place[reader.name] - self._place[maker.name], maker.op_type, slot


def widened(origins: Origins, repeats: tuple[Repeat, ...]) -> dict[str, tuple[int, ...]]:
    """With the nodes of the layers that were left out."""
    copies = {place: range(place, each.left_out.stop, each.length) for each in repeats for place in each.layer}
    return {name: tuple(sorted(c for p in own for c in copies.get(p, (p,)))) for name, own in origins.items()}
