"""The execution providers that onnxfit knows. Each entry is also a choice in the `ep` config group."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .chips import CHIPS

TINY = 3


@dataclass(frozen=True)
class Provider:
    name: str
    runtime_name: str
    devices: tuple[str, ...]
    """The usual one comes first."""
    packages: tuple[str, ...]
    """The distributions that bring it; the first is the one to install."""
    origin: str | None = None
    """Where it comes from, if not from `pip install`."""
    aliases: tuple[str, ...] = ()
    options: Mapping[str, str] = field(default_factory=dict)
    """The provider options that the shipped rules were measured with. Each is a key under `ep`."""
    device_options: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    plugin: str | None = None
    """The module that brings it, unless it is built into ONNX Runtime."""
    built_into: str | None = None
    """Of one that has a plug-in: the package that is a build of ONNX Runtime with the provider inside."""
    plugin_paths: Mapping[str, str] = field(default_factory=dict)
    """The options that are paths, each with the function of that module which gives it."""
    tracing: Mapping[str, str] = field(default_factory=dict)
    """The options that make it write to a `{folder}` why it refuses nodes."""
    edge_options: Mapping[str, str] = field(default_factory=dict)
    """The options without which it leaves the Q and DQ at a model's inputs and outputs to the CPU."""
    half_precision: tuple[str, ...] = ()
    """The devices on which it computes floats in half precision."""
    saturates: bool = False
    """There, a value that is too large becomes the largest number, and not infinity."""
    quirks: tuple[str, ...] = ()
    """The values that it is known to get wrong, by their names in stages/analyze/quirks.py."""
    fused_norms: tuple[str, ...] = ()
    """The written-out norms that it runs as one operator, which cannot overflow: the pattern, and what it must have."""
    narrows_products: bool = False
    """It multiplies two quantized activations with only 8 bits of the second. Our models say so, so the CPU agrees."""
    fails_before_quantizers: tuple[str, ...] = ()
    """At some sizes it cannot compile a float node of these types whose result is quantized."""
    is_signed: bool = False
    """It takes quantized activations only as signed integers around 0."""
    needs_unsigned_weights: bool = False
    """With 8-bit activations. On an x86 CPU without VNNI, the sums of uint8 × int8 products saturate at 16 bits."""
    simulates: bool = False
    """Where there is no such device, it runs models on a simulator."""
    enters_bodies: bool = True
    """It can take nodes inside an If, Loop or Scan that it does not take itself."""
    not_alone: tuple[str, ...] = ()
    """It gives back a partition that is one node of these types; "*" is any type."""
    refused_as_groups: tuple[str, ...] = ()
    """It takes no form of these, yet sees their QDQ groups. So their Q and DQ nodes fall back with them."""
    not_first: tuple[str, ...] = ()
    """It takes nothing of a model with at most `TINY` nodes, if the first is of one of these types."""
    infers_ranks: bool = False
    """It needs to be told the ranks of a model's inputs, but not those inside."""


TABLE = (
    Provider(
        "qnn",
        "QNNExecutionProvider",
        ("npu",),
        ("onnxruntime-qnn",),
        aliases=("qualcomm", "htp"),
        options=CHIPS[0].options,
        plugin="onnxruntime_qnn",
        plugin_paths={"backend_path": "get_qnn_htp_path"},
        tracing={"enable_framework_op_trace": "1", "framework_op_trace_dir": "{folder}"},
        edge_options={"offload_graph_io_quantization": "0"},
        half_precision=("npu",),
        saturates=True,
        quirks=("exponent", "integer", "sign", "tangent", "angle", "negative zero", "saturation", "probability"),
        fused_norms=("layer_norm Pow scale bias", "rms_norm Pow Reciprocal scale"),
        narrows_products=True,
        fails_before_quantizers=("RMSNormalization",),
        simulates=True,
        enters_bodies=False,
        not_alone=("QuantizeLinear", "DequantizeLinear"),
        refused_as_groups=("Erf", "NonZero", "ReduceProd"),
    ),
    Provider(
        "openvino",
        "OpenVINOExecutionProvider",
        ("cpu", "gpu", "npu"),
        ("onnxruntime-ep-openvino", "onnxruntime-openvino"),
        aliases=("ov", "intel"),
        device_options={device: {"device_type": device.upper()} for device in ("cpu", "gpu", "npu")},
        plugin="onnxruntime_ep_openvino",
        built_into="onnxruntime-openvino",
        half_precision=("gpu", "npu"),
        not_alone=("*",),
        not_first=(
            *("Cast", "ConstantOfShape", "Dropout", "Einsum", "Expand", "GatherElements", "GatherND", "GridSample"),
            *("LSTM", "LayerNormalization", "NonMaxSuppression", "OneHot", "Pad", "RandomNormalLike", "ReduceMin"),
            *("Resize", "Slice", "TopK"),
        ),
        infers_ranks=True,
    ),
    Provider(
        "vitisai",
        "VitisAIExecutionProvider",
        ("npu",),
        ("onnxruntime-vitisai",),
        origin="the installer of AMD's Ryzen AI Software",
        aliases=("vitis", "ryzenai"),
    ),
    Provider(
        "nvtensorrtrtx",
        "NvTensorRTRTXExecutionProvider",
        ("gpu",),
        (*(f"onnxruntime-ep-nv-tensorrt-rtx{cuda}" for cuda in ("", "-cu12", "-cu13")), "onnxruntime-trt-rtx"),
        aliases=("tensorrt", "trt", "trtrtx", "nv_tensorrt_rtx"),
        plugin="onnxruntime_ep_nv_tensorrt_rtx",
        built_into="onnxruntime-trt-rtx",
        is_signed=True,
    ),
    Provider("cuda", "CUDAExecutionProvider", ("gpu",), ("onnxruntime-gpu",)),
    Provider(
        "migraphx",
        "MIGraphXExecutionProvider",
        ("gpu",),
        ("onnxruntime-migraphx",),
        origin="AMD's onnxruntime-migraphx wheel for your version of ROCm",
    ),
    Provider("dml", "DmlExecutionProvider", ("gpu",), ("onnxruntime-directml",), aliases=("directml",)),
    Provider(
        "coreml",
        "CoreMLExecutionProvider",
        ("npu", "gpu"),
        ("onnxruntime",),
        origin="ONNX Runtime on macOS",
        device_options={
            "npu": {"ModelFormat": "MLProgram", "MLComputeUnits": "CPUAndNeuralEngine"},
            "gpu": {"ModelFormat": "MLProgram", "MLComputeUnits": "CPUAndGPU"},
        },
        half_precision=("npu",),
    ),
    Provider("cpu", "CPUExecutionProvider", ("cpu",), ("onnxruntime",), needs_unsigned_weights=True),
)
"""In the order in which `ep=auto` prefers them."""
PROVIDERS = {provider.name: provider for provider in TABLE}


def canonical(name: str) -> str:
    """The short name for any spelling of a provider. An unknown name comes back in lower case."""
    word = name.strip().lower().removesuffix("executionprovider")
    return next((provider.name for provider in TABLE if word in provider.aliases), word)
