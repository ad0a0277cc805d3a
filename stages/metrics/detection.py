"""Detections: one minus an F1 score between the two models' boxes, made smooth.

A box weighs as much as its score is above the least, so none comes or goes at once. A match counts by its overlap, from
nothing at an IoU of 0.5 to all at 0.95, as in COCO's average precision.
"""

from collections.abc import Iterator

import numpy as np

from .boxes import LEAST_SCORE, Boxes, boxes_in, overlaps
from .records import Metric
from .tally import Runs, Tally

LEAST_IOU, FULL_IOU = 0.5, 0.95
CONFIDENT = 0.5


def matches(old: Boxes, new: Boxes) -> Iterator[tuple[int, int, float]]:
    """Each old box in turn takes the free new one that it overlaps most."""
    ratios = overlaps(old, new)
    for place, row in enumerate(ratios):
        if row.size and row.max() > LEAST_IOU:
            best = int(row.argmax())
            yield place, best, float(row[best])
            ratios[:, best] = 0


class Detection(Tally):
    def __init__(self, metric: Metric) -> None:
        super().__init__(metric)
        self._weight, self._lost = 0.0, 0.0
        self._kept: list[bool] = []
        self._invented: list[bool] = []

    def add(self, runs: Runs) -> float:
        sides = ([side[name] for name in self.metric.outputs] for side in (runs.expected, runs.actual))
        images = zip(*(boxes_in(outputs, self.metric.layout) for outputs in sides), strict=True)
        lost = sum(self._add_image(old, new) for old, new in images)
        self._lost += lost
        return lost

    def _add_image(self, old: Boxes, new: Boxes) -> float:
        pairs = list(matches(old, new))
        weight = float((old.scores - LEAST_SCORE).sum() + (new.scores - LEAST_SCORE).sum())
        shared = sum(
            (min(old.scores[left], new.scores[right]) - LEAST_SCORE)
            * min((iou - LEAST_IOU) / (FULL_IOU - LEAST_IOU), 1)
            for left, right, iou in pairs
        )
        self._weight += weight
        self._kept += np.isin(np.flatnonzero(old.scores > CONFIDENT), [pair[0] for pair in pairs]).tolist()
        self._invented += (~np.isin(np.flatnonzero(new.scores > CONFIDENT), [pair[1] for pair in pairs])).tolist()
        return max(weight - 2 * float(shared), 0.0)

    def value(self) -> float | None:
        return self._lost / self._weight if self._weight else None

    def details(self) -> dict[str, float]:
        shares = {"objects kept": self._kept, "objects invented": self._invented}
        return {name: float(np.mean(each)) for name, each in shares.items() if each}
