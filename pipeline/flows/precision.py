"""Quantizing the fitted components of a build, with the scheme that the user named or those that the search finds."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput, OutputsDiffer
from onnxfit.stages.metrics.records import noise_of
from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Target
from onnxfit.stages.quantize.records import FLOAT, NO_SOLVING
from onnxfit.stages.samples.records import Ranges

from ..config.lock import LockedQuantization, LockedSolving
from ..execution.cached import Absent
from ..execution.tasks import Pending, compute, compute_all, start_ahead
from ..report.records import BlockPrecision, Quantization
from . import catalog
from .blocks import Schemes, Sensitivities, calibrated, quantizer_for
from .components import Component, attempt, has_stopped
from .costs import Bytes, cost_for
from .describing import describe
from .estimating import estimator_for
from .graphs import Variant, ranges_of
from .judging import compared
from .results import DeviceTrial, QuantizedModel
from .run import Run
from .search import USUAL, Choice, Search
from .trials import Trial, Trials
from .tuning import Tuner

FAULTY_DB = 10
"""A device that is so far below the CPU does not merely round otherwise."""
NAMED_BLOCKS = 3
SAMPLES_TO_DESCRIBE = 2
WIDER_SCHEMES = {"auto": (), "w8a16": ("auto",)}


async def quantize_all(
    run: Run, target: Target, components: Sequence[Component], strictness: float = 1
) -> list[Component]:
    """Components with the same weights should round alike. So they pool their ranges, and follow one's plan."""
    results = list(components)
    for place, component in enumerate(components):
        if not has_stopped(results):
            siblings = [each for each in results if each.family == component.family and each.name != component.name]
            results[place] = await attempt(
                partial(_calibrate_and_quantize, run, target, siblings, strictness), component
            )
    return results


async def quantize_like(run: Run, target: Target, leader: Component | None, component: Component) -> Component:
    """The same model as a `leader` at another size takes its calibration too, unless it has other tensors."""
    model = component.variant.model
    if leader and leader.quantized:
        is_alike = catalog.is_alike(structure=model.later.structure, sibling=leader.variant.model.later.structure)
        if await compute(is_alike):
            calibration = leader.quantized.locked.calibration
            quantizer = await quantizer_for(model, Pending(calibration), component.job.config)
            trials = Trials(
                run, component.job, target, component.variant, await quantizer.with_calibration(calibration)
            )
            return await _quantize(trials, [leader], component)
    return await _calibrate_and_quantize(run, target, [leader] if leader else [], 1, component)


async def start_quantizing(target: Target, config: Config, fitted: Variant) -> None:
    """Begin the first stages of a model that has no siblings. They are all Python, and so leave a core idle."""
    quantizer = await quantizer_for(fitted.model, calibrated(fitted, ranges_of(fitted), target, config), config)
    _, annotations = quantizer.annotating(quantizer.uniform(_narrowest_scheme(config)))
    await start_ahead(annotations)


def _narrowest_scheme(config: Config) -> str:
    return "w8a8" if config.quantize.scheme == "auto" else config.quantize.scheme


async def _calibrate_and_quantize(
    run: Run, target: Target, siblings: Sequence[Component], strictness: float, component: Component
) -> Component:
    config, fitted = component.job.config, component.variant
    calibration = calibrated(fitted, _pooled_ranges(component, siblings), target, config)
    quantizer = await quantizer_for(fitted.model, calibration, config)
    return await _quantize(Trials(run, component.job, target, fitted, quantizer, strictness), siblings, component)


async def _quantize(trials: Trials, siblings: Sequence[Component], component: Component) -> Component:
    config, fitted, target = trials.config, trials.fitted, trials.target
    trials, schemes, search = await _choose(trials, siblings)
    quantizer = trials.quantizer
    model = await quantizer.model_with(schemes)
    if FLOAT not in schemes.values():
        await _require_a_quantized_weight(model, target)
    if search:
        trial, sensitivities = await trials.evaluate(schemes), await search.sensitivities_for(schemes)
    else:
        trial, sensitivities = await _evaluate_with_sensitivities(trials, schemes)
    summary = await _summarize(trials, schemes, trial, sensitivities)
    solving = quantizer.solving if summary.solved_layers else NO_SOLVING
    locked = LockedQuantization(dict(schemes), await compute(quantizer.calibration), LockedSolving.of(solving))
    component = replace(
        component,
        quantized=QuantizedModel(model, locked, summary, quantizer.in_float, solving),
        description=await describe(fitted, model),
        analysis=trial.analysis,
    )
    if not config.verify.enabled:
        return replace(component, verification=None)
    device, failure = await _judge(trials, model, trial, summary)
    component = replace(component, verification=trial.verification, device=device)
    return replace(component, failure=OutputsDiffer(failure)) if failure else component


