"""Every config key, with its type, default and meaning. The reference in the docs is generated from this file."""

from dataclasses import dataclass, field, make_dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import msgspec

from .backends import BACKENDS, CHIP_NAMES
from .capabilities import BEFORE_QUANTIZING, PRESETS, REGISTRY, select, widened

T = TypeVar("T")
METRICS = ("auto", "snr", "classes", "tokens", "embedding", "ranking", "detection", "text")
Size = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Value = bool | int | float | list[bool | int | float]


def key(default: T, doc: str, *, choices: tuple[str, ...] = (), least: float | None = None, path: bool = False) -> T:
    metadata = {"doc": doc, "choices": choices, "least": least, "path": path}
    return field(default=default, metadata=metadata)


def mapping(doc: str, entry: object, expected: str) -> dict[str, Any]:
    """A key with the user's own names below it. A value that is no `entry` gets the error `expected`."""
    return field(default_factory=dict, metadata={"doc": doc, "entry": entry, "expected": expected})


@dataclass
class Ep:
    name: str = key("auto", "The provider; `ep=NAME` sets it. `auto` takes the best installed one, `all` every one.")
    python: str | None = key(None, "The Python of the environment that has the provider, for probes.", path=True)
    chip: str | None = key(
        None, "The NPU's chip. The default is this machine's, or else x_elite or lunar_lake.", choices=CHIP_NAMES
    )
    soc_model: int | None = key(None, "QNN's number for the chip. One that `ep.chip` has no name for is probed.")
    htp_arch: int | None = key(None, "The version of its NPU. Alone, it means the first chip that has it.")
    options: dict[str, str | int | float] = mapping(
        "`+ep.options.KEY=VALUE` is given to the provider in every probe, compile and run.",
        str | int | float,
        "a provider option is text or a number",
    )


@dataclass
class Presets:
    preset: str = key("default", "What is on unless named; `optim=NAME` sets it.", choices=tuple(PRESETS))
    rules: str | None = key(None, "A JSON file of your own rewrite rules, all of which are applied.", path=True)

    def choices(self) -> dict[str, bool]:
        """The capabilities that were turned on or off by name."""
        return {name: on for name, capability in REGISTRY.items() if (on := getattr(self, capability.key)) is not None}

    def selection(self) -> tuple[str, ...]:
        return select(self.preset, self.choices())

    def refused(self) -> set[str]:
        return {name for name, on in self.choices().items() if not on}


if TYPE_CHECKING:
    Optim = Presets
else:  # One more key for each capability: true, false, or null for what the preset says.
    Optim = make_dataclass("Optim", [(each.key, bool | None, None) for each in REGISTRY.values()], bases=(Presets,))


@dataclass
class Analyze:
    information: bool = key(True, "Run autoconf and the validators. The lint is the same without them.")
    run_unknown_op: bool = key(False, "Probe the provider for what the rules do not know.")
    compile: bool = key(False, "Ask the real compiler about the whole model.")
    ranges: bool | None = key(
        None, "Run the model on the CPU to find what half precision breaks; null decides by itself."
    )
    htp_metadata: str | None = key(None, "A JSON file that maps node names to source modules.", path=True)
    rules: str | None = key(None, "A folder of rule files to use before the shipped ones.", path=True)


@dataclass
class Build:
    analyze: bool = key(True, "Run the loop. Without it, `build` is one pass of the optimizer.")
    max_optim_iterations: int = key(3, "How many times autoconf's suggestions are taken up.", least=0)
    allow_unsupported: bool = key(False, "Write the model even if UNSUPPORTED nodes remain.")
    objective: str = key(
        "speed", "What rewrites, `quantize=auto` and a sweep's ranking aim for.", choices=("speed", "size")
    )
    keep_failed: bool = key(False, "Write a model that failed a check. The exit status is still 1.")
    strict: bool = key(False, "Fail, and write nothing, if any node is not known to run on the provider.")


@dataclass
class Gate:
    baseline: str | None = key(None, "A JSON report. Only what is worse than in it is a finding.", path=True)
    max_fallback: int | None = key(None, "So many nodes may be on the CPU or unknown, and no more.", least=0)
    max_slowdown: float = key(5.0, "By how many percent the estimated time may exceed the baseline's.", least=0)


