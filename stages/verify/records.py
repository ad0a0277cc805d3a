from dataclasses import dataclass

from onnxfit.cache.blobs import Blob

from ..metrics.records import Figure
from ..samples.records import Accuracy


@dataclass(frozen=True)
class DeviceCheck:
    """What the provider gave, against the original on the CPU."""

    passed: bool
    target: str
    backend: str | None
    """`hardware` or `simulator`. None if no session opened."""
    samples: int = 0
    snr_db: float | None = None
    """The lowest of all float outputs and samples."""
    outputs: tuple[Accuracy, ...] = ()
    reason: str | None = None
    first_divergence: str | None = None
    """The name of the first node that goes wrong there."""
    metrics: tuple[Figure, ...] = ()
    """They decide whether it passed."""

    @property
    def place(self) -> str:
        return f"the simulator of {self.target}" if self.backend == "simulator" else self.target


@dataclass(frozen=True)
class WrongNode:
    name: str
    op_type: str
    model: Blob
    """It alone, with its real weights."""
    inputs: Blob
    """An .npz file of what it was given on the CPU."""


@dataclass(frozen=True)
class Verification:
    passed: bool | None
    """On the CPU. None if the models could not be compared."""
    max_abs_diff: float | None = None
    trials: int = 0
    reason: str | None = None
    """Why it is unverified, or which output differs and how."""
    capability: str | None = None
    """The one that is to blame, where a bisection found it."""
    first_divergence: str | None = None
    """The first tensor that differs."""
    inputs: str = "seeded"
    """Or `data`, if they are the user's."""
    outputs: tuple[Accuracy, ...] = ()
    device: DeviceCheck | None = None
    device_skipped: str | None = None
    """Why the device was not tried, if it was not."""
    snr_db: float | None = None
    """For a model that its `metrics` judge, as a quantized one: the lowest of its `outputs`."""
    metrics: tuple[Figure, ...] = ()


ON_CPU = "the CPU"


@dataclass(frozen=True)
class Latency:
    median_ms: float
    min_ms: float
    max_ms: float
    runs: int
    on: str = ON_CPU
    """Or the provider and its device."""
