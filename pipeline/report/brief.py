"""A job in a few lines: for a repr, a notebook and CI systems."""

from html import escape

from onnxfit.stages.errors import printable

from .console import checks, timing
from .console.analysis import label_of, outcome
from .console.text import count
from .records import Report

CAUSES = 3


def verdicts(report: Report) -> list[str]:
    """One for each provider, or else one."""
    more = f"; {checks.brief(report.verification)}" if report.output or report.verification else ""
    times = {report.estimate.chip: f"; {timing.brief(report.estimate)}"} if report.estimate else {}
    lines = [
        f"{label_of(a)[0]} on {a.ep}/{a.device}: {outcome(a)}{more}{times.get(a.chip or '', '')}"
        for a in report.analysis
    ]
    return lines or [("Failed" if report.exit_code else "Done") + more]


def details(report: Report) -> list[str]:
    said = [report.error] if report.error else [*report.gate.findings] if report.gate else []
    causes = [cause for analysis in report.analysis for cause in analysis.causes if cause.level.severity]
    for cause in causes[:CAUSES]:
        fix = f"; fix: {' '.join(cause.fix)}" if cause.fix else ""
        said.append(f"{cause.current}: {count(cause.nodes, 'node')}{fix}")
    if len(causes) > CAUSES:
        said.append(count(len(causes) - CAUSES, "more cause"))
    return said + ([f"Wrote {', '.join(report.files[:CAUSES])}"] if report.files else [])


def text(report: Report) -> str:
    return "\n  ".join(map(printable, [f"<{report.model}", *verdicts(report), *details(report)])) + ">"


def html(report: Report) -> str:
    def safe(line: str) -> str:
        return escape(printable(line))

    heads = "".join(f"<br><b>{safe(line)}</b>" for line in verdicts(report))
    items = "".join(f"<li>{safe(line)}</li>" for line in details(report))
    return f"<div><code>{safe(report.model)}</code>{heads}<ul>{items}</ul></div>"
