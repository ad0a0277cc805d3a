from typing import Any

from .. import rewrites
from .capability import Assumption, Capability

AVOID_FAULTS = "avoid-compiler-faults"


def _fit(name: str, description: str, cures: str, alternative: bool = True, **more: Any) -> Capability:
    return Capability(name, "fit", description, alternative=alternative, cures=tuple(cures.split()), **more)


def _lowering(name: str, description: str, cures: str, assumes: Assumption | None = None) -> Capability:
    return _fit(name, description, cures, leaves_constants=True, assumes=assumes)


def _finite(*op_types: str) -> Assumption | None:
    """For a rewrite that multiplies by zeros, so that an infinite input would turn its neighbours into NaN."""
    return Assumption("finite", op_types) if op_types else None


# fmt: off
FIT = (
    _fit("fold-shape-arithmetic",
         "Compute shapes, and the Ifs and sequences that they decide, so that a runtime can infer every shape.",
         "dynamic Size If NonZero SplitToSequence SequenceAt SequenceConstruct SequenceInsert ConcatFromSequence",
         False),
    _fit("unroll-loops", "Write out each trip of a Loop or a Scan that has a fixed number of them, up to 64.",
         "Loop Scan"),
    _fit("expand-skip-norms", "Write ONNX Runtime's norms of a sum as an Add and a norm.",
         "SkipLayerNormalization SkipSimplifiedLayerNormalization"),
    _lowering("expand-group-query-attention", "Write out a GroupQueryAttention whose shapes are fixed.",
              "GroupQueryAttention", _finite("GroupQueryAttention")),
    _fit("drop-empty-tensors", "Leave tensors with no elements out of a Concat.", "Concat Slice", False),
    _fit("additive-attention-mask", "Give Attention its boolean mask as a bias of 0 and -inf.", "Attention"),
    _fit("masked-scatter-to-where", "Turn x[mask] = f(y[mask]) into a Where, whose shape is fixed.", "dynamic NonZero"),
    _fit("gathernd-to-gather", "Turn GatherND into Reshape and Gather.", "GatherND"),
    _fit("trilu-to-where", "Turn Trilu into a choice by a fixed triangle.", "Trilu"),
    _fit("simplify-pad", "Redo a Pad that wraps, repeats its edge, crops, lists its axes or is not of floats.", "Pad"),
    _fit("einsum-to-matmul", "Turn Einsum into Transpose, ReduceSum and MatMul.", "Einsum"),
    _fit("expand-erf", "Compute an Erf that is no part of a GELU with Tanh, to float32's precision.", "Erf"),
    _fit("expand-elementwise",
         "Write rare activations, IsInf, Dropout, computed Clip bounds and Gemm's factors with common operators.",
         "Acos Acosh Asin Asinh Atanh Celu Clip Cosh Dropout Gemm IsInf Mish Shrink Sinh Softsign"),
    _fit("expand-reductions", "Write rare reductions, and an exclusive or reversed CumSum, with common operators.",
         "CumSum ReduceL1 ReduceLogSum ReduceProd ReduceSumSquare"),
    _fit("lower-integer-operators",
         "Replace operators that an NPU has for floats only, where they work on integers or booleans.",
         "Cast Equal Gather Neg OneHot Pow ReduceMax ReduceMin Sign Transpose",
         assumes=Assumption("int32", ("Equal", "Neg", "OneHot", "Pow", "Sign"))),
    _fit("avoid-false-fusions", "Respell the formulas that ONNX Runtime fuses wrongly when it loads a model.",
         "Div LayerNormalization SimplifiedLayerNormalization"),
    _fit("fuse-quantized-gelu", "Make one quantized Gelu of a GELU that has a quantizer after each node.", "Erf",
         rounds_otherwise=True),
    _fit("unsigned-norm-scale", "Store the quantized scale of a norm as uint8.",
         "GroupNormalization InstanceNormalization LayerNormalization RMSNormalization"),
    _fit("dequantize-vectors", "Store a bias or a norm's scale as floats, where each element has a scale of its own.",
         "DequantizeLinear GroupNormalization InstanceNormalization LayerNormalization RMSNormalization"),
    _fit("pack-blocked-weights", "Make a MatMulNBits of a product with weights that are dequantized in blocks.",
         "DequantizeLinear", portable=False),
    _fit("simplify-matmulnbits", "Give a MatMulNBits an input of rank 3, and move its bias to an Add.", "MatMulNBits"),
    _fit("dequantize-blocked-weights", "Store as floats the other blocked weights that are in no QDQ group.",
         "DequantizeLinear"),
    _lowering("split-pools", "Turn a pool into explicit padding and plain 2-D pools.",
              "AveragePool GlobalLpPool LpPool MaxPool"),
    _lowering("simplify-convtranspose", "Crop or fill after a plain ConvTranspose, in place of its own padding.",
              "Col2Im ConvTranspose", _finite("Col2Im", "ConvTranspose")),
    _lowering("resample-by-axis", "Turn Resize into a Gather or a MatMul for each axis, and redo its kin.",
              "AffineGrid GridSample Resize Upsample", _finite("GridSample", "Resize", "Upsample")),
    _lowering("fourier-to-matmul", "Turn a DFT into a MatMul, and an STFT into a Conv.", "DFT STFT"),
    _lowering("unroll-rnn", "Write out each step of an RNN or a LinearAttention.", "LinearAttention RNN"),
    _lowering("count-indices-from-start", "Add the length to indices that are negative at run time.",
              "GatherElements GatherND ScatterElements ScatterND"),
    _lowering("scatter-to-where", "Turn TensorScatter, and a scatter with a reduction, into a choice by a mask.",
              "MaxUnpool ScatterElements ScatterND TensorScatter", _finite("TensorScatter")),
    _lowering("expand-layers", "Write out RotaryEmbedding, a LayerNorm that gives its statistics, and other layers.",
              "BatchNormalization CausalConvWithState CenterCropPad LayerNormalization LpNormalization "
              "ReverseSequence RotaryEmbedding SpaceToDepth"),
    _lowering("expand-rmsnorm", "Write out an RMSNormalization, for a provider that lacks it.", "RMSNormalization"),
    _lowering("expand-losses", "Write out LogSoftmax, ReduceLogSumExp and the losses, safe for half precision.",
              "LogSoftmax NegativeLogLikelihoodLoss ReduceLogSumExp SoftmaxCrossEntropyLoss"),
    _lowering("expand-selections", "Write out Hardmax, OneHot, an ArgMax that takes the last, and their kin.",
              "ArgMax ArgMin Clip Hardmax Max Mean Min NonMaxSuppression OneHot ReduceMax ReduceMean ReduceMin "
              "ReduceSum Sum"),
    _lowering("widen-integers", "Compute with int32 what an NPU lacks or gets wrong for 8 bits, uint32, Mod and Div.",
              "Abs Add ArgMax ArgMin BitShift Cast Clip Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod "
              "Mul Neg ReduceMax ReduceMin Relu Sign Sub Where"),
    _fit("flatten-normalized-axes", "Make a LayerNorm or RMSNorm over several axes one over the last.",
         "LayerNormalization RMSNormalization"),
    _fit("lower-tensor-rank", "Merge axes until no tensor has more than the provider's rules allow its operator.",
         "Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Gather Concat Slice Split Pad MatMul "
         "LayerNormalization RMSNormalization CumSum ArgMax ArgMin TopK LogSoftmax ReduceMin ReduceL2 And Or Not "
         "Max Min Neg Sqrt Sin Cos Tanh Floor Ceil Round Log Sign Reciprocal"),
    _lowering(AVOID_FAULTS,
              "Respell the nodes that a compiler gets wrong at some sizes, values or scales, or in context.", "fault"),
)
# fmt: on
RULES = tuple(
    Capability(
        r.name,
        "rewrite",
        r.description,
        conflicts=r.conflicts,
        alternative=r.alternative,
        cures=r.cures,
        assumes=_finite(*r.finite_inputs_of),
    )
    for group in rewrites.groups()
    for r in group.rules
)


