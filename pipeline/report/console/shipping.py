"""A build's compiled context, and the two models of a decoder."""

from rich.filesize import decimal

from onnxfit.stages.decoder.records import Generation

from ..records import Context, Decoder
from .checks import decibels
from .text import Cell, Piece, Printer, count, table

HEADERS = ["model", "tokens a step", "partitions", "nodes off the device", "size", "on the device", "its next tokens"]


def context(found: Context) -> Piece:
    said = f"A {'shared ' * found.shared}binary of {decimal(found.bytes)}{f' for {found.chip}' if found.chip else ''}."
    times = {"with it": found.open_seconds, "without it": found.plain_open_seconds}
    if timed := [f"{seconds:.3g} s {how}" for how, seconds in times.items() if seconds is not None]:
        said += f" A session opens here in {' and '.join(timed)}."
    if found.unchecked:
        return f"{said} Unchecked: {found.unchecked.removesuffix('.')}.", "yellow"
    return f"{said} The device check ran this file.", ""


def generation(found: Generation) -> Piece:
    lengths = ", ".join(map(str, found.prompt_lengths))
    same = f"{'all' if found.same == found.tokens else f'{found.same} of'} {count(found.tokens, 'token')}"
    said = f"On the CPU, {same} are the original's greedy ones, after prompts of {lengths} tokens"
    return f"{said}; their logits have {decibels(found.snr_db)} at worst.", "bold red" if found.reason else "green"


def rows(found: Decoder) -> list[list[Cell]]:
    return [
        [
            *(each.name, each.tokens, each.partitions, each.lint.errors + each.lint.warnings + each.lint.unknown),
            *(decimal(each.bytes), decibels(each.device_snr_db)),
            None if each.device_next_tokens is None else f"{each.device_next_tokens:.1%} the same",
        ]
        for each in found.steps
    ]


def decoder(say: Printer, found: Decoder) -> None:
    say()
    say.show(table(HEADERS, rows(found)))
    if found.generation:
        say(generation(found.generation))
    say((f"The cache holds {found.cache_length:,} tokens.", "dim"))
