from .capability import Capability


def _repair(name: str, symptom: str, description: str, requires: tuple[str, ...] = ()) -> Capability:
    return Capability(name, "half_precision", description, requires=requires, alternative=True, cures=(symptom,))


CAPABILITIES: tuple[Capability, ...] = (
    _repair(
        "scale-residual-stream", "overflow", "Keep a residual stream at 1/8 of its size, which norms undo exactly."
    ),
    _repair("scale-residual-stream-twice", "overflow", "Keep it at 1/64.", requires=("scale-residual-stream",)),
    _repair(
        "scale-before-squaring", "squares", "Divide each row of a norm or variance by its own size before squaring."
    ),
    _repair("finite-attention-mask", "mask", "Bring masks within float16, and keep what a fully masked row gives."),
    _repair(
        "bound-exponents", "exponent", "Keep what Exp and Softplus are given above -60, where they are as good as 0."
    ),
    Capability(
        "clamp-constant-values",
        "surgery",
        "Bring constants that stand for infinity within float16. A fully masked row then has other weights.",
        exact=False,
    ),
    Capability(
        "remove-isnan-in-attention-mask",
        "surgery",
        "Remove the IsNaN guard after a Softmax whose masks are all finite.",
        cures=("IsNaN",),
    ),
)
