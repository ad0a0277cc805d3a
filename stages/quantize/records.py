from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from ..metrics.records import Measurement
from ..model.records import Model

Bounds = tuple[float, float]
FLOAT = "float"
LARGE_CONSTANT = 4096
"""From so many values on, a constant that a Gather or a float node reads counts as a weight."""


@dataclass(frozen=True)
class Scheme:
    weights: int
    """Their bits, as for the activations."""
    activations: int
    block_size: int = 0
    """So many of a channel's weights share a scale. With 0, all of them do."""
    inner_activations: int = 0
    """If not 0, the bits inside a branch, from one layer with weights to the next."""

    @property
    def inner(self) -> "Scheme":
        return Scheme(self.weights, self.inner_activations or self.activations, self.block_size)


SCHEMES = {
    "w8a16": Scheme(8, 16),
    "w8a8": Scheme(8, 8),
    "w4a16": Scheme(4, 16),
    "w8a8_mixed": Scheme(8, 16, inner_activations=8),
}


@dataclass(frozen=True)
class Calibration:
    ranges: dict[str, tuple[float, float, float, float]]
    """By tensor: the lowest and highest value for 8 bits, and then for 16.

    A constant is listed only to be clipped. Any other tensor that is not listed stays float.
    """
    smoothing_exponents: dict[str, Annotated[str, msgspec.Meta(pattern="^[0-9]*$")]] = field(default_factory=dict)
    """By tensor, a digit for each channel: the power of two that moves from it into the weights that it meets."""
    smoothed_peaks: dict[str, float] = field(default_factory=dict)
    """For those tensors, the largest magnitude that is left."""
    floors: dict[str, bool] = field(default_factory=dict)
    """For each Max that clamps masked scores before a Softmax, by its result: whether a sample had a fully masked row.

    Quantizing the scores clamps them anyway. A float block needs the Max only for such rows.
    """

    def bounds(self, name: str | None, bits: int) -> Bounds | None:
        if name not in self.ranges:
            return None
        return self.ranges[name][:2] if bits == 8 else self.ranges[name][2:]


@dataclass(frozen=True)
class Transformed:
    model: Model
    places: dict[str, tuple[int, ...]]
    """By block, the nodes that can be quantized."""
    new_bounds: dict[str, Bounds]
    """The ranges of the tensors that were not there to be calibrated."""


@dataclass(frozen=True)
class Sensitivity:
    """Of the model, with one block alone quantized."""

    measurements: tuple[Measurement, ...]
    snr_db: float | None


@dataclass(frozen=True)
class Option:
    """One scheme for one block, measured while all other blocks are float."""

    cost: float
    noise: float
    """As a share of what verification allows. The shares of several blocks add up."""


@dataclass(frozen=True)
class Plan:
    schemes: dict[str, str]
    """By block."""
    noise: float
