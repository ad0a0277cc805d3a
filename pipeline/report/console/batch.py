"""The tables that a sweep or a zoo ends in."""

from collections.abc import Sequence

from rich.filesize import decimal

from onnxfit.stages.analyze.records import Analysis

from .. import batches
from .analysis import label_of
from .checks import decibels
from .text import Cell, Piece, Printer, count, table
from .timing import brief, milliseconds

SHOWN = 10


def sweep(say: Printer, entries: Sequence[batches.Entry]) -> None:
    rows = batches.ranked(entries)
    columns: dict[str, list[Cell]] = {
        "#": [row.rank for row in rows],
        "model": [row.model if len({each.model for each in rows}) > 1 else None for row in rows],
        "point": [row.overrides.replace("optim.", "") or None for row in rows],
        "partitions": [row.partitions for row in rows],
        "fallback": [row.fallback_nodes for row in rows],
        "nodes": [row.nodes for row in rows],
        "size": [None if row.bytes is None else decimal(row.bytes) for row in rows],
        "difference": [None if row.max_abs_diff is None else f"{row.max_abs_diff:.2g}" for row in rows],
        "quantized": [None if row.quantized_snr_db is None else decibels(row.quantized_snr_db) for row in rows],
        "on the device": [None if row.device_snr_db is None else decibels(row.device_snr_db) for row in rows],
        "portable": [None if row.portable is None else "yes" if row.portable else "no" for row in rows],
        "estimated time": [None if row.estimated_ms is None else milliseconds(row.estimated_ms) for row in rows],
        "latency": [None if row.latency_ms is None else f"{row.latency_ms:.3g} ms" for row in rows],
        "": [("failed", "red") if row.error else f"same as {row.same_as}" if row.same_as else "" for row in rows],
    }
    columns = {header: cells for header, cells in columns.items() if any(cell is not None for cell in cells)}
    say.show(table(list(columns), zip(*columns.values(), strict=True)))


def matrix(say: Printer, entries: Sequence[batches.Entry]) -> None:
    providers, lines = batches.matrix(entries, lambda job: job.model)
    documented = {key for line in lines.values() for key, each in line.cells.items() if not each.measured}
    headers = [f"{each}*" if each in documented else each for each in providers]
    rows: list[list[Cell]] = [[name, *(_cell(line.cells.get(p)) for p in providers)] for name, line in lines.items()]
    if any(line.estimate for line in lines.values()):
        headers.append("time")
        for row, line in zip(rows, lines.values(), strict=True):
            row.append(brief(line.estimate) if line.estimate else None)
    if len(rows) == 1:  # Many providers fit better down the page.
        say.show(table(["provider", *lines], zip(headers, rows[0][1:], strict=True)))
    else:
        say.show(table(["model", *headers], rows))
    if documented:
        say(("* From the vendor's table, not measured.", "dim"))


def causes(say: Printer, entries: Sequence[batches.Entry], verbose: bool) -> None:
    if shared := batches.shared_causes(entries):
        rows: list[list[Cell]] = [
            [each.ep, each.cause, each.frees, each.models, each.nodes, each.fix] for each in shared
        ]
        say()
        say.show(table(["provider", "cause", "frees", "models", "nodes", "fix"], rows if verbose else rows[:SHOWN]))
        if len(rows) > SHOWN and not verbose:
            say((f"-v shows {count(len(rows) - SHOWN, 'more cause')}.", "dim"))


def _cell(analysis: Analysis | None) -> Piece:
    if analysis is None:
        return "failed", "red"
    counts = {"unsupported": analysis.lint.errors, "on CPU": analysis.lint.warnings, "unknown": analysis.lint.unknown}
    words = ", ".join(f"{number:,} {what}" for what, number in counts.items() if number)
    return words or ("fits" if analysis.measured else "listed"), label_of(analysis)[1]
