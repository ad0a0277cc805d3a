from dataclasses import dataclass, field

import onnx_ir as ir


@dataclass(frozen=True)
class Kind:
    forms: tuple[str, ...]
    names: tuple[str, ...]
    """The values that a match may have, and with an @ its numbers."""


@dataclass(frozen=True)
class Match:
    """One place in a graph that has a pattern's topology."""

    kind: str
    form: str
    nodes: tuple[ir.Node, ...]
    """In graph order, without those that only supply constants."""
    values: dict[str, ir.Value]
    numbers: dict[str, float] = field(default_factory=dict)
    reason: str | None = None
    """Set on a near miss: why this is not the pattern after all."""

    @property
    def output(self) -> ir.Value:
        return self.nodes[-1].outputs[0]
