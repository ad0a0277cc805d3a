"""What half precision breaks: measured from the ranges of a run, or without one, what it might."""

import math
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

import onnx_ir as ir

from ..model.constants import constant, scalar
from ..model.qdq import QUANTIZERS, group
from ..model.reading import is_op, operand
from ..patterns import roots
from ..patterns.attention import mask_nodes
from ..patterns.catalog import fused_norms
from ..patterns.numbers import tiny_epsilon
from ..providers.faults.powers import is_in_norm, turns_negative_zero
from ..providers.records import Target
from ..samples.records import Ranges
from ..workspace import Workspace
from .opened import resolved_graph
from .overflow import LARGEST, MASKING, Overflows
from .quirks import MILD, QUIRKS
from .records import CauseKind, Findings, Information, Obstruction, Resolved, SupportLevel

HEADROOM = 2
"""A value within this factor of the limit is a risk, since other inputs may take it further."""
LEAST_DB = 20
"""Underflow is an error if it takes an output below this, and a risk above it."""
NEARLY_INFINITE = 1e9
LARGEST_FLOAT = float(ir.DataType.FLOAT.max)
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
    "nan": ("mask", "A mask overflows half precision, which can give NaN on this chip",
            "{where} reaches {value:.3g}, and half precision ends at 65,504.", "a finite mask"),
    "underflow": ("underflow", "Values are too small for half precision",
                  "{where} is given values that round to 0 or near it, and an output falls to {value:.1f} dB.",
                  "the same values at a larger scale"),
    "negative zero": ("fault", "A power of -0 is wrong on the NPU",
                      "{where} is given a value that rounds to -0, and makes its square -4.", "a product"),
    "probability": ("probability", "Small probabilities lose their digits on the NPU",
                    "{where} gives {value:.3g}, and can be off by 0.003.", "a formula with Exp"),
    "saturation": ("saturation", "A quantizer between floats does not saturate on the NPU",
                   "{where} is given {value:.3g}, which is far beyond its range.", "a Clip before it"),
    "angle": ("", "An angle is too large for half precision",
              "{where} is given {value:.3g}, where half precision has steps of 2 or more.", "a table of the results"),
    "tangent": ("tangent", "The input of an Atan is too large for the NPU",
                "{where} is given {value:.3g}, and above 16,384 that gives garbage.", "a bound on its input"),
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
    "underflow": "Values are nearly too small for half precision",
    "overflow": "Values come near the end of half precision",
    "mask": "A mask comes near the end of half precision",
}
Fault = tuple[str, ir.Node, float]
"""A key of `FAULTS`, the node, and the value that it reaches."""


def half_precision(
    workspace: Workspace, resolved: Resolved, findings: Findings, ranges: Ranges, target: Target
) -> Findings:
    """The findings, with what the ranges show in the place of what was only feared."""
    if ranges.error:
        return _unmeasured(findings, ranges.error)
    model = resolved_graph(workspace, resolved.graph)
    taken = {n for n in model.graph.all_nodes() if findings.verdicts[str(n.name)].level == SupportLevel.SUPPORTED}
    nodes, verdicts = _in_half_precision(model, taken, target), dict(findings.verdicts)
    quantizers = [node for node in model.graph.all_nodes() if node in taken and node.op_type == "QuantizeLinear"]
    quirks = [*_quirks([*nodes, *quantizers], ranges, target)]
    sure = [*_faults(model, nodes, ranges, target, 1), *(each for each in quirks if each[0] not in MILD)]
    wrong = {node for _, node, _ in sure}
    unharmed = [node for node in nodes if node not in wrong]
    near = [fault for fault in _faults(model, nodes, ranges, target, HEADROOM) if fault[1] not in wrong]
    near += [each for each in quirks if each[0] in MILD]
    errors = _obstructions(sure, SupportLevel.UNSUPPORTED)
    for each in errors:
        reason = f"{each.summary}. {each.reason}"
        verdicts |= {name: replace(verdicts[name], level=each.level, reason=reason) for name in each.nodes}
    others = [each for each in findings.obstructions if each.kind != CauseKind.HALF_PRECISION]
    masks = [node for node, _ in _huge_constants(unharmed, target)]
    remarks = [
        Information(CauseKind.HALF_PRECISION, f"{_mask(each, target)} On these samples that does no harm.")
        for each in masks[:1]
    ]
    found = (*errors, *others, *_obstructions(near, SupportLevel.SUPPORTED), *_powers_in_norms(unharmed, target))
    return replace(findings, verdicts=verdicts, obstructions=found, information=tuple(remarks), has_ranges=True)


