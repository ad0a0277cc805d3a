"""Tables. Their columns are a text, a pair of texts, the features of one input, or the inputs by name."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import BadInput, one_line
from ...runtime.values import Sample
from ..records import DataFile
from .fitting import one_sample
from .reading import Example, Reading, batches, fixed_sizes
from .rows import Row, number_in, rows_of
from .tokens import Tokenizing

FIRST_ROWS = 200
"""They tell what each column holds."""


class Columns(NamedTuple):
    names: Sequence[str]
    batch_size: int
    sample_of: Callable[[list[Row]], Sample]


def examples(files: Sequence[DataFile], reading: Reading) -> Iterator[Example]:
    def all_rows() -> Iterator[Row]:
        return (row for file in files for row in rows_of(file))

    first_rows = list(itertools.islice(all_rows(), FIRST_ROWS))
    if not first_rows:
        return
    origin, label = files[0].file.path.name, reading.settings.labels
    columns = _columns(first_rows, origin, reading)

    def is_complete(row: Row) -> bool:
        return all(row.cells.get(name) not in (None, "") for name in (*columns.names, *filter(None, [label])))

    complete = incomplete = 0
    for row in all_rows():
        complete += is_complete(row)
        incomplete += not is_complete(row)
    if label:
        reading.class_names.update(_class_names(filter(is_complete, all_rows()), label, origin))
    if incomplete:
        reading.notes.append(f"{incomplete:,} of its rows are left out, since a cell that is needed is empty.")
    wanted = set(reading.wanted(complete, columns.batch_size))
    chosen = (row for place, row in enumerate(filter(is_complete, all_rows())) if place in wanted)
    for batch in batches(chosen, columns.batch_size):
        labels = [_label(row.cells[label]) for row in batch] if label else []
        yield Example(columns.sample_of(batch), batch[0].place, labels)


def _label(cell: Any) -> float | str:
    number = number_in(cell)
    return str(cell) if number is None else number


def _class_names(rows: Iterable[Row], column: str, origin: str) -> set[str]:
    """A word among numbers is more likely a spreadsheet's n/a than a class."""
    places: dict[str, str] = {}
    has_numbers = False
    for row in rows:
        label = _label(row.cells[column])
        if isinstance(label, str):
            places.setdefault(label, row.place)
        else:
            has_numbers = True
    if has_numbers and places:
        name, place = next(iter(places.items()))
        raise BadInput(one_line(f"{origin}, {place}: its {column!r} is {name!r}, and other labels are numbers"))
    return set(places)


def _columns(rows: list[Row], origin: str, reading: Reading) -> Columns:
    settings, inputs = reading.settings, reading.inputs
    present = list(dict.fromkeys(name for row in rows for name in row.cells))
    for key, name in (*(("columns", each) for each in settings.columns), ("labels", settings.labels)):
        if name is not None and name not in present:
            raise BadInput(one_line(f"data.{key}: {origin} has no column {name!r}; it has {', '.join(present)}"))

    def cells(name: str) -> list[Any]:
        return [row.cells[name] for row in rows if row.cells.get(name) not in (None, "")]

    def is_text(name: str) -> bool:
        return any(isinstance(cell, str) and number_in(cell) is None for cell in cells(name))

    free = [name for name in present if name != settings.labels and cells(name)]
    if not settings.columns and all(value.name in free and not is_text(str(value.name)) for value in inputs):
        return _by_name(reading)
    if len(inputs) == 1 and inputs[0].dtype and inputs[0].dtype.is_floating_point():
        return _features(settings.columns or [name for name in free if not is_text(name)], origin, reading)
    return _texts(settings.columns or _only(list(filter(is_text, free)), origin, reading), origin, reading)


def _only(texts: list[str], origin: str, reading: Reading) -> list[str]:
    if not texts:
        raise BadInput(f"{origin} has no column of text")
    if len(texts) > 1:
        advice = f"name the input, as data.columns=[{texts[0]}], or a pair, as data.columns=[{texts[0]},{texts[1]}]"
        raise BadInput(one_line(f"{origin} has several columns of text: {', '.join(texts)}; {advice}"))
    reading.notes.append(f"The input is the column {texts[0]!r}.")
    return texts


def _texts(names: Sequence[str], origin: str, reading: Reading) -> Columns:
    if len(names) > 2:
        raise BadInput(f"data.columns: the model takes a text or a pair of texts, and not {len(names)}")
    tokenizing = Tokenizing(reading, origin)

    def text_in(row: Row, name: str) -> str:
        if isinstance(row.cells[name], list | dict | bytes):
            raise BadInput(f"{origin}, {row.place}: its {name!r} is no text")
        return str(row.cells[name]).strip()

    def input_of(row: Row) -> str | tuple[str, str]:
        return text_in(row, names[0]) if len(names) == 1 else (text_in(row, names[0]), text_in(row, names[1]))

    return Columns(names, tokenizing.batch_size, lambda rows: tokenizing.sample([input_of(row) for row in rows]))


def _features(names: Sequence[str], origin: str, reading: Reading) -> Columns:
    (value,) = reading.inputs
    sizes = fixed_sizes(value)
    if len(sizes) != 2 or sizes[1] not in (None, len(names)) or not names:
        takes = (
            f"the input {value.name!r} is {sizes[-1:] and sizes[-1]} wide" if len(sizes) == 2 else "no input is a row"
        )
        raise BadInput(f"{origin} gives {len(names)} columns of numbers, and {takes}; data.columns names them")

    def number(row: Row, name: str) -> float:
        if (result := number_in(row.cells[name])) is None:
            raise BadInput(one_line(f"{origin}, {row.place}: its {name!r} is {row.cells[name]!r}, which is no number"))
        return result

    def sample_of(rows: list[Row]) -> Sample:
        matrix = np.array([[number(row, name) for name in names] for row in rows])
        return {str(value.name): one_sample(f"{origin}, {rows[0].place}", matrix, value)}

    return Columns(names, sizes[0] or 1, sample_of)


def _by_name(reading: Reading) -> Columns:
    inputs = {str(value.name): value for value in reading.inputs}

    def array(row: Row, name: str) -> Any:
        cell = row.cells[name]
        return one_sample(row.place, number_in(cell) if isinstance(cell, str) else cell, inputs[name])

    return Columns(list(inputs), 1, lambda rows: {name: array(rows[0], name) for name in inputs})
