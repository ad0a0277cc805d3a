"""Core ML's MLProgram format, from ONNX Runtime's coreml_supported_mlprogram_ops.md: operator and note."""

import re

from ..records import Rule, Target
from . import terms
from .terms import POOLS, Limits, Rules, constant, never, only

UNDOCUMENTED = ("BatchNormalization", "Flatten", "Gather", "LRN", "Pad", "ReduceMin", "ReduceProd")
"""The provider has builders for these (ONNX Runtime 1.30), but the table says nothing of them."""
STATIC = never("shapes", "dynamic", "needs static shapes")
LIMITS: Limits = (
    # The entries without a cue are checks in the provider's builders that the table leaves out.
    ("Gemm", "", [*constant("the bias", 2), only("transA", "0", "cannot transpose A")]),
    ("Gemm", "", [only(factor, "default", "alpha and beta must be 1") for factor in ("alpha", "beta")]),
    ("GroupNormalization InstanceNormalization LayerNormalization", "", constant("scale and bias", 1, 2)),
    ("LayerNormalization MaxPool", "", [only("outputs", "1", "only the first output")]),
    ("AveragePool MaxPool", "", [only("dilations", "ones", "no dilation")]),
    ("Clip", "", constant("the bounds", 1, 2)),
    (
        "MatMul",
        "",
        [Rule("refuses", {f"in{i}.rank": ["1"]}, {f"in{1 - i}.rank": ["1"]}, "no lone vector") for i in (0, 1)],
    ),
    ("PRelu ReduceMax ReduceMean ReduceSum Reshape Squeeze Unsqueeze", "", constant("the second input", 1)),
    ("ReduceSum", "", [never("in0.type", "float16", "no sums in float16")]),
    ("Reshape Slice", "", [STATIC]),
    ("Split", "", [never("shapes", "dynamic", "the axis needs a fixed size", "unknown")]),
    ("And", "bool", []),
    (POOLS, "2d pool", [only("in0.rank", "4", "pools over two axes only")]),
    (POOLS, "can be added", []),
    ("Conv", "1d/2d", [only("in0.rank", "3 4", "one or two spatial axes only")]),
    ("Conv", "bias", constant("the bias", 2)),
    ("ConvTranspose", "bias", constant("weights and bias", 1, 2)),
    ("ConvTranspose", "same_upper", [never("auto_pad", "SAME_UPPER SAME_LOWER", "no automatic padding")]),
    ("ConvTranspose", "kernel_shape", [only("kernel_shape", "", "the kernel shape must be the default", "unknown")]),
    ("ConvTranspose", "output_shape", [only("output_shape", "", "no explicit output shape")]),
    ("ConvTranspose", "output_padding", [only("output_padding", "zeros", "no output padding")]),
    (
        "DepthToSpace",
        "crd",
        [Rule("refuses", {"mode": ["CRD"], "shapes": ["dynamic"]}, reason="CRD needs static shapes")],
    ),
    ("FusedConv QuickGelu", "fusion", []),
    ("FusedConv QuickGelu", "decomposed", []),
    ("FusedConv", "", [only("in0.rank", "3 4", "one or two spatial axes only"), *constant("the bias", 2)]),
    ("GatherND", "batch_dims", [only("batch_dims", "0", "no batch axes")]),
    ("Gemm", "input b", constant("B", 1)),
    ("GridSample", "4d", [only("in0.rank", "4", "the input must have rank 4")]),
    ("GridSample", "'mode'", [only("mode", "linear bilinear", "linear sampling only")]),
    (
        "GridSample",
        "reflection",
        [
            Rule(
                "refuses",
                {"padding_mode": ["reflection"], "align_corners": ["0"]},
                reason="reflection needs aligned corners",
            )
        ],
    ),
    ("MatMul", "transa", []),  # MatMul has no such attributes. They are Gemm's.
    ("Pow", "fp32", [terms.typed(feature, ["float"]) for feature in ("in0.type", "in1.type")]),
    ("Reciprocal", "1e-4", []),
    ("Slice", "starts", constant("the bounds, axes and steps", 1, 2, 3, 4)),
    ("Split", "splits", constant("the sizes", 1)),
    ("Tile", "repeats", []),
    ("Tile", "rank up to 5", []),
    ("Where", "float16", [terms.typed("out.type", ["float", "float16"])]),
)


def read(target: Target, text: str) -> Rules:
    spelled = {name.lower(): name for name in terms.history()}  # The table has "Argmax".
    rules = {}
    for domain, name, note in re.findall(r"^\|(ai\.onnx|com\.microsoft):(\w+)\|(.*)\|", text, re.MULTILINE):
        name = spelled.get(name.lower(), name)
        features = terms.data_features(name)
        checks = [never("rank", "6 7", "rank 5 at most"), never("rank", "?", "needs a known rank", "unknown")]
        checks.append(never("shapes", "empty", "few operators take empty tensors", "unknown"))
        # The table gives no types. These are what the builders take unless they say otherwise.
        types = ["bool"] if name == "And" else ["float", "float16", "int64"]
        checks += [terms.typed(feature, types, "unknown") for feature in features]
        checks += terms.limited(name, terms.sentences(note), LIMITS)
        rules[name if domain == "ai.onnx" else f"{domain}.{name}"] = terms.decided([*checks, terms.takes(features)])
    doubt = [Rule("unknown", reason="the provider takes some forms of it, but its table does not say which")]
    return dict.fromkeys(UNDOCUMENTED, doubt) | rules if rules else {}