def _unmeasured(findings: Findings, error: str) -> Findings:
    """What was feared stays open, so it is no pass."""
    verdicts, obstructions = dict(findings.verdicts), []
    for each in findings.obstructions:
        if each.is_risk:
            each = replace(each, level=SupportLevel.UNKNOWN, reason=f"The model could not be run to find out: {error}")
            reason = f"{each.summary}. {each.reason}"
            verdicts |= {name: replace(verdicts[name], level=each.level, reason=reason) for name in each.nodes}
        obstructions.append(each)
    notes = (f"The ranges of its tensors were not measured: {error}",)
    return replace(findings, verdicts=verdicts, obstructions=tuple(obstructions), notes=notes)


def risks(model: ir.Model, taken: Container[ir.Node], target: Target) -> Iterator[Obstruction]:
    """What can be seen without weights."""
    nodes = _in_half_precision(model, taken, target)
    advice = "Without analyze.ranges=false, onnxfit runs the model to find out."
    if norms := [found.nodes[0] for found in _roots(nodes)]:
        reason = f"It overflows if a value is above 255, and the NPU then gives finite garbage. {advice}"
        yield _obstruction("square", "A written-out norm may overflow half precision", reason, norms, None)
    if huge := dict(_huge_constants(nodes, target)):
        first, value = next(iter(huge.items()))
        reason = f"{_mask(first, target)} That may change the outputs. {advice}"
        yield _obstruction("mask", "A constant is beyond half precision", reason, [*huge], max(value, -LARGEST_FLOAT))
    if logarithms := [node for node in nodes if is_op(node, "Log") and tiny_epsilon(node.inputs[0])]:
        reason = f"Half precision has few digits below 6e-5, and the Log of 0 is garbage on the NPU. {advice}"
        yield _obstruction("underflow", "The epsilon of a logarithm may be lost", reason, logarithms, None)
    yield from _powers_in_norms(nodes, target)


def _powers_in_norms(nodes: Iterable[ir.Node], target: Target) -> Iterator[Obstruction]:
    """Any other such Pow is a fault outright. A norm is run for its ranges, so its samples decide the level."""
    powers = [node for node in nodes if turns_negative_zero(node) and is_in_norm(node)]
    if powers and "negative zero" in target.backend.arithmetic.quirks:
        reason = "The NPU makes -4 of it. That takes a negative value too small for half precision, which is rare."
        yield _obstruction("negative zero", "The square in a norm would be wrong for -0", reason, powers, None)


def _in_half_precision(model: ir.Model, taken: Container[ir.Node], target: Target) -> dict[ir.Node, None]:
    """Not those that are quantized, nor those inside a norm that the provider fuses, where its sums are wider."""
    everything = [*model.graph.all_nodes()]
    has_norms = any(node.op_type == "Sqrt" for node in everything)
    fused = fused_norms(model, target.backend.arithmetic.fused_norms) if has_norms else []
    inside = {node for match in fused for node in match.nodes[:-1]}
    return {
        n: None for n in everything if n in taken and n not in inside and n.op_type not in QUANTIZERS and not group(n)
    }


def _roots(nodes: dict[ir.Node, None]) -> Iterator[roots.Squares]:
    for node in (node for node in nodes if node.op_type in ROOT_ENDS):
        if (found := roots.root(node.outputs[0]) or roots.reciprocal_root(node.outputs[0])) and found.nodes[0] in nodes:
            yield found


def _huge_constants(nodes: Iterable[ir.Node], target: Target) -> Iterator[tuple[ir.Node, float]]:
    """Infinity itself fits, unless the chip can make NaN of it."""
    for node in nodes:
        for value in node.inputs:
            tensor = constant(value)
            number = scalar(value) if tensor is not None and tensor.dtype.is_floating_point() else None
            if number and abs(number) > LARGEST and (math.isfinite(number) or target.overflow == "nan"):
                yield node, number


