"""Every pass of the rewrite pipe, in order."""

from onnxfit.conf import rewrites

from ...model.records import NO_LIMITS, File, Limits, Model
from ...workspace import Workspace
from ..passes import Pass, apply
from ..records import Step
from . import gpu
from . import rules as rule_files
from .fit import einsum, expansions, folding, indexing, masked, ranks

# In the order in which they run: shapes become known first, and ranks are lowered once all else is in place.
PASSES: dict[str, Pass] = {
    "fold-shape-arithmetic": folding.FOLD_SHAPE_ARITHMETIC,
    "drop-empty-tensors": indexing.DROP_EMPTY_TENSORS,
    **{rule.name: rule_files.to_pass(rule) for group in rewrites.groups() for rule in group.rules},
    "bias-softmax-fusion": gpu.BIAS_SOFTMAX,
    "bias-dropout-fusion": gpu.BIAS_DROPOUT,
    "matmul-activation-fusion": gpu.MATMUL_ACTIVATION,
    "additive-attention-mask": indexing.ADDITIVE_ATTENTION_MASK,
    "masked-scatter-to-where": masked.MASKED_SCATTER_TO_WHERE,
    "gathernd-to-gather": indexing.GATHERND_TO_GATHER,
    "trilu-to-where": indexing.TRILU_TO_WHERE,
    "simplify-pad": indexing.SIMPLIFY_PAD,
    "einsum-to-matmul": einsum.EINSUM_TO_MATMUL,
    "expand-erf": expansions.EXPAND_ERF,
    "expand-elementwise": expansions.EXPAND_ELEMENTWISE,
    "expand-reductions": expansions.EXPAND_REDUCTIONS,
    "lower-integer-operators": expansions.LOWER_INTEGER_OPERATORS,
    "flatten-normalized-axes": ranks.FLATTEN_NORMALIZED_AXES,
    "lower-tensor-rank": ranks.LOWER_TENSOR_RANK,
}


def rewrite(
    workspace: Workspace,
    model: Model,
    capabilities: tuple[str, ...],
    rules: File | None = None,
    limits: Limits = NO_LIMITS,
) -> Step:
    """A user's rules go first, since they were written for the graph as it comes."""
    own = rule_files.read(rules) if rules else []
    return apply(
        workspace, model, own + [(name, each) for name, each in PASSES.items() if name in capabilities], limits
    )
