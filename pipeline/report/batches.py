"""Making sense of many reports: the ranking of a sweep, and the causes across a zoo."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, field, fields, replace

from onnxfit.stages.analyze.records import Analysis, CauseKind
from onnxfit.stages.verify.records import ON_CPU

from ..config.compose import Point
from ..config.jobs import Job
from .records import Estimate, Report

Entry = tuple[Job, Report]


def slim(report: Report) -> Report:
    """Leave out the lists that grow with the model, so that a batch of any size fits in memory."""
    analysis = [replace(each, nodes=(), patterns=(), disagreements=()) for each in report.analysis]
    before = report.before and replace(report.before, nodes=(), patterns=())
    return replace(report, analysis=analysis, before=before, by_component={})


@dataclass(frozen=True)
class Row:
    rank: int
    model: str
    overrides: str
    ep: str | None
    exit_code: int
    partitions: int | None
    fallback_nodes: int | None
    nodes: int | None
    bytes: int | None
    max_abs_diff: float | None
    portable: bool | None
    latency_ms: float | None
    same_as: int | None
    """The rank of a better row that has the very same model."""
    error: str | None
    device_snr_db: float | None
    quantized_snr_db: float | None
    file: str | None
    estimated_ms: float | None


def by_merit(entries: Sequence[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: (_merit(*entry), entry[0].place))


def ranked(entries: Sequence[Entry]) -> list[Row]:
    rows, first = [], dict[str, int]()
    for rank, (job, report) in enumerate(by_merit(entries), 1):
        output, analyses = report.output, report.analysis
        device = report.verification.device if report.verification else None
        twin = first.setdefault(output.digest, rank) if output else rank
        rows.append(
            Row(
                rank=rank,
                model=report.model,
                overrides=" ".join(job.point.swept),
                ep=" ".join(f"{each.ep}/{each.device}" for each in analyses) or None,
                exit_code=report.exit_code,
                partitions=sum(each.partitions for each in analyses) if analyses else None,
                fallback_nodes=sum(each.fallback for each in analyses) if analyses else None,
                nodes=output.nodes if output else None,
                bytes=output.bytes if output else None,
                max_abs_diff=report.verification.max_abs_diff if report.verification else None,
                portable=output.portable and not report.context if output else None,
                latency_ms=report.latency.median_ms if report.latency else None,
                same_as=twin if twin != rank else None,
                error=report.error,
                device_snr_db=device.snr_db if device else None,
                quantized_snr_db=report.quantization.snr_db if report.quantization else None,
                file=output.path if output else None,
                estimated_ms=report.estimate.ms if report.estimate else None,
            )
        )
    return rows


def best_point(entries: Sequence[Entry]) -> Point | None:
    """Over all the models, if there are several. None if every point failed."""
    merits = defaultdict(list)
    for job, report in entries:
        merits[job.point.overrides].append(_merit(job, report))
    job, report = min(
        entries, key=lambda entry: [sum(each) for each in zip(*merits[entry[0].point.overrides], strict=True)]
    )
    return None if all(merit[0] for merit in merits[job.point.overrides]) else job.point


def why_best(entries: Sequence[Entry]) -> str:
    """What sets the best point apart from the next that is any worse."""
    best, *others = (_merits(*entry) for entry in by_merit(entries))
    for other in others:
        if reason := next((reason for reason in best if best[reason] != other[reason]), None):
            return reason
    return "all points are equally good, and it is the first"


def _merit(job: Job, report: Report) -> tuple[float, ...]:
    return tuple(_merits(job, report).values())


def _merits(job: Job, report: Report) -> dict[str, float]:
    """Less is better, and each figure counts only where those before it are equal. A key is why a point would win."""
    output = report.output
    scores = [each.score for each in report.analysis]
    is_untimed, ms = _speed(report) if job.config.build.objective == "speed" else (True, 0)
    quantized_bytes = output.bytes if output and report.quantization else 0
    return {
        "it is the only one that passes its checks": report.error is not None,
        "it has the fewest nodes that cannot run": sum(each.errors for each in scores),
        "it has the fewest nodes that fall back": sum(each.fallback for each in scores),
        "it has the fewest partitions": sum(each.partitions for each in scores),
        "it has the fewest nodes at risk in half precision": sum(each.risks for each in scores),
        "of those that fit best, it alone has a time": is_untimed,
        "of those that fit best and pass their checks, it is the fastest": ms,
        "of those that fit best and pass their checks, it alone is quantized": not quantized_bytes,
        "of the quantized ones that fit best and pass their checks, it is the smallest": quantized_bytes,
        "of those that fit best, it alone is portable": bool(output and not output.portable),
        "of those that fit best, it has the fewest nodes": output.nodes if output else 0,
        "of those that fit best, it is the smallest": output.bytes if output else 0,
    }


def _speed(report: Report) -> tuple[bool, float]:
    """Whether its time is unknown, and that time. One measured on the CPU counts only where there is no estimate."""
    latency = report.latency
    if latency and (latency.on != ON_CPU or not report.estimate):
        return False, latency.median_ms
    return (False, report.estimate.ms) if report.estimate else (True, 0)


def as_csv(rows: Sequence[Row]) -> str:
    def inert(cell: object) -> object:
        """A spreadsheet would run it as a formula, and every `+shapes…` override looks like one."""
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    text = io.StringIO()
    csv.writer(text).writerows([[each.name for each in fields(Row)], *(map(inert, astuple(row)) for row in rows)])
    return text.getvalue()


@dataclass
class Line:
    cells: dict[str, Analysis] = field(default_factory=dict)
    has_failed: bool = False
    jobs: dict[str, Job] = field(default_factory=dict)
    """That of each cell."""
    estimate: Estimate | None = None


def matrix(entries: Sequence[Entry], name: Callable[[Job], str]) -> tuple[list[str], dict[str, Line]]:
    """The providers, and a line for each model at each point."""
    lines: dict[str, Line] = {}
    for job, report in entries:
        words = [word for word in job.point.swept if not word.startswith(("ep=", "device=", "model="))]
        line = lines.setdefault(" ".join([name(job), *words]), Line())
        line.cells |= {f"{each.ep}/{each.device}": each for each in report.analysis}
        line.jobs |= {f"{each.ep}/{each.device}": job for each in report.analysis}
        line.estimate = line.estimate or report.estimate
        line.has_failed |= report.error is not None
    return list(dict.fromkeys(provider for line in lines.values() for provider in line.cells)), lines


@dataclass(frozen=True)
class SharedCause:
    ep: str
    cause: str
    fix: str
    frees: int | None
    """The models that have no other cause. None for unknown shapes, behind which others may lie."""
    models: int
    nodes: int
    cases: tuple[tuple[Job, Analysis], ...]
    """Where it occurs."""


@dataclass(frozen=True)
class Occurrence:
    job: Job
    analysis: Analysis
    nodes: int
    is_only_cause: bool


def shared_causes(entries: Sequence[Entry]) -> list[SharedCause]:
    """Best first: the fix that frees the most models."""
    tally: defaultdict[tuple[str, str, str, bool], list[Occurrence]] = defaultdict(list)
    for job, analysis in ((job, analysis) for job, report in entries for analysis in report.analysis):
        nodes_by_cause = defaultdict[tuple[str, str, bool], int](int)
        for cause in (cause for cause in analysis.causes if cause.level.severity):
            is_pin = cause.kind == CauseKind.DYNAMIC_INPUT
            named = (
                ("Dynamic input dimensions", "+shapes.NAME=SIZE") if is_pin else (cause.current, " ".join(cause.fix))
            )
            nodes_by_cause[*named, cause.kind.is_shape] += cause.nodes
        for key, nodes in nodes_by_cause.items():
            occurrence = Occurrence(job, analysis, nodes, is_only_cause=len(nodes_by_cause) == 1)
            tally[f"{analysis.ep}/{analysis.device}", *key].append(occurrence)
    causes = [
        SharedCause(
            ep,
            cause,
            fix,
            frees=None if hides_others else sum(each.is_only_cause for each in occurrences),
            models=len(occurrences),
            nodes=sum(each.nodes for each in occurrences),
            cases=tuple((each.job, each.analysis) for each in occurrences),
        )
        for (ep, cause, fix, hides_others), occurrences in tally.items()
    ]
    return sorted(causes, key=lambda each: (-(each.frees or 0), -each.models, -each.nodes, each.ep, each.cause))