def _mask(node: ir.Node, target: Target) -> str:
    _, value = next(_huge_constants([node], target))
    return f"{node.name} has the constant {value:.3g}, as a mask does, and half precision ends at 65,504."


def _faults(
    model: ir.Model, nodes: dict[ir.Node, None], ranges: Ranges, target: Target, headroom: int
) -> Iterator[Fault]:
    """With a `headroom` above 1, also what comes within that factor of a limit."""
    arithmetic = target.backend.arithmetic
    seen, norms = Overflows(ranges, LARGEST / headroom, target.overflow), [*_roots(nodes)]
    sums = (found for node in nodes if node.op_type.startswith("Reduce") and (found := roots.squares(node.outputs[0])))
    squaring = {node for found in (*norms, *sums) for node in found.nodes}
    masking = _masking(nodes) if target.overflow == "nan" else set()
    for node, value in seen.harmful([*model.graph.all_nodes()]).items():
        if node in squaring and node in nodes:
            yield "square", node, value
        elif node in masking and value < 0:
            yield "nan", node, value
        elif node in nodes:
            yield "mask" if value <= -NEARLY_INFINITE else "value", node, value
    for found in norms:
        yield from _faults_of_root(found, seen, headroom, arithmetic.smallest_epsilon)
    for node in nodes:
        divisor = node.inputs[-1] if is_op(node, "Div", "Reciprocal") else None
        if divisor and divisor.producer() and abs(seen.reached(divisor)) > (arithmetic.largest_divisor or math.inf):
            yield "square" if divisor.producer() in squaring else "divisor", node, seen.reached(divisor)
        scores = operand(node, MASKING[node.op_type]) if is_op(node, "Softmax", "Attention") else None
        if scores and (row := ranges.lowest_row.get(str(scores.name), 0)) < -LARGEST:
            yield "mask", node, row
        result = str(node.outputs[0].name)
        if (score := ranges.scores.get(result, 0)) > LARGEST / headroom:
            yield "value", node, score
        underflow = ranges.underflow
        if underflow and result in underflow.tensors and (underflow.snr_db < LEAST_DB or headroom > 1):
            yield "underflow", node, underflow.snr_db


def _masking(nodes: dict[ir.Node, None]) -> set[ir.Node]:
    """Those that make or read a mask."""
    readers = [node for node in nodes if is_op(node, "Softmax", "Attention")]
    makers = (maker for node in readers for maker in mask_nodes(operand(node, MASKING[node.op_type])))
    return nodes.keys() & {*readers, *makers}


def _faults_of_root(found: roots.Squares, seen: Overflows, headroom: int, smallest: float) -> Iterator[Fault]:
    last, x = found.nodes[-1], abs(seen.reached(found.x))
    if is_op(last, "ReduceL2"):  # It hides its sum.
        low, high = (bound * bound for bound in seen.bounds(last.outputs[0]) or (1, 1))
    else:
        low, high = (seen.bounds(last.inputs[0]) or (1, 1))[0], x * x
    if high > LARGEST / headroom**2:
        yield "square", found.nodes[0], high
    # A spectrum always has a few empty bins. They are a risk, and an error only if the outputs show underflow.
    if low < smallest and (low or found.epsilon) and (found.reduction or headroom > 1):
        yield "epsilon", last, low


def _quirks(nodes: list[ir.Node], ranges: Ranges, target: Target) -> Iterator[Fault]:
    for node in nodes:
        for name in target.backend.arithmetic.quirks:
            if (value := QUIRKS[name](node, ranges)) is not None:
                yield name, node, value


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
        summary = summary if level == SupportLevel.UNSUPPORTED else NEAR.get(FAULTS[kind][0], summary)
        found.append(replace(_obstruction(kind, summary, reason, [*values], extreme), level=level))
    return found


def _obstruction(kind: str, summary: str, reason: str, nodes: list[ir.Node], value: float | None) -> Obstruction:
    symptom, *_, remedy = FAULTS[kind]
    names, op_types = tuple(str(node.name) for node in nodes), tuple(sorted({node.op_type for node in nodes}))
    return Obstruction(
        CauseKind.HALF_PRECISION, summary, reason, remedy, names, op_types, 0, SupportLevel.SUPPORTED, symptom, value
    )