@dataclass
class Data:
    path: str | None = key(None, "Real inputs: arrays, images, sound, text or a table; a file or a folder.", path=True)
    loader: str | None = key(None, "FILE.py:FUNCTION, which yields samples, in the place of a path.")
    limit: int = key(100, "How many samples are used, spread over the whole set.", least=1)
    columns: list[str] | None = key(None, "The columns of a table that are the input. Two of text are a pair.")
    labels: str | None = key(None, "The column or the array that has the labels.")
    save: str | None = key(None, "A folder in which to save the tensors that are fed, for you to look at.", path=True)
    tokenizer: str | None = key(None, "The tokenizer.json for text, if it is not beside the model.", path=True)
    preprocessor: str | None = key(None, "The preprocessor_config.json for images or sound, likewise.", path=True)
    resize: int | None = key(None, "Scale an image's shorter side to this, then crop its centre.", least=1)
    mean: list[float] | None = key(None, "Of each channel, from 0 to 1. The default is that file's, or ImageNet's.")
    std: list[float] | None = key(None, "The standard deviations, likewise.")
    sample_rate: int | None = key(None, "Of the model's sound. The default is that file's, or 16000.", least=1)


@dataclass
class Verify:
    enabled: bool = key(True, "Compare outputs before a model is written.")
    seed: int = key(0, "The seed of the inputs.", least=0)
    trials: int = key(3, "How many sets of inputs are made.", least=1)
    atol: float | None = key(None, "An absolute tolerance in place of each type's own.", least=0)
    rtol: float | None = key(None, "A relative tolerance in place of each type's own.", least=0)
    on_device: bool | Literal["auto"] = key(
        "auto", "Run the result on the provider; `auto` does where it is installed."
    )
    metric: str = key("auto", f"What must still be right: {', '.join(METRICS)}, or FILE.py:FUNCTION.")
    limit: float | None = key(None, "In the place of the metric's own limit, for any but `snr`.", least=0)
    max_drop: float | None = key(None, "How many points of accuracy, or percent of perplexity, may be lost.", least=0)
    min_snr_db: float = key(20.0, "The limit of `snr`. Set with no metric named, it chooses that one.", least=-1e3)
    min_agreement: float = key(0.99, "The share of any other output's values that must be equal.", least=0)
    device_samples: int = key(8, "How many samples the device is given.", least=1)
    device_limit_gb: float = key(1.0, "`auto` neither tries a larger model on the device nor estimates it.", least=0)


@dataclass
class Quantize:
    scheme: str = key(
        "none",
        "The bits of weights and activations; `quantize=NAME` sets it. `auto` chooses them for each block.",
        choices=("none", "w8a16", "w8a8", "w4a16", "auto"),
    )
    blocks: dict[str, str] = mapping(
        "`+quantize.blocks.NAME=float` gives one block a scheme of its own, or leaves it in half precision.",
        Literal["w8a16", "w8a8", "w8a8_mixed", "w4a16", "float"],
        "a block is w8a16, w8a8, w8a8_mixed, w4a16 or float",
    )
    block_size: int = key(32, "So many 4-bit weights of a channel share a scale. With 0, all of them do.", least=0)
    int32_norm_bias: bool = key(True, "Give a norm's bias 32 bits, where the provider is faster with that.")
    ranges: str = key(
        "auto",
        "How a tensor's range is chosen. `auto` clips 8-bit ones where that helps the model.",
        choices=("auto", "minmax", "percentile", "mse"),
    )
    percentile: float = key(99.99, "With `percentile`, the share of the values that a range holds.", least=50)
    hold_back: int = key(4, "One sample in so many is kept from calibration, to measure accuracy on.", least=2)
    margin_db: float = key(2.0, "How far below the allowed error `auto` aims, for inputs it has not seen.", least=0)

    @property
    def is_on(self) -> bool:
        return self.scheme != "none"


@dataclass
class Estimate:
    enabled: bool | Literal["auto"] = key(
        "auto", "Predict the time on the chip; `auto` does in `build`, where the compiler is installed."
    )


@dataclass
class Io:
    layout: str = key("keep", "With `nhwc`, the model takes images with their channels last.", choices=("keep", "nhwc"))
    dtype: str = key(
        "keep", "With `uint8`, it takes their bytes, and normalizes them itself.", choices=("keep", "uint8")
    )
    ids: str = key("keep", "With `int32`, it takes token ids in 32 bits.", choices=("keep", "int32"))

    @property
    def is_on(self) -> bool:
        return {self.layout, self.dtype, self.ids} != {"keep"}


@dataclass
class Latency:
    enabled: bool = key(False, "Time each resulting model: on the device if this machine has it, or else on the CPU.")
    runs: int = key(20, "How many timed runs.", least=1)


@dataclass
class Save:
    external_data: bool = key(False, "Put the weights in OUT.data at any size. Above 2 GB they always go there.")
    context: bool = key(False, "Also write OUT_ctx.onnx and its binary, compiled for the chip.")
    share_weights: bool = key(False, "Give the contexts of a decoder's two models, or of all buckets, one binary.")


