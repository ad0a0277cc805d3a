"""The report of a single job, whichever command it ran."""

from dataclasses import replace

from rich.filesize import decimal

from onnxfit.stages.analyze.records import Analysis, SupportLevel, worst
from onnxfit.stages.partition.records import Block
from onnxfit.stages.verify.records import Latency

from ...config.jobs import Job
from ..records import Blocks, Level, Report
from . import analysis as analyses
from . import checks, quantization, shipping, timing
from .text import Cell, Piece, Printer, count, table


def verdict(say: Printer, job: Job, report: Report) -> None:
    """One line for each provider, or else one line."""
    name = " ".join([job.model, *job.point.swept])
    for analysis in report.analysis:
        device = report.verification and report.verification.device
        label = ("Wrong on the device", "bold red") if device and not device.passed else None
        if report.quantization and report.verification and (label or not report.verification.passed):
            label = "Not accurate enough", "bold red"
        if report.decoder and report.decoder.generation and report.decoder.generation.reason:
            label = "Generates other tokens", "bold red"
        more = f"; {checks.brief(report.verification)}" if report.output else ""
        if report.estimate and report.estimate.chip == analysis.chip:
            more += f"; {timing.brief(report.estimate)}"
        analyses.headline(say, name, analysis, label, more)
    if report.gate and not report.error:
        for finding in report.gate.findings:
            say(("The gate fails: ", "bold red"), finding, indent=2)
        if report.gate.passed and not all(each.lint.passed for each in report.analysis):
            say(("The gate allows that.", "green"), indent=2)
    if report.verification and not report.output and not report.analysis:
        for line in checks.lines(report.verification).values():
            say(line)
    if report.analysis or report.error or (report.verification and not report.output):
        return None
    heading, is_bad = "Done", report.exit_code > 0
    if report.output:
        figures = f"{report.output.original_nodes:,} → {count(report.output.nodes, 'node')}"
    elif report.partition:
        heading, faults = "Invalid", report.partition.faults
        figures = count(len(faults), "fault") if faults else count(len(report.partition.blocks), "block")
    elif report.levels:
        heading, figures = "Outputs differ", " → ".join(str(level.nodes) for level in report.levels) + " nodes"
    else:
        return None
    return say((heading, "bold red") if is_bad else ("Done", "bold green"), f"  {name}: {figures}")


def details(say: Printer, job: Job, report: Report, command: str, verbose: bool) -> None:
    if report.decoder:
        shipping.decoder(say, report.decoder)
    if not report.by_component:
        _details(say, job, report, command, verbose)
    for name, component in report.by_component.items():
        if component.rounds or component.output:
            say()
            say((f"The {name} model", "bold underline"))
            _details(say, job, replace(report, **vars(component)), command, verbose)


def _details(say: Printer, job: Job, report: Report, command: str, verbose: bool) -> None:
    if report.rounds:
        _rounds(say, report)
    elif len(report.analysis) == 1 and command == "analyze":
        analyses.details(say, job, report.analysis[0], verbose)
    elif verbose:
        for analysis in report.analysis:
            say()
            analyses.headline(say, job.model, analysis)
            analyses.details(say, job, analysis, verbose)
    if report.output:
        _output(say, report, verbose)
    if report.estimate:
        _estimate(say, report, verbose)
    if report.quantization:
        quantization.blocks(say, report.quantization, report.estimate)
    if report.rounds and report.analysis and report.analysis[0].causes:
        say()
        say(("What remains", "bold"))
        analyses.causes(say, report.analysis[0].causes, verbose)
        analyses.remarks(
            say, [each for each in report.analysis[0].information if each.validator == "declined"], verbose
        )
        analyses.next_step(say, job, report.analysis[0], was_built=True)
    if report.verification and (verbose or command == "verify"):
        checks.outputs(say, report.verification)
    if report.levels:
        _levels(say, report.levels)
    if command == "partition" and report.partition:
        _blocks(say, report, report.partition)


