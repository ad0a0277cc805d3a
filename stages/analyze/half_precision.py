"""What half precision breaks: measured from the ranges of a run, or without one, what it might."""

import math
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

import onnx_ir as ir

from ..model.constants import constant, scalar
from ..model.qdq import QUANTIZERS, Quantization, dequantizer, group, is_quantized_weight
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
from .range_faults import RangeFault, obstruction, obstructions
from .records import CauseKind, Findings, Information, Obstruction, Resolved, SupportLevel, Verdict

HEADROOM = 2
"""A value within this factor of the limit is a risk, since other inputs may take it further."""
LEAST_DB = 20
"""Underflow is an error if it takes an output below this, and a risk above it."""
NEARLY_INFINITE = 1e9
LARGEST_FLOAT = float(ir.DataType.FLOAT.max)
ROOT_ENDS = ("Sqrt", "Pow", "ReduceL2")

Nodes = dict[ir.Node, None]
"""A set, in the order of the graph."""


def half_precision(
    workspace: Workspace, resolved: Resolved, findings: Findings, ranges: Ranges, target: Target
) -> Findings:
    """The findings, with the risks of half precision replaced by what the measured ranges show."""
    if ranges.error:
        return _mark_unmeasured(findings, ranges.error)
    model = resolved_graph(workspace, resolved.graph)
    taken = {n for n in model.graph.all_nodes() if findings.verdicts[str(n.name)].level == SupportLevel.SUPPORTED}
    nodes = _in_half_precision(model, taken, target)
    ranges = replace(ranges, bounds=dict(_dequantized_inputs(nodes)) | ranges.bounds)
    quantizers = [node for node in model.graph.all_nodes() if node in taken and node.op_type == "QuantizeLinear"]
    quirks = [*_quirks([*nodes, *quantizers], ranges, target)]

    faults = [*_faults(model, nodes, ranges, target, headroom=1), *(each for each in quirks if each.kind not in MILD)]
    wrong = {fault.node for fault in faults}
    near_misses = [fault for fault in _faults(model, nodes, ranges, target, HEADROOM) if fault.node not in wrong]
    near_misses += [each for each in quirks if each.kind in MILD]
    unharmed = [node for node in nodes if node not in wrong]

    errors = obstructions(faults, SupportLevel.UNSUPPORTED)
    others = [each for each in findings.obstructions if each.kind != CauseKind.HALF_PRECISION]
    warnings = [*obstructions(near_misses, SupportLevel.SUPPORTED), *_powers_in_norms(unharmed, target)]
    return replace(
        findings,
        verdicts=_with_levels_of(errors, findings.verdicts),
        obstructions=(*errors, *others, *warnings),
        information=_harmless_masks(unharmed, target),
        has_ranges=True,
    )


def risks(model: ir.Model, taken: Container[ir.Node], target: Target) -> Iterator[Obstruction]:
    """The risks of half precision that the graph shows without weights."""
    nodes = _in_half_precision(model, taken, target)
    advice = "Without analyze.ranges=false, onnxfit runs the model to find out."
    if norms := [root.nodes[0] for root in _roots(nodes)]:
        reason = f"It overflows if a value is above 255, and the NPU then gives finite garbage. {advice}"
        yield obstruction("square", "A written-out norm may overflow half precision", reason, norms)
    if huge := dict(_huge_constants(nodes, target)):
        first, value = next(iter(huge.items()))
        reason = f"{_describe_mask(first, value)} That may change the outputs. {advice}"
        yield obstruction("mask", "A constant is beyond half precision", reason, [*huge], max(value, -LARGEST_FLOAT))
    if logarithms := [node for node in nodes if is_op(node, "Log") and tiny_epsilon(node.inputs[0])]:
        reason = f"Half precision has few digits below 6e-5, and the Log of 0 is garbage on the NPU. {advice}"
        yield obstruction("underflow", "The epsilon of a logarithm may be lost", reason, logarithms)
    yield from _powers_in_norms(nodes, target)


