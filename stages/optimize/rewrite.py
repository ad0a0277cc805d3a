"""The rewrite pipe: the rules of conf/rewrites, a user's own rules, the fusions for GPUs, and the fit rewrites."""

from ..model.records import File, Model
from ..workspace import Workspace
from .editing.passes import Pass, apply
from .fit import einsum, expansions, folding, indexing, ranks
from .records import Step

# In the order in which they run: shapes become known first, and ranks are lowered once all else is in place.
PASSES: dict[str, Pass] = {
    "fold-shape-arithmetic": folding.FOLD_SHAPE_ARITHMETIC,
    "drop-empty-tensors": indexing.DROP_EMPTY_TENSORS,
    "additive-attention-mask": indexing.ADDITIVE_ATTENTION_MASK,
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


def rewrite(workspace: Workspace, model: Model, capabilities: tuple[str, ...], rules: File | None = None) -> Step:
    return apply(workspace, model, [(name, each) for name, each in PASSES.items() if name in capabilities])
