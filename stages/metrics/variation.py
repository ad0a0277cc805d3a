"""The SNR of what varies: the error against the variance, pooled over the samples. An offset carries nothing."""

from dataclasses import replace

import numpy as np

from ..model.constants import Array
from .records import Metric
from .tally import Runs, Tally, decibels

FEWEST = 8
"""A column needs so many values for its variance to be told."""
FEWEST_SEEDED = 4
"""Seeded samples are much alike to a model, so a sample must have so many values of its own to show what varies."""
GAP = 100
"""Columns whose variance is so many times less than the others' are judged apart."""
FEW_COLUMNS = 32
NOTHING = 1e-12
"""Of an energy: what is so much less is mere rounding."""


def metrics_for(name: str, values: list[Array], is_seeded: bool, why: str) -> list[Metric]:
    """One for the whole output, and one for each set of columns that the others dwarf."""
    pooled = _finite(np.concatenate([each.ravel() for each in values]))
    energy = float(np.square(pooled).mean()) if pooled.size else 0.0
    variance = float(pooled.var()) if pooled.size else 0.0
    if variance <= NOTHING * energy or (is_seeded and values[0].size < FEWEST_SEEDED):
        return [Metric("variation", (name,), why, spread=energy)]
    whole = Metric("variation", (name,), why, spread=variance)
    by_axis = {} if is_seeded else _column_variances(values)
    if not by_axis:
        return [whole]
    # The axis whose columns explain the values best, as a Gaussian for each column would.
    axis = min(by_axis, key=lambda axis: np.log(by_axis[axis] + 1e-8 * variance).mean())
    variances = by_axis[axis]
    if variances.mean() <= NOTHING * energy:
        return [whole]
    parts = _quiet_parts(variances, peak=float(np.abs(pooled).max()))
    if len(values) < FEWEST:  # The rows of one sample are much alike, so a column may vary little by chance.
        energies = np.square(_columns(values, axis), dtype=np.float64).mean(0)
        parts = [part for part in parts if energies[list(part)].mean() * GAP < energies.max()]
    why_apart = "these columns are far smaller than the others"
    apart = [
        Metric("variation", (name,), why_apart, axis, part, spread=float(variances[list(part)].mean()))
        for part in parts
    ]
    return [replace(whole, spread=float(variances.mean())), *apart]


def _finite(values: Array) -> Array:
    return np.asarray(values[np.isfinite(values)].astype(np.float64).clip(-1e70, 1e70))


def _columns(values: list[Array], axis: int) -> Array:
    return np.concatenate([np.moveaxis(each, axis, -1).reshape(-1, each.shape[axis]) for each in values])


def _column_variances(values: list[Array]) -> dict[int, Array]:
    """For each axis that is as long in all samples."""
    if len({each.ndim for each in values}) > 1 or not all(np.isfinite(each).all() for each in values):
        return {}
    results = {}
    for axis, length in enumerate(values[0].shape):
        if length > 1 and all(each.shape[axis] == length for each in values):
            columns = _columns(values, axis)
            if len(columns) >= FEWEST:
                results[axis] = columns.var(0, dtype=np.float64, ddof=1)
    return results


def _quiet_parts(variances: Array, peak: float) -> list[tuple[int, ...]]:
    """Among many columns some are always quiet, so there it takes a gap. Probabilities are meant to be small."""
    if peak <= 1 and len(variances) > FEW_COLUMNS:
        return []
    order = [int(each) for each in np.argsort(-variances) if variances[each] > NOTHING * variances.max()]
    parts = [order[:1]]
    for column in order[1:]:
        louder = parts[-1][0] if len(variances) <= FEW_COLUMNS else parts[-1][-1]
        if variances[column] * GAP < variances[louder]:
            parts.append([])
        parts[-1].append(column)
    return [tuple(sorted(part)) for part in parts[1:]]


class Variation(Tally):
    def __init__(self, metric: Metric) -> None:
        super().__init__(metric)
        self._error, self._count = 0.0, 0

    def add(self, runs: Runs) -> float:
        old, new = self.pair(runs)
        if self.metric.columns:
            old, new = (each.take(self.metric.columns, self.metric.axis) for each in (old, new))
        with np.errstate(all="ignore"):
            errors = _finite(np.subtract(old, new, dtype=np.float64))
        error = float(errors @ errors)
        self._error += error
        self._count += errors.size
        return error / max(errors.size, 1)

    def value(self) -> float | None:
        if not self._count:
            return None
        return decibels(self.metric.spread if self.metric.spread or self._error else 1, self._error / self._count)
