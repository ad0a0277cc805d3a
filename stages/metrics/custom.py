"""The user's own metric: a function of the outputs of both models, and of the labels."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

from ..errors import BadInput
from .records import Metric
from .tally import Runs, Tally


class Custom(Tally):
    def __init__(self, metric: Metric, function: Callable[..., Any]) -> None:
        super().__init__(metric)
        self._function = function
        self._runs: list[Runs] = []

    def add(self, runs: Runs) -> float:
        self._runs.append(runs)
        return 0.0

    def value(self) -> float:
        labels = [list(each.labels) for each in self._runs] if any(each.labels for each in self._runs) else None
        loss = self._function([each.expected for each in self._runs], [each.actual for each in self._runs], labels)
        if not isinstance(loss, Real) or not math.isfinite(loss):
            raise BadInput(f"verify.metric: {self.metric.function} must return a finite number, not {loss!r:.60}")
        return float(loss)
