from .capability import Capability

CAPABILITIES: tuple[Capability, ...] = (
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
