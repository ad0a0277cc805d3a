from .. import rewrites
from .capability import Capability


def _fit(name: str, description: str, cures: str, alternative: bool = True) -> Capability:
    return Capability(name, "fit", description, alternative=alternative, cures=tuple(cures.split()))


# fmt: off
FIT = (
    _fit("fold-shape-arithmetic",
         "Compute shapes, and the Ifs and sequences that they decide, so that a runtime can infer every shape.",
         "dynamic If SplitToSequence SequenceAt SequenceConstruct SequenceInsert ConcatFromSequence", False),
    _fit("drop-empty-tensors", "Leave tensors with no elements out of a Concat.", "Concat Slice", False),
    _fit("additive-attention-mask", "Give Attention its boolean mask as a bias of 0 and -inf.", "Attention"),
    _fit("masked-scatter-to-where", "Turn x[mask] = f(y[mask]) into a Where, whose shape is fixed.", "NonZero"),
    _fit("gathernd-to-gather", "Turn GatherND into Reshape and Gather.", "GatherND"),
    _fit("trilu-to-where", "Turn Trilu into a choice by a fixed triangle.", "Trilu"),
    _fit("simplify-pad", "Redo a Pad that wraps, lists its axes or is not of floats.", "Pad"),
    _fit("einsum-to-matmul", "Turn Einsum into Transpose, ReduceSum and MatMul.", "Einsum"),
    _fit("expand-erf", "Compute an Erf that is no part of a GELU with Tanh, to float32's precision.", "Erf"),
    _fit("expand-elementwise",
         "Write rare activations, IsInf, Dropout, computed Clip bounds and Gemm's factors with common operators.",
         "Acos Asin Atanh Celu Clip Cosh Dropout Gemm IsInf Mish Shrink Sinh Softsign"),
    _fit("expand-reductions", "Write rare reductions, and an exclusive or reversed CumSum, with common operators.",
         "CumSum ReduceL1 ReduceLogSum ReduceProd ReduceSumSquare"),
    _fit("lower-integer-operators",
         "Replace operators that an NPU has for floats only, where they work on integers or booleans.",
         "Cast Equal Gather Neg OneHot Pow ReduceMax ReduceMin Sign Transpose"),
    _fit("flatten-normalized-axes", "Make a LayerNorm or RMSNorm over several axes one over the last.",
         "LayerNormalization RMSNormalization"),
    _fit("lower-tensor-rank", "Merge axes until no tensor has more than the provider's rules allow its operator.",
         "Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Gather Concat Slice Split Pad MatMul "
         "LayerNormalization RMSNormalization CumSum ArgMax ArgMin TopK LogSoftmax ReduceMin ReduceL2 And Or Not "
         "Max Min Neg Sqrt Sin Cos Tanh Floor Ceil Round Log Sign Reciprocal"),
)
# fmt: on
RULES = tuple(
    Capability(r.name, "rewrite", r.description, conflicts=r.conflicts, alternative=r.alternative, cures=r.cures)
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

CAPABILITIES: tuple[Capability, ...] = (*RULES, *GPU_FUSIONS, *FIT)
