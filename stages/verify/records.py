from dataclasses import dataclass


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
