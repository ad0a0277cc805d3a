"""The report of a job that makes models, assembled from the results of its steps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from onnxfit.stages.analyze.records import Score
from onnxfit.stages.errors import OnnxfitError

from ..config.jobs import DECODE, ENCODER, PREFILL, Job
from ..report.records import ComponentReport, Context, Decoder, Report
from .components import Component, JointCheck
from .load import Source
from .results import Outcome

NO_JOINT_CHECK = JointCheck()


def outcome_of(
    job: Job,
    source: Source,
    components: Sequence[Component],
    joint: JointCheck = NO_JOINT_CHECK,
    notes: Sequence[str] = (),
    usage: str | None = None,
) -> Outcome:
    """The report's own fields are about the component that failed, or else the worst one."""
    reports = reports_of(components)
    shown = max(components, key=_badness)
    report = Report(
        model=source.name,
        overrides=job.point.overrides,
        name=job.name,
        **vars(_with_the_text(reports[shown.name], joint)),
        files=[*dict.fromkeys(file for each in components for file in _files_of(each))],
        notes=[*dict.fromkeys([*notes, *(note for each in components for note in _notes_of(each))])],
        decoder=_decoder(joint.decoder, reports, shown.name) if joint.decoder else None,
        usage=usage,
        components={each.name: each.saved.path for each in components if each.saved.path},
        by_component=reports if len(components) > 1 else {},
    )
    return Outcome(report, _failure_of(shown, is_one_of_several=len(components) > 1) or joint.failure)


def _with_the_text(report: ComponentReport, joint: JointCheck) -> ComponentReport:
    """The verdict on an encoder and its decoder is that on their text."""
    generation, verification = joint.decoder and joint.decoder.generation, report.verification
    if not (verification and generation and generation.metric and generation.metric.kind == "words"):
        return report
    verification = replace(verification, metrics=(generation.metric, *verification.metrics))
    if generation.reason:
        verification = replace(verification, passed=False, reason=generation.reason)
    return replace(report, verification=verification)


def reports_of(components: Sequence[Component]) -> dict[str, ComponentReport]:
    return {each.name: _report_of(each) for each in components}


def _report_of(component: Component) -> ComponentReport:
    fit, description = component.fit, component.description
    verification = component.verification
    if verification and component.device:
        verification = component.device.added_to(verification)
    return ComponentReport(
        analysis=[component.analysis] if component.analysis else [],
        output=replace(description.output, path=component.saved.path) if description else None,
        verification=verification,
        before=fit.before if fit else None,
        rounds=fit.rounds if fit else [],
        pipes=description.pipes if description else [],
        latency=description.latency if description else None,
        partition=component.inspection.blocks,
        partition_before=component.inspection.blocks_before,
        quantization=component.quantized.summary if component.quantized else None,
        context=_context_of(component),
        gate=component.gate,
        estimate=component.estimate,
    )


def _context_of(component: Component) -> Context | None:
    if component.context is None or component.context.summary is None:
        return None
    summary = replace(component.context.summary, path=component.saved.context_path)
    was_run = component.context.opens_here and component.device and component.device.check
    return replace(summary, unchecked=None) if was_run else summary


def _badness(component: Component) -> tuple[bool, bool, Score, float]:
    check = component.device.check if component.device else None
    snr_db = (check.snr_db if check else None) or 0
    score = component.analysis.score if component.analysis else Score()
    return component.failure is not None, component.fit is not None, score, -snr_db


def _files_of(component: Component) -> list[str]:
    return [*component.inspection.files, *(component.device.files if component.device else ()), *component.saved.files]


def _notes_of(component: Component) -> Iterator[str]:
    yield from component.variant.original.notes
    if fit := component.fit:
        yield from (f"Dropped {capability}: {why}" for capability, why in fit.dropped.items())
        if fit.is_worse_than_before:
            yield "More nodes fall back than before, because of what was turned on by name."
    yield from component.notes
    if component.description:
        yield from component.description.notes
    if component.device:
        yield from component.device.notes


def _decoder(decoder: Decoder, reports: Mapping[str, ComponentReport], shown: str) -> Decoder:
    paths = {name: each.output.path for name, each in reports.items() if each.output}
    steps = tuple(replace(step, context=reports[step.name].context) for step in decoder.steps)
    return replace(
        decoder, prefill=paths[PREFILL], decode=paths[DECODE], encoder=paths.get(ENCODER), shown=shown, steps=steps
    )


def _failure_of(component: Component, is_one_of_several: bool) -> OnnxfitError | None:
    if component.failure is None or not is_one_of_several:
        return component.failure
    named = type(component.failure)(f"the {component.name} model: {component.failure}")
    named.__cause__ = component.failure
    return named