def _rounds(say: Printer, report: Report) -> None:
    say()
    if report.before:
        say(("before   ", "dim"), analyses.outcome(report.before))
    for number, each in enumerate(report.rounds):
        on = each.enabled if len(each.enabled) < 9 else [f"{len(each.enabled)} capabilities"]
        say((f"round {number}  ", "dim"), "turned on ", (", ".join(on) or "nothing", "cyan"))
        say(analyses.outcome(each), indent=9)
        for cause in [cause for cause in each.causes if cause.level.severity][:3]:
            say((f"{cause.nodes} × {cause.current}", "dim"), indent=11)


def _output(say: Printer, report: Report, verbose: bool) -> None:
    output = report.output
    assert output
    say()
    for pipe in report.pipes:
        changed = ", ".join(f"{name} × {number}" for name, number in pipe.changes.items())
        say((f"{pipe.pipe:<10} ", "dim"), changed or "no change")
        for decline in pipe.declined if verbose else ():
            say((str(decline), "dim"), indent=11)
    kind = ("portable", "") if output.portable else (f"not portable: {output.why_not_portable}", "yellow")
    if output.portable and report.context:
        kind = "portable, unlike its context", ""
    say(
        ("model      ", "dim"),
        f"{output.original_nodes:,} → {count(output.nodes, 'node')}, {decimal(output.bytes)}, ",
        kind,
    )
    for label, text in quantization.lines(report.quantization, output.bytes).items() if report.quantization else ():
        say((f"{label:<11}", "dim"), text)
    for label, line in checks.lines(report.verification).items() if report.verification else ():
        say((f"{label:<11}", "dim"), line)
    if report.context:
        say(("context    ", "dim"), shipping.context(report.context))
    if report.latency:
        say(("latency    ", "dim"), _latency(report.latency), f" on {report.latency.on}")


def _estimate(say: Printer, report: Report, verbose: bool) -> None:
    assert report.estimate
    if not report.output:
        say()
    for label, line in timing.lines(report).items():
        say((f"{label:<11}", "dim"), line)
    if verbose and report.estimate.blocks and not report.quantization:
        rows = [
            [each.name, timing.milliseconds(each.ms), decimal(each.bytes_spilled)] for each in report.estimate.blocks
        ]
        say()
        say.show(table(["block", "estimated time", "spilled"], rows))


def _levels(say: Printer, levels: list[Level]) -> None:
    def operators(counts: dict[str, int]) -> str:
        return ", ".join(f"{number} {op_type}" for op_type, number in counts.items())

    def difference(level: Level) -> Piece | None:
        return None if level.max_abs_diff is None else (f"{level.max_abs_diff:.2g}", "" if level.passed else "bold red")

    is_timed = any(level.latency for level in levels)
    rows = [
        [
            *(level.level, level.nodes, operators(level.appeared), operators(level.vanished), difference(level)),
            "yes" if level.portable else "no",
            *([_latency(level.latency) if level.latency else None] if is_timed else []),
        ]
        for level in levels
    ]
    say()
    headers = ["level", "nodes", "appeared", "vanished", "difference", "portable"]
    say.show(table([*headers, "latency"] if is_timed else headers, rows))
    for level in levels:
        if level.why_not_portable:
            say((f"{level.level} is not portable: {level.why_not_portable}.", "yellow"))
        if level.passed is False:
            say((f"At {level.level}, ONNX Runtime changes this model's outputs.", "bold red"))


def _blocks(say: Printer, report: Report, partition: Blocks) -> None:
    def support(block: Block, analysis: Analysis) -> Piece:
        levels = [level for at in block.nodes if (level := analysis.nodes[at].level) != SupportLevel.SUPPORTED]
        label, style = analyses.label_of(analysis, worst(levels))
        return label + (f" ({len(levels)})" if levels else ""), style

    providers = [f"{each.ep}/{each.device}" for each in report.analysis]
    rows: list[list[Cell]] = [
        [b.name, b.kind, len(b.nodes), [*b.start_nodes], [*b.end_nodes], *(support(b, a) for a in report.analysis)]
        for b in partition.blocks
    ]
    for fault in partition.faults:
        say((fault, "red"), indent=2)
    if rows:
        say()
        say.show(table(["block", "type", "nodes", "starts at", "ends at", *providers], rows))
    if partition.quantized:
        say("The model is quantized.")


def _latency(latency: Latency) -> str:
    return f"{latency.median_ms:.3g} ms ({latency.min_ms:.3g}–{latency.max_ms:.3g} in {count(latency.runs, 'run')})"
