"""Outputs that are no floats: the share of equal values, in the worst sample."""

from ..samples.accuracy import accuracy
from .records import Metric
from .tally import Runs, Tally


class Agreement(Tally):
    def __init__(self, metric: Metric) -> None:
        super().__init__(metric)
        self._shares: list[float] = []

    def add(self, runs: Runs) -> float:
        share = accuracy("", *self.pair(runs)).agreement
        if share is None:
            return 0.0
        self._shares.append(share)
        return 1 - share

    def value(self) -> float | None:
        return min(self._shares, default=None)
