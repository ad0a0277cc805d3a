"""Ranges that leave outliers out, chosen from a histogram."""

import numpy as np

from ..model.constants import Array
from .records import Bounds

SHARES = np.geomspace(1 / 64, 1, 25)


def by_percentile(counts: Array, bounds: Bounds, percentile: float) -> Bounds:
    edges, below, tail = np.linspace(*bounds, len(counts) + 1), np.cumsum(counts) / counts.sum(), (1 - percentile / 100)
    first, last = np.searchsorted(below, tail / 2, "right"), np.searchsorted(below[:-1], 1 - tail / 2)
    return float(edges[first]), float(edges[last + 1])


def by_error(counts: Array, bounds: Bounds, bits: int) -> Bounds:
    """The least sum of squared errors: from clipping at each end, and from rounding between."""
    edges = np.linspace(*bounds, len(counts) + 1)
    values, lows, highs = (edges[1:] + edges[:-1]) / 2, min(bounds[0], 0) * SHARES, max(bounds[1], 0) * SHARES
    below = np.square(np.maximum(lows[:, None] - values, 0)) @ counts
    above = np.square(np.maximum(values - highs[:, None], 0)) @ counts
    errors = below[:, None] + above + counts.sum() * np.square((highs - lows[:, None]) / 2**bits) / 12
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])
