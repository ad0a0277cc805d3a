from .capability import Capability


def _repair(name: str, symptoms: str, description: str, requires: tuple[str, ...] = ()) -> Capability:
    cures = tuple(symptoms.split())
    return Capability(name, "half_precision", description, requires=requires, alternative=True, cures=cures)


CAPABILITIES: tuple[Capability, ...] = (
    Capability(
        "center-attention-keys",
        "half_precision",
        "Subtract the mean key from each key, which a Softmax does not notice.",
        alternative=True,
        cures=("overflow",),
        rounds_otherwise=True,  # Scores that overflow half precision have lost digits in float32 too.
    ),
    _repair(
        "scale-residual-stream", "overflow", "Keep a residual stream at 1/8 of its size, which norms undo exactly."
    ),
    _repair("scale-residual-stream-twice", "overflow", "Keep it at 1/64.", requires=("scale-residual-stream",)),
    _repair(
        "scale-before-squaring",
        "squares underflow",
        "Divide each row of a norm or variance by its own size before squaring.",
    ),
    _repair("finite-attention-mask", "mask", "Bring masks within float16, and keep what a fully masked row gives."),
    _repair(
        "bound-attention-mask",
        "mask",
        "Leave no infinity in a mask either, for chips on which an overflow gives NaN.",
        requires=("finite-attention-mask",),
    ),
    _repair(
        "bound-exponents",
        "exponent",
        "Keep the exponents in Exp, Softplus, Mish and LogSoftmax above -60, which is as good as 0.",
    ),
    _repair("bound-tangents", "tangent", "Keep the input of Atan within ±16,000."),
    _repair(
        "refine-probabilities", "probability", "Compute a final Sigmoid with Exp, which keeps small results right."
    ),
    _repair("saturate-quantizers", "saturation", "Clip before a quantizer between floats, which QNN would skip."),
    _repair("guard-logarithms", "underflow", "Give Log(x + ε) the logarithm of ε where x is 0, since ε may be lost."),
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
