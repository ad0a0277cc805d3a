"""Quantizing a fitted model: one scheme for all blocks, or a search for each block's own.

the cost of each block in each scheme, once
 ↓
plan → quantize → check → verify on the CPU → on the device
 ↑──────────── with less noise allowed ─────────────┘
"""

import math
from dataclasses import dataclass, replace

from onnxfit.stages.analyze.records import Advice, Score
from onnxfit.stages.errors import BadInput, OutputsDiffer
from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Target
from onnxfit.stages.quantize.records import FLOAT, SCHEMES, Option
from onnxfit.stages.verify.records import Verification

from ..config.jobs import Job
from ..execution.tasks import compute, compute_all
from ..report.records import BlockPrecision, Quantization, Report
from . import catalog
from .blocks import Costs, Quantizer
from .device import blame, try_on_device
from .graphs import Checked, Variant, bar_of, checked, compared, expected, measured
from .load import Original
from .results import describe
from .run import Run

Plan = dict[str, str]
ATTEMPTS = 6
OVERSHOOT = 1.1
"""A plan that has too much noise is followed by one with this much less than would just do."""
FAULTY_DB = 10
"""A device that is so far below the CPU does not merely round otherwise."""


@dataclass(frozen=True)
class Precision:
    run: Run
    job: Job
    target: Target
    fitted: Variant
    quantizer: Quantizer
    report: Report

    async def settle(self, agreed: Plan) -> tuple[Plan, Model]:
        """The report is then of the quantized model. Raises `OutputsDiffer` if that is not right.

        A plan that is `agreed`, because another model has it, takes the place of the search.
        """
        config, settings = self.job.config, self.job.config.quantize
        await self._require_groups("w8a8" if settings.scheme == "auto" else settings.scheme)
        if settings.scheme == "auto" and not agreed:
            plan = await self._search()
        else:
            otherwise = "w8a16" if settings.scheme == "auto" else settings.scheme
            plan = {block: (agreed | settings.blocks).get(block, otherwise) for block in self.quantizer.places}
        original, model = self.fitted.original, self.quantizer.apply(plan).model
        costs = await self.quantizer.costs(plan.items(), original, config) if config.verify.enabled else {}
        found, verification = await self._checked(model), self._compared(original, plan)
        await compute_all([found.findings, found.information(model), verification, *costs.values()])  # Side by side.
        await self._try(plan)
        await describe(self.job, replace(self.fitted, model=model), self.report)
        self.report.quantization = await self._described(plan, costs)
        if not config.verify.enabled:
            self.report.verification = None
        elif why := await self._fault(model):
            raise OutputsDiffer(why)
        return plan, model

    async def _require_groups(self, scheme: str) -> None:
        for block in self.quantizer.places:
            if await compute(self.quantizer.apply({block: scheme}).groups):
                return
        raise BadInput(f"it has no float32 node that {self.target} is known to take in {scheme}")

    async def _search(self) -> Plan:
        """The first plan that has the margin to spare, or else the first that is right at all."""
        settings, tried = self.job.config.quantize, list[tuple[Plan, float]]()
        free = [*[FLOAT] * self.target.takes_floats, *SCHEMES]
        names = {b: [settings.blocks[b]] if b in settings.blocks else free for b in self.quantizer.places}
        options = await self._options(names)
        budget = goal = 10 ** (-settings.margin_db / 10)
        for left in reversed(range(ATTEMPTS)):
            plan = await compute(catalog.plan(options=options, budget=budget if left else 0))
            if await self._score(self.quantizer.apply(plan.schemes).model) > await self._score(self.fitted.model):
                options = await self._without_fallback(options)
                plan = await compute(catalog.plan(options=options, budget=budget if left else 0))
            if tried and plan.schemes == tried[-1][0]:
                break
            if (noise := await self._noise_where_calibrated(plan.schemes)) <= goal:
                noise = max(noise, await self._try(plan.schemes, goal))
            tried.append((plan.schemes, noise))
            if noise <= goal:
                return plan.schemes
            budget = min(budget, plan.noise) * goal / noise / OVERSHOOT
        for schemes in (schemes for schemes, noise in tried if noise <= 1):
            if await self._try(schemes) <= 1:
                return schemes
        return tried[-1][0]

    async def _options(self, names: dict[str, list[str]]) -> dict[str, dict[str, Option]]:
        pairs = [(block, name) for block, own in names.items() for name in own]
        sizes = await compute_all(self.quantizer.apply({block: name}).weight_bytes for block, name in pairs)
        costs = await self.quantizer.costs(pairs, self.fitted.original, self.job.config)
        await compute_all(costs.values())
        bar, options = bar_of(self.job.config), {block: dict[str, Option]() for block in names}
        for (block, name), size in zip(pairs, sizes, strict=True):
            noise = 0.0 if name == FLOAT else bar.noise(await compute(costs[block, name].outputs))
            options[block][name] = Option(size, noise)
        return options

    def _compared(self, original: Original, plan: Plan) -> Verification:
        return compared(original, self.quantizer.apply(plan).model, self.job.config, self._level, True)

    async def _without_fallback(self, options: dict[str, dict[str, Option]]) -> dict[str, dict[str, Option]]:
        usual, kept = await self._score(self.fitted.model), {}
        for block, own in options.items():
            scores = {name: await self._score(self.quantizer.apply({block: name}).model) for name in own}
            kept[block] = {name: own[name] for name in own if scores[name] <= usual} or own
        return kept

    async def _checked(self, model: Model) -> Checked:
        found = await checked(self.run, model, self.target, self.job.config, model)
        return found.with_ranges(measured(self.fitted)) if self.target.is_half_precision else found

    async def _score(self, model: Model) -> Score:
        found = await checked(self.run, model, self.target, self.job.config)
        return replace(await compute(found.findings.score), risks=0)

    async def _noise_where_calibrated(self, plan: Plan) -> float:
        """A few inputs lose far more than most, and those that were held back are too few to show it."""
        original, config = self.fitted.original, self.job.config
        seen = Original(original.model, original.calibration or original.feeds)
        found = await compute(self._compared(seen, plan))
        return bar_of(config).noise(found.outputs)

    async def _try(self, plan: Plan, allowed: float = 1) -> float:
        """Put its analysis and its checks in the report. Returns its noise, as a share of what the bar allows."""
        config, report, model = self.job.config, self.report, self.quantizer.apply(plan).model
        remarks = (found := await self._checked(model)).information(model)
        report.analysis = [await compute(found.analysis(Advice(await compute(remarks), {})))]
        report.verification = await compute(self._compared(self.fitted.original, plan))
        if not report.verification.outputs:
            raise OutputsDiffer(f"the quantized model cannot be compared: {report.verification.reason}")
        noise = (bar := bar_of(config)).noise(report.verification.outputs)
        if noise > allowed or not config.verify.enabled:
            report.verification = replace(report.verification, device_skipped="it falls short on the CPU already")
        elif device := await try_on_device(self.run, self.job, self.fitted.original, model, self.target, report):
            return max(noise, bar.noise(device.outputs)) if device.samples else math.inf
        return noise

    @property
    def _level(self) -> str:
        """Elsewhere the CPU only mimics the rounding. As the target, it is given its own integer kernels."""
        return "extended" if self.target.is_reference else "disable"

    async def _described(self, plan: Plan, costs: Costs) -> Quantization:
        original, verification, whole = self.fitted.original, self.report.verification, self.quantizer.apply(plan)
        assert verification and original.calibration
        alone = dict(zip(costs, await compute_all(each.snr_db for each in costs.values()), strict=True))
        actual = catalog.outputs(model=whole.model, feeds=original.feeds, level=self._level, is_reference=False)
        is_classifier = self.quantizer.ends_in_classifier
        top1 = catalog.top1(expected=expected(original), actual=actual, ends_in_classifier=is_classifier)
        return Quantization(
            scheme=self.job.config.quantize.scheme,
            snr_db=(verification.device or verification).snr_db,
            blocks=tuple(BlockPrecision(*pair, alone.get(pair)) for pair in plan.items()),
            float_bytes=await compute(catalog.summary(model=original.model).bytes),
            calibrated_on=len(original.calibration.samples),
            held_back=len(original.feeds.samples),
            top1_agreement=await compute(top1),
            left_float=await compute(whole.left),
            widened=await compute(whole.widened),
            provider_options={**self.target.options, **self.target.settings},
        )

    async def _fault(self, model: Model) -> str | None:
        found, quantization = self.report.verification, self.report.quantization
        assert found and quantization
        if not (device := found.device):
            return None if found.passed else f"the quantized model's {found.reason}; {_advice(quantization)}"
        if device.passed:
            return None
        if device.snr_db is None or found.snr_db is None or device.snr_db < found.snr_db - FAULTY_DB:
            why = await blame(self.run, self.job, self.fitted.original, model, self.target, self.report)
            return f"{why}; {_advice(quantization)}"
        return f"on {device.place}, the quantized model's {device.reason}; {_advice(quantization)}"


def _advice(found: Quantization) -> str:
    measured_blocks = [each for each in found.blocks if each.snr_db is not None]
    if not (worst := sorted(measured_blocks, key=lambda each: each.snr_db or 0)[:3]):
        return "no block is quantized, so only a lower verify.min_snr_db would pass"
    losses = ", ".join(f"{each.name} ({each.snr_db:.1f} dB alone)" for each in worst)
    by_hand = f"+quantize.blocks.{worst[0].name}={FLOAT}"
    if found.scheme == "auto":
        return f"most is lost in {losses}. Try {by_hand}, or more samples"
    return f"most is lost in {losses}. Try quantize=auto, {'quantize=w8a16, ' * (found.scheme != 'w8a16')}or {by_hand}"
