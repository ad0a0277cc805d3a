"""What half precision breaks: measured from the ranges of a run, or without one, what it might."""

from collections.abc import Container, Iterator
from dataclasses import replace

import onnx_ir as ir

from ..model.constants import scalar
from ..model.qdq import QUANTIZERS, group
from ..model.reading import attribute, is_op, operand
from ..patterns import roots
from ..patterns.catalog import fused_norms
from ..providers.records import Target
from ..samples.records import Ranges
from ..workspace import Workspace
from .opened import resolved_graph
from .overflow import LARGEST, MASKING, Overflows
from .records import HALF_PRECISION, Findings, Information, Obstruction, Resolved, SupportLevel

SMALLEST = 2.0**-14
"""Below this a number is subnormal, and an NPU may take it for 0. So it does the reciprocal of one above 1 / this."""
HEADROOM = 2
"""A value within this factor of the limit is a risk, since other inputs may take it further."""
GARBAGE_BELOW = -88
ROOT_ENDS = ("Sqrt", "Pow", "ReduceL2")

# By what goes wrong: the symptom that a capability may cure, the summary, the reason, and what would do instead.
# fmt: off
FAULTS = {
    "square": ("squares", "The squares in a norm overflow half precision",
               "{where} reaches {value:.3g}, and half precision ends at 65,504.", "a norm that scales its row first"),
    "epsilon": ("squares", "The epsilon of a norm is lost in half precision",
                "{where} takes the root of {value:.3g}, which is as good as 0.", "a norm that scales its row first"),
    "value": ("overflow", "Values overflow half precision",
              "{where} reaches {value:.3g}, and half precision ends at 65,504.", "the same values at a smaller scale"),
    "divisor": ("overflow", "A divisor's reciprocal is lost in half precision",
                "{where} divides by {value:.3g}, and above 16,384 that gives 0.", "the same values at a smaller scale"),
    "mask": ("mask", "A mask does not survive half precision",
             "{where} depends on how low its mask is, as where a whole row is masked.", "a finite mask"),
    "exponent": ("exponent", "An exponent is too low for the NPU",
                 "{where} is given {value:.3g}, and below -88 that gives garbage, not 0.", "a bound on the exponent"),
    "integer": ("", "Integers overflow 32 bits",
                "{where} has {value:.3g}, and the NPU keeps only 32 bits, or 24 of a product.", "smaller integers"),
    "sign": ("", "A Cast is given integers that the NPU does not convert",
             "{where} is given {value:.3g}, which the NPU first brings within 0 to 255.", "a comparison, or a Mod"),
}
# fmt: on
NEAR = {
    "squares": "The squares in a norm come near the end of half precision",
    "overflow": "Values come near the end of half precision",
    "mask": "A mask comes near the end of half precision",
}
Fault = tuple[str, ir.Node, float]


def half_precision(
    workspace: Workspace, resolved: Resolved, findings: Findings, ranges: Ranges, target: Target
) -> Findings:
    """The findings, with what the ranges show in the place of what was only feared."""
    if ranges.error:
        return replace(findings, notes=(f"The ranges of its tensors were not measured: {ranges.error}",))
    model = resolved_graph(workspace, resolved.graph)
    taken = {node for node in model.graph if findings.verdicts[str(node.name)].level == SupportLevel.SUPPORTED}
    nodes, verdicts = _in_half_precision(model, taken, target), dict(findings.verdicts)
    sure = [
        *_faults(model, nodes, ranges, target, 1),
        *(f for f in _quirks(nodes, ranges) if f[0] in target.entry.quirks),
    ]
    wrong = {node for _, node, _ in sure}
    near = [fault for fault in _faults(model, nodes, ranges, target, HEADROOM) if fault[1] not in wrong]
    errors = _obstructions(sure, SupportLevel.UNSUPPORTED)
    for each in errors:
        reason = f"{each.summary}. {each.reason}"
        verdicts |= {name: replace(verdicts[name], level=each.level, reason=reason) for name in each.nodes}
    others = [each for each in findings.obstructions if each.kind != HALF_PRECISION]
    masks = [node for node, _ in _huge_constants(nodes) if node not in wrong]
    remarks = [Information(HALF_PRECISION, f"{_mask(masks[0])} On these samples that does no harm.")] if masks else []
    found = (*errors, *others, *_obstructions(near, SupportLevel.SUPPORTED))
    return replace(findings, verdicts=verdicts, obstructions=found, information=tuple(remarks), has_ranges=True)


def risks(model: ir.Model, taken: Container[ir.Node], target: Target) -> Iterator[Obstruction]:
    """What can be seen without weights."""
    nodes = _in_half_precision(model, taken, target)
    advice = "`build` measures whether it does, and so does `analyze` with --data."
    if norms := [found.nodes[0] for found in _roots(nodes)]:
        reason = f"It overflows if a value is above 255, and the NPU then gives finite garbage. {advice}"
        yield _obstruction("square", "A written-out norm may overflow half precision", reason, norms, None)
    if huge := dict(_huge_constants(nodes)):
        first, value = next(iter(huge.items()))
        reason = f"{_mask(first)} That may change the outputs. {advice}"
        yield _obstruction("mask", "A constant is beyond half precision", reason, [*huge], value)


