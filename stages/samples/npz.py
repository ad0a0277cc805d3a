"""Samples as .npz files, which `--data` reads back."""

import io
import zipfile

import numpy as np

from onnxfit.cache.blobs import Blob

from ..runtime.values import Sample
from ..workspace import Workspace
from .records import Samples
from .running import stored


def as_files(workspace: Workspace, feeds: Samples) -> tuple[Blob, ...]:
    """An .npz file of each sample."""
    return tuple(workspace.blobs.put(npz_of(sample)) for sample in stored(workspace, feeds.samples))


def npz_of(sample: Sample) -> bytes:
    """`np.savez` would take some names for its own arguments."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in sample.items():
            array = np.asarray(value)
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype.hasobject else array)
    return file.getvalue()
