"""What the readers share: an input's declared shape, and filling its batch."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

import onnx_ir as ir

from ...model.reading import sizes

T = TypeVar("T")


def fixed_sizes(value: ir.Value) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in sizes(value.shape) or ()]


def shown(value: ir.Value) -> str:
    return f"{str(value.dtype).lower()}[{', '.join('?' if size is None else str(size) for size in fixed_sizes(value))}]"


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """The last is filled up by repeating its own items."""
    items = iter(items)
    while batch := list(itertools.islice(items, size)):
        yield list(itertools.islice(itertools.cycle(batch), size))
