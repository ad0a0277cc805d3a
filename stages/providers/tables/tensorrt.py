"""TensorRT, from onnx-tensorrt's docs/operators.md: operator, Y or N, types, restrictions."""

from ..records import Rule, Target
from . import terms
from .terms import POOLS, REDUCTIONS, Limits, Rules, constant, foldable, never, only

ZERO_POINT = only("in2.type", "", "the zero point must be zero", "unknown")
COORDINATES = "half_pixel pytorch_half_pixel tf_half_pixel_for_nn asymmetric align_corners"
LIMITS: Limits = (
    ("Attention", "4d", [only(f"in{place}.rank", "4", "query and mask must have rank 4") for place in (0, 3)]),
    ("Attention", "past_key", [only(f"in{place}.type", "", "no key-value cache") for place in (4, 5, 6)]),
    ("Attention", "present_key", [only("outputs", "1", "only the first output")]),
    (
        "Attention",
        "softcap",
        [only("softcap", "default", "no softcap"), only("qk_matmul_output_mode", "0", "no QK output")],
    ),
    ("Attention", "num_heads", []),
    (POOLS, "2d or 3d", [only("in0.rank", "4 5 ?", "pools over two or three axes only")]),
    (f"{POOLS} LpPool", "dilations", [only("dilations", "ones", "no dilation")]),
    ("MaxPool", "indices", [only("outputs", "1", "only the first output")]),
    ("Constant", "sparse_value", [only("sparse_value", "", "no sparse constants")]),
    ("CumSum", "axis", foldable("the axis", 1)),
    ("DeformConv", "spatial dimensions", [only("in0.rank", "3 4", "one or two spatial axes only")]),
    ("DeformConv", "pads", [only("pads", "zeros ones", "padding must be symmetric", "unknown")]),
    ("DequantizeLinear QuantizeLinear", "zero_point", [ZERO_POINT]),
    ("QuantizeLinear", "", [terms.typed("out.type", ["float4e2m1", "float8e4m3fn", "int4", "int8"])]),
    ("Dropout", "is_tra", constant("the training mode", 2)),
    ("EyeLike", "static", [never("shapes", "dynamic", "needs static shapes")]),
    ("GridSample", "4d", [only("in0.rank", "4", "the input must have rank 4")]),
    (
        "GRU LSTM RNN",
        "bidirectional",
        [only("activations", "Tanh Sigmoid,Tanh", "both directions need the same activations", "unknown")],
    ),
    ("LSTM", "input_forget", [only("input_forget", "0", "no coupled gates")]),
    ("LSTM", "layout", [only("layout", "0", "the sequence axis must come first")]),
    ("Hardmax", "axis", [never("shapes", "dynamic", "the axis needs a fixed size", "unknown")]),
    ("If", "same rank", []),
    ("LayerNormalization", "first output", [only("outputs", "1", "only the first output")]),
    ("Loop", "scan output", [Rule("unknown", reason="the shapes of its outputs must not depend on the iterations")]),
    ("Loop", "carried", []),
    ("OneHot", "depth", foldable("the depth", 1)),
    ("RandomNormal RandomNormalLike RandomUniform RandomUniformLike", "seed", []),
    (REDUCTIONS, "axes", constant("the axes", 1)),
    ("Squeeze Unsqueeze", "axes", foldable("the axes", 1)),
    ("Resize", "transformation", [only("coordinate_transformation_mode", COORDINATES, "not this coordinate mode")]),
    ("Resize", "resize modes", [only("mode", "nearest linear", "nearest or linear only")]),
    ("Resize", "nearest modes", []),
    ("Resize", "aspect ratio", [only("keep_aspect_ratio_policy", "stretch", "cannot keep the aspect ratio")]),
    ("Resize", "iota", [only("in2.kind", "constant", "computed scales must cover every axis", "unknown")]),
    ("Resize", "antialias", [only("antialias", "0", "no antialiasing")]),
    ("RotaryEmbedding", "position_ids", []),
    ("ScatterND", "reduction", [only("reduction", "", "no reduction")]),
    ("STFT", "frame_step", constant("the step and the window", 1, 2)),
    ("STFT", "real-valued", []),
    ("TensorScatter", "4d", [only("in0.rank", "4", "the cache must have rank 4")]),
    ("TensorScatter", "axis", [only("axis", "inner", "the sequence axis must be the last but one")]),
    ("TopK", "sorted", [only("sorted", "1", "the result must be sorted")]),
    ("TopK", "3840", []),
)


def read(target: Target, text: str) -> Rules:
    rules = {}
    for line in text.splitlines():
        name, mark, cell, note = [*terms.cells(line), "", "", ""][:4]
        if mark == "N":
            rules[terms.subject(name)] = [Rule("refuses", reason="TensorRT does not import it")]
        elif mark == "Y" and len(cell) > 1:
            types = terms.listed_types(cell, fp8="float8e4m3fn")
            if "float" in types:
                types.append("double")  # TensorRT narrows it to float.
            features = terms.data_features(name)
            checks = [terms.typed(feature, types) for feature in features]
            checks += terms.limited(name, terms.sentences(note), LIMITS) + terms.too_new(name, text, r"to opset (\d+)")
            rules[terms.subject(name)] = terms.decided([*checks, terms.takes(features)])
    return rules