def _mark_unmeasured(findings: Findings, error: str) -> Findings:
    """Mark each risk as UNKNOWN, since without ranges it cannot pass."""
    reason = f"The model could not be run to find out: {error}"
    doubts = {
        cause: replace(cause, level=SupportLevel.UNKNOWN, reason=reason)
        for cause in findings.obstructions
        if cause.is_risk
    }
    return replace(
        findings,
        verdicts=_with_levels_of(doubts.values(), findings.verdicts),
        obstructions=tuple(doubts.get(each, each) for each in findings.obstructions),
        notes=(f"The ranges of its tensors were not measured: {error}",),
    )


def _with_levels_of(causes: Iterable[Obstruction], verdicts: dict[str, Verdict]) -> dict[str, Verdict]:
    return verdicts | {
        name: replace(verdicts[name], level=cause.level, reason=f"{cause.summary}. {cause.reason}")
        for cause in causes
        for name in cause.nodes
    }


def _harmless_masks(nodes: Iterable[ir.Node], target: Target) -> tuple[Information, ...]:
    """A remark on the first mask that is beyond half precision but did no harm."""
    mask = next(_huge_constants(nodes, target), None)
    if mask is None:
        return ()
    return (Information(CauseKind.HALF_PRECISION, f"{_describe_mask(*mask)} On these samples that does no harm."),)


def _powers_in_norms(nodes: Iterable[ir.Node], target: Target) -> Iterator[Obstruction]:
    """The risk of -0 in the Pow of a norm, whose level the samples decide. Any other such Pow is a fault outright."""
    powers = [node for node in nodes if turns_negative_zero(node) and is_in_norm(node)]
    if powers and "negative zero" in target.backend.arithmetic.quirks:
        reason = "The NPU makes -4 of it. That takes a negative value too small for half precision, which is rare."
        yield obstruction("negative zero", "The square in a norm would be wrong for -0", reason, powers)


def _in_half_precision(model: ir.Model, taken: Container[ir.Node], target: Target) -> Nodes:
    """The nodes that compute in half precision: not quantized ones, nor those in a fused norm, whose sums are wider."""
    everything = [*model.graph.all_nodes()]
    has_norms = any(node.op_type == "Sqrt" for node in everything)
    fused = fused_norms(model, target.backend.arithmetic.fused_norms) if has_norms else []
    inside = {node for match in fused for node in match.nodes[:-1]}
    floats = (node for node in everything if node.op_type not in QUANTIZERS and not group(node))
    return {node: None for node in floats if node in taken and node not in inside}


def _dequantized_inputs(nodes: Nodes) -> Iterator[tuple[str, tuple[float, float]]]:
    """The representable range of each dequantized activation that the nodes read. The float model has none of them."""
    for value in (value for node in nodes for value in node.inputs if value and not is_quantized_weight(value)):
        if (source := dequantizer(value)) and (bounds := Quantization.of(source).bounds):
            yield str(value.name), bounds


def _roots(nodes: Nodes) -> Iterator[roots.Squares]:
    for node in (node for node in nodes if node.op_type in ROOT_ENDS):
        root = roots.root(node.outputs[0]) or roots.reciprocal_root(node.outputs[0])
        if root and root.nodes[0] in nodes:
            yield root


def _huge_constants(nodes: Iterable[ir.Node], target: Target) -> Iterator[tuple[ir.Node, float]]:
    """The nodes with a scalar beyond half precision. Infinity counts only if the chip can make NaN of it."""
    for node in nodes:
        for value in node.inputs:
            tensor = constant(value)
            number = scalar(value) if tensor is not None and tensor.dtype.is_floating_point() else None
            if number and abs(number) > LARGEST and (math.isfinite(number) or target.overflow == "nan"):
                yield node, number


def _describe_mask(node: ir.Node, value: float) -> str:
    return f"{node.name} has the constant {value:.3g}, as a mask does, and half precision ends at 65,504."


