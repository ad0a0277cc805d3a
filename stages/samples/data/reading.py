"""What the readers share: the model's inputs, the user's settings, and which of the samples are wanted."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
import onnx_ir as ir

from ...model.reading import required_inputs, sizes
from ...runtime.values import Sample
from ..records import DataFile, DataSettings
from ..spreading import spread

T = TypeVar("T")


class Example(NamedTuple):
    sample: Sample
    name: str
    """Where it is in the data."""
    labels: Sequence[float | str] = ()


@dataclass
class Reading:
    graph: ir.Graph
    settings: DataSettings
    notes: list[str] = field(default_factory=list)
    class_names: set[str] = field(default_factory=set)
    """All that the data has, in the samples that are not read too."""

    @property
    def inputs(self) -> list[ir.Value]:
        return required_inputs(self.graph)

    def wanted(self, count: int, batch_size: int = 1) -> list[int]:
        """Which of so many items to read."""
        places = spread(count, self.settings.limit * batch_size)
        total, noun = (self.settings.all_files, "files") if self.settings.all_files else (count, "samples")
        if len(places) < count or self.settings.all_files:
            used = f"{len(places):,} samples are used"
            self.notes.append(f"{used}, spread over all {total:,} {noun} of the data; data.limit sets that.")
        return places

    def batches_of(self, files: Sequence[DataFile], batch_size: int) -> Iterator[list[DataFile]]:
        return batches((files[place] for place in self.wanted(len(files), batch_size)), batch_size)


def example_of(sample: Sample, files: Sequence[DataFile]) -> Example:
    """One that has a row for each of these files."""
    return Example(sample, files[0].name or "the sample", [each.label for each in files if each.label is not None])


def fixed_sizes(value: ir.Value) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in sizes(value.shape) or ()]


def shown(value: ir.Value) -> str:
    return f"{str(value.dtype).lower()}[{', '.join('?' if size is None else str(size) for size in fixed_sizes(value))}]"


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """The last is filled up by repeating its own items."""
    items = iter(items)
    while batch := list(itertools.islice(items, size)):
        yield list(itertools.islice(itertools.cycle(batch), size))


def padded(rows: Sequence[np.ndarray], width: int, filler: float = 0) -> np.ndarray:
    """Each is cut or filled on the right."""
    return np.stack([np.pad(row[:width], (0, max(width - len(row), 0)), constant_values=filler) for row in rows])
