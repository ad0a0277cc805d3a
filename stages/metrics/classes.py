"""Classes and tokens: the Kullback-Leibler divergence from the float model's distribution.

For a language model, that is about the share by which its perplexity rises. For a classifier that is as sure as it is
right, it is about twice the accuracy that is lost. Others are first brought to that confidence by a temperature.
"""

import math

import numpy as np

from ..model.constants import Array
from .records import Metric, TaskFigure
from .tally import Runs, Tally, rows_of, token_mask

CONFIDENCE = {"classes": 0.8, "tokens": 0.25}
"""The mean probability of the float model's first choice, at the temperature that is used."""
TEMPERATURES = np.geomspace(1 / 32, 32, 81)
LEAST_PROBABILITY = 0.02
"""As a share of a row's highest. An output of probabilities has few digits below it."""
LIKELIEST = 256
CACHED_VALUES = 1 << 15
LOWEST_LOGIT = -1e4
"""Below a row's highest. Any mask is as good as this."""
LEAST_FOREGROUND = 0.02
"""The share of the places that is taken to matter, where the samples show even fewer."""


def logits_of(rows: Array, layout: str) -> Array:
    """With each row's highest at 0."""
    rows = rows.astype(np.float32, copy=False)
    if not np.isfinite(rows).all():
        rows = np.nan_to_num(rows)
    if layout == "probabilities":
        rows = np.log(rows.clip(0) + LEAST_PROBABILITY * rows.max(-1, keepdims=True).clip(1e-30))
    with np.errstate(over="ignore"):
        return np.asarray(np.maximum(rows - rows.max(-1, keepdims=True), LOWEST_LOGIT))


def temperature_for(logits: Array, kind: str) -> float:
    """A language model is only ever made surer, so that its divergence keeps its meaning."""
    likeliest = np.partition(logits, -LIKELIEST)[:, -LIKELIEST:] if logits.shape[1] > LIKELIEST else logits
    choices = TEMPERATURES[TEMPERATURES <= 1] if kind == "tokens" else TEMPERATURES
    confidences = np.array([np.mean(1 / np.exp(likeliest / np.float32(each)).sum(-1)) for each in choices])
    return round(float(choices[np.abs(confidences - CONFIDENCE[kind]).argmin()]), 4)


def background_of(rows: Array) -> int | None:
    counts = np.bincount(rows.argmax(-1))
    return int(counts.argmax()) if counts.max() > len(rows) / 2 else None


def _log_softmax(logits: Array) -> Array:
    return np.asarray(logits - np.log(np.exp(logits).sum(-1, keepdims=True)))


def _batches(rows: Array) -> list[slice]:
    """A few rows at a time stay in the CPU's cache, which makes a large vocabulary several times as quick."""
    step = math.ceil(CACHED_VALUES / max(rows.shape[1], 1))
    return [slice(at, at + step) for at in range(0, len(rows), step)]


def _surprisals(rows: Array, tokens: Array) -> Array:
    """Of one token for each row of logits."""
    surprisals = np.empty(len(rows))
    for batch in _batches(rows):
        logits = logits_of(rows[batch], "logits")
        surprisals[batch] = np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(logits)), tokens[batch]]
    return surprisals


class Classes(Tally):
    def __init__(self, metric: Metric) -> None:
        super().__init__(metric)
        self._divergence = 0.0
        self._rows = self._foreground = self._same = 0
        self._losses: list[Array] = []
        """For each label, that of the float model and that of the other."""

    def add(self, runs: Runs) -> float:
        old, new = (rows_of(each, self.metric.axis, runs.feed) for each in self.pair(runs))
        divergence = sum(self._add_rows(old[batch], new[batch]) for batch in _batches(old))
        self._divergence += divergence
        self._add_labels(runs, old, new)
        return divergence / max(len(old), 1)

    def _add_rows(self, expected: Array, actual: Array) -> float:
        """Returns the sum of their divergences."""
        old, new = (logits_of(each, self.metric.layout) for each in (expected, actual))
        self._rows += len(old)
        self._foreground += int((old.argmax(-1) != self.metric.background).sum())
        self._same += int((old[np.arange(len(old)), new.argmax(-1)] == 0).sum())
        log_p, log_q = (_log_softmax(each / np.float32(self.metric.spread)) for each in (old, new))
        return float((np.exp(log_p) * (log_p - log_q)).sum(dtype=np.float64))

    def value(self) -> float | None:
        """Like an F1 score, it sets the errors at all places against the number of those that are not background."""
        places = max(self._foreground, LEAST_FOREGROUND * self._rows)
        return max(self._divergence, 0) / places if places else None

    def details(self) -> dict[str, float]:
        return {"same decision": self._same / self._rows} if self._rows else {}

    def task(self) -> TaskFigure | None:
        if not any(each.size for each in self._losses):
            return None
        mistakes = np.concatenate(self._losses, axis=1)
        before, after = (100 * (1 - mistakes.mean(1))).tolist()
        return TaskFigure("accuracy", before, after, mistakes.shape[1])

    def _add_labels(self, runs: Runs, old: Array, new: Array) -> None:
        """A label below 0 marks a place that has none."""
        labels, places = np.array(runs.labels), np.moveaxis(self.pair(runs)[0], self.metric.axis, -1).shape[:-1]
        if (mask := token_mask(runs.feed, places)) is not None and labels.size == mask.size:
            labels = labels[mask.ravel()]
        if len(labels) == len(old) and runs.classes in (0, old.shape[1]) and labels.max(initial=0) < old.shape[1]:
            self._losses.append(np.array([each.argmax(-1) != labels for each in (old, new)])[:, labels >= 0])


class Tokens(Classes):
    """The text is its own label."""

    def task(self) -> TaskFigure | None:
        if not any(each.size for each in self._losses):
            return None
        surprisals = np.concatenate(self._losses, axis=1)
        before, after = np.exp(surprisals.mean(1).clip(max=50)).tolist()
        return TaskFigure("perplexity", before, after, surprisals.shape[1])

    def _add_labels(self, runs: Runs, old: Array, new: Array) -> None:
        shape = self.pair(runs)[0].shape[:-1]
        tokens = next((each for name, each in runs.feed.items() if name.endswith("input_ids")), None)
        if tokens is None or tokens.shape != shape or len(shape) != 2 or self.metric.layout != "logits":
            return
        mask = token_mask(runs.feed, shape)
        used = np.ones(shape, bool) if mask is None else mask
        has_next = np.pad(used[:, 1:], ((0, 0), (0, 1)))[used]
        following = np.roll(tokens, -1, 1)[used].clip(0, old.shape[1] - 1)
        if np.mean(old.argmax(-1) == tokens[used]) < 0.5:  # A masked language model repeats its input.
            self._losses.append(np.array([_surprisals(each, following)[has_next] for each in (old, new)]))
