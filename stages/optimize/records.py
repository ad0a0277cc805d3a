from dataclasses import dataclass, field

from ..model.records import Model

LEVELS = ("disable", "basic", "extended", "all")
"""ONNX Runtime's optimization levels, from none to all."""
LEAST_EXPONENT = -60.0
"""Its Exp is 1e-26, which is as good as 0 beside 1. Further down, QNN's Exp gives garbage."""


@dataclass(frozen=True)
class Decline:
    """Places that a capability was meant for, and left alone for one reason."""

    capability: str
    reason: str
    nodes: int
    first: str

    def __str__(self) -> str:
        more = f" and {self.nodes - 1:,} more" if self.nodes > 1 else ""
        return f"{self.capability} left {self.first}{more} alone: {self.reason}"


@dataclass(frozen=True)
class Step:
    """What one pipe made of a model. If it changed nothing, `model` is the very record that it was given."""

    model: Model
    changes: dict[str, int] = field(default_factory=dict)
    """How many places each capability changed; those that changed none are left out."""
    notes: tuple[str, ...] = ()
    """What the user should know, such as why the pipe passed the model through."""
    declined: tuple[Decline, ...] = ()
