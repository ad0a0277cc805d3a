"""What onnxfit can know of an execution provider. Every default means "nothing special", so none inherits a quirk."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Chip:
    name: str
    options: dict[str, str]
    """The provider options that select it or, where it has virtual devices, the metadata that does."""
    architecture: str
    """Chips of one architecture share their rules."""
    takes_floats: bool = True
    overflows_to_nan: bool = False
    """An overflow in half precision can give NaN, whatever the back end's other chips do."""
    shares_weights: bool = True
    """Several contexts can have one binary."""
    listed_as: Mapping[str, str] = field(default_factory=dict)
    """A device is this chip if one of these fields of its listing matches the regular expression."""


@dataclass(frozen=True)
class Packaging:
    """How it is installed."""

    packages: tuple[str, ...]
    """The distributions that bring it; the first is the one to install."""
    runtime: str | None = None
    """The vendor's name for the library whose version a context records."""
    origin: str | None = None
    """Where it comes from, if not from `pip install`."""
    plugin: str | None = None
    """The module that brings it, unless it is built into ONNX Runtime."""
    built_into: str | None = None
    """Of one that has a plug-in: the package that is a build of ONNX Runtime with the provider inside."""
    plugin_paths: Mapping[str, str] = field(default_factory=dict)
    """The options that are paths, each with the function of that module which gives it."""
    platform: str | None = None
    """Its packages bring it only where `sys.platform` is this."""
    compiler_platform: str | None = None
    """Its plug-in has a compiler for virtual devices only where `sys.platform` is this."""


@dataclass(frozen=True)
class Arithmetic:
    """How it computes floats."""

    half_precision: tuple[str, ...] = ()
    """The devices on which it computes in half precision. The other fields are about those."""
    saturates: bool = False
    """A value that is too large becomes the largest number, and not infinity."""
    smallest_epsilon: float = 2.0**-24
    """Under a root, anything less is as good as 0."""
    largest_divisor: float | None = None
    """It divides by way of the reciprocal, which is lost above this."""
    quirks: tuple[str, ...] = ()
    """The values that it is known to get wrong, by their names in stages/analyze/quirks.py."""
    fused_norms: tuple[str, ...] = ()
    """The written-out norms that it runs as one operator, which cannot overflow: the pattern, and what it must have."""


@dataclass(frozen=True)
class Quantizing:
    """What a quantized model must look like. Which operators take which types is in its rules."""

    is_signed: bool = False
    """It takes activations only as signed integers around 0."""
    needs_unsigned_weights: bool = False
    """With 8-bit activations."""
    needs_float_bias: bool = False
    """It has no DequantizeLinear for int32, and adds a layer's bias in floats."""
    narrows_products: bool = False
    """It multiplies two activations with only 8 bits of the second. Our models say so, so that the CPU agrees."""
    fixed_ranges: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """By operator, the range in which it gives the result, whatever the model says."""
    fails_before_quantizers: tuple[str, ...] = ()
    """At some sizes it cannot compile a float node of these types whose result is quantized."""
    edge_options: Mapping[str, str] = field(default_factory=dict)
    """The options without which it leaves the Q and DQ at a model's inputs and outputs to the CPU."""
    block_options: Mapping[str, str] = field(default_factory=dict)
    """With these it keeps blocks of 4-bit weights in integers, and rounds any scales that lack two levels."""
    blocks_need_conv: bool = False
    """It does that for a MatMul and a Conv, but not for a Gemm."""
    faster_with_int32_bias: tuple[str, ...] = ()
    """The norms that it computes in integers only if their bias is stored so."""
    faster_with: tuple[str, ...] = ()
    """The capabilities that save it a pass over a tensor in any quantized model, so that they need no trial."""


@dataclass(frozen=True)
class Partitioning:
    """What decides where a node runs, besides the node itself."""

    enters_bodies: bool = True
    """It can take nodes inside an If, Loop or Scan that it does not take itself."""
    not_alone: tuple[str, ...] = ()
    """It gives back a partition that is one node of these types."""
    refused_as_groups: tuple[str, ...] = ()
    """It takes no form of these, yet sees their QDQ groups. So their Q and DQ nodes fall back with them."""
    shortest_model: int = 0
    """Some of its builds decline a model with fewer nodes, whatever they are."""
    infers_shapes: bool = False
    """It works out every rank and shape that follows from those of the inputs, also where ONNX Runtime does not."""


