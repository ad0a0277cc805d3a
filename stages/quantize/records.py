from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

import msgspec

from onnxfit.cache.blobs import Blob

from ..metrics.records import Measurement
from ..model.records import Model

Bounds = tuple[float, float]
Exponents = Annotated[str, msgspec.Meta(pattern="^[0-9]*$")]
"""A digit for each channel: a power of two."""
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
    smoothing_exponents: dict[str, Exponents] = field(default_factory=dict)
    """By tensor: what moves from it into the weights that it meets."""
    smoothed_peaks: dict[str, float] = field(default_factory=dict)
    """For those tensors, the largest magnitude that is left."""
    floors: dict[str, bool] = field(default_factory=dict)
    """For each Max that clamps masked scores before a Softmax, by its result: whether a sample had a fully masked row.

    Quantizing the scores clamps them anyway. A float block needs the Max only for such rows.
    """
    equalizing_exponents: dict[str, Exponents] = field(default_factory=dict)
    """By the first tensor of each span: what its channels are raised by. The ranges are those after that."""
    wide: tuple[str, ...] = ()
    """The tensors that 8 bits cannot hold. The nodes that make or read them have 16."""

    def bounds(self, name: str | None, bits: int) -> Bounds | None:
        if name not in self.ranges:
            return None
        return self.ranges[name][:2] if bits == 8 else self.ranges[name][2:]

    def clipped(self, ratios: Mapping[str, float]) -> "Calibration":
        """With the 8-bit range of each of some tensors cut to a share of its peak."""
        ranges = dict(self.ranges)
        for name, ratio in ratios.items():
            low, high, wide_low, wide_high = ranges[name]
            limit = short(ratio * max(-low, high))
            ranges[name] = (max(low, -limit), min(high, limit), wide_low, wide_high)
        return replace(self, ranges=ranges)


@dataclass(frozen=True)
class Effect:
    """What 8 bits for one tensor do to the layers that read it."""

    ratios: tuple[float, ...]
    """The shares of its peak at which it was clipped, from 1 down to the best."""
    noises: tuple[float, ...]
    """For each of those, the error of those layers' results as a share of their spread, squared."""

    def at(self, strength: float) -> tuple[float, float]:
        """The ratio and the noise, part of the way from no clipping at 0 to the best at 1."""
        place = round(strength * (len(self.ratios) - 1))
        return self.ratios[place], self.noises[place]


@dataclass(frozen=True)
class Solving:
    """Which weights are rounded with error feedback."""

    bits: int = 0
    """Those of at most so many."""
    moments: dict[str, Blob] = field(default_factory=dict)
    """By each layer's key."""
    samples: tuple[Blob, ...] = ()
    """Those that the moments are of."""


NO_SOLVING = Solving()


@dataclass(frozen=True)
class Transformed:
    model: Model
    places: dict[str, tuple[int, ...]]
    """By block, the nodes that can be quantized."""
    new_bounds: dict[str, Bounds]
    """The ranges of the tensors that were not there to be calibrated."""
    layers: dict[int, tuple[str, str]] = field(default_factory=dict)
    """By the place of each layer with weights: its key before it was transformed, and its smoothing exponents."""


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


def short(number: float) -> float:
    """Finite, and with no more digits than a lock file needs."""
    return float(f"{min(max(number, -1e30), 1e30):.6g}")