def _pooled_ranges(component: Component, siblings: Sequence[Component]) -> Pending[Ranges]:
    """A decode step shows only one token, so it also takes the ranges of the prefill model, and the reverse."""
    ranges = ranges_of(component.variant)
    for sibling in siblings:
        ranges = catalog.pooled(
            structure=component.variant.model.later.structure,
            ours=ranges.later,
            sibling=sibling.variant.model.later.structure,
            theirs=ranges_of(sibling.variant).later,
        )
    return ranges


async def _choose(trials: Trials, siblings: Sequence[Component]) -> tuple[Trials, Schemes, Search | None]:
    """The trials with a tuned quantizer, the plan, and the search that found that, if one did."""
    settings, quantizer = trials.config.quantize, trials.quantizer
    is_auto = settings.scheme == "auto"
    await _require_a_quantizable_node(trials, _narrowest_scheme(trials.config))
    first = next((each.quantized for each in siblings if each.quantized), None)
    if is_auto and not first:
        search, schemes = await _searched(trials, is_alone=not siblings)
        return search.trials, schemes, search

    chosen = {**(first.locked.plan if first else {}), **settings.blocks}
    usual = quantizer.uniform("w8a16" if is_auto else settings.scheme)
    schemes = {block: chosen.get(block, scheme) for block, scheme in usual.items()}
    tuner = Tuner(trials, is_alone=not siblings)
    if first is None:
        quantizer = await tuner.for_plan(schemes)
    elif first.solving.bits:
        quantizer = await tuner.with_feedback(quantizer, first.solving.bits, first.solving)
    return replace(trials, quantizer=quantizer), schemes, None


async def _searched(trials: Trials, is_alone: bool) -> Choice:
    estimator = await estimator_for(trials.run.executor, trials.target, trials.config, trials.fitted.original.model)
    never_float = await trials.blocks_wrong_in_float(USUAL)
    try:
        cost = await cost_for(trials.config, estimator, trials.quantizer.in_float)
        search = await Search(trials, cost, never_float).prepared(is_alone)
        return await search.best()
    except Absent:
        search = await Search(trials, Bytes(), never_float).prepared(is_alone)
        return await search.best()


async def _evaluate_with_sensitivities(trials: Trials, schemes: Schemes) -> tuple[Trial, Sensitivities]:
    """To blame a block takes all the samples that failed the model. To describe one that passed, a few will do."""
    if not trials.config.verify.enabled:
        return await trials.evaluate(schemes), {}

    async def measured(noise: float) -> Sensitivities:
        most_samples = SAMPLES_TO_DESCRIBE if noise <= 1 else None
        sensitivities = await trials.quantizer.sensitivities(schemes, trials.judge, most_samples)
        await compute_all(sensitivities.values())
        return sensitivities

    judged = await trials.checked(schemes)
    await start_ahead(judged.findings, judged.information())
    await measured(noise_of((await trials.on_cpu(schemes)).metrics))
    trial = await trials.evaluate(schemes)
    return trial, await measured(trial.noise)


async def _require_a_quantizable_node(trials: Trials, scheme: str) -> None:
    annotated = await trials.quantizer.annotated(trials.quantizer.uniform(scheme))
    if not any(block.groups for block in annotated.blocks.values()):
        raise BadInput(f"it has no float node that {trials.target} is known to take in {scheme}")


