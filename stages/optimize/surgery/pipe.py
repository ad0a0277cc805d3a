"""Every pass of the surgery pipe, in order. A capability may have several."""

from collections.abc import Callable
from dataclasses import replace

import onnx_ir as ir

from onnxfit.conf.capabilities import REGISTRY

from ...model.editor import Editor, Rewrite
from ...model.records import Model
from ...patterns.catalog import fused_norms
from ...workspace import Workspace
from ..passes import Pass, apply, on_nodes
from ..records import Step
from ..rewrite.fit.losses import log_softmax
from . import extremes, masks, norms, residuals, scores

STREAM = Pass(("Sqrt", *residuals.NORMS), residuals.stream)
PASSES = (
    ("scale-residual-stream", STREAM),
    ("scale-residual-stream-twice", STREAM),
    ("scale-before-squaring", on_nodes(dict.fromkeys(("Div", "Mul"), norms.divided))),
    ("scale-before-squaring", on_nodes(dict.fromkeys(("Pow", "ReduceL2", "Sqrt"), norms.rooted))),
    ("scale-before-squaring", on_nodes(dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceSumSquare"), norms.summed))),
    ("center-attention-keys", Pass(("Attention", "Softmax"), scores.center_keys)),
    ("finite-attention-mask", on_nodes(masks.ROWS)),
    ("finite-attention-mask", on_nodes(masks.CLAMPS)),
    ("bound-attention-mask", Pass(masks.MASKED_INPUT, masks.bound_masks)),
    ("bound-exponents", on_nodes(dict.fromkeys(("Exp", "Mish", "Softplus"), extremes.bound_exponent))),
    ("bound-exponents", on_nodes({"LogSoftmax": log_softmax})),
    ("bound-tangents", on_nodes({"Atan": extremes.bound_tangent})),
    ("refine-probabilities", on_nodes({"Sigmoid": extremes.refine_probability})),
    ("saturate-quantizers", on_nodes({"QuantizeLinear": extremes.saturate_quantizer})),
    ("guard-logarithms", on_nodes({"Log": extremes.guard_logarithm})),
    ("clamp-constant-values", on_nodes(masks.CLAMPS)),
    ("remove-isnan-in-attention-mask", Pass(["IsNaN"], on_nodes({"Where": masks.remove_guard}).start)),
)


def surgery(workspace: Workspace, model: Model, capabilities: tuple[str, ...], fused: tuple[str, ...] = ()) -> Step:
    """Apply the chosen repairs. Norms of a form in `fused` run as one operator and cannot overflow, so they stay."""
    chosen = [(name, each) for name, each in PASSES if name in capabilities]
    spared = [
        (name, _skip_fused_norms(fused, each) if name == "scale-before-squaring" else each) for name, each in chosen
    ]
    is_repair = any(REGISTRY[name].category == "half_precision" for name in capabilities)
    return apply(workspace, model, spared, inlines_functions=is_repair)


def _skip_fused_norms(fused: tuple[str, ...], original: Pass) -> Pass:
    def start(editor: Editor) -> Callable[[ir.Node], Rewrite | None]:
        editor.infer()
        spared = {node for match in fused_norms(editor.model, fused) for node in match.nodes}
        choose = original.start(editor)
        return lambda node: None if node in spared else choose(node)

    return replace(original, start=start)