@dataclass
class Decoder:
    cache_length: int | None = key(None, "Make two fixed models of a decoder, which hold so many tokens.", least=2)
    prefill: int = key(64, "How many tokens of the prompt the first takes in one step; 16 with an encoder.", least=1)
    encoder: str | None = key(None, "The encoder that feeds it. Pins and data are then the encoder's.", path=True)
    start_tokens: list[int] | None = key(None, "With an encoder, in the place of generation_config.json's.")
    cache_dtype: str = key("keep", "With `uint8`, a quantized decoder's cache is bytes.", choices=("keep", "uint8"))


@dataclass
class Cut:
    at: list[str] | None = key(None, "Cut the model at these tensors, and build one side. The other stays on the CPU.")
    side: str = key("after", "The side that is built.", choices=("after", "before"))


@dataclass
class Partition:
    granularity: str = key("layer", "Whole layers, or attention and FFN apart.", choices=("layer", "sublayer"))


@dataclass
class Executor:
    name: str = key(
        "threads", "Where stages run; `executor=NAME` sets it.", choices=("sync", "threads", "processes", "distributed")
    )
    workers: int | None = key(None, "How many stages run at once. The default is one for each core, up to 8.", least=1)
    address: str | None = key(
        None, "A Dask scheduler. Without one, `distributed` starts a cluster on loopback.", path=True
    )


@dataclass
class Cache:
    dir: str | None = key(None, "The default is $ONNXFIT_CACHE, or else the user's cache folder.", path=True)
    size_limit_gb: float = key(20.0, "After a run, the least recently used blobs are evicted down to this.", least=0)
    rebuild: bool = key(False, "Ignore stored results.")
    remote: str | None = key(None, "A cache that is shared: a folder, or a URL such as s3://bucket/folder.", path=True)
    push: bool = key(False, "Write this run's results to it too.")


@dataclass
class Config:
    model: str | list[str] | None = key(None, "A model or a list of them, if the command line names none.", path=True)
    output: str | None = key(None, "Where `build` and `optimize` write, if `-o` does not say.", path=True)
    device: str | None = key(
        None, "The default is the provider's usual one.", choices=("cpu", "gpu", "npu", "auto", "all")
    )
    shapes: dict[str, int | list[int]] = mapping(
        "`+shapes.DIM=8` pins a dimension, and `+shapes.INPUT=[1,8]` an input.",
        Size | list[Size],
        "a size is a whole number, and a shape is a list of them",
    )
    values: dict[str, Value] = mapping(
        "`+values.INPUT=16000` makes an input a constant.", Value, "a value is a number, true, false or a list of those"
    )
    buckets: dict[str, list[int]] = mapping(
        "`+buckets.DIM=[64,256]` builds a model for each of these sizes.",
        Annotated[list[Annotated[int, msgspec.Meta(ge=1, le=2**31)]], msgspec.Meta(min_length=1, max_length=32)],
        "buckets are a list of 1 to 32 sizes, such as [64,256]",
    )
    timeout: float = key(1800.0, "Seconds that ONNX Runtime or a compiler may take over one call.", least=0.001)
    ep: Ep = field(default_factory=Ep)
    optim: Optim = field(default_factory=Optim)
    analyze: Analyze = field(default_factory=Analyze)
    build: Build = field(default_factory=Build)
    gate: Gate = field(default_factory=Gate)
    data: Data = field(default_factory=Data)
    verify: Verify = field(default_factory=Verify)
    quantize: Quantize = field(default_factory=Quantize)
    decoder: Decoder = field(default_factory=Decoder)
    cut: Cut = field(default_factory=Cut)
    estimate: Estimate = field(default_factory=Estimate)
    io: Io = field(default_factory=Io)
    latency: Latency = field(default_factory=Latency)
    save: Save = field(default_factory=Save)
    partition: Partition = field(default_factory=Partition)
    executor: Executor = field(default_factory=Executor)
    cache: Cache = field(default_factory=Cache)

    def first_round(self, preset: str | None = None) -> tuple[str, ...]:
        """The capabilities that a build starts with: the user's, and those that make a model fit to be quantized."""
        chosen = select(preset or self.optim.preset, self.optim.choices())
        if not self.quantize.is_on:
            return chosen
        backend = BACKENDS.get(self.ep.name)
        for_speed = backend.quantizing.faster_with if backend else ()
        return widened(chosen, (*BEFORE_QUANTIZING, *for_speed), self.optim.refused())
