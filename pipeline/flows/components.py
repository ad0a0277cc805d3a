"""The named models that a job makes: one for a plain build, and several for a decoder, for buckets or for a cut."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

from onnxfit.stages.analyze.records import Analysis
from onnxfit.stages.errors import OnnxfitError
from onnxfit.stages.model.records import Model
from onnxfit.stages.verify.records import Verification

from ..config.jobs import Job
from ..execution.tasks import Pending
from ..report.records import Decoder, Estimate, Gate
from .graphs import Variant
from .results import CompiledContext, Description, DeviceTrial, Fit, Inspection, QuantizedModel, Saved


@dataclass(frozen=True)
class Component:
    """One model on its way through a flow, with the result of each step that it has passed."""

    name: str
    job: Job
    """With this model's own name and path."""
    variant: Variant
    """Before any quantizing."""
    leader: str | None = None
    """The component with the same weights whose plan it follows."""
    fit: Fit | None = None
    verification: Verification | None = None
    """On the CPU."""
    quantized: QuantizedModel | None = None
    description: Description | None = None
    analysis: Analysis | None = None
    inspection: Inspection = field(default_factory=Inspection)
    estimate: Estimate | None = None
    gate: Gate | None = None
    context: CompiledContext | None = None
    device: DeviceTrial | None = None
    saved: Saved = field(default_factory=Saved)
    notes: tuple[str, ...] = ()
    failure: OnnxfitError | None = None
    is_cut_short: bool = False
    """A step raised its failure, and so left no result for the next."""

    @property
    def family(self) -> str:
        """The same for all components that have the same weights."""
        return self.leader or self.name

    @property
    def has_stopped(self) -> bool:
        return self.is_cut_short or (self.failure is not None and not self.job.config.build.keep_failed)

    @property
    def model(self) -> Pending[Model]:
        return self.quantized.model if self.quantized else self.variant.model


Step = Callable[[Component], Awaitable[Component]]


@dataclass(frozen=True)
class JointCheck:
    """How a job's components work together."""

    decoder: Decoder | None = None
    failure: OnnxfitError | None = None


def has_stopped(components: Sequence[Component]) -> bool:
    return any(each.has_stopped for each in components)


async def attempt(step: Step, component: Component) -> Component:
    """Take one step. An error becomes the component's failure, so that its earlier results are still reported."""
    try:
        result = await step(component)
    except OnnxfitError as error:
        return replace(component, failure=error, is_cut_short=True)
    return replace(result, failure=component.failure or result.failure)


async def for_each(step: Step, components: Sequence[Component]) -> list[Component]:
    """Take the step for each component in turn. Once one has stopped, none takes another step."""
    results = list(components)
    for place, component in enumerate(components):
        if not has_stopped(results):
            results[place] = await attempt(step, component)
    return results
