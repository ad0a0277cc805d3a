"""A build's compiled context, and the models of a decoder."""

from rich.filesize import decimal

from onnxfit.stages.decoder.records import Generation

from ..records import Context, Decoder
from .checks import decibels
from .text import Cell, Piece, Printer, count, table

HEADERS = ["model", "tokens a step", "partitions", "nodes off the device", "size", "on the device", "its next tokens"]


def context(compiled: Context) -> Piece:
    kind = "shared binary" if compiled.shared else "binary"
    said = f"A {kind} of {decimal(compiled.bytes)}{f' for {compiled.chip}' if compiled.chip else ''}."
    if compiled.needs:
        said += f" It needs {compiled.needs} or later."
    times = {"with it": compiled.open_seconds, "without it": compiled.plain_open_seconds}
    if timed := [f"{seconds:.3g} s {how}" for how, seconds in times.items() if seconds is not None]:
        said += f" A session opens here in {' and '.join(timed)}."
    if compiled.unchecked:
        return f"{said} Unchecked: {compiled.unchecked.removesuffix('.')}.", "yellow"
    return f"{said} The device check ran this file.", ""


def generation(result: Generation) -> Piece:
    lengths = ", ".join(map(str, result.prompt_lengths))
    same = f"{'all' if result.same == result.tokens else f'{result.same} of'} {count(result.tokens, 'token')}"
    said = f"On the CPU, {same} are the original's greedy ones, after prompts of {lengths} tokens"
    if result.metric and result.metric.kind == "words":
        text = f"On their own, for {count(result.metric.samples, 'input')}, their text has {result.metric.words}"
        return f"{said}. {text}; the limit is {result.metric.limit:g}.", "bold red" if result.reason else "green"
    is_by_snr = result.metric is None or result.metric.name == "snr"
    figure = result.metric.words if result.metric and not is_by_snr else f"{decibels(result.snr_db)} at worst"
    return f"{said}; their logits have {figure}.", "bold red" if result.reason else "green"


def rows(pair: Decoder) -> list[list[Cell]]:
    return [
        [
            *(each.name, each.tokens, each.partitions, each.lint.errors + each.lint.warnings + each.lint.unknown),
            *(decimal(each.bytes), decibels(each.device_snr_db)),
            None if each.device_next_tokens is None else f"{each.device_next_tokens:.1%} the same",
        ]
        for each in pair.steps
    ]


def decoder(say: Printer, pair: Decoder) -> None:
    say()
    say.show(table(HEADERS, rows(pair)))
    if pair.generation:
        say(generation(pair.generation))
    say((f"The cache holds {pair.cache_length:,} tokens.", "dim"))
