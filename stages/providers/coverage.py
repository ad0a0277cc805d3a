"""Which probes of the grid a survey still has to ask, given those that it has asked."""

import itertools
from collections import Counter

from .records import Features

Value = tuple[str, str]
"""A feature and one of its values."""
TRIES_OF_A_PAIR = 2
"""A probe may have failed for another cause, and then says nothing of its other values."""
TRIES_OF_A_VALUE = 4


class Coverage:
    """Every combination of features is asked about once."""

    def __init__(self) -> None:
        self._asked: set[tuple[Value, ...]] = set()

    def lacks(self, seen: Features, is_distinct: bool) -> bool:
        return is_distinct or tuple(seen.items()) not in self._asked

    def add(self, seen: Features, is_taken: bool) -> None:
        self._asked.add(tuple(seen.items()))


class PairwiseCoverage(Coverage):
    """Pairwise testing: a probe is asked if it has two values that have not been seen to work together.

    A value that has been tried often and never been taken is given up, unless it comes with a new one.
    """

    def __init__(self) -> None:
        super().__init__()
        self._tries = Counter[tuple[Value, ...]]()
        self._taken: set[tuple[Value, ...]] = set()
        self._names: set[str] = set()

    def lacks(self, seen: Features, is_distinct: bool) -> bool:
        if not super().lacks(seen, is_distinct=False):
            return False
        doubtful = [self._tries[value] for value in self._singles(seen) if value not in self._taken]
        if 0 in doubtful:
            return True
        if max(doubtful, default=0) >= TRIES_OF_A_VALUE:
            return False
        untaken = (pair for pair in _pairs(seen) if pair not in self._taken)
        return bool(doubtful) or any(self._tries[pair] < TRIES_OF_A_PAIR for pair in untaken)

    def add(self, seen: Features, is_taken: bool) -> None:
        super().add(seen, is_taken)
        self._names.update(seen)
        combinations = [*self._singles(seen), *_pairs(seen)]
        self._tries.update(combinations)
        if is_taken:
            self._taken.update(combinations)

    def _singles(self, seen: Features) -> list[tuple[Value, ...]]:
        """Each feature with its value. An absent one, such as an optional input, has the value "none"."""
        return [((name, seen.get(name, "none")),) for name in {*self._names, *seen}]


def _pairs(seen: Features) -> list[tuple[Value, ...]]:
    """Every pair of values. To keep them few, leave out the opset and each tensor's rank.

    A tensor's kind counts only as constant or not.
    """
    values = [
        (name, str(value == "constant") if name.endswith(".kind") else value)
        for name, value in sorted(seen.items())
        if name != "opset" and not name.endswith(".rank")
    ]
    return list(itertools.combinations(values, 2))
