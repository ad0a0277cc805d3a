"""The user's own inputs."""

import zipfile

import numpy as np
import onnx_ir as ir

from ..errors import BadInput, one_line
from ..model.reading import required_inputs, sizes
from ..model.records import File
from ..runtime.values import Sample
from .running import numpy_type


def read_npz(file: File, graph: ir.Graph) -> Sample:
    try:
        with file.path.open("rb") as handle, np.lib.npyio.NpzFile(handle, allow_pickle=False) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise BadInput(f"{file.path.name} is not an .npz file of plain arrays: {one_line(error)}") from None
    declared = {value.name: value for value in graph.inputs}
    required = [str(value.name) for value in required_inputs(graph)]
    if unknown := [name for name in arrays if name not in declared]:
        raise BadInput(f"{file.path.name}: the model has no input {unknown[0]!r}; it takes {', '.join(required)}")
    if missing := [name for name in required if name not in arrays]:
        raise BadInput(f"{file.path.name} has no array for the input {missing[0]!r}")
    for name, array in arrays.items():
        if not isinstance(kind := declared[name].type, ir.TensorType):
            raise BadInput(f"{file.path.name}: input {name!r} is not a tensor, so an .npz file cannot give it")
        if (wanted := numpy_type(kind.dtype)) != ("object" if array.dtype.kind == "U" else array.dtype):
            raise BadInput(f"{file.path.name}: {name!r} is {array.dtype}, but the model takes {wanted}")
        dims = [size if isinstance(size, int) else None for size in sizes(declared[name].shape) or ()]
        fits = len(dims) == array.ndim and all(d in (None, size) for d, size in zip(dims, array.shape, strict=True))
        if declared[name].shape is not None and not fits:
            shown = ", ".join("?" if size is None else str(size) for size in dims)
            raise BadInput(f"{file.path.name}: {name!r} has shape {list(array.shape)}, but the model takes [{shown}]")
    return arrays
