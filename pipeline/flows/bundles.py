"""The components that a build starts from, and how they go through its steps together."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from onnxfit.stages.providers.records import Target

from .components import Component, JointCheck, Step, for_each
from .fitting import fit
from .precision import quantize_all, start_quantizing
from .run import Run


@dataclass(frozen=True)
class Bundle:
    run: Run
    target: Target
    components: list[Component]
    on_cpu: list[Component] = field(default_factory=list, kw_only=True)
    """Those that are written as they are, for the CPU."""
    cache_peaks: dict[str, float] = field(default_factory=dict, kw_only=True)
    """Of a decoder whose cache has 8 bits, by each past."""

    async def for_each(self, step: Step, components: Sequence[Component]) -> list[Component]:
        return await for_each(step, components)

    async def fit(self) -> list[Component]:
        step, config = partial(fit, self.run.executor, self.target), self.components[0].job.config
        if config.quantize.is_on and len(self.components) == 1:
            step = partial(step, while_verifying=partial(start_quantizing, self.target, config))
        return await for_each(step, self.components)

    async def quantize(self, fitted: Sequence[Component]) -> list[Component]:
        return await quantize_all(self.run, self.target, fitted)

    async def check_together(self, built: Sequence[Component]) -> JointCheck:
        """Called once each of them has passed its own checks, and before any is saved."""
        return JointCheck()
