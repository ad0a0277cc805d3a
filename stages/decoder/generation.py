"""Generating on the CPU: with the original for reference, and with the fixed models to feed or to check them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from onnxfit.cache.blobs import Blob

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
from .prompts import GENERATED
from .records import Feeds, Generation, Interface, Prompt, Prompts

FILES = ("../runtime/generating.py",)
COMPARED = 4
"""How many prompts, besides the one that fills the cache."""
RECORDED = 4
"""A decode step is recorded after so many tokens."""
RECORDED_WITH_AN_ENCODER = 2
"""Prefill steps of each prompt. Each is stored with all that the encoder gives."""
WHOLE_PROMPT = 512
"""The original reads up to so many tokens in one step."""
ROUNDING_DB = {"float16": 30, "float32": 60}
"""The least that logits have when nothing but the order of sums differs."""


def setup_of(
    workspace: Workspace,
    models: Mapping[str, Model | None],
    interface: Interface,
    width: int,
    length: int | None = None,
    embeddings: Blob | None = None,
) -> dict[str, object]:
    """The arguments of the child's `Generator`."""
    return {
        "models": {role: workspace.blobs.path(model.graph) for role, model in models.items() if model},
        "weights": workspace.blobs.folder,
        "names": {name: value for name, value in asdict(interface).items() if name != "prompt"},
        "width": width,
        "length": length,
        "embeddings": workspace.blobs.path(embeddings) if embeddings else None,
    }


def greedy(
    workspace: Workspace,
    model: Model,
    interface: Interface,
    prompts: Prompts,
    encoder: Model | None = None,
    first: Model | None = None,
) -> Samples:
    """For each prompt that is compared, the logits from which the original chose each token."""
    models = {"encoder": encoder, "first": first, "prefill": model, "decode": model}
    width = prompts.prefill if interface.switches else WHOLE_PROMPT
    setup = setup_of(workspace, models, interface, width, embeddings=prompts.embeddings)
    compared = _compared(prompts)
    counts = [min(GENERATED, prompts.length + 1 - len(prompt.tokens)) for prompt in compared]
    try:
        with _generated(workspace, setup, "greedy", compared, counts=counts) as files:
            return Samples(tuple(workspace.blobs.put(path.read_bytes()) for path in files["logits"]))
    except Refused as error:
        raise BadInput(f"ONNX Runtime cannot generate with it: {client.readable(error)}") from None


def feeds(
    workspace: Workspace,
    prefill: Model,
    decode: Model,
    interface: Interface,
    prompts: Prompts,
    encoder: Model | None = None,
) -> Feeds:
    """What the two models are given while they generate, at the end of the cache too."""
    setup = _setup_of_steps(workspace, encoder, prefill, decode, interface, prompts)
    recorded = [*prompts.usual, prompts.filling]
    *counts, to_the_end = (prompts.length + 1 - len(prompt.tokens) for prompt in recorded)
    counts = [*(min(RECORDED, count) for count in counts), to_the_end]
    *steps, filling_steps = (list(range(math.ceil(len(prompt.tokens) / prompts.prefill))) for prompt in recorded)
    kept = [*(each[:RECORDED_WITH_AN_ENCODER] if encoder else each for each in steps), filling_steps[-1:]]
    try:
        with _generated(workspace, setup, "record", recorded, counts=counts, kept=kept) as files:
            blobs = {kind: [workspace.blobs.put(path.read_bytes()) for path in paths] for kind, paths in files.items()}
    except Refused as error:
        raise BadInput(f"ONNX Runtime cannot run it with a fixed cache: {client.readable(error)}") from None
    none = Samples(is_seeded=prompts.is_seeded)
    return Feeds(replace(none, samples=tuple(blobs["prefill"])), replace(none, samples=tuple(blobs["decode"])))


def generation(
    workspace: Workspace,
    prefill: Model,
    decode: Model,
    interface: Interface,
    prompts: Prompts,
    expected: Samples,
    metric: str | None,
    threshold: Threshold,
    encoder: Model | None = None,
) -> Generation:
    """Float models must choose every token, but for ties. Quantized ones are judged by a `metric` instead."""
    theirs = [each["logits"] for each in stored(workspace, expected.samples)]
    compared = _compared(prompts)
    lengths = tuple(len(prompt.tokens) for prompt in compared)
    chosen = [each.argmax(-1).tolist() for each in theirs]
    count = sum(map(len, chosen))
    setup = _setup_of_steps(workspace, encoder, prefill, decode, interface, prompts)
    try:
        with _generated(workspace, setup, "follow", compared, chosen=chosen) as files:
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
        (figure,) = threshold.judge([_measured(metric, old, new, same, snr_db, len(compared))])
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


def _compared(prompts: Prompts) -> list[Prompt]:
    return [*prompts.usual[:COMPARED], prompts.filling]


def _logits(path: Path) -> Any:
    return decode(path.read_bytes())["logits"]


def _setup_of_steps(
    workspace: Workspace, encoder: Model | None, prefill: Model, decode: Model, interface: Interface, prompts: Prompts
) -> dict[str, object]:
    models = {"encoder": encoder, "prefill": prefill, "decode": decode}
    return setup_of(workspace, models, interface, prompts.prefill, prompts.length, prompts.embeddings)


@contextmanager
def _generated(
    workspace: Workspace, setup: Mapping[str, object], function: str, prompts: Sequence[Prompt], **settings: object
) -> Iterator[dict[str, list[Path]]]:
    """The files that the child writes, by kind."""
    given = [(prompt.tokens, workspace.blobs.path(prompt.given)) for prompt in prompts]
    with workspace.blobs.temporary_folder() as folder:
        files = client.call(workspace, f"generating:{function}", setup=setup, folder=folder, prompts=given, **settings)
        yield {kind: [*map(Path, paths)] for kind, paths in files.items()}
