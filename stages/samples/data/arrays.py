"""Arrays in .npz and .npy files: one sample, or many along a leading axis. Nothing in them is unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from ...errors import BadInput, one_line
from ...model.constants import Array
from ..records import DataFile
from .fitting import converted, layout
from .reading import Example, Reading

MAX_BYTES = 1 << 30
"""Of one input of one sample."""
UNREADABLE = (ValueError, EOFError, SyntaxError, TokenError, NotImplementedError, zipfile.BadZipFile, zlib.error)
UNNAMED = "arr_0"
"""What NumPy calls an array that is saved without a name."""


@dataclass
class Stored:
    """An array whose header has been read. Its samples are read in order, and only those that are asked for."""

    data: IO[bytes]
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    start: int
    _whole: Array | None = None

    def sample(self, place: int, shape: tuple[int, ...]) -> Array:
        size = math.prod(shape)
        if self.is_fortran:  # The samples are interleaved, so none can be read alone.
            if self._whole is None:
                self._whole = self._read(0, math.prod(self.shape)).reshape(self.shape, order="F").ravel()
            return self._whole[place * size : (place + 1) * size].reshape(shape)
        return self._read(place * size, size).reshape(shape)

    def _read(self, first: int, count: int) -> Array:
        self.data.seek(self.start + first * self.dtype.itemsize)
        return np.frombuffer(self.data.read(count * self.dtype.itemsize), self.dtype)


class ArrayFile:
    def __init__(self, origin: str, members: dict[str, IO[bytes]], reading: Reading) -> None:
        self._origin = origin
        self._inputs = {str(value.name): value for value in reading.graph.inputs}
        label_name = reading.settings.labels
        if members.keys() - {label_name} == {UNNAMED} and UNNAMED not in self._inputs and len(reading.inputs) == 1:
            members[str(reading.inputs[0].name)] = members.pop(UNNAMED)
        check_names(origin, [name for name in members if name != label_name or name in self._inputs], reading)
        self._arrays = {name: _header(data) for name, data in members.items() if name in self._inputs}
        self._layouts = {name: layout(origin, each.shape, self._inputs[name]) for name, each in self._arrays.items()}
        self.count = self._count()
        self._labels = self._read_labels(members, label_name) if label_name else None
        if self._labels is not None and self._labels.dtype.kind == "U":
            reading.class_names.update(self._labels.flat)

    def example(self, place: int, file: DataFile) -> Example:
        sample = {}
        for name, array in self._arrays.items():
            count, shape = self._layouts[name]
            sample[name] = converted(self._origin, array.sample(place % count, shape), self._inputs[name])
        name = file.name if file.name and self.count == 1 else f"sample {place + 1} of {file.name or 'the data'}"
        if self._labels is None:
            return Example(sample, name, [] if file.label is None else [file.label])
        return Example(sample, name, self._labels[place].tolist())

    def _count(self) -> int:
        """One number, such as a sample rate, serves for all samples."""
        counts = {}
        for name, (count, shape) in self._layouts.items():
            array = self._arrays[name]
            if math.prod(array.shape if array.is_fortran else shape) * array.dtype.itemsize > MAX_BYTES:
                limit = f"more than {MAX_BYTES >> 30} GiB, which is the limit"
                raise BadInput(f"{self._origin}: a sample of {name!r} has {limit}")
            if math.prod(array.shape) != 1:
                counts[name] = count
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
            raise BadInput(f"{self._origin}: its arrays have different numbers of samples: {listed}")
        return next(iter(counts.values()), 1)

    def _read_labels(self, members: dict[str, IO[bytes]], name: str) -> Array:
        if name not in members:
            raise BadInput(f"data.labels={name}: {self._origin} has no such array; it has {', '.join(members)}")
        stored = self._arrays.get(name) or _header(members[name])
        if not self.count or math.prod(stored.shape) % self.count or stored.dtype.kind not in "biufU":
            raise BadInput(f"data.labels={name}: its shape is {list(stored.shape)}, for {self.count} samples")
        return stored.sample(0, stored.shape).reshape(self.count, -1)


def examples(files: Sequence[DataFile], reading: Reading) -> Iterator[Example]:
    places: list[tuple[int, int]] = []
    for number, file in enumerate(files):
        with _opened(file, reading) as arrays:
            places.append((number, arrays.count))
    wanted, first = np.array(reading.wanted(sum(count for _, count in places)), int), 0
    for number, count in places:
        in_this_file = wanted[(first <= wanted) & (wanted < first + count)] - first
        first += count
        if in_this_file.size:
            with _opened(files[number], reading) as arrays:
                yield from (arrays.example(place, files[number]) for place in in_this_file.tolist())


@contextmanager
def _opened(file: DataFile, reading: Reading) -> Iterator[ArrayFile]:
    path = file.file.path
    try:
        with ExitStack() as stack:
            members: dict[str, IO[bytes]]
            if file.suffix == ".npy":
                members = {UNNAMED: stack.enter_context(path.open("rb"))}
            else:
                archive = stack.enter_context(zipfile.ZipFile(path))
                if any(each.flag_bits & 1 for each in archive.infolist()):
                    raise ValueError("it is encrypted")
                members = {
                    name.removesuffix(".npy"): stack.enter_context(archive.open(name)) for name in archive.namelist()
                }
            yield ArrayFile(path.name, members, reading)
    except UNREADABLE as error:
        suffix = ".npy" if file.suffix == ".npy" else ".npz"
        raise BadInput(f"{path.name} is not an {suffix} file of plain arrays: {one_line(error)}") from None


def check_names(origin: str, names: list[str], reading: Reading) -> None:
    """A tokenizer often gives more than the model takes, so a spare array is no fault while none is missing."""
    required, known = [str(value.name) for value in reading.inputs], {value.name for value in reading.graph.inputs}
    unknown = [name for name in names if name not in known]
    missing = [name for name in required if name not in names]
    if missing:
        spare = f", and the model has no input {unknown[0]!r}; it takes {', '.join(required)}" if unknown else ""
        raise BadInput(one_line(f"{origin} has no array for the input {missing[0]!r}{spare}"))
    reading.notes += [f"The data's array {name!r} is not used, since the model has no such input." for name in unknown]


def _header(data: IO[bytes]) -> Stored:
    is_old = np.lib.format.read_magic(data) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
    shape, is_fortran, dtype = read_header(data)
    if dtype.hasobject:
        raise ValueError("it holds Python objects")
    return Stored(data, shape, is_fortran, dtype, data.tell())
