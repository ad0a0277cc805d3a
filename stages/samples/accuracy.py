"""How close an output is to its reference, for where rounding is expected: on a device, or after quantizing."""

import re
from typing import Any

import numpy as np

from ..model.constants import Array
from ..workspace import Workspace
from .compare import leaves, pieces
from .parts import quiet_part
from .records import Accuracy, Samples
from .running import stored

TINY = 1e-30
"""Added to each energy, so that equal outputs have a finite ratio."""
SILENT = 1e-8
"""Of the energy of an output's loudest sample: 80 dB below it."""
SCORES = "logit|prob|class"


def accuracies(
    workspace: Workspace, expected: Samples, actual: Samples, by_parts: bool = False
) -> tuple[Accuracy, ...]:
    """The worst of each figure over the samples, of which there may be fewer actual ones."""
    found: dict[str, list[tuple[Accuracy, float]]] = {}
    for before, after in zip(stored(workspace, expected.samples), stored(workspace, actual.samples), strict=False):
        for name, value in before.items():
            zero = expected.zero_points.get(name)
            old, new = (
                (value, after[name])
                if zero is None
                else (np.asarray(v, np.float32) - zero for v in (value, after[name]))
            )
            found.setdefault(name, []).append(whole := _measured(name, old, new))
            if by_parts and not whole[0].fault and isinstance(old, np.ndarray) and (part := quiet_part(old)):
                label, where = name + part[0], part[1]
                found.setdefault(label, []).append(_measured(label, old[where], new[where]))
    return tuple(_worst(name, each) for name, each in found.items())


def top1(workspace: Workspace, expected: Samples, actual: Samples, ends_in_classifier: bool) -> float | None:
    """The share of the samples for which a classifier names the same class. None for any other model."""
    same: list[bool] = []
    for before, after in zip(stored(workspace, expected.samples), stored(workspace, actual.samples), strict=False):
        rows = (name for name, value in before.items() if _is_scores(value) and value.shape == after[name].shape)
        if name := next((name for name in rows if ends_in_classifier or re.search(SCORES, name.lower())), None):
            same += (before[name].argmax(1) == after[name].argmax(1)).ravel().tolist()
    return float(np.mean(same)) if same else None


def _is_scores(value: Any) -> bool:
    is_floats = isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.ndim > 1
    return is_floats and value.shape[1] > 1 and set(value.shape[2:]) <= {1}


def _worst(name: str, found: list[tuple[Accuracy, float]]) -> Accuracy:
    """A sample for which the output is next to nothing, on both sides, has a ratio of mere rounding."""
    loudest = max(energy for _, energy in found)
    heard = [each for each, energy in found if energy >= SILENT * loudest or each.fault]

    def lowest(figure: str) -> float | None:
        return min((getattr(each, figure) for each in heard if getattr(each, figure) is not None), default=None)

    fault = next((each.fault for each in heard if each.fault), None)
    return Accuracy(name, lowest("snr_db"), lowest("cosine"), lowest("agreement"), fault)


def accuracy(name: str, expected: Any, actual: Any) -> Accuracy:
    return _measured(name, expected, actual)[0]


@np.errstate(all="ignore")
def _measured(name: str, expected: Any, actual: Any) -> tuple[Accuracy, float]:
    """With the energy of the louder side."""
    left, right = ([array for _, array in leaves(side)] for side in (expected, actual))
    if (shapes := [list(each.shape) for each in right]) != (wanted := [list(each.shape) for each in left]):
        return Accuracy(name, fault=f"has shape {', '.join(map(str, shapes))}, not {', '.join(map(str, wanted))}"), 0
    if not sum(each.size for each in left):
        return Accuracy(name), 0
    a, b = (side[0].ravel() if len(side) == 1 else np.concatenate([e.ravel() for e in side]) for side in (left, right))
    if a.dtype.kind != "f":
        return Accuracy(name, agreement=float(np.mean(a == b))), 0
    signal, own, shared, error = np.sum(list(map(_energies, pieces(a), pieces(b))), axis=0)
    cosine = shared / np.sqrt(signal * own) if signal and own else float(signal == own)
    lost = np.count_nonzero(np.isfinite(a) & ~np.isfinite(b))
    fault = f"has {lost:,} values that are NaN or infinite, and should not be" if lost else None
    snr = 10 * np.log10(((signal + TINY) if signal or error else 1) / (error + TINY))  # Zeros can be equal too.
    return Accuracy(name, round(float(snr), 2), round(float(cosine), 8), fault=fault), max(signal, own)


def _energies(expected: Array, actual: Array) -> Array:
    """Where the reference is NaN or infinite, it says nothing of what is right."""
    counts = np.isfinite(expected) & np.isfinite(actual)
    a, b = (np.where(counts, side, 0).astype(np.float64).clip(-1e70, 1e70) for side in (expected, actual))
    return np.array([np.square(a).sum(), np.square(b).sum(), (a * b).sum(), np.square(a - b).sum()])
