"""Text: a sample on each line of a file, or in each file of a folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from ...errors import BadInput
from ..records import DataFile
from .reading import Example, Reading, batches, example_of
from .tokens import Tokenizing

MAX_LINE = 1 << 20


def examples(files: Sequence[DataFile], reading: Reading) -> Iterator[Example]:
    tokenizing = Tokenizing(reading, files[0].file.path.name)
    if files[0].name:
        for batch in reading.batches_of(files, tokenizing.batch_size):
            yield example_of(tokenizing.sample([_whole_text(each) for each in batch]), batch)
        return
    wanted = set(reading.wanted(sum(1 for _ in _sentences(files[0])), tokenizing.batch_size))
    chosen = (each for place, each in enumerate(_sentences(files[0])) if place in wanted)
    for numbered in batches(chosen, tokenizing.batch_size):
        yield Example(tokenizing.sample([line for _, line in numbered]), f"line {numbered[0][0]}")


def _whole_text(file: DataFile) -> str:
    """No model takes more tokens than its start has."""
    with as_text(file) as stream:
        text = stream.read(MAX_LINE)
        if "\0" in text:
            raise UnicodeError
    return text.strip()


def _sentences(file: DataFile) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(map(str.strip, lines_of(file)), 1):
        if number == 1 and line.startswith('{"') and line.endswith("}"):
            raise BadInput(f"{file.file.path.name} has JSON on its lines; to be read as a table, it must end in .jsonl")
        if line:
            yield number, line


def lines_of(file: DataFile) -> Iterator[str]:
    """With their ends."""
    with as_text(file) as stream:
        while line := stream.readline(MAX_LINE + 1):
            if "\0" in line:  # As in UTF-16 with no byte order mark.
                raise UnicodeError
            if len(line) > MAX_LINE:
                name = file.file.path.name
                raise BadInput(f"{name} has a line of more than {MAX_LINE:,} characters, which is the limit")
            yield line


@contextmanager
def as_text(file: DataFile) -> Iterator[IO[str]]:
    try:
        with file.file.path.open(encoding="utf-8-sig") as stream:
            yield stream
    except UnicodeError:
        raise BadInput(f"{file.file.path.name} is not text in UTF-8, nor by its name any other kind of data") from None
