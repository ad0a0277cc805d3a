"""What the range check can find, and how each finding is put to the user."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from .records import CauseKind, Obstruction, SupportLevel


class RangeFault(NamedTuple):
    kind: str
    """A key of `WORDINGS`."""
    node: ir.Node
    value: float
    """The value that the node reaches."""


class Wording(NamedTuple):
    symptom: str
    """What a capability's `cures` would name."""
    summary: str
    reason: str
    remedy: str


# fmt: off
WORDINGS = {
    "square": Wording(
        "squares", "The squares in a norm overflow half precision",
        "{where} reaches {value:.3g}, and half precision ends at 65,504.", "a norm that scales its row first"),
    "epsilon": Wording(
        "squares", "The epsilon of a norm is lost in half precision",
        "{where} takes the root of {value:.3g}, which is as good as 0.", "a norm that scales its row first"),
    "value": Wording(
        "overflow", "Values overflow half precision",
        "{where} reaches {value:.3g}, and half precision ends at 65,504.", "the same values at a smaller scale"),
    "divisor": Wording(
        "overflow", "A divisor's reciprocal is lost in half precision",
        "{where} divides by {value:.3g}, and above 16,384 that gives 0.", "the same values at a smaller scale"),
    "mask": Wording(
        "mask", "A mask does not survive half precision",
        "{where} depends on how low its mask is, as where a whole row is masked.", "a finite mask"),
    "nan": Wording(
        "mask", "A mask overflows half precision, which can give NaN on this chip",
        "{where} reaches {value:.3g}, and half precision ends at 65,504.", "a finite mask"),
    "underflow": Wording(
        "underflow", "Values are too small for half precision",
        "{where} is given values that round to 0 or near it, and an output falls to {value:.1f} dB.",
        "the same values at a larger scale"),
    "negative zero": Wording(
        "fault", "A power of -0 is wrong on the NPU",
        "{where} is given a value that rounds to -0, and makes its square -4.", "a product"),
    "probability": Wording(
        "probability", "Small probabilities lose their digits on the NPU",
        "{where} gives {value:.3g}, and can be off by 0.003.", "a formula with Exp"),
    "saturation": Wording(
        "saturation", "A quantizer between floats does not saturate on the NPU",
        "{where} is given {value:.3g}, which is far beyond its range.", "a Clip before it"),
    "angle": Wording(
        "", "An angle is too large for half precision",
        "{where} is given {value:.3g}, where half precision has steps of 2 or more.", "a table of the results"),
    "tangent": Wording(
        "tangent", "The input of an Atan is too large for the NPU",
        "{where} is given {value:.3g}, and above 16,384 that gives garbage.", "a bound on its input"),
    "exponent": Wording(
        "exponent", "An exponent is too low for the NPU",
        "{where} is given {value:.3g}, and below -88 that gives garbage, not 0.", "a bound on the exponent"),
    "integer": Wording(
        "", "Integers overflow 32 bits",
        "{where} has {value:.3g}, and the NPU keeps only 32 bits, or 24 of a product.", "smaller integers"),
    "sign": Wording(
        "", "A Cast is given integers that the NPU does not convert",
        "{where} is given {value:.3g}, which the NPU first brings within 0 to 255.", "a comparison, or a Mod"),
}
# fmt: on
NEAR_MISSES = {
    "squares": "The squares in a norm come near the end of half precision",
    "underflow": "Values are nearly too small for half precision",
    "overflow": "Values come near the end of half precision",
    "mask": "A mask comes near the end of half precision",
}
"""By symptom, the summary of a fault that the samples only come close to."""


def obstructions(faults: Iterable[RangeFault], level: SupportLevel) -> list[Obstruction]:
    """One obstruction for each kind of fault. A node counts only under its first fault."""
    first_of_each_node: dict[ir.Node, RangeFault] = {}
    for fault in faults:
        first_of_each_node.setdefault(fault.node, fault)
    by_kind: dict[str, list[RangeFault]] = {}
    for fault in first_of_each_node.values():
        by_kind.setdefault(fault.kind, []).append(fault)
    return [_describe_faults(each, level) for each in by_kind.values()]


def _describe_faults(faults: Sequence[RangeFault], level: SupportLevel) -> Obstruction:
    kind, node, value = faults[0]
    wording = WORDINGS[kind]
    values = [each.value for each in faults]
    extreme = min(values) if kind == "epsilon" else max(values, key=abs)
    reason = wording.reason.format(where=f"{node.name} ({node.op_type})", value=value)
    if kind != "mask" and f"{extreme:.3g}" != f"{value:.3g}":
        reason += f" The worst of them has {extreme:.3g}."
    is_warning = level == SupportLevel.SUPPORTED
    summary = NEAR_MISSES.get(wording.symptom, wording.summary) if is_warning else wording.summary
    return obstruction(kind, summary, reason, [each.node for each in faults], extreme, level)


def obstruction(
    kind: str,
    summary: str,
    reason: str,
    nodes: Sequence[ir.Node],
    value: float | None = None,
    level: SupportLevel = SupportLevel.SUPPORTED,
) -> Obstruction:
    """An obstruction of half precision, which by default is a mere risk."""
    return Obstruction(
        kind=CauseKind.HALF_PRECISION,
        summary=summary,
        reason=reason,
        target=WORDINGS[kind].remedy,
        nodes=tuple(str(node.name) for node in nodes),
        op_types=tuple(sorted({node.op_type for node in nodes})),
        cost=0,
        level=level,
        symptom=WORDINGS[kind].symptom,
        value=value,
    )