@dataclass(frozen=True)
class Trace:
    """How to make it write why it refuses nodes: as JSON files, each with a list of objects."""

    options: Mapping[str, str]
    """A `{folder}` in a value is where the files go."""
    list_key: str
    name_key: str
    reason_key: str


@dataclass(frozen=True)
class Messages:
    """How to read what it says."""

    trace: Trace | None = None
    doubtful_out_of_memory: str | None = None
    """An error with these words may mean that memory ran out, or only that a graph does not compile."""
    restart: str | None = None
    """An error with these words means that the device restarted, which says nothing of the model."""
    no_such_operator: str | None = None
    """It says this after the name of an operator that it has no code for."""
    clutter: tuple[str, ...] = ()
    """Patterns for what a person has no use for."""
    context_architecture: str | None = None
    """A regular expression for a compiled context's compatibility string. Its group is the architecture."""


@dataclass(frozen=True)
class Estimator:
    """How to make its compiler estimate a model's time: as a CSV profile, with some rows for each partition."""

    chip: str
    """The one that it is asked about, whichever the model is for."""
    options: Mapping[str, str]
    """A `{file}` in a value is where the profile goes."""
    label_column: str
    value_column: str
    rows: Mapping[str, str]
    """The label of each figure: microseconds, bytes_read, bytes_spilled and uncosted_operators."""


@dataclass(frozen=True)
class LoggedTime:
    """How to make its compiler print an estimate of each partition's time, for the chip that it compiles for."""

    options: Mapping[str, str]
    microseconds: str
    """A regular expression, whose group is the figure."""


@dataclass(frozen=True)
class Backend:
    name: str
    """Its choice in the `ep` config group."""
    runtime_name: str
    devices: tuple[str, ...]
    """The usual one comes first."""
    packaging: Packaging
    aliases: tuple[str, ...] = ()
    device_options: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By device, the options that select it where the provider is built into ONNX Runtime."""
    chips: tuple[Chip, ...] = ()
    """Those of its NPU. The first is the usual one, and the first of each architecture has rules."""
    architecture_option: str | None = None
    """The one of a chip's options that names its architecture."""
    simulates: bool = False
    """Its x86 library is a simulator of any chip. On a device it compiles for that chip alone."""
    has_virtual_devices: bool = False
    """Its plug-in offers NPUs that are not there. They compile, and cannot run."""
    is_probed_pairwise: bool = False
    """A probe is slow, so a survey asks only those that bring two values of features together, and at one size."""
    arithmetic: Arithmetic = Arithmetic()
    quantizing: Quantizing = field(default_factory=Quantizing)
    partitioning: Partitioning = Partitioning()
    messages: Messages = Messages()
    fast_options: Mapping[str, str] = field(default_factory=dict)
    """Those that make the device fast. A build uses them unless the user sets them otherwise."""
    estimator: Estimator | None = None
    logged_time: LoggedTime | None = None

    def chips_of(self, device: str) -> tuple[Chip, ...]:
        return self.chips if device == "npu" else ()

    def usual_options(self, device: str) -> dict[str, str]:
        """Those of the device's usual chip."""
        return next((dict(chip.options) for chip in self.chips_of(device)), {})

    @property
    def chips_in_words(self) -> str:
        def options(chip: Chip) -> str:
            return ", ".join(f"{name} {value}" for name, value in chip.options.items())

        return ", ".join(f"{chip.name} ({options(chip)})" for chip in self.chips)

    def chip_named(self, name: str) -> Chip:
        return next(each for each in self.chips if each.name == name)

    def chip_with_rules_for(self, chip: Chip) -> Chip:
        """The one whose shipped rules stand for that chip's."""
        kind = chip.architecture, chip.takes_floats
        return next(each for each in self.chips if (each.architecture, each.takes_floats) == kind)
