"""Whole commands that a reader can run, with every setting of the job, wherever that came from."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from hydra.core.override_parser.types import Quote, QuotedString

from onnxfit.stages.analyze.records import USUAL_ENCODER, Analysis

from ...config import documents, fields
from ...config.jobs import Job
from .text import command

LEFT_OUT = ("model", "config_version", "gate.", "analyze.information")


def whole(verb: str, job: Job, analysis: Analysis | None = None, more: Sequence[str] = ()) -> str:
    """With `analysis`, for its provider alone."""
    config = job.config
    if analysis:
        device = analysis.device if config.device else None
        config = replace(config, ep=replace(config.ep, name=analysis.ep), device=device)
    settings = documents.leaves(fields.portable(config, complete=False))
    words = [_word(key, value) for key, value in settings if not key.startswith(LEFT_OUT)]
    first = sorted(words, key=lambda word: not word.startswith("ep="))
    encoder = _word("decoder.encoder", job.model.removesuffix(PurePath(job.model).name) + USUAL_ENCODER)
    more = [encoder if word == f"decoder.encoder={USUAL_ENCODER}" else word for word in more]
    return command("onnxfit", verb, job.model, *dict.fromkeys([*first, *more]))


def fixes(analysis: Analysis) -> list[str]:
    return [*dict.fromkeys(word for cause in analysis.causes if cause.level.severity for word in cause.fix)]


def _word(key: str, value: object) -> str:
    section, _, name = key.partition(".")
    if isinstance(value, str) and not re.fullmatch(r"[\w./:*-]+", value, re.ASCII):
        value = QuotedString(documents.plain(value, is_literal=True), Quote.single).with_quotes()
    if fields.GROUPS.get(section) == name:
        return f"{section}={value}"
    if section in ("shapes", "values") and not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        return f"--{section[:-1]}={name}={fields.as_text(value)}"
    prefix = "+" if fields.mapping_of(key) else ""
    return f"{prefix}{key}={fields.as_text(value)}"
