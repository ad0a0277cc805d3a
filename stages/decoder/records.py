from dataclasses import dataclass, field

from onnxfit.cache.blobs import Blob

from ..metrics.records import Figure
from ..model.records import Model, Pins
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
    """The original may lack it, and the positions too."""
    positions: str
    logits: str
    pasts: tuple[Past, ...]
    vocabulary: int
    prompt: Model
    """A model whose inputs are the tokens and what stays the same in every step. The user's data is read for it."""
    sources: dict[str, str] = field(default_factory=dict)
    """With an encoder: for an input of the original decoder, the tensor of the other originals that feeds it."""
    switches: bool = False
    """It computes otherwise from some length on, so it matters how a prompt is split into steps."""


@dataclass(frozen=True)
class FixedStep:
    model: Model
    needs_order: bool
    """Distances count in it, so the caller must fill the slots of the cache in order."""


@dataclass(frozen=True)
class EncoderPins:
    shapes: Pins
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Joined:
    encoder: Model
    """It also computes the keys and values of the cross-attention."""
    decoder: Model
    """The one with a past, whose inputs from the encoder have fixed shapes."""
    sources: dict[str, str]


@dataclass(frozen=True)
class SpecialTokens:
    start: tuple[int | None, ...]
    """None is for the model to choose, as Whisper does its language."""
    ends: tuple[int, ...]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Prompt:
    tokens: tuple[int, ...]
    given: Blob
    """The tensors that go with it: the encoder's inputs, or those of the decoder that stay the same in every step."""


@dataclass(frozen=True)
class Prompts:
    usual: tuple[Prompt, ...]
    filling: Prompt
    """What is generated from it reaches the end of the cache."""
    length: int
    """Of the cache."""
    prefill: int
    is_seeded: bool
    embeddings: Blob | None = None
    """For a decoder that takes embeddings: the rows that its tokens stand for."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Text:
    """What an encoder and a decoder generate for one input."""

    prompt: Prompt
    """With the start tokens."""
    tokens: tuple[int, ...]
    """Without the end token."""
    name: str = ""
    """Where the input is in the data."""


@dataclass(frozen=True)
class Feeds:
    prefill: Samples
    decode: Samples


@dataclass(frozen=True)
class Generation:
    """The models against the original, on the CPU. They are given its tokens, so one miss does not spread."""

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
