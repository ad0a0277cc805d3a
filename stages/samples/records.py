from dataclasses import dataclass, field

from onnxfit.cache.blobs import Blob


@dataclass(frozen=True)
class Noise:
    """How a rounding error inside a quantized model moves an output: how far at most, and what share of its values."""

    largest: float = 0.0
    share: float = 0.0


@dataclass(frozen=True)
class Samples:
    """Tensors by name, one set for each sample: the inputs that are fed, or the outputs that a model gave."""

    samples: tuple[Blob, ...] = ()
    error: str | None = None
    """Why there are none, or why they cannot be compared."""
    opens: bool = True
    blames_model: bool = False
    """The error is that the model is broken, and not that no kernel can run it or that it is random."""
    interface: tuple[str, ...] = ()
    """Of outputs: the names, order and types of the model's inputs and outputs."""
    precision: str | None = None
    """Of outputs: the half-precision type that the model computes in, if any."""
    noise: dict[str, Noise] = field(default_factory=dict)
    """Of a quantized model's outputs, by name."""
