"""A sweep or a zoo: the rows of its tables, and what is plotted."""

from collections.abc import Sequence

from onnxfit.stages.analyze.records import worst

from ...config.jobs import Job
from .. import batches
from ..records import Report
from .plot import NOISE, Sample

Ranked = tuple[batches.Row, Job, Report]


def ranking(entries: Sequence[batches.Entry]) -> list[Ranked]:
    return [(row, *entry) for row, entry in zip(batches.ranked(entries), batches.by_merit(entries), strict=True)]


def failures(entries: Sequence[batches.Entry]) -> dict[str, list[str]]:
    """The jobs by their error, since a missing provider fails all of its jobs alike."""
    jobs: dict[str, list[str]] = {}
    for job, report in entries:
        if report.error:
            jobs.setdefault(report.error, []).append(" ".join([job.name, *job.point.swept]))
    return jobs


def samples(entries: Sequence[batches.Entry], ranked: Sequence[Ranked]) -> list[Sample]:
    if ranked:
        return [
            Sample(
                job.name if job.among_others else f"#{row.rank}",
                f"#{row.rank} {job.name} {row.overrides}".strip(),
                worst(each.level for each in report.analysis) if report.analysis else None,
                {
                    "fallback nodes": row.fallback_nodes,
                    "partitions": row.partitions,
                    "estimated time, ms": row.estimated_ms,
                    "latency, ms": row.latency_ms,
                    "nodes": row.nodes,
                    "largest difference": row.max_abs_diff,
                    "size, MB": row.bytes and row.bytes / 1e6,
                    NOISE: None if row.quantized_snr_db is None else -row.quantized_snr_db,
                },
            )
            for row, job, report in ranked
            if not row.error or report.quantization
        ]
    providers, lines = batches.matrix(entries, lambda job: job.name)
    return [
        Sample(
            name if len(providers) == 1 else provider if len(lines) == 1 else f"{name} {provider}",
            f"{name} on {provider}",
            analysis.level,
            {"fallback nodes": analysis.fallback, "partitions": analysis.partitions},
        )
        for name, line in lines.items()
        for provider, analysis in line.cells.items()
    ]