async def _require_a_quantized_weight(model: Pending[Model], target: Target) -> None:
    weights = await compute(catalog.inventory(structure=model.later.structure))
    if weights and not any("int" in dtype for dtype in weights):
        where = f"in the body of a Loop, Scan or If, or in a node that {target} is not known to take quantized"
        raise BadInput(f"none of its weights can be quantized: each is {where}")


async def _summarize(trials: Trials, schemes: Schemes, trial: Trial, sensitivities: Sensitivities) -> Quantization:
    original = trials.fitted.original
    assert original.calibration
    annotations = (await trials.quantizer.annotated(schemes)).blocks.values()
    alone = dict(zip(sensitivities, await compute_all(sensitivities.values()), strict=True))
    threshold = trials.judge.threshold
    blocks = [
        BlockPrecision(block, scheme, alone[block].snr_db, noise_of(threshold.judge(alone[block].measurements)))
        if block in alone
        else BlockPrecision(block, scheme)
        for block, scheme in schemes.items()
    ]
    model, calibration = await trials.quantizer.model_with(schemes), await compute(trials.quantizer.calibration)
    classes = [each for each in trial.verification.metrics if each.kind == "classes"]
    return Quantization(
        scheme=trials.config.quantize.scheme,
        snr_db=(trial.device.check or trial.verification).snr_db,
        blocks=tuple(blocks),
        blocks_measured_on=max((each.samples for block in alone.values() for each in block.measurements), default=0),
        float_bytes=(await compute(catalog.summary(model=original.model.later))).bytes,
        calibrated_on=len((await compute(original.calibration)).samples),
        held_back=len((await compute(original.feeds)).samples),
        top1_agreement=classes[0].details.get("same decision") if classes else await _top1_agreement(trials, schemes),
        left_float=_total(each.left_float for each in annotations),
        widened=_total(each.widened for each in annotations),
        provider_options=trials.target.required_options,
        weight_bytes=await compute(catalog.inventory(structure=model.later.structure)),
        solved_layers=sum(each.solved_layers for each in annotations),
        equalized_spans=len(calibration.equalizing_exponents),
        wide_tensors=calibration.wide,
    )


async def _top1_agreement(trials: Trials, schemes: Schemes) -> float | None:
    """Of a classifier that the settings have judged in another way."""
    config = trials.config
    if config.verify.metric == "auto":
        return None
    automatic = replace(config, verify=replace(config.verify, metric="auto"))
    model = await trials.quantizer.model_with(schemes)
    verification = await compute(compared(trials.fitted.original, model, automatic, trials.cpu_level, True))
    return next((each.details.get("same decision") for each in verification.metrics if each.kind == "classes"), None)


def _total(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, counts), Counter[str]()))


async def _judge(
    trials: Trials, model: Pending[Model], trial: Trial, summary: Quantization
) -> tuple[DeviceTrial, str | None]:
    """Returns the device's trial, with the wrong node if there is one, and why the model is not good enough."""
    on_cpu, device = trial.verification, trial.device
    check = device.check
    advice = _advice(summary, trials.target)
    if check is None:
        return device, device.failure if on_cpu.passed else f"the quantized model's {on_cpu.reason}; {advice}"
    if check.passed:
        return device, None
    if check.snr_db is None or on_cpu.snr_db is None or check.snr_db < on_cpu.snr_db - FAULTY_DB:
        device = await trials.device.blame(model, device)
        return device, f"{device.failure}; {advice}"
    return device, f"on {check.place}, the quantized model's {check.reason}; {advice}"


def _advice(summary: Quantization, target: Target) -> str:
    worst = sorted((each for each in summary.blocks if each.noise), key=lambda each: -(each.noise or 0))[:NAMED_BLOCKS]
    if not worst:
        return "no block is quantized, so only a looser limit would pass"
    losses = ", ".join(f"{each.name} ({each.noise:.0%} of what is allowed)" for each in worst)
    options = [f"quantize={scheme}" for scheme in WIDER_SCHEMES.get(summary.scheme, ("auto", "w8a16"))]
    if target.takes_floats:
        options.append(f"+quantize.blocks.{worst[0].name}={FLOAT}")
    if summary.scheme == "auto":
        options.append("more samples")
    *others, last = options
    return f"most is lost in {losses}. Try {', '.join([*others, f'or {last}']) if others else last}"
