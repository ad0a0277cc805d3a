"""The methods that keep the task with few bits. The user names a scheme, and each method is used where it helps.

nearest rounding → equalize → clip → round with error feedback → widen a few tensors

The first is tried on the held-out samples, and says how much is needed. Clipping is for 8-bit activations, and so is
equalizing unless the model fails. Error feedback makes a lock depend on the data, so 8-bit weights get it only if they
lack the margin without. The later choices are judged on calibration samples, by the metrics of the result.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from onnxfit.conf.schema import Verify
from onnxfit.stages.metrics.records import noise_of
from onnxfit.stages.quantize.records import NO_SOLVING, SCHEMES, Calibration, Effect, Solving
from onnxfit.stages.samples.records import Samples
from onnxfit.stages.samples.spreading import spread

from ..execution.tasks import Pending, compute, compute_all
from . import catalog
from .blocks import Quantizer, Schemes
from .judging import compared, expected
from .load import Original
from .trials import Trials

GOOD_ENOUGH = 0.25
"""Of the error that is allowed. Below it, nothing is done."""
STRENGTHS = (0.5, 0.75, 1.0)
"""Of clipping. The errors of many clipped tensors can add up in one direction, which no layer shows alone."""
WIDENED_SHARES = (0.04, 0.08, 0.16)
"""Of the tensors, the coarsest first."""
SAMPLES_FOR_EFFECTS, SAMPLES_FOR_CHOICES, SAMPLES_FOR_MOMENTS = 8, 24, 96


@dataclass(frozen=True)
class Tuner:
    trials: Trials
    """With a quantizer that rounds to nearest."""
    is_alone: bool = True
    """It has no sibling, whose tensors would have to be scaled and clipped alike."""

    async def for_plan(self, plan: Schemes) -> Quantizer:
        noise = math.inf if _has_4_bits(plan.values()) else max(await self._noises_of_nearest(plan))
        if noise <= GOOD_ENOUGH:
            return self.trials.quantizer
        quantizer, coarse = await self._with_ranges_for(plan)
        if not coarse and self.is_alone and 1 < noise < math.inf:  # Uneven channels can be too much for 16 bits too.
            quantizer = await self._equalized(plan)
        if noise <= self.trials.allowed_noise:
            return quantizer
        quantizer = await self.with_feedback(quantizer, 8)
        return await self._widened_if_it_then_passes(quantizer, plan, coarse) if coarse else quantizer

    async def for_search(self, schemes: Collection[str], narrowest: Schemes, widest: Schemes) -> Quantizer:
        """For a search among some schemes. The plans are those with the fewest and the most bits for activations.

        Equalizing makes weights harder to round. So a search for size, which only they decide, has it only at need.
        """
        quantizer, noise = self.trials.quantizer, max(await self._noises_of_nearest(narrowest))
        if self.trials.config.build.objective == "size":
            if self.is_alone and min(await self._noises_of_nearest(widest)) > 1:
                quantizer = await self._equalized(widest)
        elif noise > GOOD_ENOUGH:
            quantizer, _ = await self._with_ranges_for(narrowest)
        if noise > self.trials.allowed_noise:
            return await self.with_feedback(quantizer, 8)
        return await self.with_feedback(quantizer, 4) if _has_4_bits(schemes) else quantizer

    async def with_feedback(self, quantizer: Quantizer, bits: int, sibling: Solving = NO_SOLVING) -> Quantizer:
        samples = await calibration_samples(self.trials.fitted.original, SAMPLES_FOR_MOMENTS)
        return await quantizer.with_feedback(bits, samples.samples, sibling)

    async def _noises_of_nearest(self, plan: Schemes) -> list[float]:
        """By the user's limits and by the usual ones. One who loosens them still wants the best of the scheme."""
        trials = self.trials
        model, usual = await trials.quantizer.model_with(plan), replace(trials.config, verify=Verify())
        by_usual_limits = compared(trials.fitted.original, model, usual, trials.cpu_level, is_requantized=True)
        verifications = await compute_all([await trials.compared(plan), by_usual_limits])
        return [noise_of(each.metrics) for each in verifications]

    async def _with_ranges_for(self, plan: Schemes) -> tuple[Quantizer, tuple[str, ...]]:
        """With its 8-bit tensors, from the one that has most noise even so."""
        quantizer = self.trials.quantizer
        blocks = [block for block, name in plan.items() if name in SCHEMES and SCHEMES[name].inner.activations == 8]
        if not (blocks and self.is_alone):
            return quantizer, ()
        quantizer = await self._equalized(plan)
        calibration = await compute(quantizer.calibration)
        effects = await self._effects(quantizer, blocks)
        strengths = (0.0, *STRENGTHS) if self.trials.config.quantize.ranges == "auto" else (0.0,)
        calibrations = [calibration.clipped(_ratios(effects, strength)) for strength in strengths]
        best = await self._best(calibrations, plan)
        return await quantizer.with_calibration(calibrations[best]), _coarsest(effects, strengths[best])

    async def _equalized(self, plan: Schemes) -> Quantizer:
        """The quantizer with equalized channels, or the same one if that has less noise."""
        quantizer = self.trials.quantizer
        feeds = await calibration_samples(self.trials.fitted.original, SAMPLES_FOR_MOMENTS)
        equalizing = catalog.equalizing(
            model=quantizer.model.later, calibration=quantizer.calibration.later, feeds=feeds
        )
        calibrations = [await compute(quantizer.calibration), await compute(equalizing)]
        return await quantizer.with_calibration(calibrations[await self._best(calibrations, plan)])

    async def _effects(self, quantizer: Quantizer, blocks: Collection[str]) -> dict[str, Effect]:
        model, places = quantizer.model.later, quantizer.places
        feeds = await calibration_samples(self.trials.fitted.original, SAMPLES_FOR_EFFECTS)
        entries = await compute(catalog.entries(model=model, feeds=feeds, places=places))
        by_block = await compute_all(
            catalog.effects(
                model=model,
                calibration=quantizer.calibration.later,
                places=places[block],
                feeds=feeds,
                entries=entries.get(block, ()),
            )
            for block in blocks
        )
        return {name: effect for effects in by_block for name, effect in effects.items()}

    async def _widened_if_it_then_passes(
        self, quantizer: Quantizer, plan: Schemes, coarse: tuple[str, ...]
    ) -> Quantizer:
        """Error feedback fits the calibration samples, so the held-out ones have a say too, and need the margin."""
        allowed = self.trials.allowed_noise
        (noise,) = await self._noises([quantizer], plan)
        if noise <= allowed and await self._held_out_noise(quantizer, plan) <= 1:
            return quantizer
        calibration = await compute(quantizer.calibration)
        for count in dict.fromkeys(math.ceil(share * len(coarse)) for share in WIDENED_SHARES):
            widened = await quantizer.with_calibration(replace(calibration, wide=coarse[:count]))
            (noise,) = await self._noises([widened], plan)
            if noise <= 1:
                noise = max(noise, await self._held_out_noise(widened, plan))
            if noise <= allowed:
                return widened
        return widened if noise <= 1 else quantizer

    async def _held_out_noise(self, quantizer: Quantizer, plan: Schemes) -> float:
        verification = await compute(await replace(self.trials, quantizer=quantizer).compared(plan))
        return noise_of(verification.metrics)

    async def _best(self, calibrations: list[Calibration], plan: Schemes) -> int:
        """The place of the one with the least noise."""
        if all(each == calibrations[0] for each in calibrations):
            return 0
        noises = await self._noises([await self.trials.quantizer.with_calibration(each) for each in calibrations], plan)
        return noises.index(min(noises))

    async def _noises(self, quantizers: list[Quantizer], plan: Schemes) -> list[float]:
        """Each as a share of what verification allows."""
        judge, original = self.trials.judge, self.trials.fitted.original
        feeds = await calibration_samples(original, SAMPLES_FOR_CHOICES)
        models = [await each.model_with(plan) for each in quantizers]
        results = await compute_all(
            catalog.sensitivity(
                model=model.later,
                feeds=feeds,
                entries=(),
                expected=expected(Original(original.model, Pending(feeds))).later,
                metrics=judge.metrics.later,
                metric_file=judge.metric_file,
            )
            for model in models
        )
        return [noise_of(judge.threshold.judge(each.measurements)) for each in results]


async def calibration_samples(original: Original, most: int) -> Samples:
    assert original.calibration
    samples = await compute(original.calibration)
    return samples.picked(spread(len(samples.samples), most))


def _has_4_bits(schemes: Collection[str]) -> bool:
    return any(SCHEMES[name].weights == 4 for name in schemes if name in SCHEMES)


def _ratios(effects: Mapping[str, Effect], strength: float) -> dict[str, float]:
    return {name: effect.at(strength)[0] for name, effect in effects.items()}


def _coarsest(effects: Mapping[str, Effect], strength: float) -> tuple[str, ...]:
    noises = {name: effect.at(strength)[1] for name, effect in effects.items()}
    return tuple(sorted(noises, key=noises.__getitem__, reverse=True))
