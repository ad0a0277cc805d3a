"""Printing with rich, in such a way that a name from a model is never markup or a control sequence."""

import os
import shlex
import subprocess
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from onnxfit.stages.errors import printable

Piece = str | tuple[str, str]
"""Text, or text and its style."""
Cell = Piece | int | list[str] | None
UNWRAPPED = 200
"""The width where the output is not a terminal."""


def text(*pieces: Piece) -> Text:
    return Text.assemble(
        *(printable(each) if isinstance(each, str) else (printable(each[0]), each[1]) for each in pieces)
    )


class PipeAwareConsole(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with status 1, which here means a finding."""
        self.quiet = True
        raise BrokenPipeError


class Printer:
    def __init__(self) -> None:
        self.console = PipeAwareConsole(highlight=False, markup=False, emoji=False)
        if not self.console.is_terminal:
            self.console.width = UNWRAPPED

    def __call__(self, *pieces: Piece, indent: int = 0) -> None:
        """One line, never broken, so that a command can be copied from it."""
        self.console.print(text(" " * indent, *pieces), soft_wrap=True)

    def show(self, renderable: RenderableType) -> None:
        self.console.print(renderable)


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Table:
    """Whole numbers are set to the right, None is a dash, and a list is one line for each item."""
    made, rows = Table(box=box.SIMPLE_HEAD, pad_edge=False, header_style="dim", show_edge=False), list(rows)
    for place, header in enumerate(headers):
        made.add_column(
            text(header), justify="right" if any(type(row[place]) is int for row in rows) else "left", overflow="fold"
        )
    for row in rows:
        made.add_row(*map(_cell, row))
    return made


def _cell(cell: Cell) -> Text:
    if isinstance(cell, list):
        return Text("\n").join(map(text, cell))
    return text("–" if cell is None else f"{cell:,}" if isinstance(cell, int) else cell)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def command(*words: str) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