def _faults(model: ir.Model, nodes: Nodes, ranges: Ranges, target: Target, headroom: int) -> Iterator[RangeFault]:
    """The faults that the ranges show. With a `headroom` above 1, also what comes within that factor of a limit."""
    arithmetic = target.backend.arithmetic
    overflows = Overflows(ranges, LARGEST / headroom, target.overflow)
    norms = [*_roots(nodes)]
    sums = filter(None, (roots.squares(node.outputs[0]) for node in nodes if node.op_type.startswith("Reduce")))
    squaring = {node for squares in (*norms, *sums) for node in squares.nodes}
    masking = _masking_nodes(nodes) if target.overflow == "nan" else set()

    for node, value in overflows.harmful([*model.graph.all_nodes()]).items():
        if node in squaring and node in nodes:
            yield RangeFault("square", node, value)
        elif node in masking and value < 0:
            yield RangeFault("nan", node, value)
        elif node in nodes:
            yield RangeFault("mask" if value <= -NEARLY_INFINITE else "value", node, value)
    for root in norms:
        yield from _faults_of_root(root, overflows, headroom, arithmetic.smallest_epsilon)
    for node in nodes:
        divisor = node.inputs[-1] if is_op(node, "Div", "Reciprocal") else None
        if divisor and divisor.producer():
            reached = overflows.reached(divisor)
            if abs(reached) > (arithmetic.largest_divisor or math.inf):
                yield RangeFault("square" if divisor.producer() in squaring else "divisor", node, reached)
        yield from _faults_of_attention(node, ranges, headroom)
        underflow = ranges.underflow
        if underflow and node.outputs[0].name in underflow.tensors and (underflow.snr_db < LEAST_DB or headroom > 1):
            yield RangeFault("underflow", node, underflow.snr_db)


def _faults_of_attention(node: ir.Node, ranges: Ranges, headroom: int) -> Iterator[RangeFault]:
    """A row that is all masked, and scores that overflow inside an Attention operator."""
    masked = operand(node, MASKING[node.op_type]) if is_op(node, "Softmax", "Attention") else None
    lowest_row = ranges.lowest_row.get(str(masked.name), 0) if masked else 0
    if lowest_row < -LARGEST:
        yield RangeFault("mask", node, lowest_row)
    largest_score = ranges.scores.get(str(node.outputs[0].name), 0)
    if largest_score > LARGEST / headroom:
        yield RangeFault("value", node, largest_score)


def _masking_nodes(nodes: Nodes) -> set[ir.Node]:
    """The nodes that make or read a mask."""
    readers = [node for node in nodes if is_op(node, "Softmax", "Attention")]
    makers = (maker for node in readers for maker in mask_nodes(operand(node, MASKING[node.op_type])))
    return nodes.keys() & {*readers, *makers}


def _faults_of_root(root: roots.Squares, overflows: Overflows, headroom: int, smallest: float) -> Iterator[RangeFault]:
    last = root.nodes[-1]
    if is_op(last, "ReduceL2"):  # It hides its sum.
        lowest_sum, highest_square = (bound * bound for bound in overflows.bounds(last.outputs[0]) or (1, 1))
    else:
        lowest_sum, _ = overflows.bounds(last.inputs[0]) or (1, 1)
        highest_square = overflows.reached(root.x) ** 2
    if highest_square > LARGEST / headroom**2:
        yield RangeFault("square", root.nodes[0], highest_square)
    # A spectrum always has a few empty bins. They are a risk, and an error only if the outputs show underflow.
    if lowest_sum < smallest and (lowest_sum or root.epsilon) and (root.reduction or headroom > 1):
        yield RangeFault("epsilon", last, lowest_sum)


def _quirks(nodes: list[ir.Node], ranges: Ranges, target: Target) -> Iterator[RangeFault]:
    for node in nodes:
        for name in target.backend.arithmetic.quirks:
            if (value := QUIRKS[name](node, ranges)) is not None:
                yield RangeFault(name, node, value)
