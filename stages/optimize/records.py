from dataclasses import dataclass, field

from ..model.records import Model

LEVELS = ("disable", "basic", "extended", "all")
"""ONNX Runtime's optimization levels, from none to all."""


@dataclass(frozen=True)
class Step:
    """What one pipe made of a model. If it changed nothing, `model` is the very record that it was given."""

    model: Model
    changes: dict[str, int] = field(default_factory=dict)
    """How many places each capability changed; those that changed none are left out."""
    notes: tuple[str, ...] = ()
    """What the user should know, such as why the pipe passed the model through."""
