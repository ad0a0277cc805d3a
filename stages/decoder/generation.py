"""Generating on the CPU: with the original for reference, and with the two fixed models to feed or to check them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import BadInput
from ..metrics import classes
from ..metrics.records import Measurement, Metric, Threshold
from ..metrics.tally import Runs
from ..model.constants import Array
from ..model.records import Model
from ..runtime import client
from ..runtime.children import Refused
from ..runtime.values import decode
from ..samples.accuracy import accuracy
from ..samples.records import Samples
from ..samples.running import stored
from ..workspace import Workspace
from .records import Feeds, Generation, Interface, Prompts

FILES = ("../runtime/generating.py",)
COMPARED = 4
"""How many prompts."""
TOKENS = 32
RECORDED = 4
"""A decode step is recorded after so many tokens."""
ROUNDING_DB = {"float16": 30, "float32": 60}
"""The least that logits have when nothing but the order of sums differs."""


def greedy(workspace: Workspace, model: Model, interface: Interface, prompts: Prompts) -> Samples:
    """For each of the first prompts, the logits from which the original chose each token."""
    first = prompts.tokens[:COMPARED]
    counts = [min(TOKENS, prompts.length + 1 - len(prompt)) for prompt in first]
    try:
        with _generated(workspace, [model], interface, "growing", prompts=first, counts=counts) as files:
            return Samples(tuple(workspace.blobs.put(path.read_bytes()) for path in files["logits"]))
    except Refused as error:
        raise BadInput(f"ONNX Runtime cannot generate with it: {client.readable(error)}") from None


def feeds(workspace: Workspace, prefill: Model, decode: Model, interface: Interface, prompts: Prompts) -> Feeds:
    counts = [min(RECORDED, prompts.length + 1 - len(prompt)) for prompt in prompts.tokens]
    settings = {"prompts": prompts.tokens, "counts": counts}
    try:
        with _generated(workspace, [prefill, decode], interface, "record", **settings) as files:
            for_prefill, for_decode = (
                Samples(
                    tuple(workspace.blobs.put(path.read_bytes()) for path in files[name]), is_seeded=prompts.is_seeded
                )
                for name in ("prefill", "decode")
            )
            return Feeds(for_prefill, for_decode)
    except Refused as error:
        raise BadInput(f"ONNX Runtime cannot run it with a fixed cache: {client.readable(error)}") from None


def generation(
    workspace: Workspace,
    prefill: Model,
    decode: Model,
    interface: Interface,
    prompts: Prompts,
    expected: Samples,
    metric: str | None,
    threshold: Threshold,
) -> Generation:
    """Float models must choose every token, but for ties. Quantized ones are judged by a `metric` instead."""
    theirs = [each["logits"] for each in stored(workspace, expected.samples)]
    first = prompts.tokens[: len(theirs)]
    lengths = tuple(map(len, first))
    chosen = [each.argmax(-1).tolist() for each in theirs]
    count = sum(map(len, chosen))
    try:
        with _generated(workspace, [prefill, decode], interface, "follow", prompts=first, chosen=chosen) as files:
            ours = [_logits(path) for path in files["logits"]]
    except Refused as error:
        return Generation(lengths, count, 0, None, f"ONNX Runtime cannot run them: {client.readable(error)}")
    figures = [accuracy("logits", *pair) for pair in zip(theirs, ours, strict=True)]
    snr_db = min(each.snr_db or 0 for each in figures)
    if fault := next((each.fault for each in figures if each.fault), None):
        return Generation(lengths, count, 0, None, f"the output {interface.logits} {fault}")
    old, new = np.concatenate(theirs), np.concatenate(ours)
    rounding = ROUNDING_DB.get(old.dtype.name, 60)
    behind = old.max(-1) - old[np.arange(count), new.argmax(-1)]
    same = int((behind <= np.abs(old.max(-1)) * 10 ** (-rounding / 20) / 10).sum())
    if metric:
        (figure,) = threshold.judge([_measured(metric, old, new, same, snr_db, len(first))])
        reason = figure.reason and f"what they generate {figure.reason}"
        return Generation(lengths, count, same, snr_db, reason, figure)
    if snr_db < rounding:
        return Generation(
            lengths, count, same, snr_db, f"the logits reach {snr_db:.1f} dB, and should reach {rounding}"
        )
    return Generation(
        lengths, count, same, snr_db, f"{count - same} of {count} tokens are others" if same < count else None
    )


def _measured(metric: str, old: Array, new: Array, same: int, snr_db: float, prompts: int) -> Measurement:
    why, details = "the two models generate together", {"same decision": same / len(old)}
    if metric == "snr":
        return Measurement("worst sample", "logits", why, snr_db, prompts, details=details)
    if metric == "text":
        return Measurement("text", "logits", why, 1 - same / len(old), prompts, details=details)
    temperature = classes.temperature_for(classes.logits_of(old, "logits"), "tokens")
    tally = classes.Tokens(Metric("tokens", ("logits",), why, layout="logits", spread=temperature))
    tally.add(Runs({}, {"logits": old}, {"logits": new}))
    return Measurement("tokens", "logits", why, tally.value(), prompts, details=details)


def next_tokens(
    workspace: Workspace, interface: Interface, feeds: Samples, expected: Samples, actual: Samples
) -> float:
    """The share of the tokens that are in use after which both choose the same one."""
    same: list[bool] = []
    for feed, old, new in zip(*(stored(workspace, each.samples) for each in (feeds, expected, actual)), strict=False):
        agrees = old[interface.logits][0].argmax(-1) == new[interface.logits][0].argmax(-1)
        same += agrees[feed[interface.mask][0, -len(agrees) :] != 0].tolist()
    return float(np.mean(same)) if same else 0.0


def _logits(path: Path) -> Any:
    return decode(path.read_bytes())["logits"]


@contextmanager
def _generated(
    workspace: Workspace, models: Sequence[Model], interface: Interface, function: str, **settings: object
) -> Iterator[dict[str, list[Path]]]:
    """The files that the child writes, by kind."""
    names = {name: value for name, value in asdict(interface).items() if name != "prompt"}
    graphs = [workspace.blobs.path(model.graph) for model in models]
    with workspace.blobs.temporary_folder() as folder:
        settings |= {"models": graphs, "weights": workspace.blobs.folder, "names": names, "folder": folder}
        files = client.call(workspace, f"generating:{function}", **settings)
        yield {kind: [*map(Path, paths)] for kind, paths in files.items()}
