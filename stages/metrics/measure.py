"""Applying metrics to two runs, in one pass over the samples."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..model.records import File
from ..runtime.values import Sample
from ..samples.accuracy import dequantized, fault_of
from ..samples.records import Samples
from ..samples.running import stored
from ..samples.users_code import function_in
from ..workspace import Workspace
from .agreement import Agreement
from .classes import Classes, Tokens
from .custom import Custom
from .detection import Detection
from .embedding import Embedding
from .ranking import Ranking
from .records import Measurement, Metric
from .snr import WorstSample
from .tally import Runs, Tally
from .variation import Variation

TALLIES: dict[str, Callable[[Metric], Tally]] = {
    "classes": Classes,
    "tokens": Tokens,
    "embedding": Embedding,
    "ranking": Ranking,
    "detection": Detection,
    "variation": Variation,
    "idle": Variation,
    "cache": Variation,
    "worst sample": WorstSample,
    "agreement": Agreement,
}


def measure(
    workspace: Workspace,
    metrics: Sequence[Metric],
    feeds: Samples,
    expected: Samples,
    actual: Iterable[Sample],
    metric_file: File | None = None,
) -> tuple[Measurement, ...]:
    """`actual` may end before the other samples do. `metric_file` has the user's own metric."""
    accounts = [Account(_tally_for(each, metric_file)) for each in metrics]
    names = feeds.names or (f"sample {number}" for number in itertools.count(1))
    labels = feeds.labels or itertools.repeat(())
    samples = zip(stored(workspace, feeds.samples), stored(workspace, expected.samples), actual, strict=False)
    for (feed, before, after), name, label in zip(samples, names, labels, strict=False):
        old, new = (dequantized(each, expected.zero_points) for each in (before, after))
        runs = Runs(feed, old, new, label, feeds.classes)
        for account in accounts:
            account.add(runs, name)
    return tuple(each.result(is_seeded=feeds.is_seeded) for each in accounts)


def _tally_for(metric: Metric, metric_file: File | None) -> Tally:
    if metric.kind == "custom" and metric_file:
        return Custom(metric, function_in(metric_file, metric.function, "verify.metric"))
    return TALLIES[metric.kind](metric)


@dataclass
class Account:
    """A tally, with what is the same for all: faults, and the worst sample."""

    tally: Tally
    losses: list[tuple[float, str]] = field(default_factory=list)
    fault: str | None = None

    def add(self, runs: Runs, sample_name: str) -> None:
        faults = (fault_of(runs.expected[name], runs.actual[name]) for name in self.tally.metric.outputs)
        if fault := next(filter(None, faults), None):
            self.fault = self.fault or fault
            self.losses.append((np.inf, sample_name))
        else:
            self.losses.append((self.tally.add(runs), sample_name))

    def result(self, is_seeded: bool) -> Measurement:
        metric = self.tally.metric
        loss, sample_name = max(self.losses, key=lambda each: each[0], default=(0, None))
        worst_sample = sample_name if loss > 0 and len(self.losses) > 1 else None
        if self.fault:
            return Measurement(
                metric.kind, metric.subject, metric.why, None, len(self.losses), worst_sample, fault=self.fault
            )
        return Measurement(
            metric.kind,
            metric.subject,
            metric.why,
            self.tally.value(),
            len(self.losses),
            worst_sample,
            self.tally.details(),
            None if is_seeded else self.tally.task(),
        )
