"""From the user's files to stored samples, which every later stage shares."""

import itertools
from collections.abc import Iterator
from typing import Literal

from onnxfit.cache.blobs import Blob

from ...errors import BadInput, OnnxfitError
from ...model import graphs
from ...model.records import File
from ...runtime.values import Sample, encode
from ...workspace import Workspace
from ..records import ImageSettings, Samples
from . import images, npz, text


def read(
    workspace: Workspace,
    structure: Blob,
    kind: Literal["npz", "images", "text"],
    files: tuple[File, ...],
    settings: File | None,
    image: ImageSettings,
    limit: int,
) -> Samples:
    """`settings` is the tokenizer.json or the preprocessor_config.json."""
    graph, notes = graphs.read(workspace, structure).graph, list[str]()
    if kind == "npz":
        samples: Iterator[Sample] = (sample for file in files for sample in npz.samples(file, graph, notes))
    elif kind == "images":
        samples = images.samples(files, graph, settings, image, notes)
    else:
        samples = text.samples(files[0], graph, settings)
    try:
        blobs = tuple(workspace.blobs.put(encode(sample)) for sample in itertools.islice(samples, limit))
        if next(samples, None) is not None:
            notes.append(f"Only the first {limit:,} samples are used; data.limit sets that.")
    except ModuleNotFoundError:
        raise OnnxfitError("images and text need onnxfit's extra [data]: pip install pillow tokenizers") from None
    if not blobs:
        raise BadInput(f"{files[0].path} has no samples")
    return Samples(blobs, notes=tuple(dict.fromkeys(notes)), is_seeded=False)
