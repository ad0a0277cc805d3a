"""The plain SNR of the worst sample: the reference's energy over the error's."""

from ..samples.accuracy import SILENT, measured
from .records import Metric
from .tally import Runs, Tally


class WorstSample(Tally):
    def __init__(self, metric: Metric) -> None:
        super().__init__(metric)
        self._samples: list[tuple[float, float]] = []
        """The SNR and the energy of each."""

    def add(self, runs: Runs) -> float:
        old, new = self.pair(runs)
        if self.metric.columns:
            old, new = (each.take(self.metric.columns, self.metric.axis) for each in (old, new))
        figures, energy = measured("", old, new)
        if figures.snr_db is None:
            return 0.0
        self._samples.append((figures.snr_db, energy))
        return float(10 ** (-figures.snr_db / 10))

    def value(self) -> float | None:
        """A sample for which the output is next to nothing, on both sides, has a ratio of mere rounding."""
        loudest = max((energy for _, energy in self._samples), default=0.0)
        return min((snr_db for snr_db, energy in self._samples if energy >= SILENT * loudest), default=None)
