from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Assumption:
    """What must hold of the tensors of some operators for a rewrite of them to be exact."""

    kind: Literal["finite", "int32"]
    op_types: tuple[str, ...]

    @property
    def words(self) -> str:
        return "finite inputs" if self.kind == "finite" else "integers that fit in 32 bits"


@dataclass(frozen=True)
class Capability:
    """One thing the optimizer can do. Its flags, config key, listing and doc row all derive from this entry."""

    name: str
    category: str
    description: str
    default: bool = False
    requires: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    exact: bool = True
    """Outputs stay the same, up to rounding."""
    portable: bool = True
    """The result stays in the standard domain."""
    machine_specific: bool = False
    """The result depends on the CPU that made it."""
    alternative: bool = False
    """It trades one form for another that only some providers prefer, so no preset turns it on."""
    cures: tuple[str, ...] = ()
    """Autoconf tries it when a node of one of these types falls back; "dynamic" stands for any unknown shape.
    Other words in lower case are the symptoms of half precision, as in stages/analyze/range_faults.py."""
    leaves_constants: bool = False
    """It writes its tables as arithmetic on constants, so constant folding runs again after it."""
    rounds_otherwise: bool = False
    """It rounds at other places, so its result is held to its metric and not to the tolerances."""
    assumes: Assumption | None = None
    """A build keeps it only if the graph or the measured ranges show that this holds."""
    may_speed_up: str | None = None
    """Autoconf tries it on a model that has this operator, and keeps it if the estimated time falls."""
    transformers: tuple[str, ...] = ()
    """The ONNX Runtime transformers and rules behind it."""

    @property
    def key(self) -> str:
        return self.name.replace("-", "_")
