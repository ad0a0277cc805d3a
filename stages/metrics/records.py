from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

LOST = 1e10
"""The noise of an output that is wrong whatever the limit."""


@dataclass(frozen=True)
class Scale:
    """How a kind of metric is named and read."""

    name: str
    """As `verify.metric` and the report have it."""
    figure: str
    """What its value is called."""
    grows: Literal["with energy", "with amplitude", "in decibels", "as agreement"]
    """How its value follows the error. That lets the search add up the errors of blocks."""
    limit: float | None = None
    """The default of `verify.limit`. None if another key sets it."""


SCALES = {
    "classes": Scale("classes", "divergence", "with energy", 0.015),
    "tokens": Scale("tokens", "divergence", "with energy", 0.03),
    "embedding": Scale("embedding", "cosine distance", "with energy", 0.07),
    "ranking": Scale("ranking", "SNR", "in decibels", 20.0),
    "detection": Scale("detection", "mismatch", "with amplitude", 0.1),
    "text": Scale("text", "share of other tokens", "with amplitude", 0.1),
    "words": Scale("text", "word error rate", "with amplitude", 0.03),
    "custom": Scale("custom", "loss", "with energy", 0.01),
    "variation": Scale("snr", "SNR", "in decibels"),
    "worst sample": Scale("snr", "SNR", "in decibels"),
    "idle": Scale("snr", "SNR", "in decibels"),
    "cache": Scale("snr", "SNR", "in decibels"),
    "agreement": Scale("agreement", "agreement", "as agreement"),
}
CACHE_ALLOWANCE_DB = 15
"""A decoder's keys and values count only through the tokens, so they need only be no garbage."""


@dataclass(frozen=True)
class Metric:
    """What is asked of some outputs, with all that it needs to know of the float model's."""

    kind: str
    outputs: tuple[str, ...]
    why: str
    axis: int = -1
    """Along which the classes or the `columns` lie."""
    columns: tuple[int, ...] = ()
    """The part that is judged, if not the whole."""
    layout: str = ""
    """How the values are to be read, such as "logits" or "yolov8"."""
    spread: float = 1.0
    """What an error is set against: a variance, or for classes the temperature."""
    function: str = ""
    """The name of the user's own."""
    background: int | None = None
    """The class of most tokens or pixels, such as a tagger's "no entity"."""

    @property
    def subject(self) -> str:
        """The outputs by name, or the part as Python would write it."""
        if not self.columns:
            return ", ".join(self.outputs)
        first, last = self.columns[0], self.columns[-1]
        index = f"{first}:{last + 1}" if last - first + 1 == len(self.columns) else str(list(self.columns))
        return f"{self.outputs[0]}[{':, ' * self.axis}{index}]"


@dataclass(frozen=True)
class TaskFigure:
    """The task's own figure, from labels or from the next tokens of the text."""

    name: str
    before: float
    after: float
    count: int
    """Of the labels that it rests on."""

    @property
    def drop(self) -> float:
        """In points or, for perplexity, in percent."""
        return 100 * (self.after / self.before - 1) if self.name == "perplexity" else self.before - self.after


@dataclass(frozen=True)
class Measurement:
    """What a metric gave. It knows no limit, so changing one measures nothing again."""

    kind: str
    output: str
    why: str
    value: float | None
    """None if there is a `fault`, or nothing to measure."""
    samples: int
    worst_sample: str | None = None
    details: dict[str, float] = field(default_factory=dict)
    """Shares that are easier to picture, such as that of equal decisions. They gate nothing."""
    task: TaskFigure | None = None
    fault: str | None = None


@dataclass(frozen=True, kw_only=True)
class Figure(Measurement):
    """A measurement against its limit."""

    name: str
    limit: float
    passed: bool
    noise: float
    """The error's energy, as a share of what the limit allows."""
    reason: str | None
    """Why it does not pass."""

    @property
    def words(self) -> str:
        return "no figure" if self.value is None else _in_words(SCALES[self.kind], self.value)


@dataclass(frozen=True)
class Threshold:
    """The least accuracy that a quantized model, or any model on a device, must have."""

    snr_db: float
    agreement: float
    limit: float | None = None
    max_drop: float | None = None

    def judge(self, measurements: Sequence[Measurement]) -> tuple[Figure, ...]:
        return tuple(map(self._judged, measurements))

    def _judged(self, measured: Measurement) -> Figure:
        scale = SCALES[measured.kind]
        key, limit = self._limit_for(measured.kind)
        noise = 0.0 if measured.value is None else _noise(scale, measured.value, limit)
        reason, task = None, measured.task
        if measured.fault:
            noise, reason = LOST, measured.fault
        elif measured.value is not None and noise > 1:
            verb = "reaches" if scale.grows == "in decibels" else "has"
            reason = f"{verb} {_in_words(scale, measured.value)}, and {key} is {limit:g}"
        elif task and self.max_drop is not None and task.drop > self.max_drop:
            noise = 2.0  # A count is too coarse to say how much less would do.
            change = f"{task.name} from {task.before:.1f} to {task.after:.1f}"
            reason = f"takes the {change}, and verify.max_drop is {self.max_drop:g}"
        return Figure(**vars(measured), name=scale.name, limit=limit, passed=not reason, noise=noise, reason=reason)

    def _limit_for(self, kind: str) -> tuple[str, float]:
        default = SCALES[kind].limit
        if default is not None:
            return "verify.limit", default if self.limit is None else self.limit
        if kind == "agreement":
            return "verify.min_agreement", self.agreement
        if kind == "cache":
            return "the least for a cache", self.snr_db - CACHE_ALLOWANCE_DB
        return "verify.min_snr_db", self.snr_db


def worst(figures: Sequence[Figure]) -> Figure | None:
    return max(figures, key=lambda each: each.noise, default=None)


def noise_of(figures: Sequence[Figure]) -> float:
    return max((each.noise for each in figures), default=0.0)


def _noise(scale: Scale, value: float, limit: float) -> float:
    match scale.grows:
        case "in decibels":
            return float(10 ** min((limit - value) / 10, 10))
        case "as agreement":
            return (1 - value) / max(1 - limit, 1 / LOST)
        case "with energy":
            return min(max(value, 0) / max(limit, 1 / LOST), LOST)
        case "with amplitude":
            return min((value / max(limit, 1 / LOST)) ** 2, LOST)


def _in_words(scale: Scale, value: float) -> str:
    if scale.grows == "in decibels":
        return f"{value:.1f} dB"
    return f"{value:.1%} agreement" if scale.grows == "as agreement" else f"a {scale.figure} of {value:.2g}"
