"""What a build makes as small as it can. Autoconf, the precision search and a sweep's ranking all ask this."""

from abc import ABC, abstractmethod

from onnxfit.stages.model.records import Model
from onnxfit.stages.quantize.records import Scheme
from onnxfit.stages.quantize.specs import Annotation

from ..execution.tasks import Pending, compute
from . import catalog

FLOAT_BITS = 32


class Cost(ABC):
    least_saving: float
    """As a share. A rewrite that cures nothing is worth keeping only if it saves so much."""

    @abstractmethod
    async def of_model(self, model: Pending[Model]) -> float:
        """Called for each model that is written or ranked, and for each of autoconf's trials that cures nothing."""

    @abstractmethod
    async def of_block(self, annotation: Annotation, scheme: Scheme | None) -> float:
        """Called for each block in each scheme, and in float. The search adds them up."""

    async def is_lower(self, model: Pending[Model], than: Pending[Model]) -> bool:
        return await self.of_model(model) < (1 - self.least_saving) * await self.of_model(than)


class Bytes(Cost):
    least_saving = 0.25

    async def of_model(self, model: Pending[Model]) -> float:
        return (await compute(catalog.summary(model=model.later))).bytes

    async def of_block(self, annotation: Annotation, scheme: Scheme | None) -> float:
        """The bits of the activations are added, so that they decide between weights of one size."""
        return annotation.weight_bytes + (scheme.activations if scheme else FLOAT_BITS)


OBJECTIVE: Cost = Bytes()
