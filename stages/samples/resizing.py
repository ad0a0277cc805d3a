"""Samples of any length, for a model whose shapes are fixed."""

from dataclasses import replace

import numpy as np

from onnxfit.cache.blobs import Blob

from ..errors import BadInput
from ..model import graphs
from ..model.constants import Array
from ..model.reading import static
from ..runtime.values import encode
from ..workspace import Workspace
from .records import Samples
from .running import stored


def resized(workspace: Workspace, structure: Blob, feeds: Samples, computed: Samples | None = None) -> Samples:
    """Cut each tensor at its end, or pad it there with zeros. `computed` has more tensors for each of the samples."""
    if error := feeds.error or (computed and computed.error):
        raise BadInput(f"there are no samples for the part after the cut; give some with --data ({error})")
    shapes = {str(value.name): static(value) for value in graphs.read(workspace, structure).graph.inputs}
    blobs = []
    for pair in zip(feeds.samples, (computed or feeds).samples, strict=True):
        given, more = stored(workspace, pair)
        sample = {name: _to_shape(array, shapes[name]) for name, array in (given | more).items() if name in shapes}
        blobs.append(workspace.blobs.put(encode(sample)))
    return replace(feeds, samples=tuple(blobs))


def _to_shape(array: Array, shape: list[int] | None) -> Array:
    if not shape:
        return array
    cut = array[tuple(map(slice, shape))]
    return np.pad(cut, [(0, wanted - size) for wanted, size in zip(shape, cut.shape, strict=True)])
