"""Ranges that leave outliers out, chosen from a histogram whose bins divide `bounds` evenly."""

import numpy as np

from ..model.constants import Array
from .records import Bounds

CLIPPING_RATIOS = np.geomspace(1 / 64, 1, 25)


def by_percentile(counts: Array, bounds: Bounds, percentile: float) -> Bounds:
    edges = np.linspace(*bounds, len(counts) + 1)
    cumulative = np.cumsum(counts) / counts.sum()
    tail = (1 - percentile / 100) / 2
    first = np.searchsorted(cumulative, tail, "right")
    last = np.searchsorted(cumulative[:-1], 1 - tail)
    return float(edges[first]), float(edges[last + 1])


def by_error(counts: Array, bounds: Bounds, bits: int) -> Bounds:
    """The range with the least squared error, from clipping at each end and from rounding in between."""
    edges = np.linspace(*bounds, len(counts) + 1)
    centres = (edges[1:] + edges[:-1]) / 2
    lows = min(bounds[0], 0) * CLIPPING_RATIOS
    highs = max(bounds[1], 0) * CLIPPING_RATIOS
    clipped_below = np.square(np.maximum(lows[:, None] - centres, 0)) @ counts
    clipped_above = np.square(np.maximum(centres - highs[:, None], 0)) @ counts
    steps = (highs - lows[:, None]) / 2**bits
    errors = clipped_below[:, None] + clipped_above + counts.sum() * np.square(steps) / 12
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])
