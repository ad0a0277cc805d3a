from dataclasses import dataclass

from onnxfit.cache.blobs import Blob


@dataclass(frozen=True)
class Samples:
    """Tensors by name, one set for each trial: the inputs that are fed, or the outputs that a model gave."""

    trials: tuple[Blob, ...] = ()
    obstacle: str | None = None
    """Why there are none, or why they cannot be compared."""
    blames_model: bool = False
    """The obstacle is that the model is broken, and not that no kernel can run it or that it is random."""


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
