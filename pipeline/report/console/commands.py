"""Whole commands that a reader can run, with every setting of the job, wherever that came from."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from hydra.core.override_parser.types import Quote, QuotedString

from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import USUAL_ENCODER, Analysis

from ...config import documents, fields
from ...config.jobs import Job
from .text import command

LEFT_OUT = ("model", "output", "config_version", "gate.", "analyze.information")
DATA_PLACEHOLDER = ("--data", "SAMPLES")


def whole(verb: str, job: Job, analysis: Analysis | None = None, more: Sequence[str] = ()) -> str:
    """With `analysis`, for its provider alone. A setting in `more` takes the place of the job's own."""
    config = job.config
    if analysis:
        device = analysis.device if config.device else None
        config = replace(config, ep=replace(config.ep, name=analysis.ep), device=device)
    encoder = _word("decoder.encoder", job.model.removesuffix(PurePath(job.model).name) + USUAL_ENCODER)
    more = [encoder if word == f"decoder.encoder={USUAL_ENCODER}" else word for word in more]
    if config.data.path:
        more = [word for word in more if word not in DATA_PLACEHOLDER]
    replaced = set(map(_key_of, more))
    words = _settings_as_words(config)
    kept = sorted(
        (word for word in words if _key_of(word) not in replaced), key=lambda word: not word.startswith("ep=")
    )
    return command("onnxfit", verb, job.model, *kept, *more, *_output(verb, job))


def fixes(analysis: Analysis) -> list[str]:
    return [*dict.fromkeys(word for cause in analysis.causes if cause.level.severity for word in cause.fix)]


def fixing(job: Job, analysis: Analysis, fix: Sequence[str], was_built: bool) -> str | None:
    """The build that applies a fix. None if there is no fix, or if it is the build that has just run."""
    in_force = set(_settings_as_words(job.config))
    in_force.update(f"--enable-{name}" for name, is_on in job.config.optim.choices().items() if is_on)
    if job.config.data.path:
        in_force.update(DATA_PLACEHOLDER)
    if not fix or (was_built and in_force.issuperset(fix)):
        return None
    return whole("build", job, analysis, fix)


def _settings_as_words(config: Config) -> list[str]:
    settings = documents.leaves(fields.portable(config, complete=False))
    return [_word(key, value) for key, value in settings if not key.startswith(LEFT_OUT)]


def _key_of(word: str) -> str:
    """The key that a word of a command line sets."""
    if word.startswith("--enable-"):
        return f"optim.{word.removeprefix('--enable-').replace('-', '_')}"
    return word.lstrip("+").rpartition("=")[0] or word


def _output(verb: str, job: Job) -> tuple[str, ...]:
    if job.out is None or verb not in ("build", "optimize") or job.out == Path(f"{job.name}.fit.onnx"):
        return ()
    return ("-o", str(job.out)) if not str(job.out).startswith("-") else (f"--output={job.out}",)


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
