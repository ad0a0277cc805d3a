"""Arrays in an .npz file: one sample, or many along a leading axis. Nothing in it is unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import onnx_ir as ir

from ...errors import BadInput, one_line
from ...model.constants import Array
from ...model.reading import required_inputs
from ...model.records import File
from ...runtime.values import Sample
from ..running import numpy_type
from .shapes import fixed_sizes

MAX_BYTES = 1 << 30
"""Of one input of one sample."""
UNREADABLE = (ValueError, EOFError, SyntaxError, TokenError, NotImplementedError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Stored:
    """An array whose header has been read."""

    data: IO[bytes]
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]


def samples(file: File, graph: ir.Graph, notes: list[str]) -> Iterator[Sample]:
    name, inputs = file.path.name, {str(value.name): value for value in graph.inputs}
    try:
        with zipfile.ZipFile(file.path) as archive, ExitStack() as opened:
            members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
            if any(each.flag_bits & 1 for each in members.values()):
                raise ValueError("it is encrypted")
            _check_names(name, list(members), graph, notes)
            arrays = {
                key: _header(opened.enter_context(archive.open(members[key]))) for key in members if key in inputs
            }
            layouts = {key: _layout(name, array, inputs[key]) for key, array in arrays.items()}
            if len({count for count, _ in layouts.values()}) > 1:
                counts = ", ".join(f"{key!r} has {count}" for key, (count, _) in layouts.items())
                raise BadInput(f"{name}: its arrays have different numbers of samples: {counts}")
            for row in zip(*(_pieces(array, *layouts[key]) for key, array in arrays.items()), strict=True):
                yield dict(zip(arrays, row, strict=True))
    except UNREADABLE as error:
        raise BadInput(f"{name} is not an .npz file of plain arrays: {one_line(error)}") from None


def _check_names(file: str, names: list[str], graph: ir.Graph, notes: list[str]) -> None:
    """A tokenizer often gives more than the model takes, so a spare array is no fault while none is missing."""
    required, known = [str(value.name) for value in required_inputs(graph)], {value.name for value in graph.inputs}
    unknown, missing = [name for name in names if name not in known], [name for name in required if name not in names]
    if missing:
        spare = f", and the model has no input {unknown[0]!r}; it takes {', '.join(required)}" if unknown else ""
        raise BadInput(one_line(f"{file} has no array for the input {missing[0]!r}{spare}"))
    notes += [f"The data's array {name!r} is not used, since the model has no such input." for name in unknown]


def _header(data: IO[bytes]) -> Stored:
    is_old = np.lib.format.read_magic(data) == (1, 0)
    stored = Stored(
        data, *(np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0)(data)
    )
    if stored.dtype.hasobject:
        raise ValueError("it holds Python objects")
    return stored


def _layout(file: str, array: Stored, value: ir.Value) -> tuple[int, tuple[int, ...]]:
    """How many samples it has, and the shape of one."""
    if not isinstance(value.type, ir.TensorType):
        raise BadInput(f"{file}: input {value.name!r} is not a tensor, so an .npz file cannot give it")
    if (wanted := numpy_type(value.type.dtype)).name != ("object" if array.dtype.kind == "U" else array.dtype.name):
        raise BadInput(f"{file}: {value.name!r} is {array.dtype.name}, but the model takes {wanted}")
    sizes, shape = fixed_sizes(value), array.shape
    readings = [(1, shape), (shape[0], shape[1:])] if shape else [(1, shape)]
    if shape and sizes and sizes[0] and shape[0] % sizes[0] == 0:  # Batches, one after another.
        readings.append((shape[0] // sizes[0], (sizes[0], *shape[1:])))
    for count, own in readings:
        if value.shape is None or (
            len(own) == len(sizes) and all(s in (None, n) for s, n in zip(sizes, own, strict=True))
        ):
            if math.prod(shape if array.is_fortran else own) * array.dtype.itemsize > MAX_BYTES:
                raise BadInput(
                    f"{file}: a sample of {value.name!r} has more than {MAX_BYTES >> 30} GiB, which is the limit"
                )
            return count, own
    takes = ", ".join("?" if size is None else str(size) for size in sizes)
    raise BadInput(f"{file}: {value.name!r} has shape {list(shape)}, but the model takes [{takes}], or many of those")


def _pieces(array: Stored, count: int, shape: tuple[int, ...]) -> Iterator[Array]:
    def read(shape: tuple[int, ...]) -> Array:
        numbers = np.frombuffer(array.data.read(math.prod(shape) * array.dtype.itemsize), array.dtype)
        return numbers.reshape(shape, order="F" if array.is_fortran else "C").astype(array.dtype.newbyteorder("="))

    # In Fortran's order the samples are interleaved, so none can be read alone.
    return iter(read(array.shape).reshape(count, *shape)) if array.is_fortran else (read(shape) for _ in range(count))
