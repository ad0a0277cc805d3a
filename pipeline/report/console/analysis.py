"""One analysis."""

from collections import Counter
from collections.abc import Sequence

from onnxfit.stages.analyze.records import Analysis, Cause, CauseKind, Information, SupportLevel

from ...config.jobs import Job
from ..records import Round
from . import commands
from .text import Piece, Printer, command, count, table

LABELS = {
    SupportLevel.SUPPORTED: ("Fully Supported", "bold green"),
    SupportLevel.PARTIAL: ("Partial Support", "bold yellow"),
    SupportLevel.UNSUPPORTED: ("Not Supported", "bold red"),
    SupportLevel.UNKNOWN: ("Unknown Support", "bold magenta"),
}
LISTED = "Listed, not measured"
SOURCES = {
    "measured": "rules measured with {}",
    "sampled": "the usual chip's rules, and a sample of probes of this one with {}",
    "documented": "the vendor's table, not measured: {}",
    "probe": "probes of the provider",
    "compiled": "the provider's own compiler, on the whole model",
}
WRONG = {CauseKind.HALF_PRECISION: "wrong in half precision", CauseKind.WRONG_RESULT: "with wrong results"}
SHOWN = 6
"""Causes and remarks, without -v."""


def label_of(analysis: Analysis, level: SupportLevel | None = None) -> tuple[str, str]:
    """The words and the style for its level, or for that of a part of it. A vendor's table is often wrong."""
    level = level or analysis.level
    words, style = LABELS[level]
    if analysis.measured:
        return words, style
    return (LISTED, "bold cyan") if level == SupportLevel.SUPPORTED else (f"{words}, not measured", style)


def outcome(analysis: Analysis | Round) -> str:
    lint = analysis.lint
    wrong = {
        words: sum(cause.nodes for cause in analysis.causes if cause.kind == kind and cause.level.severity)
        for kind, words in WRONG.items()
    }
    counts = {
        "cannot run": max(lint.errors - sum(wrong.values()), 0),
        "on the CPU": lint.warnings,
        "unknown": lint.unknown,
    }
    placed, broken = ([f"{count(n, 'node')} {what}" for what, n in each.items() if n] for each in (counts, wrong))
    return ", ".join([count(analysis.partitions, "partition"), *(placed or ["no fallback"]), *broken])


def headline(say: Printer, name: str, analysis: Analysis, label: Piece | None = None, more: str = "") -> None:
    say(
        label or label_of(analysis),
        f"  {name} on {analysis.ep}/{analysis.device}{f' ({analysis.chip})' if analysis.chip else ''}: ",
        (outcome(analysis), "bold"),
        more,
    )


def details(say: Printer, job: Job, analysis: Analysis, verbose: bool) -> None:
    kinds = Counter(pattern.kind for pattern in analysis.patterns)
    patterns = f"; {', '.join(f'{number} {kind}' for kind, number in kinds.most_common())}" if kinds else ""
    say((f"{count(len(analysis.nodes), 'node')}{patterns}", "dim"))
    say((f"By {SOURCES[analysis.source].format(analysis.basis)}", "dim"))
    for note in analysis.notes:
        say((note, "yellow"))
    causes(say, analysis.causes, verbose)
    if analysis.source == "compiled":
        disagreements(say, analysis, verbose)
    remarks(say, analysis.information, verbose)
    if verbose and not analysis.lint.passed:
        offenders = [node for node in analysis.nodes if node.level != SupportLevel.SUPPORTED]
        rows = [[node.name, node.op_type, str(node.level), node.source, node.module or ""] for node in offenders]
        say()
        say.show(table(["node", "operator", "level", "source", "module"], rows))
    next_step(say, job, analysis)


def remarks(say: Printer, information: Sequence[Information], verbose: bool) -> None:
    brief = [each for each in information if each.validator not in ("recommendation", "dynamic_input", "declined")][
        :SHOWN
    ]
    for place, remark in enumerate(information if verbose else brief):
        if not place:
            say()
        say((f"{remark.validator}: ", "cyan"), remark.message)


def causes(say: Printer, all_causes: Sequence[Cause], verbose: bool) -> None:
    for number, cause in enumerate(all_causes if verbose else all_causes[:SHOWN], 1):
        cost = f", costs {count(cause.partitions, 'partition')}" if cause.partitions else ""
        say()
        title = (
            (cause.current, LABELS[cause.level][1]) if cause.level.severity else (f"Warning: {cause.current}", "yellow")
        )
        say(f"{number}. ", title, f"  {count(cause.nodes, 'node')}{cost}")
        more = ", …" if cause.nodes > len(cause.examples) == 3 else ""
        lines: dict[str, Piece] = {
            "why": cause.reason,
            "at": ", ".join(cause.examples) + more,
            "how" if any(word.startswith("--enable") for word in cause.fix) else "needs": cause.target,
            "fix": command(*cause.fix),
        }
        for label, line in lines.items():
            if line:
                say((f"{label:<6}", "dim"), line, indent=3)
    if len(all_causes) > SHOWN and not verbose:
        say()
        say((f"-v shows {count(len(all_causes) - SHOWN, 'more cause')}.", "dim"))


def disagreements(say: Printer, analysis: Analysis, verbose: bool) -> None:
    say()
    say(f"The rules disagreed with the compiler on {count(len(analysis.disagreements), 'node')}.")
    if shown := analysis.disagreements if verbose else analysis.disagreements[:SHOWN]:
        rows = [[each.name, each.op_type, str(each.rules), str(each.compiler)] for each in shown]
        say.show(table(["node", "operator", "rules", "compiler"], rows))


def next_step(say: Printer, job: Job, analysis: Analysis, was_built: bool = False) -> None:
    fixes = commands.fixes(analysis)
    if fixing := commands.fixing(job, analysis, fixes, was_built):
        say()
        say("To fix it", ", with your own sizes" if any("shape" in word and "=" in word for word in fixes) else "", ":")
        say((fixing, "bold"), indent=2)
    was_probed = job.config.analyze.run_unknown_op or any(node.source == "probe" for node in analysis.nodes)
    if analysis.lint.unknown and not was_probed:
        say()
        say("To ask the provider, where it is installed, about what the rules do not know:")
        verb = "build" if was_built else "analyze"
        say((commands.whole(verb, job, analysis, ["--run-unknown-op"]), "bold"), indent=2)
