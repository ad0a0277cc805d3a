"""Exact rewrites of the float model that make it quantize better."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..model.constants import constant, values_of, weight_of
from ..model.draft import Draft, given
from ..model.editor import Editor, Replacement
from ..model.reading import attribute, is_op, producer
from ..samples.ranges import channels_of
from . import outliers
from .records import LARGE_CONSTANT, SCHEMES, Bounds, Calibration


@dataclass(frozen=True)
class Transformed:
    schemes: dict[ir.Node, str]
    """By node. A new one has the scheme of the one that it replaces."""
    new_bounds: dict[str, Bounds]
    """The ranges of the tensors that were not there to be calibrated."""


def transform(editor: Editor, schemes: Mapping[ir.Node, str], calibration: Calibration) -> Transformed:
    """Edit the nodes that have a scheme."""
    _untie_weights(editor, schemes)
    all_schemes = dict(schemes)
    bounds: dict[ir.Value, Bounds] = {}

    def even_out(node: ir.Node, op: Draft) -> Replacement:
        if node.op_type == "MatMul":
            edit = _smoothed(editor, node, op, calibration) if SCHEMES[schemes[node]].activations == 16 else None
        else:
            edit = _with_row_scales(editor, node, op)
        if edit is None:
            return None
        result, new_bounds = edit
        bounds.update(new_bounds)
        all_schemes.update({each: schemes[node] for each in op.nodes if each.op_type != "Constant"})
        return result

    editor.rewrite(lambda node: even_out if schemes.get(node) in SCHEMES and is_op(node, "Gather", "MatMul") else None)
    return Transformed(all_schemes, {str(value.name): each for value, each in bounds.items()})


def _untie_weights(editor: Editor, nodes: Iterable[ir.Node]) -> None:
    """Copy a weight that is read through a Transpose, since each reader rounds it along an axis of its own."""
    for value in dict.fromkeys(value for node in nodes for value in node.inputs if value):
        transpose = producer(value, "Transpose")
        tensor = weight_of(value) if transpose else None
        if transpose and tensor is not None:
            editor.fold(value, tensor)
            editor.prune([transpose])


Edit = tuple[ir.Value, dict[ir.Value, Bounds]]
"""What replaces a node's result, and the ranges of the tensors on the way to it."""


def _smoothed(editor: Editor, matmul: ir.Node, op: Draft, calibration: Calibration) -> Edit | None:
    """As in SmoothQuant, a per-channel scale moves activation outliers into the weights."""
    x, weight = given(matmul.inputs[0]), constant(matmul.inputs[1])
    exponents = calibration.smoothing_exponents.get(str(x.name), "")
    if weight is None or len(exponents) != channels_of(matmul):
        return None
    factors = np.array([2 ** int(digit) for digit in exponents], np.float32)
    smoothed = op.Mul(x, op.constant(1 / factors))
    scaled_weight = editor.new_weight(f"{weight.name}_balanced", outliers.scaled_rows(weight, factors))
    peak = calibration.smoothed_peaks.get(str(x.name), 0)
    return op.MatMul(smoothed, scaled_weight), {smoothed: (-peak, peak)}


def _with_row_scales(editor: Editor, gather: ir.Node, op: Draft) -> Edit | None:
    """Split an embedding table into rows that reach ±1, and the scale of each."""
    table, indices = constant(gather.inputs[0]), gather.inputs[1]
    if table is None or table.size < LARGE_CONSTANT or len(table.shape) != 2 or attribute(gather, "axis"):
        return None
    peaks = outliers.row_peaks(values_of(table))
    rows = op.Gather(editor.new_weight(f"{table.name}_rows", outliers.scaled_rows(table, 1 / peaks)), indices)
    scales = op.Gather(op.constant(peaks), indices)
    return op.Mul(rows, scales), {rows: (-1, 1), scales: (0, float(peaks.max()))}
