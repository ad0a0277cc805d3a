"""The rows of a table, one at a time: CSV, TSV, JSON, JSON Lines and Parquet."""

import csv
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...errors import BadInput, one_line
from ..records import DataFile
from .text import as_text, lines_of

MAX_JSON = 256 << 20
"""Characters of a file that is one JSON array, which has to be read whole."""


class Row(NamedTuple):
    place: str
    cells: dict[str, Any]


def rows_of(file: DataFile) -> Iterator[Row]:
    readers = {".csv": _comma_separated, ".tsv": _tab_separated, ".parquet": _parquet, ".json": _json}
    for place, cells in readers.get(file.suffix, _json_lines)(file):
        yield Row(f"{place} of {file.name}" if file.name else place, cells)


def number_in(cell: object) -> float | None:
    if isinstance(cell, str):
        try:
            return float(cell) if any(map(str.isdigit, cell)) else None
        except ValueError:
            return None
    return float(cell) if isinstance(cell, int | float) else None


def _comma_separated(file: DataFile) -> Iterator[Row]:
    """Where a comma is the decimal sign, spreadsheets put semicolons between the cells."""
    first = next((line for line in lines_of(file) if line.strip()), "")
    reader = csv.reader(lines_of(file), delimiter=max(",;\t|", key=first.count), skipinitialspace=True, strict=True)
    try:
        yield from _with_header(((reader.line_num, cells) for cells in reader), file)
    except csv.Error as error:
        raise BadInput(f"{file.file.path.name}, line {reader.line_num}: not CSV: {error}") from None


def _tab_separated(file: DataFile) -> Iterator[Row]:
    """Data sets leave their quotation marks as they are, and spreadsheets put a pair around a cell that has some."""

    def unquoted(cell: str) -> str:
        is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")
        return cell[1:-1].replace('""', '"') if is_quoted else cell

    lines = enumerate(lines_of(file), 1)
    return _with_header(((number, [*map(unquoted, line.rstrip("\n").split("\t"))]) for number, line in lines), file)


def _with_header(records: Iterable[tuple[int, list[str]]], file: DataFile) -> Iterator[Row]:
    """A first row that has a number in it is no header. The columns are then called 1, 2 and so on."""
    header: list[str] = []
    for number, record in records:
        cells = [cell.strip() for cell in record]
        where = f"{file.file.path.name}, line {number}"
        if not any(cells) or cells == header:
            continue
        if not header:
            is_header = all(number_in(cell) is None for cell in cells)
            header = cells if is_header else [str(column + 1) for column in range(len(cells))]
            if twice := [name for name in header if name and header.count(name) > 1]:
                raise BadInput(f"{where}: two columns are called {twice[0]!r}")
            if is_header:
                continue
        if any(cells[len(header) :]) or len(cells) < len([*filter(None, header)]):
            raise BadInput(f"{where}: it has {len(cells)} cells, and the first row has {len(header)}")
        yield Row(f"line {number}", {name: cell for name, cell in zip(header, cells, strict=False) if name})


def _json_lines(file: DataFile) -> Iterator[Row]:
    for number, line in enumerate(lines_of(file), 1):
        if line.strip():
            where = f"{file.file.path.name}, line {number}"
            yield Row(f"line {number}", _cells(_parsed(line, where), where))


def _json(file: DataFile) -> Iterator[Row]:
    """Data sets often have JSON Lines under this suffix too."""
    name = file.file.path.name
    with as_text(file) as stream:
        start = stream.read(1024)
        text = start + stream.read(MAX_JSON) if start.lstrip().startswith("[") else None
    if text is None:
        yield from _json_lines(file)
    elif len(text) > MAX_JSON:
        raise BadInput(f"{name} has more than {MAX_JSON:,} characters, which is the limit; JSON Lines has none")
    else:
        for number, item in enumerate(_parsed(text, name), 1):
            yield Row(f"row {number}", _cells(item, f"{name}, row {number}"))


def _parsed(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{where}: not JSON: {one_line(error)}") from None


def _cells(item: object, where: str) -> dict[str, Any]:
    if isinstance(item, str):
        return {"text": item}
    if not isinstance(item, dict):
        raise BadInput(f"{where}: a row must be a JSON object")
    return item


def _parquet(file: DataFile) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file.file.path) as table:
            rows = (cells for batch in table.iter_batches(256) for cells in batch.to_pylist())
            yield from (Row(f"row {number}", cells) for number, cells in enumerate(rows, 1))
    except pyarrow.ArrowException as error:
        raise BadInput(f"{file.file.path.name} is not a Parquet file: {one_line(error)}") from None
