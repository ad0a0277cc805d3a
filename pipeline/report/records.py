"""What a job reports. These records are the `jobs` of `--json` and the results of the API, so fields are only added."""

from dataclasses import dataclass, field

from onnxfit.stages.analyze.records import Analysis, Cause, Lint
from onnxfit.stages.decoder.records import Generation
from onnxfit.stages.estimate.records import CompilerEstimate
from onnxfit.stages.optimize.records import Decline
from onnxfit.stages.partition.records import Block
from onnxfit.stages.verify.records import Latency, Verification

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class Output:
    path: str | None
    """None if no file was written."""
    digest: str
    """Of the graph and the weights, so it is the same however they are saved."""
    nodes: int
    bytes: int
    domains: tuple[str, ...]
    portable: bool
    why_not_portable: str | None
    capabilities: tuple[str, ...]
    original_nodes: int


@dataclass(frozen=True)
class Change:
    pipe: str
    changes: dict[str, int]
    """How many places each capability changed."""
    declined: tuple[Decline, ...] = ()


@dataclass(frozen=True)
class Round:
    enabled: tuple[str, ...]
    """What this round turned on."""
    partitions: int
    lint: Lint
    causes: tuple[Cause, ...]


@dataclass(frozen=True)
class Level:
    level: str
    nodes: int
    domains: tuple[str, ...]
    portable: bool
    why_not_portable: str | None
    max_abs_diff: float | None
    passed: bool | None
    appeared: dict[str, int]
    """Since the level before."""
    vanished: dict[str, int]
    latency: Latency | None


@dataclass(frozen=True)
class Blocks:
    blocks: tuple[Block, ...]
    quantized: bool = False
    path: str | None = None
    faults: tuple[str, ...] = ()


@dataclass(frozen=True)
class BlockPrecision:
    name: str
    scheme: str
    snr_db: float | None = None
    """The model's lowest on the CPU, with only this block quantized. None for a float block, as is the next."""
    noise: float | None = None
    """What that loses by the metrics, as a share of what their limits allow."""


@dataclass(frozen=True)
class Quantization:
    scheme: str
    snr_db: float | None
    """The lowest on the samples that were held out: on the device if it was tried, or else on the CPU."""
    blocks: tuple[BlockPrecision, ...]
    float_bytes: int
    calibrated_on: int
    held_back: int
    top1_agreement: float | None
    """Of a classifier with the float model, on the CPU."""
    left_float: dict[str, int]
    """By operator, the nodes of quantized blocks for which the provider has no quantized form."""
    widened: dict[str, int]
    """Likewise, those that it takes only with more bits than their scheme has."""
    provider_options: dict[str, str]
    """The application must give them too."""
    blocks_measured_on: int = 0
    """How many of the held-out samples the figures of the blocks rest on."""
    weight_bytes: dict[str, int] = field(default_factory=dict)
    """By the type that they are stored in, without their scales."""
    solved_layers: int = 0
    """Those whose weights were rounded with error feedback, which takes the data to repeat."""
    equalized_spans: int = 0
    wide_tensors: tuple[str, ...] = ()
    """Those that have 16 bits in an 8-bit block, since the model fails without."""


@dataclass(frozen=True)
class BlockTime:
    name: str
    ms: float
    bytes_spilled: int
    """When it is compiled alone."""


@dataclass(frozen=True)
class Estimate:
    """A prediction: no device was timed."""

    chip: str
    ms: float
    low_ms: float
    high_ms: float | None
    """With `low_ms`, a range that held four in five of the models left out of the fit. None if nodes are on the CPU."""
    before_ms: float | None
    """In a build, of the fitted float model. None on a chip that takes no floats."""
    compiler: CompilerEstimate
    blocks: tuple[BlockTime, ...]
    table_ms: float
    """The part of `ms` for reading a whole embedding table, since the ids are int64. `low_ms` leaves it out."""
    nhwc_gain_ms: float
    """What `io.layout=nhwc` would save."""
    caveats: tuple[str, ...]
    speedups: dict[str, float] = field(default_factory=dict)
    """The capabilities that were kept for speed, each with the share of the blocks' summed time that it saves."""
    calibrated: bool = True
    """Otherwise `ms` is the compiler's own figure, which has been compared with no device, and there is no range."""


@dataclass(frozen=True)
class Context:
    path: str | None
    """None if no file was written."""
    chip: str | None
    bytes: int
    """Of its binary."""
    open_seconds: float | None
    """To open a session on it, on this machine."""
    plain_open_seconds: float | None
    """Likewise on the model itself, which the provider then compiles."""
    unchecked: str | None
    """Why the device check did not run this very file, if it did not."""
    shared: bool = False
    """Its binary is the other model's too."""
    needs: str | None = None
    """The oldest of the vendor's runtimes that is sure to load it: the one that compiled it."""


@dataclass(frozen=True)
class DecoderStep:
    name: str
    tokens: int | None
    """In a step. None for the encoder."""
    partitions: int
    lint: Lint
    bytes: int
    device_snr_db: float | None
    device_next_tokens: float | None
    """The share of the tokens after which the device chooses the same one as the float model does on the CPU."""
    context: Context | None


@dataclass(frozen=True)
class Decoder:
    prefill: str | None
    """Its path, as is the next. None if no file was written."""
    decode: str | None
    cache_length: int
    shown: str
    """The model that the report's other fields are about: the worst."""
    steps: tuple[DecoderStep, ...]
    generation: Generation | None
    encoder: str | None = None
    slots_in_order: bool = False
    """The caller must fill the slots of the cache in order."""


@dataclass(frozen=True)
class Gate:
    passed: bool
    findings: tuple[str, ...]
    """What is worse than in the baseline, or beyond the budget."""


@dataclass(frozen=True)
class ComponentReport:
    """What is known of one of the models that a job makes. `Report` has the same fields."""

    analysis: list[Analysis]
    output: Output | None
    verification: Verification | None
    before: Analysis | None
    rounds: list[Round]
    pipes: list[Change]
    latency: Latency | None
    partition: Blocks | None
    partition_before: Blocks | None
    quantization: Quantization | None
    context: Context | None
    gate: Gate | None
    estimate: Estimate | None


@dataclass(frozen=True)
class Report:
    model: str
    overrides: tuple[str, ...]
    exit_code: int = 0
    error: str | None = None
    analysis: list[Analysis] = field(default_factory=list)
    """One for each provider; in a build, of the final model."""
    output: Output | None = None
    verification: Verification | None = None
    levels: list[Level] = field(default_factory=list)
    before: Analysis | None = None
    """In a build, of the original."""
    rounds: list[Round] = field(default_factory=list)
    pipes: list[Change] = field(default_factory=list)
    latency: Latency | None = None
    partition: Blocks | None = None
    partition_before: Blocks | None = None
    files: list[str] = field(default_factory=list)
    """All that the job wrote."""
    notes: list[str] = field(default_factory=list)
    quantization: Quantization | None = None
    context: Context | None = None
    decoder: Decoder | None = None
    usage: str | None = None
    """Python that opens what was written."""
    gate: Gate | None = None
    estimate: Estimate | None = None
    name: str = ""
    """The model's, within its batch."""
    components: dict[str, str] = field(default_factory=dict)
    """The path of each model that was written, by its name."""
    by_component: dict[str, ComponentReport] = field(default_factory=dict)
    """If the job makes several models. The fields above are then about the worst of them."""
