"""How close an output is to its reference, for where rounding is expected: on a device, or after quantizing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..model.constants import Array
from ..runtime.values import Sample
from ..workspace import Workspace
from .compare import leaves, pieces
from .records import Accuracy, Samples
from .running import stored

TINY = 1e-30
"""Added to each energy, so that equal outputs have a finite ratio."""
LARGEST = 1e70
"""Larger values are clipped, so that a product of two energies is finite."""
CACHED_VALUES = 1 << 13
"""So many doubles stay in the CPU's cache, and BLAS starts no threads for them."""
SILENT = 1e-8
"""Of the energy of an output's loudest sample: 80 dB below it."""


def accuracies(workspace: Workspace, expected: Samples, actual: Samples) -> tuple[Accuracy, ...]:
    """The worst of each figure over the samples, of which there may be fewer actual ones."""
    by_output: dict[str, list[tuple[Accuracy, float]]] = {}
    for pair in zip(stored(workspace, expected.samples), stored(workspace, actual.samples), strict=False):
        before, after = (dequantized(each, expected.zero_points) for each in pair)
        for name, value in before.items():
            by_output.setdefault(name, []).append(measured(name, value, after[name]))
    return tuple(_worst(name, each) for name, each in by_output.items())


def dequantized(outputs: Sample, zero_points: Mapping[str, float]) -> Sample:
    """A quantizer's integers stand for floats, so one step off is noise and no wrong answer."""
    return outputs | {
        name: np.asarray(np.asarray(outputs[name], np.float32) - zero) for name, zero in zero_points.items()
    }


def is_float(value: Any) -> bool:
    return any(array.dtype.kind == "f" for _, array in leaves(value))


def fault_of(expected: Any, actual: Any) -> str | None:
    """What is wrong whatever the figures."""
    left, right = ([array for _, array in leaves(side)] for side in (expected, actual))
    wanted, shapes = ([list(each.shape) for each in side] for side in (left, right))
    if shapes != wanted:
        return f"has shape {', '.join(map(str, shapes))}, not {', '.join(map(str, wanted))}"
    pairs = [(a, b) for a, b in zip(left, right, strict=True) if a.dtype.kind == b.dtype.kind == "f"]
    lost = sum(np.count_nonzero(np.isfinite(a) & ~np.isfinite(b)) for a, b in pairs)
    return f"has {lost:,} values that are NaN or infinite, and should not be" if lost else None


def _worst(name: str, samples: list[tuple[Accuracy, float]]) -> Accuracy:
    """A sample for which the output is next to nothing, on both sides, has a ratio of mere rounding."""
    loudest = max(energy for _, energy in samples)
    heard = [each for each, energy in samples if energy >= SILENT * loudest or each.fault]

    def lowest(figure: str) -> float | None:
        return min((getattr(each, figure) for each in heard if getattr(each, figure) is not None), default=None)

    fault = next((each.fault for each in heard if each.fault), None)
    return Accuracy(name, lowest("snr_db"), lowest("cosine"), lowest("agreement"), fault)


def accuracy(name: str, expected: Any, actual: Any) -> Accuracy:
    return measured(name, expected, actual)[0]


@np.errstate(all="ignore")
def measured(name: str, expected: Any, actual: Any) -> tuple[Accuracy, float]:
    """With the energy of the louder side."""
    left, right = ([array for _, array in leaves(side)] for side in (expected, actual))
    fault = fault_of(expected, actual)
    if [each.shape for each in left] != [each.shape for each in right]:
        return Accuracy(name, fault=fault), 0
    if not sum(each.size for each in left):
        return Accuracy(name), 0
    a, b = (side[0].ravel() if len(side) == 1 else np.concatenate([e.ravel() for e in side]) for side in (left, right))
    if a.dtype.kind != "f":
        return Accuracy(name, agreement=float(np.mean(a == b))), 0
    by_piece = map(_energies, pieces(a, CACHED_VALUES), pieces(b, CACHED_VALUES))
    signal, actual_energy, shared, error = np.sum(list(by_piece), axis=0)
    cosine = shared / np.sqrt(signal * actual_energy) if signal and actual_energy else float(signal == actual_energy)
    snr = 10 * np.log10(((signal + TINY) if signal or error else 1) / (error + TINY))  # Zeros can be equal too.
    return Accuracy(name, round(float(snr), 2), round(float(cosine), 8), fault=fault), max(signal, actual_energy)


def _energies(expected: Array, actual: Array) -> Array:
    """Where the reference is NaN or infinite, it says nothing of what is right."""
    a, b = expected.astype(np.float64), actual.astype(np.float64)
    if not a @ a + b @ b < LARGEST**2:
        counts = np.isfinite(a) & np.isfinite(b)
        a, b = (np.where(counts, side, 0).clip(-LARGEST, LARGEST) for side in (a, b))
    error = a - b
    return np.array([a @ a, b @ b, a @ b, error @ error])
