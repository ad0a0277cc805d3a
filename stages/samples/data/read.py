"""From the user's files to stored samples, which every later stage shares."""

from collections.abc import Iterable

from onnxfit.cache.blobs import Blob

from ...errors import BadInput, OnnxfitError
from ...model import graphs
from ...runtime.values import encode
from ...workspace import Workspace
from ..records import DataFile, DataKind, DataSettings, Samples
from . import arrays, audio, images, tables, text
from .labels import numbered
from .reading import Example, Reading

READERS = {
    "arrays": arrays.examples,
    "audio": audio.examples,
    "images": images.examples,
    "tables": tables.examples,
    "text": text.examples,
}


def read(
    workspace: Workspace, structure: Blob, kind: DataKind, files: tuple[DataFile, ...], settings: DataSettings
) -> Samples:
    reading = Reading(graphs.read(workspace, structure).graph, settings)
    try:
        return stored_examples(workspace, READERS[kind](files, reading), reading, str(files[0].file.path))
    except ModuleNotFoundError as error:
        raise OnnxfitError(f"this data needs the module {error.name}, which onnxfit's extra [data] brings") from None


def stored_examples(workspace: Workspace, examples: Iterable[Example], reading: Reading, origin: str) -> Samples:
    blobs, names, labels = [], [], []
    for example in examples:
        blobs.append(workspace.blobs.put(encode(example.sample)))
        names.append(example.name)
        labels.append(example.labels)
    if not blobs:
        raise BadInput(f"{origin} has no samples")
    numbers, classes = numbered(labels, reading) if any(labels) else ((), 0)
    notes = tuple(dict.fromkeys(reading.notes))
    return Samples(tuple(blobs), notes=notes, is_seeded=False, names=tuple(names), labels=numbers, classes=classes)
