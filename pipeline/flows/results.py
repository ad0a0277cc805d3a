"""What the steps of a flow return. A finding that fails the job is a value here, and is reported with the rest."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from onnxfit.stages.analyze.records import Analysis
from onnxfit.stages.model.records import Model
from onnxfit.stages.quantize.records import NO_SOLVING, Solving
from onnxfit.stages.verify.records import DeviceCheck, Latency, Verification

from ..config.lock import LockedQuantization
from ..execution.tasks import Pending
from ..report.records import Blocks, Change, Context, Output, Quantization, Report, Round


@dataclass(frozen=True)
class Outcome:
    """How a job's flow ends."""

    report: Report
    error: Exception | None = None
    """What stopped it. The report has what was found until then."""


@dataclass(frozen=True)
class Fit:
    """How the loop arrived at its variant."""

    before: Analysis
    rounds: list[Round]
    dropped: Mapping[str, str]
    """The capabilities that were tried and did harm, each with the harm."""
    is_worse_than_before: bool
    before_speedups: Pending[Model] | None = None
    speedups: Mapping[str, float] = field(default_factory=dict)
    """The capabilities that were kept for speed, each with the share of the time that it saves."""


@dataclass(frozen=True)
class Description:
    """What the pipes did, and what came of it."""

    output: Output
    pipes: list[Change]
    notes: tuple[str, ...]
    latency: Latency | None = None


@dataclass(frozen=True)
class Inspection:
    """What the user asked to see of a model besides its analysis."""

    files: tuple[str, ...] = ()
    """Those of `--save-node`."""
    blocks_before: Blocks | None = None
    blocks: Blocks | None = None


@dataclass(frozen=True)
class DeviceTrial:
    """The device check, or why it was not made."""

    check: DeviceCheck | None = None
    skipped: str | None = None
    notes: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    failure: str | None = None

    def added_to(self, verification: Verification) -> Verification:
        return replace(verification, device=self.check, device_skipped=self.skipped)


@dataclass(frozen=True)
class QuantizedModel:
    model: Pending[Model]
    locked: LockedQuantization
    summary: Quantization | None = None
    """A rebuild measures nothing, and has none."""
    in_float: Pending[Model] | None = None
    """What its time is compared with."""
    solving: Solving = NO_SOLVING


@dataclass(frozen=True)
class CompiledContext:
    model: Model
    summary: Context | None = None
    """None until a session has been tried on it."""
    opens_here: bool = False
    is_shared: bool = False
    """Its binary is another model's too."""


@dataclass(frozen=True)
class Saved:
    path: str | None = None
    context_path: str | None = None
    files: list[str] = field(default_factory=list)
