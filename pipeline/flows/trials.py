"""Trying one plan of schemes: its analysis, and its outputs on the CPU and on the device."""

import math
from dataclasses import dataclass

from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import Advice, Analysis
from onnxfit.stages.errors import OutputsDiffer
from onnxfit.stages.metrics.records import noise_of
from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Target
from onnxfit.stages.quantize.records import FLOAT
from onnxfit.stages.verify.records import Verification

from ..config.jobs import Job
from ..execution.tasks import Pending, compute, side_by_side, start_ahead
from .blocks import Quantizer, Schemes
from .device import Device
from .graphs import Checked, Variant, checked, ranges_of
from .judging import Judge, compared
from .load import Original
from .results import DeviceTrial
from .run import Run


@dataclass(frozen=True)
class Trial:
    analysis: Analysis
    verification: Verification
    device: DeviceTrial
    noise: float
    """The worst error's energy, as a share of what verification allows."""


@dataclass(frozen=True)
class Trials:
    run: Run
    job: Job
    target: Target
    fitted: Variant
    quantizer: Quantizer
    strictness: float = 1
    """The share of the allowed error that the search may use on the CPU, where its metric is only a proxy."""
    asks_device: bool = True

    @property
    def config(self) -> Config:
        return self.job.config

    @property
    def judge(self) -> Judge:
        return Judge.of(self.fitted.original, self.config)

    @property
    def device(self) -> Device:
        return Device(self.run, self.job, self.target, self.fitted.original)

    @property
    def allowed_noise(self) -> float:
        """What leaves the margin."""
        return self.strictness * 10 ** (-self.config.quantize.margin_db / 10)

    @property
    def cpu_level(self) -> str:
        """As the target, the CPU is given its integer kernels. Otherwise it only mimics the rounding."""
        return "extended" if self.target.is_reference else "disable"

    async def evaluate(self, schemes: Schemes, allowed_noise: float = 1) -> Trial:
        """Try the plan on the held-out samples. The device is tried only if the CPU has no more noise than allowed."""
        judged = await self.checked(schemes)
        information = judged.information()
        await start_ahead(judged.findings, information)
        verification = await self.on_cpu(schemes)
        analysis = await compute(judged.analysis(Advice(await compute(information), {})))
        noise = noise_of(verification.metrics)
        if noise > allowed_noise or not (self.asks_device and self.config.verify.enabled):
            return Trial(analysis, verification, DeviceTrial(skipped="it falls short on the CPU already"), noise)
        device = await self.device.measure(await self.quantizer.model_with(schemes), analysis.lint.errors > 0)
        if device.check:
            noise = max(noise, self.strictness * noise_of(device.check.metrics)) if device.check.samples else math.inf
        return Trial(analysis, verification, device, noise)

    async def on_cpu(self, schemes: Schemes) -> Verification:
        verification = await compute(await self.compared(schemes))
        if not verification.metrics:
            raise OutputsDiffer(f"the quantized model cannot be compared: {verification.reason}")
        return verification

    async def noise_on_calibration_samples(self, schemes: Schemes) -> float:
        """A few inputs lose far more than most, and the held-out samples are too few to show it."""
        original = self.fitted.original
        on_calibration = Original(original.model, original.calibration or original.feeds)
        verification = await compute(await self.compared(schemes, on_calibration))
        return noise_of(verification.metrics)

    async def compared(self, schemes: Schemes, original: Original | None = None) -> Pending[Verification]:
        model = await self.quantizer.model_with(schemes)
        return compared(original or self.fitted.original, model, self.config, self.cpu_level, True, self.judge)

    async def checked(self, schemes: Schemes) -> Checked:
        model = await self.quantizer.model_with(schemes)
        return self._with_ranges(await checked(self.run.executor, model, self.target, self.config, model))

    async def blocks_wrong_in_float(self, scheme: str) -> frozenset[str]:
        """The blocks that have more errors in half precision than in `scheme`, as where their values overflow."""

        async def count_errors(model: Pending[Model]) -> int:
            judged = self._with_ranges(await checked(self.run.executor, model, self.target, self.config))
            return (await compute(judged.findings)).score.errors

        if not (self.target.takes_floats and await count_errors(self.fitted.model)):
            return frozenset()
        uniform = self.quantizer.uniform(scheme)
        plans = [uniform, *({**uniform, block: FLOAT} for block in uniform)]
        models = [await self.quantizer.model_with(plan) for plan in plans]
        baseline, *counts = await side_by_side([count_errors(model) for model in models])
        return frozenset(block for block, count in zip(uniform, counts, strict=True) if count > baseline)

    def _with_ranges(self, judged: Checked) -> Checked:
        return judged.with_ranges(ranges_of(self.fitted)) if self.target.is_half_precision else judged
