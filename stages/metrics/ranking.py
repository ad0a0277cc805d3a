"""Scores: the error against the spread of all scores, which is what decides whether two of them change places."""

import numpy as np

from ..model.constants import Array
from .records import Metric, TaskFigure
from .tally import Runs
from .variation import Variation

MOST_SCORES = 3000


def _ranks(values: Array) -> Array:
    """Ties share the mean of their places."""
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(sizes) - sizes / 2)[group])


def spearman(left: Array, right: Array) -> float:
    ranks = _ranks(left), _ranks(right)
    return float(np.corrcoef(*ranks)[0, 1]) if all(each.std() for each in ranks) else 0.0


class Ranking(Variation):
    def __init__(self, metric: Metric) -> None:
        super().__init__(metric)
        self._old: list[float] = []
        self._new: list[float] = []
        self._labels: list[float] = []

    def add(self, runs: Runs) -> float:
        old, new = self.pair(runs)
        self._old += np.nan_to_num(old).ravel().tolist()
        self._new += np.nan_to_num(new).ravel().tolist()
        self._labels += runs.labels
        return super().add(runs)

    def details(self) -> dict[str, float]:
        old, new = (
            np.sign(np.subtract.outer(each, each)) for each in (self._old[:MOST_SCORES], self._new[:MOST_SCORES])
        )
        return {"pairs in the same order": float(np.mean((old == new)[old > 0]))} if old.any() else {}

    def task(self) -> TaskFigure | None:
        if len(self._labels) != len(self._old) or len(set(self._labels)) < 2:
            return None
        before, after = (100 * spearman(np.array(each), np.array(self._labels)) for each in (self._old, self._new))
        return TaskFigure("Spearman correlation", before, after, len(self._labels))
