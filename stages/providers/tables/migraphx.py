"""MIGraphX, from its docs/dev/onnx_operators.rst: a grid of operator, mark, types and limitations."""

import re

from ..records import Rule, Target
from . import terms
from .terms import REDUCTIONS, Limits, Rules, foldable, never, only

NOT_HANDED_OVER = (
    "CastLike GlobalLpPool GridSample Hardmax IsInf IsNaN LpPool MeanVarianceNormalization QLinearConcat "
    "QLinearLeakyRelu QLinearMul QLinearSigmoid RoiAlign Scan Shrink Size Unique"
)
"""MIGraphX has these, but the provider's own list in migraphx_execution_provider.cc (ONNX Runtime 1.30) does not."""
STATIC = never("shapes", "dynamic", "needs static shapes", "unknown")  # The provider compiles anew for each input size.
LIMITS: Limits = (
    # The entries without a cue are checks that the provider makes before it asks MIGraphX.
    (NOT_HANDED_OVER, "", [Rule("refuses", reason="ONNX Runtime does not hand it to MIGraphX")]),
    ("ArgMax ArgMin", "", [only("select_last_index", "0", "gives the first index only")]),
    ("ConstantOfShape NonZero", "", foldable("the input", 0)),
    ("Expand OneHot Reshape Split Tile", "", foldable("the second input", 1)),
    ("MaxPool", "", [never("in0.type", "int8 uint8", "no 8-bit integers"), only("dilations", "ones", "no dilation")]),
    ("Pad", "", foldable("the fill value", 2)),
    ("Cast CastLike QuantizeLinear", "saturate", [only("saturate", "1", "always saturates")]),
    ("ConstantOfShape DynamicQuantizeLinear Expand MatMulInteger OneHot Reshape Split Tile", "dynamic shape", [STATIC]),
    ("ConvTranspose", "auto padding", [only("auto_pad", "NOTSET", "no automatic padding")]),
    ("ConvTranspose", "output_padding", [only("output_padding", "zeros", "pads its output differently", "unknown")]),
    (f"CumSum Squeeze Unsqueeze {REDUCTIONS}", "``ax", foldable("the axes", 1)),
    ("Dropout", "identity", []),
    ("Einsum", "diagonal", []),
    ("GridSample", "5-d", [only("in0.rank", "4", "the input must have rank 4")]),
    ("GroupNormalization LayerNormalization", "stash_type", [only("stash_type", "1", "no other stash type")]),
    (
        "GRU LSTM RNN",
        "activation",
        [only("activations", "Tanh Sigmoid,Tanh", "lacks the optional activations", "unknown")],
    ),
    ("Identity If Loop Scan", "sequence", [never("out.type", "sequence optional", "tensors only")]),
    ("Loop", "max_iteration", [Rule("unknown", reason="the number of iterations is capped")]),
    ("MaxPool", "storage_order", [only("storage_order", "0", "row-major only")]),
    ("MaxPool", "indices", [only("outputs", "1", "only the first output")]),
    ("Mod", "int32", []),  # Its list of types says the same.
    ("NonMaxSuppression NonZero", "fixed output", [Rule("unknown", reason="pads its result to a fixed size")]),
    ("Pad", "edge", [only("mode", "constant reflect", "constant or reflected padding only")]),
    ("Pad", "constant", foldable("the pads", 1)),
    ("QLinearMatMul", "non-scalar", [only(f"in{i}.rank", "0", "one scale per tensor", "unknown") for i in (1, 4, 6)]),
    ("Range", "delta", foldable("the bounds and the step", 0, 1, 2)),
    ("Resize Upsample", "", [never("mode", "cubic", "no cubic interpolation")]),
    (
        "Resize",
        "half_pixel_symmetric",
        [
            never(
                "coordinate_transformation_mode", "half_pixel_symmetric tf_crop_and_resize", "not this coordinate mode"
            ),
            only("exclude_outside", "0", "cannot exclude samples outside"),
            only("antialias", "0", "no antialiasing"),
            only("keep_aspect_ratio_policy", "stretch", "cannot keep the aspect ratio"),
            *(
                Rule("unknown", {"mode": ["linear"]}, {kind: ["constant", "none"]}, "linear needs a constant size")
                for kind in ("in2.kind", "in3.kind")
            ),
        ],
    ),
    ("ReverseSequence", "sequence_lens", foldable("the lengths", 1)),
    ("Slice", "variable", foldable("the bounds, axes and steps", 1, 2, 3, 4)),
    ("TopK Trilu", "``k``", foldable("k", 1)),
    ("Where", "mixed", [STATIC]),
)


def read(target: Target, text: str) -> Rules:
    rules = {}
    for block in re.split(r"^\+[-=+]+\s*$", text, flags=re.MULTILINE):
        lines = [row for row in map(terms.cells, block.splitlines()) if len(row) == 4]
        if not lines:
            continue
        name, mark, cell, note = (" ".join(column).strip() for column in zip(*lines, strict=True))
        name = name.partition("(")[0].replace(" ", "")  # A long name is wrapped.
        if mark == "❌":
            rules[terms.subject(name)] = [Rule("refuses", reason="MIGraphX does not import it")]
        elif mark == "✅":
            types = terms.listed_types(cell, fp8="float8e4m3fnuz")
            features = terms.data_features(name)
            # The table says that an operator may take more types than it lists.
            checks = [terms.typed(feature, types, "unknown") for feature in features if cell != "Any"]
            checks += terms.limited(name, [note], LIMITS) + terms.too_new(name, text, r"up to Opset (\d+)")
            rules[terms.subject(name)] = terms.decided([*checks, terms.takes(features)])
    return rules
