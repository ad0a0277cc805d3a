"""Samples that were made for the user's model, in the form that its inputs have been given."""

from dataclasses import replace

import numpy as np

from onnxfit.cache.blobs import Blob

from ..errors import BadInput
from ..model import graphs
from ..model.constants import Array
from ..model.reading import TO_NCHW, TO_NHWC
from ..runtime.values import encode
from ..samples.data.images import affine_map, has_channels_last
from ..samples.records import DataSettings, Samples
from ..samples.running import stored
from ..workspace import Workspace
from .ids import id_inputs
from .images import image_inputs
from .records import InputForm

MOST_OUT_OF_RANGE = 0.05
LEAST_SPAN = 128
"""If ImageNet's normalization is only assumed, the recovered bytes must span at least this range."""
ADVICE = "say how they were normalized with data.mean and data.std, or give the bytes themselves"


def adapt_samples(workspace: Workspace, structure: Blob, feeds: Samples, form: InputForm) -> Samples:
    """`structure` is of the user's model."""
    graph = graphs.read(workspace, structure).graph
    images, ids = image_inputs(graph), id_inputs(graph) if form.has_int32_ids else []
    blobs, extremes = [], []
    for sample in stored(workspace, feeds.samples):
        sample |= {str(value.name): sample[str(value.name)].astype(np.int32) for value in ids}
        for value in images:
            name, was_last = str(value.name), has_channels_last(value)
            pixels = sample[name] if was_last else sample[name].transpose(TO_NHWC)
            if form.normalization and pixels.dtype != np.uint8:
                pixels = _as_bytes(name, pixels, form.normalization)
                extremes += [int(pixels.min()), int(pixels.max())]
            sample[name] = np.ascontiguousarray(pixels if was_last or form.channels_last else pixels.transpose(TO_NCHW))
        blobs.append(workspace.blobs.put(encode(sample)))
    is_assumed = form.normalization == DataSettings()
    if is_assumed and extremes and max(extremes) - min(extremes) < LEAST_SPAN:
        raise BadInput(f"io.dtype=uint8: the data's images do not seem to be normalized as for ImageNet; {ADVICE}")
    return replace(feeds, samples=tuple(blobs))


def _as_bytes(name: str, pixels: Array, settings: DataSettings) -> Array:
    scale, offset = affine_map(settings, pixels.shape[-1])
    levels = np.rint((pixels - offset) / scale)
    outside = 1 - np.mean((levels >= 0) & (levels <= 255))
    if outside > MOST_OUT_OF_RANGE:
        raise BadInput(f"io.dtype=uint8: no byte gives {outside:.0%} of the values of {name!r} in the data; {ADVICE}")
    return np.asarray(np.nan_to_num(levels).clip(0, 255), np.uint8)