def _gpu(name: str, category: str, description: str) -> Capability:
    """No CPU kernel can run the result, so no preset turns it on."""
    return Capability(name, category, description, portable=False, alternative=True)


GPU_FUSIONS = (
    _gpu("bias-softmax-fusion", "activation", "Fuse Add and Softmax into BiasSoftmax, for CUDA."),
    _gpu("bias-dropout-fusion", "activation", "Fuse Add and Dropout into BiasDropout, for CUDA."),
    _gpu("matmul-activation-fusion", "matmul", "Fuse MatMul and Softmax into FusedMatMulActivation, for DirectML."),
)

SPEED = (
    Capability(
        "fuse-linear-bias",
        "speed",
        "Make a Gemm of a MatMul and an Add, where both the weight and the bias are constants.",
        alternative=True,
        may_speed_up="MatMul",
    ),
    Capability(
        "fold-attention-scale",
        "speed",
        "Multiply the weights of the queries or keys by the attention's scale, in place of the scores.",
        requires=("constant-folding",),
        alternative=True,
        leaves_constants=True,
        may_speed_up="Softmax",
    ),
    Capability(
        "split-attention-heads",
        "speed",
        "Compute each attention head by itself, with no Transposes between the heads and the tokens.",
        alternative=True,
        may_speed_up="Softmax",
    ),
)

ROTATION = Capability(
    "rotate-residual-stream",
    "rewrite",
    "Rotate the weights around a stream that only RMSNorms read, so that no channel stands out.",
    requires=("rmsnormalization-singlermsnorm",),
    alternative=True,
)

CAPABILITIES: tuple[Capability, ...] = (*RULES, *GPU_FUSIONS, ROTATION, *SPEED, *FIT)