def _in_half_precision(model: ir.Model, taken: Container[ir.Node], target: Target) -> dict[ir.Node, None]:
    """Not those that are quantized, nor those inside a norm that the provider fuses, where its sums are wider."""
    has_norms = any(node.op_type == "Sqrt" for node in model.graph)
    fused = fused_norms(model, target.entry.fused_norms) if has_norms else []
    inside = {node for match in fused for node in match.nodes[:-1]}
    return {
        n: None for n in model.graph if n in taken and n not in inside and n.op_type not in QUANTIZERS and not group(n)
    }


def _roots(nodes: dict[ir.Node, None]) -> Iterator[roots.Squares]:
    for node in (node for node in nodes if node.op_type in ROOT_ENDS):
        if (found := roots.root(node.outputs[0]) or roots.reciprocal_root(node.outputs[0])) and found.nodes[0] in nodes:
            yield found


def _huge_constants(nodes: dict[ir.Node, None]) -> Iterator[tuple[ir.Node, float]]:
    """Infinity itself fits."""
    for node in nodes:
        floats = (v for v in node.inputs if v and (t := v.const_value) and t.size == 1 and t.dtype.is_floating_point())
        yield from ((node, number) for v in floats if LARGEST < abs(number := scalar(v) or 0) < float("inf"))


def _mask(node: ir.Node) -> str:
    (_, value), *_ = _huge_constants({node: None})
    return f"{node.name} has the constant {value:.3g}, as a mask does, and half precision ends at 65,504."


def _faults(
    model: ir.Model, nodes: dict[ir.Node, None], ranges: Ranges, target: Target, headroom: int
) -> Iterator[Fault]:
    seen, norms = Overflows(ranges, LARGEST / headroom, target.entry.saturates), [*_roots(nodes)]
    sums = (found for node in nodes if node.op_type.startswith("Reduce") and (found := roots.squares(node.outputs[0])))
    squaring = {node for found in (*norms, *sums) for node in found.nodes}
    for node, value in seen.harmful([*model.graph]).items():
        if node in nodes:
            yield "square" if node in squaring else "mask" if value <= -1e9 else "value", node, value
    for found in norms:
        last, x = found.nodes[-1], abs(seen.reached(found.x))
        low, high = seen.bounds(last.inputs[0] if len(found.nodes) > 1 else last.outputs[0]) or (1, 1)
        low, high = (low, x * x) if len(found.nodes) > 1 else (low * low, high * high)  # A ReduceL2 hides its sum.
        if high > LARGEST / headroom**2:
            yield "square", found.nodes[0], high
        if low < SMALLEST and (low or found.epsilon):
            yield "epsilon", last, low
    for node in nodes:
        divisor = node.inputs[-1] if is_op(node, "Div", "Reciprocal") else None
        if divisor and divisor.producer() and abs(size := seen.reached(divisor)) > 1 / SMALLEST:
            yield "square" if divisor.producer() in squaring else "divisor", node, size
        scores = operand(node, MASKING[node.op_type]) if is_op(node, "Softmax", "Attention") else None
        if scores and (row := ranges.lowest_row.get(str(scores.name), 0)) < -LARGEST:
            yield "mask", node, row


def _quirks(nodes: dict[ir.Node, None], ranges: Ranges) -> Iterator[Fault]:
    for node in nodes:
        first = str(x.name) if (x := operand(node, 0)) else ""
        if is_op(node, "Exp", "Softplus") and (low := ranges.bounds.get(first, (0, 0))[0]) < GARBAGE_BELOW:
            yield "exponent", node, low
        bounds = (ranges.integers.get(str(value.name), (0,)) for value in (*node.inputs, *node.outputs) if value)
        extreme, limit = max((end for each in bounds for end in each), key=abs, default=0), 2**31
        if not -limit <= extreme < limit or (is_op(node, "Mul") and abs(extreme) > 2**24):
            yield "integer", node, extreme
        low, high, to = *ranges.integers.get(first, (0, 0)), attribute(node, "to") if is_op(node, "Cast") else None
        if (to == ir.DataType.BOOL and low < 0) or (to == ir.DataType.UINT8 and (low < 0 or high > 255)):
            yield "sign", node, low if low < 0 else high


def _obstructions(faults: list[Fault], level: SupportLevel) -> list[Obstruction]:
    """In the order of the graph, so that each names the node at which its trouble begins."""
    grouped: dict[str, dict[ir.Node, float]] = {}
    first = {node: (kind, value) for kind, node, value in reversed(faults)}
    for node in dict.fromkeys(node for _, node, _ in faults):
        grouped.setdefault(first[node][0], {})[node] = first[node][1]
    found = []
    for kind, values in grouped.items():
        (node, value), (_, summary, reason, _) = next(iter(values.items())), FAULTS[kind]
        extreme = min(values.values()) if kind == "epsilon" else max(values.values(), key=abs)
        reason = reason.format(where=f"{node.name} ({node.op_type})", value=value)
        reason += f" The worst of them has {extreme:.3g}." * (f"{extreme:.3g}" != f"{value:.3g}" and kind != "mask")
        summary = summary if level == SupportLevel.UNSUPPORTED else NEAR[FAULTS[kind][0]]
        found.append(replace(_obstruction(kind, summary, reason, [*values], extreme), level=level))
    return found


def _obstruction(kind: str, summary: str, reason: str, nodes: list[ir.Node], value: float | None) -> Obstruction:
    symptom, *_, remedy = FAULTS[kind]
    names, op_types = tuple(str(node.name) for node in nodes), tuple(sorted({node.op_type for node in nodes}))
    return Obstruction(
        HALF_PRECISION, summary, reason, remedy, names, op_types, 0, SupportLevel.SUPPORTED, symptom, value
    )
