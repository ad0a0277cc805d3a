"""Every pass of the rewrite pipe, in order."""

from onnxfit.conf import rewrites

from ...model.records import NO_LIMITS, File, Limits, Model
from ...workspace import Workspace
from ..passes import Pass, apply, on_nodes
from ..records import Step
from . import gpu
from . import rules as rule_files
from .fit import einsum, expansions, folding, indexing, masked, ranks

# In the order in which they run: shapes become known first, and ranks are lowered once all else is in place.
PASSES: dict[str, Pass] = {
    "fold-shape-arithmetic": on_nodes(folding.SHAPE_ARITHMETIC),
    "drop-empty-tensors": on_nodes({"Concat": indexing.concat}),
    **{rule.name: rule_files.to_pass(rule) for group in rewrites.groups() for rule in group.rules},
    "bias-softmax-fusion": on_nodes({"Softmax": gpu.bias_softmax}),
    "bias-dropout-fusion": on_nodes({"Dropout": gpu.bias_dropout}),
    "matmul-activation-fusion": on_nodes({"Softmax": gpu.matmul_activation}),
    "additive-attention-mask": on_nodes({"Attention": indexing.additive_mask}),
    "masked-scatter-to-where": Pass(["NonZero"], on_nodes({"ScatterND": masked.masked_scatter}).start),
    "gathernd-to-gather": on_nodes({"GatherND": indexing.gather_nd}),
    "trilu-to-where": on_nodes({"Trilu": indexing.trilu}),
    "simplify-pad": on_nodes({"Pad": indexing.pad}),
    "einsum-to-matmul": on_nodes({"Einsum": einsum.einsum}),
    "expand-erf": Pass(["Erf"], expansions.lone_erfs),
    "expand-elementwise": on_nodes(expansions.ELEMENTWISE),
    "expand-reductions": on_nodes(expansions.REDUCTIONS),
    "lower-integer-operators": on_nodes(expansions.INTEGER_OPERATORS),
    "flatten-normalized-axes": on_nodes(dict.fromkeys(ranks.NORMS, ranks.over_several_axes)),
    "lower-tensor-rank": on_nodes(ranks.TOO_HIGH),
}


def rewrite(
    workspace: Workspace,
    model: Model,
    capabilities: tuple[str, ...],
    rules: File | None = None,
    limits: Limits = NO_LIMITS,
) -> Step:
    """A user's rules go first, since they were written for the graph as it comes."""
    chosen = [(name, each) for name, each in PASSES.items() if name in capabilities]
    return apply(workspace, model, (rule_files.read(rules) if rules else []) + chosen, limits)
