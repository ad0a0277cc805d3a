"""A sweep or a zoo: the rows of its tables, and what is plotted."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnxfit.stages.analyze.records import Analysis, SupportLevel, worst
from onnxfit.stages.metrics.records import SCALES

from ...config.jobs import Job
from .. import batches
from ..console.checks import deciding, figure_name
from ..records import Report
from .plot import Plot, Sample, drawn

Ranked = tuple[batches.Row, Job, Report]
FIGURES = {
    "estimated time, ms": "estimated_ms",
    "latency, ms": "latency_ms",
    "nodes": "nodes",
    "partitions": "partitions",
    "fallback nodes": "fallback_nodes",
    "largest difference": "max_abs_diff",
}
"""The field of a row that each axis shows."""


def ranking(entries: Sequence[batches.Entry]) -> list[Ranked]:
    return [(row, *entry) for row, entry in zip(batches.ranked(entries), batches.by_merit(entries), strict=True)]


def failures(entries: Sequence[batches.Entry]) -> dict[str, list[str]]:
    """The jobs by their error, since a missing provider fails all of its jobs alike."""
    jobs: dict[str, list[str]] = {}
    for job, report in entries:
        if report.error:
            jobs.setdefault(report.error, []).append(" ".join([job.name, *job.point.swept]))
    return jobs


def case_name(job: Job, analysis: Analysis) -> str:
    """What a link calls one cell. It holds when models are added to the zoo."""
    return " ".join([job.name, *job.point.swept, "on", f"{analysis.ep}/{analysis.device}"])


@dataclass(frozen=True)
class TaskColumn:
    """The task's figure of each point of a sweep, as the table and the plot both give it."""

    name: str
    limit: float
    values: dict[int, float]
    """By the job's place."""


def task_column(entries: Sequence[batches.Entry]) -> TaskColumn | None:
    """On the CPU, where every point has run. A point that matches the original has no error."""
    verified = {job.place: report.verification for job, report in entries if report.verification}
    metrics = {place: metric for place, each in verified.items() if (metric := deciding(each.metrics))}
    if not metrics:
        return None
    exact = {place: 0.0 for place, each in verified.items() if each.passed and place not in metrics}
    first = next(iter(metrics.values()))
    is_an_error = SCALES[first.kind].grows in ("with energy", "with amplitude")
    if is_an_error and all((each.kind, each.limit) == (first.kind, first.limit) for each in metrics.values()):
        values = {place: each.value for place, each in metrics.items() if each.value is not None}
        return TaskColumn(figure_name(first), first.limit, values | exact)
    return TaskColumn(
        "error, % of the limit", 100, {place: 100 * each.noise for place, each in metrics.items()} | exact
    )


def trade_off(ranked: Sequence[Ranked], task: TaskColumn | None) -> Plot | None:
    """The task's figure against the time, or else the first two figures that tell the points apart."""
    rows = [(row, job, report) for row, job, report in ranked if not row.error or report.quantization]
    figures = {name: [getattr(row, field) for row, _, _ in rows] for name, field in FIGURES.items()}
    figures["size, MB"] = [row.bytes and row.bytes / 1e6 for row, _, _ in rows]

    def first_telling(*names: str) -> str:
        return max(names, key=lambda name: min(2, len(set(figures[name]) - {None})))

    if task:
        figures[task.name] = [task.values.get(job.place) for _, job, _ in rows]
        across, upward = first_telling("estimated time, ms", "latency, ms", "size, MB"), task.name
    else:
        across = first_telling("estimated time, ms", "latency, ms", "nodes", "partitions")
        upward = first_telling("fallback nodes", "largest difference", "size, MB")
    samples = [
        Sample(
            label=row.overrides.replace("optim.", "") or job.name,
            level=SupportLevel.UNSUPPORTED if row.error else worst(each.level for each in report.analysis),
            x=x,
            y=y,
        )
        for (row, job, report), x, y in zip(rows, figures[across], figures[upward], strict=True)
        if x is not None and y is not None
    ]
    return drawn(samples, across, upward, limit=task.limit if task else None, with_front=True)
