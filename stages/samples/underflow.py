"""What it does to a model's outputs that half precision has few digits below 6e-5, and none below 3e-8.

Most nodes do not mind. Those that do, such as a Log, are suspects if they are given such small values. The model then
runs once more, with the tensors before each suspect rounded as half precision rounds them near 0.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from ..model import graphs
from ..model.constants import constant
from ..model.draft import Draft
from ..model.editor import Editor, Replacement
from ..model.reading import attribute, bodies, is_op
from ..model.records import SMALLEST_NORMAL
from ..runtime.children import Refused
from ..runtime.values import Sample
from ..workspace import Workspace
from .accuracy import accuracy
from .records import Samples, Underflow
from .running import running, stored

SENSITIVE = ("Ceil", "Floor", "Log", "LpNormalization", "Pow", "Reciprocal", "Sign", "Sqrt")
COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
LEAST_DIVISOR = 1 / 65504
"""An NPU divides by way of the reciprocal, which saturates."""
DEPTH = 6
"""How many nodes before a suspect are rounded."""
MAX_SAMPLES = 8
HARMLESS_DB = 40


def sensitive_input(node: ir.Node) -> ir.Value | None:
    """The input whose smallest values can decide the node's result."""
    is_test = is_op(node, *COMPARISONS) or (is_op(node, "Cast") and attribute(node, "to") == ir.DataType.BOOL)
    if is_test or is_op(node, *SENSITIVE):
        return next((value for value in node.inputs if constant(value) is None), None)
    return node.inputs[1] if is_op(node, "Div") and constant(node.inputs[1]) is None else None


def underflow(workspace: Workspace, model: ir.Model, suspects: Collection[str], feeds: Samples) -> Underflow | None:
    """`suspects` has the names of their results. The model is edited. None if its outputs do not suffer."""
    nodes = [node for node in model.graph if node.outputs and node.outputs[0].name in suspects]
    outputs = [str(value.name) for value in model.graph.outputs]
    model.graph.outputs.extend(node.outputs[0] for node in nodes if not node.outputs[0].is_graph_output())
    exact = graphs.serialize(model)
    editor = Editor(model)
    editor.rewrite(dict.fromkeys(_with_ancestors(nodes), _on_rounded_inputs).get)
    rounded = graphs.serialize(editor.finish())

    lowest: dict[str, float] = {}
    samples = feeds.samples[:MAX_SAMPLES]
    try:
        with (
            running(workspace, exact, stored(workspace, samples), "disable") as (_, expected),
            running(workspace, rounded, stored(workspace, samples), "disable") as (_, actual),
        ):
            for before, after in zip(expected, actual, strict=True):
                if not (isinstance(before, str) or isinstance(after, str)):
                    lowest = {name: min(_snr_db(name, before, after), lowest.get(name, np.inf)) for name in before}
    except Refused:
        return None
    snr_db = min((lowest[name] for name in outputs if name in lowest), default=np.inf)
    if snr_db >= HARMLESS_DB:
        return None
    worst = min(lowest[name] for name in suspects)
    return Underflow(snr_db, tuple(name for name in suspects if lowest[name] <= max(worst, HARMLESS_DB)))


def _with_ancestors(nodes: list[ir.Node]) -> set[ir.Node]:
    reached = latest = set(nodes)
    for _ in range(DEPTH):
        latest = {before for node in latest for before in node.predecessors()}
        reached = reached | latest
    return {node for node in reached if not bodies(node)}


def _on_rounded_inputs(node: ir.Node, op: Draft) -> Replacement:
    def rounded(x: ir.Value | None) -> ir.Value | None:
        if x is None or x.dtype != ir.DataType.FLOAT:
            return x
        in_half_precision = op.Cast(op.Cast(x, to=ir.DataType.FLOAT16), to=ir.DataType.FLOAT)
        return op.Where(op.Less(op.Abs(x), SMALLEST_NORMAL), in_half_precision, x)

    inputs = [*map(rounded, node.inputs)]
    if is_op(node, "Div", "Reciprocal") and (divisor := inputs[-1]) and divisor.dtype == ir.DataType.FLOAT:
        inputs[-1] = op.Where(op.Less(op.Abs(divisor), LEAST_DIVISOR), op.Mul(op.Sign(divisor), LEAST_DIVISOR), divisor)
    return op.like(node, *inputs) if inputs else None


def _snr_db(name: str, before: Sample, after: Sample) -> float:
    """Of booleans and integers, the share of changed values stands for the error's energy."""
    figures = accuracy(name, before[name], after[name])
    if figures.fault:
        return 0.0
    if figures.agreement is not None and figures.agreement < 1:
        return float(-10 * np.log10(1 - figures.agreement))
    return np.inf if figures.snr_db is None else figures.snr_db
