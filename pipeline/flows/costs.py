"""What a build makes as small as it can: the estimated time, or else the bytes."""

import math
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
ROUNDING = 0.002
"""A time that is within this share of the float model's does not count as longer."""
TIE = 0.05
"""How size breaks a tie: the float model's whole size weighs as much as this share of its time."""


class Cost(ABC):
    schemes: ClassVar[tuple[str, ...]]
    """Those that may cost least for a whole model."""
    least_saving: ClassVar[float]
    """As a share. The search leaves out a scheme that cannot save so much."""
    promising: ClassVar[float]
    """`of_model` is worth calling for a plan whose blocks add up to at most so many times the cost of the best."""

    @abstractmethod
    async def of_model(self, model: Pending[Model]) -> float:
        """Called for the few best plans of the search."""

    @abstractmethod
    async def of_blocks(self, quantizer: Quantizer, schemes: Schemes) -> dict[str, float]:
        """Called once for each scheme, and for float. The search adds them up."""


class Bytes(Cost):
    schemes = ("w4a16", "w8a8", "w8a16")
    least_saving = 0.0
    promising = math.inf

    async def of_model(self, model: Pending[Model]) -> float:
        return (await compute(catalog.summary(model=model.later))).bytes

    async def of_blocks(self, quantizer: Quantizer, schemes: Schemes) -> dict[str, float]:
        """The bits of the activations are added, so that they decide between weights of one size."""
        bits = {block: SCHEMES[name].activations if name != FLOAT else FLOAT_BITS for block, name in schemes.items()}
        return {
            block: each.weight_bytes + bits[block]
            for block, each in (await quantizer.annotated(schemes)).blocks.items()
        }


@dataclass(frozen=True)
class Time(Cost):
    """The estimated milliseconds, with a little for each byte, so that the smaller of two that tie costs less."""

    estimator: Estimator
    ms_per_byte: float
    most_ms: float
    """The float model's, on a chip that takes it. No saving of bytes makes up for a longer time."""

    schemes = (*SCHEMES, FLOAT)
    least_saving = 0.03
    promising = 1.1

    async def of_model(self, model: Pending[Model]) -> float:
        estimate = await compute(self.estimator.by_compiler(model))
        ms = self.estimator.fit.ms(estimate)
        if estimate.error or ms > self.most_ms:
            return math.inf
        return ms + self.ms_per_byte * await Bytes().of_model(model)

    async def of_blocks(self, quantizer: Quantizer, schemes: Schemes) -> dict[str, float]:
        estimates = await self.estimator.by_block(Subject.of(await quantizer.model_with(schemes), quantizer.fitted))
        times = {block: self.estimator.fit.computing_ms(each) for block, each in estimates.items()}
        sizes = await Bytes().of_blocks(quantizer, schemes)
        return {block: self.ms_per_byte * sizes[block] + times.get(block, 0) for block in sizes}


async def cost_for(config: Config, estimator: Estimator | None, in_float: Pending[Model]) -> Cost:
    """Speed can be aimed for only where the time of the float model can be estimated."""
    if estimator is None or config.build.objective != "speed":
        return Bytes()
    estimate = await compute(estimator.by_compiler(in_float))
    if not estimate.partitions:
        return Bytes()
    ms = estimator.fit.ms(estimate)
    most_ms = ms * (1 + ROUNDING) if estimator.target.takes_floats else math.inf
    return Time(estimator, TIE * ms / await Bytes().of_model(in_float), most_ms)
