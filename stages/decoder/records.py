from dataclasses import dataclass

from ..metrics.records import Figure
from ..model.records import Model
from ..samples.records import Samples


@dataclass(frozen=True)
class Past:
    name: str
    present: str
    axis: int
    shape: tuple[int, ...]
    """While it is empty."""


@dataclass(frozen=True)
class Interface:
    """The names of a decoder's inputs and outputs."""

    tokens: str
    mask: str
    positions: str
    """The original may lack it."""
    logits: str
    pasts: tuple[Past, ...]
    vocabulary: int
    prompt: Model
    """A model whose one input is the tokens, which the user's data is read for."""


@dataclass(frozen=True)
class Prompts:
    tokens: tuple[tuple[int, ...], ...]
    """The first is shorter than the prefill, and the second longer."""
    length: int
    """Of the cache."""
    is_seeded: bool
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Feeds:
    prefill: Samples
    decode: Samples


@dataclass(frozen=True)
class Generation:
    """The two models against the original, on the CPU. They are given its tokens, so one miss does not spread."""

    prompt_lengths: tuple[int, ...]
    tokens: int
    same: int
    """How many of those they would have chosen too."""
    snr_db: float | None
    """Of the logits, for the worst prompt."""
    reason: str | None = None
    """Why that is not good enough, if it is not."""
    metric: Figure | None = None
    """What judges quantized models."""
