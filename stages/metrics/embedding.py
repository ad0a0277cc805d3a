"""Embeddings: the cosine distance of each vector from the float model's, as a share of that between two samples."""

import numpy as np

from ..model.constants import Array
from .records import Metric
from .tally import TINY, Runs, Tally, rows_of

FEWEST = 8
"""With fewer vectors, their distances say too little of the whole set."""
MOST_NEIGHBOURS = 2000


def usual_distance(rows: Array) -> float:
    """The mean cosine distance between two of them. Some models keep all their vectors in a narrow cone."""
    if len(rows) < FEWEST:
        return 1.0
    centre = _unit(rows.astype(np.float64)).mean(0)
    return max(float(1 - centre @ centre), 1e-4)


def _unit(rows: Array) -> Array:
    return np.asarray(rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + TINY))


def _nearest(vectors: Array) -> Array:
    similarities = _unit(vectors) @ _unit(vectors).T
    np.fill_diagonal(similarities, -np.inf)
    return np.asarray(similarities.argmax(1))


class Embedding(Tally):
    def __init__(self, metric: Metric) -> None:
        super().__init__(metric)
        self._distance = self._cosine = 0.0
        self._rows = 0
        self._pooled: list[tuple[Array, Array]] = []

    def add(self, runs: Runs) -> float:
        old, new = (np.nan_to_num(rows_of(each, -1, runs.feed).astype(np.float64)) for each in self.pair(runs))
        energies = np.square(old).sum(-1)
        old, new, energies = (each[energies > 0] for each in (old, new, energies))
        # For vectors of one length this is 1 - cosine. So it also counts a length that is wrong.
        distance = float((np.square(old - new).sum(-1) / (2 * energies)).sum())
        self._distance += distance
        self._cosine += float((_unit(old) * _unit(new)).sum())
        self._rows += len(old)
        if len(old) and len(self._pooled) < MOST_NEIGHBOURS:
            self._pooled.append((old.mean(0), new.mean(0)))
        return distance / max(len(old), 1)

    def value(self) -> float | None:
        return self._distance / self._rows / self.metric.spread if self._rows else None

    def details(self) -> dict[str, float]:
        details = {"cosine": self._cosine / self._rows} if self._rows else {}
        if len(self._pooled) > 2:
            old, new = (_nearest(np.array(side)) for side in zip(*self._pooled, strict=True))
            details["same nearest neighbour"] = float(np.mean(old == new))
        return details
