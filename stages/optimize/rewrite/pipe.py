"""Every pass of the rewrite pipe, in order."""

from onnxfit.conf import rewrites
from onnxfit.conf.capabilities.rewrite import AVOID_FAULTS

from ...model.reading import ROW_NORMS
from ...model.records import NO_LIMITS, File, Limits, Model
from ...patterns.skip_norms import SKIP_NORMS
from ...providers import books
from ...providers.faults import qnn
from ...providers.faults.catalog import faults_of
from ...providers.faults.fault import Fault
from ...workspace import Workspace
from ..passes import Pass, apply, on_matches, on_nodes
from ..records import Step
from . import attention, gpu, heads, rotation
from . import rules as rule_files
from .fit import (
    blocked,
    einsum,
    expansions,
    faults,
    folding,
    grouped,
    indexing,
    integers,
    layers,
    loops,
    losses,
    masked,
    misfusions,
    pools,
    quantized,
    ranks,
    resampling,
    scatters,
    selections,
    signals,
)
from .layers import reshape_gemm

# In the order in which they run: shapes become known first, and ranks are lowered once all else is in place.
PASSES: dict[str, Pass] = {
    "fold-shape-arithmetic": on_nodes(folding.SHAPE_ARITHMETIC),
    "unroll-loops": on_nodes({"Loop": loops.loop, "Scan": loops.scan}),
    "expand-group-query-attention": Pass(["GroupQueryAttention"], grouped.expand),
    "expand-skip-norms": Pass(SKIP_NORMS, grouped.expand_norms),
    "drop-empty-tensors": on_nodes({"Concat": indexing.concat}),
    **{rule.name: rule_files.to_pass(rule) for group in rewrites.groups() for rule in group.rules},
    "bias-softmax-fusion": on_nodes({"Softmax": gpu.bias_softmax}),
    "bias-dropout-fusion": on_nodes({"Dropout": gpu.bias_dropout}),
    "matmul-activation-fusion": on_nodes({"Softmax": gpu.matmul_activation}),
    "rotate-residual-stream": Pass(["RMSNormalization"], rotation.rotate_streams),
    "fuse-linear-bias": on_matches("matmul_add", ["constant"], reshape_gemm),
    "fold-attention-scale": Pass(["Softmax"], heads.fold_scales),
    "split-attention-heads": Pass(["Softmax"], heads.split_heads),
    "additive-attention-mask": on_nodes({"Attention": attention.additive_mask}),
    "masked-scatter-to-where": Pass(["NonZero"], on_nodes({"ScatterND": masked.masked_scatter}).start),
    "gathernd-to-gather": on_nodes({"GatherND": indexing.gather_nd}),
    "trilu-to-where": on_nodes({"Trilu": indexing.trilu}),
    "simplify-pad": on_nodes({"Pad": indexing.pad}),
    "einsum-to-matmul": on_nodes({"Einsum": einsum.einsum}),
    "expand-erf": Pass(["Erf"], expansions.lone_erfs),
    "expand-elementwise": on_nodes(expansions.ELEMENTWISE),
    "expand-reductions": on_nodes(expansions.REDUCTIONS),
    "lower-integer-operators": on_nodes(expansions.INTEGER_OPERATORS),
    "avoid-false-fusions": on_nodes(misfusions.MISFUSIONS),
    "fuse-quantized-gelu": Pass(["QuantizeLinear"], quantized.gelus),
    "unsigned-norm-scale": on_nodes(dict.fromkeys(quantized.NORMS, quantized.unsigned_scale)),
    "dequantize-vectors": Pass(["DequantizeLinear"], on_nodes(quantized.VECTORS).start),
    "pack-blocked-weights": Pass(["DequantizeLinear"], blocked.pack),
    "simplify-matmulnbits": Pass(["MatMulNBits"], blocked.simplify),
    "dequantize-blocked-weights": Pass(["DequantizeLinear"], blocked.dequantize),
    "split-pools": on_nodes(pools.POOLING, where_needed=True),
    "simplify-convtranspose": on_nodes(pools.SPREADING, where_needed=True),
    "resample-by-axis": on_nodes(resampling.RESAMPLING, where_needed=True),
    "fourier-to-matmul": on_nodes({"DFT": signals.dft, "STFT": signals.stft}, where_needed=True),
    "unroll-rnn": on_nodes({"RNN": signals.rnn, "LinearAttention": signals.linear_attention}, where_needed=True),
    "count-indices-from-start": on_nodes(scatters.INDEXERS, where_needed=True),
    "scatter-to-where": on_nodes(scatters.SCATTERS, where_needed=True),
    "expand-layers": on_nodes(layers.LAYERS, where_needed=True),
    "expand-rmsnorm": on_nodes({"RMSNormalization": layers.rms_norm}, where_needed=True),
    "expand-losses": on_nodes(losses.LOSSES, where_needed=True),
    "expand-selections": on_nodes(selections.SELECTIONS, where_needed=True),
    "widen-integers": on_nodes(integers.NARROW_INTEGERS, where_needed=True),
    "flatten-normalized-axes": on_nodes(dict.fromkeys(ROW_NORMS, ranks.over_several_axes)),
    "lower-tensor-rank": on_nodes(ranks.TOO_HIGH),
}


def rewrite(
    workspace: Workspace,
    model: Model,
    capabilities: tuple[str, ...],
    rules: File | None = None,
    limits: Limits = NO_LIMITS,
    book: File | None = None,
) -> Step:
    """Apply the chosen passes, after the user's `rules`, which were written for the graph as it comes.

    `book` has the provider's rules.
    """
    chosen = [(name, each) for name, each in PASSES.items() if name in capabilities]
    avoids_faults = AVOID_FAULTS in capabilities
    if avoids_faults:
        # A node that leaves its QDQ group may need another pass, and any pass may write a node that has a fault.
        known = _faults_to_avoid(book)
        groups, nodes = (AVOID_FAULTS, faults.of_groups(known)), (AVOID_FAULTS, faults.of_nodes(known))
        chosen = [groups, (AVOID_FAULTS, faults.OF_RULED_GROUPS), *chosen, groups, nodes, nodes]
    passes = (rule_files.read(rules) if rules else []) + chosen
    is_asked = book and any(each.where_needed or each.where_faulty for _, each in passes)
    provider_rules = books.read(book.path) if book and is_asked else None
    return apply(workspace, model, passes, limits, provider_rules, inlines_functions=avoids_faults)


def _faults_to_avoid(book: File | None) -> tuple[Fault, ...]:
    """For a provider that has none, they are QNN's, so that the capability does the same with any `ep`."""
    rules = books.read(book.path) if book else None
    return (rules and faults_of(rules.provider, rules.devices[0])) or qnn.FAULTS
