"""What all metrics share: they are shown one sample at a time, and keep a few numbers of each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from ..model.constants import Array
from ..runtime.values import Sample
from .records import Metric, TaskFigure

TINY = 1e-30


@dataclass(frozen=True)
class Runs:
    """Of both models, on one sample. Their outputs have the same shapes."""

    feed: Sample
    expected: Sample
    actual: Sample
    labels: tuple[float, ...] = ()
    classes: int = 0
    """Unless it is 0, the labels hold only for a model with so many classes."""


class Tally(ABC):
    def __init__(self, metric: Metric) -> None:
        self.metric = metric

    @abstractmethod
    def add(self, runs: Runs) -> float:
        """Returns this sample's loss, by which the worst one is found."""

    @abstractmethod
    def value(self) -> float | None:
        """Called after the last sample. None if there was nothing to measure."""

    def details(self) -> dict[str, float]:
        return {}

    def task(self) -> TaskFigure | None:
        return None

    def pair(self, runs: Runs) -> tuple[Array, Array]:
        """The metric's first output, as expected and as it came."""
        name = self.metric.outputs[0]
        return runs.expected[name], runs.actual[name]


def rows_of(values: Array, axis: int, feed: Sample) -> Array:
    """As a matrix with that axis last, and without the places that are padding."""
    moved = np.moveaxis(np.atleast_2d(values), axis, -1)
    mask = token_mask(feed, moved.shape[:-1])
    return moved.reshape(-1, moved.shape[-1]) if mask is None else moved[mask]


def token_mask(feed: Sample, shape: tuple[int, ...]) -> Array | None:
    """Which places of a [batch, tokens] are in use. A decoder's mask has the slots of its cache before them."""
    for name, mask in feed.items():
        is_named = "mask" in name.lower() and not name.startswith("encoder_")
        is_mask = is_named and isinstance(mask, np.ndarray) and mask.ndim == len(shape) == 2
        if is_mask and len(mask) == shape[0] and mask.shape[1] >= shape[1] and np.isin(mask, (0, 1)).all():
            used = mask[:, -shape[1] :] != 0
            return used if used.any() else None
    return None


def decibels(signal: float, error: float) -> float:
    return round(float(10 * np.log10((signal + TINY) / (error + TINY))), 2)
