"""What a build makes as small as it can: the estimated time, or else the bytes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from onnxfit.conf.schema import Config
from onnxfit.stages.model.records import Model
from onnxfit.stages.quantize.records import FLOAT, SCHEMES

from ..execution.tasks import Pending, compute
from . import catalog
from .blocks import Quantizer, Schemes
from .estimating import Estimator, Subject

FLOAT_BITS = 32
TIE = 0.05
"""A model may take this share more time for all the bytes of the float model that it saves."""


class Cost(ABC):
    least_saving: ClassVar[float]
    """As a share. A rewrite that cures nothing is worth keeping only if it saves so much."""
    schemes: ClassVar[tuple[str, ...]]
    """Those that may cost least for a whole model."""

    @abstractmethod
    async def of_model(self, model: Pending[Model]) -> float:
        """Called for the few best plans of the search."""

    @abstractmethod
    async def of_blocks(self, quantizer: Quantizer, schemes: Schemes) -> dict[str, float]:
        """Called once for each scheme, and for float. The search adds them up."""


class Bytes(Cost):
    least_saving = 0.25
    schemes = ("w4a16", "w8a8", "w8a16")

    async def of_model(self, model: Pending[Model]) -> float:
        return (await compute(catalog.summary(model=model.later))).bytes

    async def of_blocks(self, quantizer: Quantizer, schemes: Schemes) -> dict[str, float]:
        """The bits of the activations are added, so that they decide between weights of one size."""
        bits = {block: SCHEMES[name].activations if name != FLOAT else FLOAT_BITS for block, name in schemes.items()}
        return {
            block: each.weight_bytes + bits[block]
            for block, each in (await quantizer.annotated(schemes)).blocks.items()
        }

    async def is_lower(self, model: Pending[Model], than: Pending[Model]) -> bool:
        return await self.of_model(model) < (1 - self.least_saving) * await self.of_model(than)


@dataclass(frozen=True)
class Time(Cost):
    """The estimated milliseconds, with a little for each byte, so that the smaller of two that tie costs less."""

    estimator: Estimator
    ms_per_byte: float

    least_saving = 0.03
    schemes = (*SCHEMES, FLOAT)

    async def of_model(self, model: Pending[Model]) -> float:
        estimate = await compute(self.estimator.by_compiler(model))
        size = await Bytes().of_model(model)
        return float("inf") if estimate.error else self.estimator.fit.ms(estimate) + self.ms_per_byte * size

    async def of_blocks(self, quantizer: Quantizer, schemes: Schemes) -> dict[str, float]:
        estimates = await self.estimator.by_block(Subject.of(await quantizer.model_with(schemes), quantizer.model))
        times = {block: self.estimator.fit.computing_ms(each) for block, each in estimates.items()}
        sizes = await Bytes().of_blocks(quantizer, schemes)
        return {block: self.ms_per_byte * sizes[block] + times.get(block, 0) for block in sizes}


async def cost_for(config: Config, estimator: Estimator | None, fitted: Pending[Model]) -> Cost:
    """Speed can be aimed for only where the time of the float model can be estimated."""
    if estimator is None or config.build.objective != "speed":
        return Bytes()
    estimate = await compute(estimator.by_compiler(fitted))
    return (
        Time(estimator, TIE * estimator.fit.ms(estimate) / await Bytes().of_model(fitted)) if estimate.ms else Bytes()
    )
