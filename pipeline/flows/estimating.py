"""The time that a model will take on the chosen chip.

model → estimate, by the compiler ─────→ the chip's fit
      → cut → estimate, for each kind of block ┘
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import Analysis
from onnxfit.stages.errors import BadInput, DoesNotFit
from onnxfit.stages.estimate import fits
from onnxfit.stages.estimate.records import CompilerEstimate, TimeFit
from onnxfit.stages.io.records import InputForm
from onnxfit.stages.model.records import Model
from onnxfit.stages.providers.records import Installation, Target

from ..config import targets
from ..execution.executors import Executor
from ..execution.tasks import Pending, compute, compute_all
from ..report.records import BlockTime, Estimate
from . import catalog
from .blocks import nodes_by_block

CHANNELS_LAST = InputForm(channels_last=True)
INT32_IDS = InputForm(has_int32_ids=True)
"""With wider ids, the compiler counts a whole table of floats as read. No published time shows whether it is."""
FEW_POINTS = 25
"""A fit that rests on fewer published times says so."""


class NoEstimate(DoesNotFit):
    """The model is to blame, and the message says how."""


@dataclass(frozen=True)
class Subject:
    """A model whose time is wanted."""

    whole: Pending[Model]
    to_cut: Pending[Model]
    """The same, but with all its shapes known, since a block alone needs them."""
    fitted: Pending[Model]
    """The float model whose blocks it has."""

    @classmethod
    def of(cls, model: Pending[Model], fitted: Pending[Model] | None = None) -> "Subject":
        return cls(model, model, fitted or model)


@dataclass(frozen=True)
class Estimator:
    config: Config
    target: Target
    compiler: Installation
    """The same for every chip, so that one compile serves them all."""
    fit: TimeFit

    def by_compiler(self, model: Pending[Model]) -> Pending[CompilerEstimate]:
        return catalog.estimate(model=model.later, provider=self.compiler)

    async def by_block(self, subject: Subject) -> dict[str, CompilerEstimate]:
        """Each block alone. One that the compiler fails on is left out."""
        parts = await self._parts(subject)
        estimates = await compute_all(self.by_compiler(Pending(part)) for part in parts.values())
        return {block: each for block, each in zip(parts, estimates, strict=True) if not each.error}

    async def estimate(self, subject: Subject, analysis: Analysis, before: Pending[Model] | None = None) -> Estimate:
        """`analysis` is of the subject on the chosen chip, and `before` is the float model to compare with."""
        before = before if self.target.takes_floats else None
        raw, raw_before = await compute_all(map(self.by_compiler, (subject.whole, before or subject.whole)))
        _require_an_answer(raw, self.target, analysis)
        ms, table_ms = self.fit.ms(raw), await self._saved_by(INT32_IDS, subject, raw)
        assert self.target.chip
        return Estimate(
            chip=self.target.chip.name,
            ms=ms,
            low_ms=(ms - table_ms) * self.fit.low,
            high_ms=None if raw.cpu_nodes else ms * self.fit.high,
            before_ms=self.fit.ms(raw_before) if before and raw_before.partitions else None,
            compiler=raw,
            blocks=self._shared_out(self.fit.computing_ms(raw), await self.by_block(subject)),
            table_ms=table_ms,
            nhwc_gain_ms=await self._saved_by(CHANNELS_LAST, subject, raw),
            caveats=tuple(self._caveats(raw)),
        )

    async def _parts(self, subject: Subject) -> dict[str, Model]:
        places = await nodes_by_block(subject.fitted, self.config)
        fitted = subject.fitted.later.structure
        return await compute(catalog.cut(model=subject.to_cut.later, fitted=fitted, places=places))

    async def _saved_by(self, form: InputForm, subject: Subject, whole: CompilerEstimate) -> float:
        """The milliseconds that another form of the inputs takes off the first block."""
        first = next(iter((await self._parts(subject)).values()), None)
        if first is None:
            return 0.0
        adapted = catalog.adapt(model=first, form=form, strict=False)
        before, after = await compute_all(map(self.by_compiler, (Pending(first), adapted)))
        saved = before.ms - after.ms
        is_a_gain = after.partitions and after.cpu_nodes <= before.cpu_nodes and 0 < saved < whole.ms
        return self.fit.computing_ms(replace(whole, ms=saved)) if is_a_gain else 0.0

    def _shared_out(self, ms: float, blocks: Mapping[str, CompilerEstimate]) -> tuple[BlockTime, ...]:
        """Divide `ms` among the blocks in proportion to their times alone, which do not add up to it."""
        alone = {name: self.fit.computing_ms(each) for name, each in blocks.items()}
        total = sum(alone.values())
        return tuple(BlockTime(name, ms * alone[name] / total, blocks[name].bytes_spilled) for name in blocks if total)

    def _caveats(self, raw: CompilerEstimate) -> Iterator[str]:
        if raw.cpu_nodes:
            calls = f"{raw.partitions:,} × {self.fit.overhead_ms:.2g} ms for the calls to the device"
            yield f"It leaves out the nodes on the CPU ({raw.cpu_nodes:,}), and counts {calls}."
        if raw.uncosted_operators:
            yield f"It leaves out {raw.uncosted_operators:,} of the compiler's operators, for which that has no cost."
        if self.fit.points < FEW_POINTS:
            yield f"Only {self.fit.points} published times of this chip were fitted."
        if raw.ms > 2 * self.fit.longest_ms:
            yield "The models that were fitted are all much faster, so the range may not hold."


@dataclass(frozen=True)
class RawEstimator:
    """For a compiler whose figures have been compared with no device. They are reported, and decide nothing."""

    config: Config
    target: Target
    compiler: Installation

    async def estimate(self, subject: Subject, analysis: Analysis, before: Pending[Model] | None = None) -> Estimate:
        models = (subject.whole, before or subject.whole)
        raw, raw_before = await compute_all(catalog.estimate(model=m.later, provider=self.compiler) for m in models)
        _require_an_answer(raw, self.target, analysis)
        assert self.target.chip
        return Estimate(
            chip=self.target.chip.name,
            ms=raw.ms,
            low_ms=raw.ms,
            high_ms=None if raw.cpu_nodes else raw.ms,
            before_ms=raw_before.ms if before and raw_before.partitions else None,
            compiler=raw,
            blocks=(),
            table_ms=0,
            nhwc_gain_ms=0,
            caveats=(f"It leaves out the nodes on the CPU ({raw.cpu_nodes:,}).",) if raw.cpu_nodes else (),
            calibrated=False,
        )


def _require_an_answer(raw: CompilerEstimate, target: Target, analysis: Analysis) -> None:
    if raw.error:
        raise NoEstimate(f"no estimate of its time: the compiler fails on it: {raw.error.removesuffix('.')}")
    if not raw.partitions:
        raise NoEstimate(f"no estimate of its time: {target} takes none of its nodes")
    if not target.takes_floats and analysis.fallback > raw.cpu_nodes:
        raise NoEstimate("no estimate of its time: this chip leaves its float nodes to the CPU")


async def estimator_for(executor: Executor, target: Target, config: Config, model: Pending[Model]) -> Estimator | None:
    """For the choices of a build, which only a fitted estimate may steer."""
    estimator = await any_estimator_for(executor, target, config, model)
    return estimator if isinstance(estimator, Estimator) else None


async def any_estimator_for(
    executor: Executor, target: Target, config: Config, model: Pending[Model]
) -> Estimator | RawEstimator | None:
    """For a build. None if the estimate is off, or is left to `auto` and cannot be had.

    Where only a shared cache has the compiler's answers, any of its methods may raise `Absent`.
    """
    if config.estimate.enabled is True:
        return required_estimator(executor, target, config)
    if config.estimate.enabled is False or not can_estimate(target):
        return None
    can_ask = targets.can_ask if has_fit(target) else targets.can_compile
    if not can_ask(_asked_for(target), config, executor):
        return None
    summary = await compute(catalog.summary(model=model.later))
    is_too_large = summary.bytes > config.verify.device_limit_gb * 1e9
    return None if is_too_large else required_estimator(executor, target, config)


def required_estimator(executor: Executor, target: Target, config: Config) -> Estimator | RawEstimator:
    if target.chip is None or not can_estimate(target):
        raise BadInput(f"no time can be estimated for {target}{' on that chip' if target.backend.estimator else ''}")
    if other := targets.other_chip_here(_asked_for(target), config, executor):
        raise BadInput(f"on a device ({other}) the compiler gives no estimate; build --time measures the time there")
    compiler = targets.installation(_asked_for(target), config, executor)
    if not has_fit(target):
        return RawEstimator(config, target, compiler)
    return Estimator(config, target, compiler, fits.of_provider(target.provider)[target.chip.name])


def _asked_for(target: Target) -> Target:
    """The target that the compiler is asked about."""
    backend = target.backend
    if backend.estimator is None:
        return target
    settings = {name: value for name, value in target.settings.items() if name in backend.quantizing.block_options}
    return Target(target.provider, target.device, backend.chip_named(backend.estimator.chip).options, settings)


def can_estimate(target: Target) -> bool:
    return has_fit(target) or bool(target.backend.logged_time and target.chip)


def has_fit(target: Target) -> bool:
    return bool(target.backend.estimator and target.chip and target.chip.name in fits.of_provider(target.provider))
