from dataclasses import dataclass, field

from onnxfit.cache.blobs import Blob


@dataclass(frozen=True)
class Jitter:
    """How a rounding error inside a quantized model moves an output: how far at most, and what share of its values."""

    largest: float = 0.0
    share: float = 0.0


@dataclass(frozen=True)
class Samples:
    """Tensors by name, one set for each trial: the inputs that are fed, or the outputs that a model gave."""

    trials: tuple[Blob, ...] = ()
    obstacle: str | None = None
    """Why there are none, or why they cannot be compared."""
    opens: bool = True
    blames_model: bool = False
    """The obstacle is that the model is broken, and not that no kernel can run it or that it is random."""
    interface: tuple[str, ...] = ()
    """Of outputs: the names, order and types of the model's inputs and outputs."""
    precision: str | None = None
    """Of outputs: the half-precision type that the model computes in, if any."""
    jitter: dict[str, Jitter] = field(default_factory=dict)
    """Of a quantized model's outputs, by name."""


@dataclass(frozen=True)
class Verification:
    passed: bool | None
    """None if the models could not be compared."""
    max_abs_diff: float | None = None
    trials: int = 0
    reason: str | None = None
    """Why it is unverified, or which output differs and how."""
    capability: str | None = None
    """The one that is to blame, where a bisection found it."""
    first_divergence: str | None = None
    """The first tensor that differs."""


@dataclass(frozen=True)
class Latency:
    median_ms: float
    min_ms: float
    max_ms: float
    runs: int
