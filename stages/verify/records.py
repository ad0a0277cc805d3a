from collections.abc import Sequence
from dataclasses import dataclass

from onnxfit.cache.blobs import Blob

from ..samples.records import Accuracy

LOST = 1e10


@dataclass(frozen=True)
class Threshold:
    """The least accuracy that a quantized model, or any model on a device, must have."""

    snr_db: float
    agreement: float
    by_parts: bool = False
    """An output's quiet part must meet it too. One scale for a whole tensor can wipe that out."""

    def noise(self, outputs: Sequence[Accuracy]) -> float:
        """The worst error's energy, as a share of what is allowed."""
        shares = [LOST if each.fault else 0 for each in outputs]
        shares += [10 ** min((self.snr_db - each.snr_db) / 10, 10) for each in outputs if each.snr_db is not None]
        allowed = max(1 - self.agreement, 1 / LOST)
        return max([0.0, *shares, *((1 - each.agreement) / allowed for each in outputs if each.agreement is not None)])

    def shortfall(self, found: Accuracy) -> str | None:
        if found.snr_db is not None and found.snr_db < self.snr_db:
            return found.fault or f"reaches {found.snr_db:.1f} dB, and verify.min_snr_db is {self.snr_db:g}"
        if found.agreement is not None and found.agreement < self.agreement:
            return f"has {found.agreement:.1%} of its values right, and verify.min_agreement is {self.agreement:g}"
        return found.fault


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
    """For a quantized model, which is held to verify.min_snr_db: the lowest on the CPU."""


@dataclass(frozen=True)
class Latency:
    median_ms: float
    min_ms: float
    max_ms: float
    runs: int
