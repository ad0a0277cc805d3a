"""A gate that lets known fallback through: what an earlier report had, or so many nodes."""

import functools
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import msgspec

from onnxfit.cache.files import stamp
from onnxfit.stages.analyze.records import Analysis, Lint, SupportLevel
from onnxfit.stages.errors import BadInput, one_line

from ..config.jobs import Job
from .records import SCHEMA_VERSION, Estimate, Gate

MAX_BYTES = 1 << 30
NAMED = 3


@dataclass(frozen=True)
class Node:
    name: str
    op_type: str
    level: SupportLevel


@dataclass(frozen=True)
class Earlier:
    """What every release's report has of an analysis."""

    ep: str
    device: str
    partitions: int
    lint: Lint
    nodes: list[Node]
    chip: str | None = None


@dataclass(frozen=True)
class EarlierEstimate:
    chip: str
    ms: float


@dataclass(frozen=True)
class EarlierComponent:
    estimate: EarlierEstimate | None = None


@dataclass(frozen=True)
class EarlierJob:
    model: str
    overrides: list[str]
    analysis: list[Earlier] = field(default_factory=list)
    name: str = ""
    estimate: EarlierEstimate | None = None
    by_component: dict[str, EarlierComponent] = field(default_factory=dict)


def has_gate(job: Job, is_build: bool = False) -> bool:
    gate = job.config.gate
    return bool(gate.baseline) or gate.max_fallback is not None or (is_build and job.config.build.strict)


def baseline(job: Job) -> list[EarlierJob]:
    path = Path(job.config.gate.baseline).expanduser() if job.config.gate.baseline else None
    return _read(path, stamp(path)) if path else []


def judge(
    job: Job, model: str, analyses: Sequence[Analysis], estimate: Estimate | None = None, component: str | None = None
) -> Gate:
    """`model` is the path by which the baseline is searched. A build names the `component` that is judged."""
    budget = 0 if component and job.config.build.strict else job.config.gate.max_fallback
    earlier_jobs = _counterparts(job, model)
    earlier = [analysis for each in earlier_jobs for analysis in each.analysis]
    findings: list[str] = []
    for now in analyses:
        alike = (each for each in earlier if (each.ep, each.device) == (now.ep, now.device))
        then = next((each for each in alike if each.chip in (None, now.chip)), None)
        regressions = [*_worse(then, now)] if then else []
        if budget is not None or not then:
            remark = " (it is not in the baseline)" if job.config.gate.baseline and not then else ""
            regressions += [finding + remark for finding in _beyond(now, budget or 0, may_have_errors=bool(then))]
        findings += [f"on {now.ep}/{now.device}, {finding}" for finding in regressions]
    if estimate:
        estimates = [each.by_component.get(component or "", each).estimate for each in earlier_jobs]
        findings += _slower(estimates, estimate, job.config.gate.max_slowdown)
    return Gate(not findings, tuple(findings))


def _slower(earlier: Sequence[EarlierEstimate | None], now: Estimate, percent: float) -> Iterator[str]:
    then = next((each for each in earlier if each and each.chip == now.chip), None)
    if then and now.ms > then.ms * (1 + percent / 100):
        yield f"on {now.chip}, the estimated time went from {then.ms:.3g} to {now.ms:.3g} ms"


def _worse(then: Earlier, now: Analysis) -> Iterator[str]:
    """Nodes are counted by operator, since a new export renames them."""
    old, new = ([n for n in each.nodes if n.level != SupportLevel.SUPPORTED] for each in (then, now))
    known = {(node.name, node.op_type) for node in old}
    for op_type, more in (Counter(n.op_type for n in new) - Counter(n.op_type for n in old)).items():
        names = [n.name for n in new if n.op_type == op_type and n.name and (n.name, op_type) not in known]
        yield f"{more:,} more {op_type} off the provider than in the baseline{_listed(names)}"
    if now.lint.errors > then.lint.errors:
        yield f"UNSUPPORTED nodes went from {then.lint.errors:,} to {now.lint.errors:,}"
    if now.partitions > then.partitions and len(new) >= len(old):
        yield f"partitions went from {then.partitions:,} to {now.partitions:,}"


def _beyond(now: Analysis, budget: int, may_have_errors: bool) -> Iterator[str]:
    causes = _listed([cause.current for cause in now.causes if cause.level.severity])
    if now.lint.errors and not may_have_errors:
        yield f"UNSUPPORTED nodes: {now.lint.errors:,}{causes}"
    elif (fallback := now.fallback - now.lint.errors) > budget:
        yield f"nodes on the CPU or unknown: {fallback:,}, where {budget:,} may be{causes}"


def _listed(names: list[str]) -> str:
    shown = [*names[:NAMED], "…"] if len(names) > NAMED else names
    return f": {', '.join(shown)}" if names else ""


def _counterparts(job: Job, model: str) -> list[EarlierJob]:
    """Of the same path. A path that no longer exists is of another checkout, and only its end need agree."""
    jobs = [each for each in baseline(job) if set(job.point.swept) <= set(each.overrides)]
    same = [each for each in jobs if os.path.realpath(_posix(each.model)) == os.path.realpath(model)]
    if not same:
        gone = [each for each in jobs if not os.path.exists(_posix(each.model))]  # noqa: PTH110 - it never raises
        ending = _posix(job.name.partition("~")[0]).parts
        same = [
            e for e in gone if e.name == job.name or _posix(e.model).with_suffix("").parts[-len(ending) :] == ending
        ]
        is_alone = len({each.model for each in jobs}) == 1 and not job.among_others
        same = jobs if is_alone else same if len({each.model for each in same}) == 1 else []
    return sorted(same, key=lambda each: each.name != job.name)


def _posix(path: str) -> PurePosixPath:
    return PurePosixPath(path.replace("\\", "/"))


@functools.lru_cache(maxsize=2)
def _read(path: Path, _stamp: str) -> list[EarlierJob]:
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path}: a baseline may have up to {MAX_BYTES:,} bytes")
    try:
        tree = json.loads(path.read_bytes())
        if tree["schema_version"] > SCHEMA_VERSION:
            raise BadInput(f"{path}: schema_version {tree['schema_version']} needs a newer onnxfit")
        jobs = [job for job in msgspec.convert(tree["jobs"], list[EarlierJob]) if job.model and job.analysis]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise BadInput(f"{path}: not a report of `--json` or `analyze --output`: {one_line(error)}") from None
    if not jobs:
        raise BadInput(f"{path}: this report has no analysis, so it is no baseline")
    return jobs
