"""The registry of capabilities: one table for each pipe, in the order in which the pipes run."""

from collections.abc import Callable, Iterable, Mapping

from . import fusion, ort_graph, rewrite, surgery
from .capability import Capability as Capability

PIPES: Mapping[str, tuple[Capability, ...]] = {
    "upgrade": (
        Capability(
            "upgrade-opset",
            "opset",
            "Convert the model to opset 21, which has 16 and 4 bits, or to 23 if it has an RMSNorm to fuse.",
            alternative=True,
        ),
        Capability(
            "widen-float16",
            "opset",
            "Compute a float16 model in float32, between Casts that keep its inputs and outputs as they are.",
            alternative=True,
        ),
    ),
    "ort_graph": ort_graph.CAPABILITIES,
    "rewrite": rewrite.CAPABILITIES,
    "fusion": fusion.CAPABILITIES,
    "surgery": surgery.CAPABILITIES,
}
REGISTRY = {capability.name: capability for table in PIPES.values() for capability in table}
BEFORE_QUANTIZING = (
    *("upgrade-opset", "conv-bn-fusion", "conv-add-fusion", "conv-mul-fusion", "gelu-singlegelu"),
    *("gelutanh-singlegelu", "layernormalization-singlelayernorm", "rmsnormalization-singlermsnorm"),
    *("attention-expandedattention", "finite-attention-mask", "remove-isnan-in-attention-mask", "cast-elimination"),
    *("widen-float16", "unroll-loops", "rotate-residual-stream"),
)
"""Every tensor is rounded, so the fewer the better, and an infinite mask leaves no steps for the scores."""


def _safe(capability: Capability) -> bool:
    return capability.exact and not capability.machine_specific and not capability.alternative


PRESETS: Mapping[str, Callable[[Capability], bool]] = {
    "default": lambda capability: capability.default,
    "portable": lambda capability: _safe(capability) and capability.portable,
    "max": _safe,
}


def with_requirements(names: Iterable[str]) -> set[str]:
    return {needed for name in names for needed in (name, *with_requirements(REGISTRY[name].requires))}


def conflict(first: str, second: str) -> bool:
    return first in REGISTRY[second].conflicts or second in REGISTRY[first].conflicts


def select(preset: str, choices: Mapping[str, bool]) -> tuple[str, ...]:
    """What is on, in the registry's order. A preset yields to choices; choices that clash are a ValueError."""
    off = {name for name, on in choices.items() if not on}
    chosen: set[str] = set()
    for name in REGISTRY:
        if choices.get(name):
            if clash := why_not(name, chosen, off):
                raise ValueError(clash)
            chosen |= with_requirements([name])
    return widened(chosen, (name for name, capability in REGISTRY.items() if PRESETS[preset](capability)), off)


def why_not(name: str, on: Iterable[str], off: Iterable[str]) -> str | None:
    """Why `name` cannot join those that are on, if it cannot."""
    needed = with_requirements([name])
    for missing in sorted(needed.intersection(off)):
        return f"{name} requires {missing}, which is disabled"
    for other in sorted(on):
        if any(conflict(other, new) for new in needed):
            return f"{name} conflicts with {other}"
    return None


def widened(on: Iterable[str], more: Iterable[str], off: Iterable[str] = ()) -> tuple[str, ...]:
    """Those that are on, and each of `more` that can join them, with what it requires."""
    chosen, off = set(on), set(off)
    for name in more:
        if not why_not(name, chosen, off):
            chosen |= with_requirements([name])
    return in_order(chosen)


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    wanted = set(names)
    return tuple(name for name in REGISTRY if name in wanted)


def of_pipe(pipe: str, names: Iterable[str]) -> tuple[str, ...]:
    """A pipe's own slice of a selection."""
    return in_order({capability.name for capability in PIPES[pipe]}.intersection(names))
