"""ONNX Runtime's graph transformers. They run one capability at a time, in this order, so wide patterns come first."""

from typing import Any

from .capability import Capability


def _standard(name: str, category: str, transformers: str, description: str, **more: Any) -> Capability:
    return Capability(name, category, description, transformers=tuple(transformers.split()), **more)


def _contrib(name: str, category: str, transformers: str, description: str, **more: Any) -> Capability:
    """One whose result has operators that only ONNX Runtime knows."""
    return _standard(name, category, transformers, description, portable=False, **more)


_GELU = ("gelu-fusion",)

# fmt: off
CAPABILITIES: tuple[Capability, ...] = (
    _standard("constant-folding", "graph", "ConstantFolding",
              "Compute what depends only on constants and fixed shapes, unless that bloats or dequantizes the model",
              default=True, cures=("dynamic",)),
    _standard("identity-elimination", "elimination", "EliminateIdentity", "Remove Identity nodes", cures=("Identity",)),
    _standard("dropout-elimination", "elimination", "EliminateDropout", "Remove Dropout nodes", cures=("Dropout",)),
    _standard("cast-elimination", "elimination", "CastElimination", "Remove a Cast to the type that its input has"),
    _standard("noop-elimination", "elimination", "NoopElimination", "Remove adding 0 and multiplying by 1"),
    _standard("slice-elimination", "elimination", "EliminateSlice", "Remove a Slice that takes everything"),
    _standard("expand-elimination", "elimination", "ExpandElimination", "Remove an Expand that changes no shape"),
    _standard("unsqueeze-elimination", "elimination", "UnsqueezeElimination",
              "Fold an Unsqueeze of a constant (before opset 13)"),
    _standard("concat-slice-elimination", "graph", "",
              "Replace a Slice that takes back one input of a Concat by that input"),
    _standard("common-subexpression-elimination", "graph", "CommonSubexpressionElimination",
              "Merge nodes that compute the same thing"),
    _standard("double-qdq-pairs-remover", "graph", "DoubleQDQPairsRemover",
              "Merge two Quantize/Dequantize pairs in a row, which changes the rounding", exact=False),
    _standard("reshape-fusion", "misc", "ReshapeFusion", "Replace a Reshape's computed shape by a constant one"),

    _standard("layer-norm-fusion", "layernorm", "LayerNormFusionL1",
              "Fuse a decomposed layer norm into LayerNormalization (from opset 17)",
              cures=("ReduceMean", "Pow", "Sqrt")),
    _contrib("simplified-layer-norm-fusion", "layernorm", "SimplifiedLayerNormFusion",
             "Fuse a decomposed RMS norm into SimplifiedLayerNormalization"),
    _contrib("gelu-fusion", "gelu", "GeluFusionL1 GeluFusionL2",
             "Fuse an Erf GELU into Gelu: the standard one from opset 20, com.microsoft's before", cures=("Erf",)),
    _contrib("fast-gelu-fusion", "gelu", "FastGeluFusion", "Fuse a tanh GELU into FastGelu"),
    _contrib("quick-gelu-fusion", "gelu", "QuickGeluFusion", "Fuse x * Sigmoid(a * x) into QuickGelu"),
    _contrib("bias-gelu-fusion", "gelu", "BiasGeluFusion", "Fuse a bias into the GELU after it", requires=_GELU),
    _contrib("gelu-approximation", "gelu", "GeluApproximation",
             "Replace an exact GELU by the tanh approximation, which differs by up to 5e-4",
             requires=_GELU, exact=False),

    _standard("pad-fusion", "misc", "Pad_Fusion", "Fold a Pad into the Conv or pooling after it", cures=("Pad",)),
    _standard("conv-bn-fusion", "conv", "ConvBNFusion", "Fold BatchNormalization into the weights of a Conv",
              cures=("BatchNormalization",)),
    _standard("conv-mul-fusion", "conv", "ConvMulFusion", "Fold a constant factor into the weights of a Conv"),
    _standard("conv-add-fusion", "conv", "ConvAddFusion", "Fold a constant term into the bias of a Conv"),
    _standard("relu-clip-fusion", "misc", "FuseReluClip", "Fold a Relu into the Clip after it"),
    _contrib("conv-activation-fusion", "conv", "ConvActivationFusion", "Fuse Conv and an activation into FusedConv"),

    _standard("matmul-bn-fusion", "matmul", "MatMul_BatchNormalization_Fusion",
              "Fuse MatMul and BatchNormalization into Gemm", cures=("BatchNormalization",)),
    _standard("matmul-add-fusion", "matmul", "MatMulAddFusion", "Fuse MatMul and Add into Gemm"),
    _standard("gemm-transpose-fusion", "gemm", "GemmTransposeFusion", "Fold a Transpose into the Gemm beside it"),
    _standard("gemm-sum-fusion", "gemm", "GemmSumFusion", "Fold a Sum into the Gemm before it", cures=("Sum",)),
    _contrib("gemm-activation-fusion", "gemm", "GemmActivationFusion", "Fuse Gemm and an activation into FusedGemm"),
    _standard("transpose-optimizer", "layout", "TransposeOptimizer",
              "Move Transpose nodes through the graph until they merge or cancel", cures=("Transpose",)),
    _contrib("matmul-transpose-fusion", "matmul", "MatmulTransposeFusion",
             "Fuse Transpose and MatMul into FusedMatMul"),
    _contrib("matmul-scale-fusion", "matmul", "MatMulScaleFusion", "Fuse MatMul and a scalar factor into FusedMatMul"),
    _contrib("dynamic-quantize-matmul-fusion", "matmul", "MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion",
             "Fuse a dynamically quantized product into DynamicQuantizeMatMul or MatMulIntegerToFloat"),

    _standard("gather-slice-to-split-fusion", "misc", "GatherSliceToSplitFusion",
              "Replace the Gather and Slice nodes that share out one tensor by a Split"),
    _standard("gather-to-slice-fusion", "misc", "GatherToSliceFusion", "Replace a Gather of a Range by a Slice"),
    _standard("not-where-fusion", "misc", "NotWhereFusion", "Remove a Not by swapping the branches of a Where",
              cures=("Not",)),
    _standard("div-mul-fusion", "misc", "DivMulFusion", "Replace (1 / a) * b by b / a"),

    _contrib("nchwc-transformer", "layout", "NchwcTransformer",
             "Lay out float convolutions in blocks of this CPU's vector width", machine_specific=True),
    _contrib("nhwc-transformer", "layout", "NhwcTransformer", "Lay out quantized convolutions with channels last",
             machine_specific=True),
    _contrib("conv-add-activation-fusion", "layout", "ConvAddActivationFusion",
             "Fuse Conv, a residual Add and an activation into FusedConv", machine_specific=True),
)
# fmt: on
