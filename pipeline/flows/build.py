"""`onnxfit build`: fit, verify, quantize if asked, compile if asked, try on the device, and save with a lock file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import CauseKind, SupportLevel
from onnxfit.stages.errors import BadInput, DoesNotFit, OnnxfitError, OutputsDiffer
from onnxfit.stages.providers.records import Installation, Target
from onnxfit.stages.quantize.records import FLOAT

from ..config import targets
from ..config.jobs import SOLE_COMPONENT, Job
from ..execution.cached import Absent
from ..execution.tasks import Pending, compute, compute_all
from ..report import gate
from ..report.usage import usage
from . import catalog
from .autoconf import Analyzer
from .bundling import bundle_of, with_other_inputs
from .components import Component, JointCheck, has_stopped
from .contexts import compile_contexts, open_context
from .describing import blocks_of, blocks_of_quantized, describe, latency_of, save_nodes
from .device import Device
from .estimating import NoEstimate, Subject, any_estimator_for, required_estimator
from .graphs import checked
from .load import Source
from .optimize import one_pass
from .reporting import outcome_of, reports_of
from .results import Inspection, Outcome
from .run import Run
from .saving import save_with_lock


async def build(run: Run, job: Job) -> Outcome:
    _validate(job)
    if not _needs_a_target(job):
        source = await run.open(job.model, job.out)
        components = await one_pass(run, job, source)
        return outcome_of(job, source, await save_with_lock(run, job, source, components))

    asked = job.config
    job = job.with_config(_with_target_named(asked, run))
    source = await with_other_inputs(run, job, await run.open(job.model, job.out))
    job = await _with_options_for_blocks(job, source)
    target = targets.only(job.config, run.executor)
    return await Build(run, job, source, target).to_its_end(targets.explain_choice(asked, target))


@dataclass(frozen=True)
class Build:
    run: Run
    job: Job
    source: Source
    target: Target

    async def to_its_end(self, notes: Sequence[str]) -> Outcome:
        bundle = await bundle_of(self.run, self.job, self.source, self.target)
        components = await bundle.fit()
        if self.job.config.quantize.is_on:
            components = await bundle.quantize(components)
        else:
            components = await bundle.for_each(self._analyze, components)
        components = await bundle.for_each(self._inspect, components)
        components = await bundle.for_each(self._estimate, components)
        components = await bundle.for_each(self._time, components)
        components = await bundle.for_each(self._apply_gate, components)

        joint, lines = JointCheck(), None
        try:
            components = await self._compile(components)
            components = await bundle.for_each(self._check_on_device, components)
            components = await bundle.for_each(_require_support, components)
            if not has_stopped(components):
                joint = await bundle.check_together(components)
            if not (has_stopped(components) or (joint.failure and not self.job.config.build.keep_failed)):
                components += bundle.on_cpu
                components = await save_with_lock(self.run, self.job, self.source, components, bundle.cache_peaks)
                lines = self._usage(components)
        except OnnxfitError as error:
            joint = replace(joint, failure=error)
        return outcome_of(self.job, self.source, components, joint, notes, lines)

    async def _analyze(self, component: Component) -> Component:
        config, variant = component.job.config, component.variant
        description = await describe(variant, variant.model)
        analyzer = Analyzer(self.run.executor, self.target, config, is_build=True)
        analyzed = await analyzer.analyze(variant, whole=variant.model)
        files = await save_nodes(self.run, component.job, analyzed.checked)
        analysis = await compute(analyzed.analysis)
        return replace(component, description=description, analysis=analysis, inspection=Inspection(tuple(files)))

    async def _inspect(self, component: Component) -> Component:
        config, inspection = component.job.config, component.inspection
        if component.quantized and self.run.saving.levels:
            judged = await checked(self.run.executor, component.model, self.target, config, component.model)
            inspection = Inspection(tuple(await save_nodes(self.run, component.job, judged)))
        if self.run.shows_blocks:
            before = await blocks_of(component.variant.original.model, config)
            if component.quantized:
                after = await blocks_of_quantized(component.model, component.variant.model, config)
            else:
                after = await blocks_of(component.model, config)
            inspection = replace(inspection, blocks_before=before, blocks=after)
        return replace(component, inspection=inspection)

    async def _estimate(self, component: Component) -> Component:
        config, fitted = component.job.config, component.variant
        estimator = await any_estimator_for(self.run.executor, self.target, config, fitted.original.model)
        if estimator is None:
            return component
        assert component.fit and component.analysis
        before = component.quantized.in_float if component.quantized else component.fit.before_speedups
        try:
            subject = Subject.of(component.model, fitted.model)
            estimate = await estimator.estimate(subject, component.analysis, before or fitted.model)
        except (NoEstimate, Absent) as why:
            if config.estimate.enabled is True:
                raise
            notes = [f"There is {why}."] if isinstance(why, NoEstimate) else []
            return replace(component, notes=(*component.notes, *notes))
        return replace(component, estimate=replace(estimate, speedups=dict(component.fit.speedups)))

    async def _time(self, component: Component) -> Component:
        """With `--time`: on the device if this machine has it, and else on the CPU."""
        config, original, model = component.job.config, component.variant.original, component.model
        latency = None
        if config.latency.enabled and (provider := self._provider_to_time(config)):
            feeds, runs = original.feeds.later, config.latency.runs
            latency = await compute(
                catalog.device_latency(model=model.later, feeds=feeds, runs=runs, provider=provider)
            )
        latency = latency or await latency_of(original, model, "all", config)
        assert component.description
        return replace(component, description=replace(component.description, latency=latency))

    def _provider_to_time(self, config: Config) -> Installation | None:
        if self.target.is_reference or not targets.can_compile(self.target, config, self.run.executor):
            return None
        return targets.installation(self.target.at_full_speed, config, self.run.executor)

    async def _apply_gate(self, component: Component) -> Component:
        if component.analysis is None or not gate.has_gate(self.job, is_build=True):
            return component
        verdict = gate.judge(self.job, self.source.name, [component.analysis], component.estimate, component.name)
        failure = None if verdict.passed else DoesNotFit("; ".join(verdict.findings))
        return replace(component, gate=verdict, failure=failure)

    async def _compile(self, components: list[Component]) -> list[Component]:
        if not self.job.config.save.context or has_stopped(components) or any(map(_first_unsupported, components)):
            return components
        return await compile_contexts(self.run, self.target, components)

    async def _check_on_device(self, component: Component) -> Component:
        """Run its context if that opens here, or else the plain model unless quantizing has done that already."""
        context = None
        if component.context:
            opened = await open_context(self.run, self.target, component)
            component = replace(component, context=opened)
            context = Pending(opened.model) if opened.opens_here else None
        if component.verification is None or (component.quantized and context is None):
            return component
        device = Device(self.run, component.job, self.target, component.variant.original)
        has_unsupported = bool(component.analysis and component.analysis.lint.errors)
        trial = await device.check(component.model, has_unsupported, context)
        return replace(component, device=trial, failure=OutputsDiffer(trial.failure) if trial.failure else None)

    def _usage(self, components: Sequence[Component]) -> str | None:
        installation = Installation(self.target, self.job.config.ep.python)
        installed = self.run.executor.versions(installation) if self.target.backend.packaging.built_into else {}
        return usage(self.target.at_full_speed, reports_of(components), installed, self.job.buckets)


def _validate(job: Job) -> None:
    """Refuse what can be refused before any long work."""
    config = job.config
    if config.save.share_weights and not (
        config.save.context and (config.decoder.cache_length or len(job.buckets) > 1)
    ):
        raise BadInput("save.share_weights is for several contexts: it needs --context, and a cache_length or buckets")
    if config.decoder.cache_dtype != "keep" and not (config.decoder.cache_length and config.quantize.is_on):
        raise BadInput("decoder.cache_dtype is for a quantized decoder: it needs decoder.cache_length and quantize")
    gate.baseline(job)


def _needs_a_target(job: Job) -> bool:
    config = job.config
    is_for_a_device = config.quantize.is_on or config.save.context or config.estimate.enabled is True
    has_components = job.component_names != (SOLE_COMPONENT,)
    return config.build.analyze or is_for_a_device or has_components or gate.has_gate(job, is_build=True)


def _with_target_named(asked: Config, run: Run) -> Config:
    """Put in the config what ep=auto chose, so that the lock has it."""
    target = targets.only(asked, run.executor)
    if not target.takes_floats and FLOAT in asked.quantize.blocks.values():
        raise BadInput(f"quantize.blocks: this chip takes no floats, so a block in {FLOAT} would run on the CPU")
    if asked.save.share_weights and target.chip and not target.chip.shares_weights:
        raise BadInput(f"save.share_weights: {target.chip.name} cannot load contexts that share a binary")
    if asked.save.context:
        if target.is_reference:
            raise BadInput("the CPU compiles no context; --context needs another provider, such as ep=qnn")
        targets.installation(target, asked, run.executor)
    if asked.estimate.enabled is True:
        required_estimator(run.executor, target, asked)
    config = targets.naming(target, asked)
    if _compiles_in_place_of_a_run(target, asked, run):
        config = replace(config, analyze=replace(config.analyze, compile=True))
    if asked.save.context:
        config = targets.at_full_speed(config)
    return targets.for_quantized(config) if config.quantize.is_on else config


def _compiles_in_place_of_a_run(target: Target, config: Config, run: Run) -> bool:
    """A virtual device cannot make the device check, but it can tell whether the result compiles."""
    wants_a_check = config.verify.enabled and config.verify.on_device is not False
    if not (wants_a_check and target.has_virtual_device and targets.can_compile(target, config, run.executor)):
        return False
    return targets.installation(target, config, run.executor).is_virtual


async def _with_options_for_blocks(job: Job, source: Source) -> Job:
    """Not for a model that has quantized weights of its own, whose scales the provider would then round."""
    settings = job.config.quantize
    if not (settings.block_size and {settings.scheme, *settings.blocks.values()} & {"w4a16", "auto"}):
        return job
    models = (catalog.load(outline=each.outline, files=each.files) for each in (source, *source.others.values()))
    summaries = await compute_all(catalog.summary(model=each.later) for each in models)
    has_its_own = any({"DequantizeLinear", "MatMulNBits"} & set(each.operators) for each in summaries)
    return job if has_its_own else job.with_config(targets.for_blocks(job.config))


async def _require_support(component: Component) -> Component:
    if cause := _first_unsupported(component):
        failure = DoesNotFit(f"UNSUPPORTED nodes remain ({cause}); --allow-unsupported-nodes writes it anyway")
        return replace(component, failure=failure)
    return component


def _first_unsupported(component: Component) -> str | None:
    """The first cause that fails the build, in words."""
    analysis = component.analysis
    if analysis is None or not analysis.lint.errors or component.job.config.build.allow_unsupported:
        return None
    cause = next(cause for cause in analysis.causes if cause.level == SupportLevel.UNSUPPORTED)
    return cause.current if cause.kind == CauseKind.ERROR else f"{cause.current}: {cause.reason.removesuffix('.')}"
