from dataclasses import dataclass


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
    "overflow", "squares", "mask" and "exponent" stand for what half precision breaks."""
    leaves_constants: bool = False
    """It writes its tables as arithmetic on constants, so constant folding runs again after it."""
    requantizes: bool = False
    """It rounds at other places, so its result is held to verify.min_snr_db and not to the tolerances."""
    caveat: str = ""
    """What the user is told wherever it changes something."""
    transformers: tuple[str, ...] = ()
    """The ONNX Runtime transformers and rules behind it."""

    @property
    def key(self) -> str:
        return self.name.replace("-", "_")
