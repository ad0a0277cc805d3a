"""Making unique names."""

from collections import Counter
from collections.abc import Iterable


class Names:
    def __init__(self, taken: Iterable[str | None]) -> None:
        self._taken = set(taken)
        self._suffixes = Counter[str]()

    def fresh(self, stem: str) -> str:
        if stem in self._taken:
            return self.numbered(stem)
        self._taken.add(stem)
        return stem

    def numbered(self, stem: str) -> str:
        while True:
            self._suffixes[stem] += 1
            if (name := f"{stem}_{self._suffixes[stem]}") not in self._taken:
                return self.fresh(name)
