from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from onnxfit.cache.blobs import Blob

from ..model.records import File


@dataclass(frozen=True)
class Noise:
    """How a rounding error inside a quantized model moves an output: how far at most, and what share of its values."""

    largest: float = 0.0
    share: float = 0.0


@dataclass(frozen=True)
class Samples:
    """Tensors by name, one set for each sample: the inputs that are fed, or the outputs that a model gave."""

    samples: tuple[Blob, ...] = ()
    error: str | None = None
    """Why there are none, or why they cannot be compared."""
    opens: bool = True
    blames_model: bool = False
    """The error is that the model is broken, and not that no kernel can run it or that it is random."""
    lacks_kernel: bool = False
    """The CPU has none for a standard operator in it."""
    interface: tuple[str, ...] = ()
    """Of outputs: the names, order and types of the model's inputs and outputs."""
    precision: str | None = None
    """Of outputs: the half-precision type that the model computes in, if any."""
    is_quantized: bool = False
    """Of a reference's outputs: the model quantizes some activations."""
    noise: dict[str, Noise] = field(default_factory=dict)
    """Of a quantized model's outputs, by name."""
    zero_points: dict[str, float] = field(default_factory=dict)
    """Of outputs: those that are quantized, and so stand for floats."""
    notes: tuple[str, ...] = ()
    """Of inputs: what the user should know about how their data was read."""
    is_seeded: bool = True
    """The inputs were made up."""
    backend: str = "cpu"
    """Of outputs: what gave them. On a provider that is `hardware` or `simulator`, or `cpu` if it took no node."""
    names: tuple[str, ...] = ()
    """Of the user's inputs: where each is in the data."""
    labels: tuple[tuple[float, ...], ...] = ()
    """Of the user's inputs, if they have any: for each sample, those of its rows or its places."""
    classes: int = 0
    """If the labels were names that are numbered in their order: how many there are."""

    def picked(self, places: Sequence[int]) -> "Samples":
        return replace(
            self,
            samples=tuple(self.samples[place] for place in places),
            names=tuple(self.names[place] for place in places if self.names),
            labels=tuple(self.labels[place] for place in places if self.labels),
        )


DataKind = Literal["arrays", "images", "audio", "text", "tables"]


@dataclass(frozen=True)
class DataFile:
    file: File
    suffix: str
    name: str = ""
    """Its path within the data's folder. Empty for a file that was named by itself."""
    label: str | None = None
    """The folder of its class."""


@dataclass(frozen=True)
class DataSettings:
    """The keys below `data`, with the files that they name or that lie beside the model."""

    limit: int = 100
    all_files: int = 0
    """How many the folder has, if only some are given."""
    columns: tuple[str, ...] = ()
    labels: str | None = None
    folders: tuple[str, ...] = ()
    """One for each class."""
    tokenizer: File | None = None
    preprocessor: File | None = None
    model_config: File | None = None
    resize: int | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    sample_rate: int | None = None


@dataclass(frozen=True)
class Underflow:
    snr_db: float
    """Of the worst output, if the smallest values are rounded as in half precision."""
    tensors: tuple[str, ...]
    """The results that this changes."""


@dataclass(frozen=True)
class Ranges:
    """The lowest and highest value of each float tensor over all samples, by name. Infinity is the largest float."""

    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    lowest_row: dict[str, float] = field(default_factory=dict)
    """For what a Softmax reads, or an Attention's mask: the lowest of the rows' highest values."""
    error: str | None = None
    integers: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The bounds of the tensors of int32 and int64."""
    lowest_live_row: dict[str, float] = field(default_factory=dict)
    """For calibration: as `lowest_row`, without the rows that are all masked."""
    channels: Blob | None = None
    """For calibration: the peak and the energy of each channel, of what is multiplied by a matrix of weights."""
    usual_row: dict[str, float] = field(default_factory=dict)
    """For calibration: of what a norm reads, the geometric mean of its rows' RMS, in the sample where that is least."""
    usual_layer_input: dict[str, float] = field(default_factory=dict)
    """Likewise for what a matrix of weights multiplies: without rows of zeros, in the sample where that is most."""
    negative_zeros: tuple[str, ...] = ()
    """The bases of a Pow that hold -0, or a value that half precision rounds to it."""
    scores: dict[str, float] = field(default_factory=dict)
    """By the result of an Attention operator: the largest magnitude among the scores inside it."""
    underflow: Underflow | None = None


@dataclass(frozen=True)
class Accuracy:
    """Of one output against its reference. Each figure is the worst over the samples."""

    name: str
    snr_db: float | None = None
    """Of floats, as is the cosine: 10 log10 of the reference's energy over the error's."""
    cosine: float | None = None
    agreement: float | None = None
    """Of any other type: the share of equal values."""
    fault: str | None = None
    """What is wrong whatever the figures, such as its shape."""
