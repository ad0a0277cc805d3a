"""From what a run showed of the tensors to the ranges that they are given."""

import math
from collections import defaultdict

import numpy as np
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..errors import BadInput
from ..model import graphs
from ..model.constants import Array, clip_bounds, constant, values_of, weight_of
from ..model.draft import given
from ..model.qdq import QUANTIZERS
from ..model.reading import is_op, opset
from ..model.records import Model
from ..runtime.values import decode
from ..samples.ranges import channels_of
from ..samples.records import Ranges
from ..workspace import Workspace
from . import clipping, outliers, saturation, streams
from .records import Bounds, Calibration

QUANTIZED = (*QUANTIZERS, "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "MatMulNBits")
HEADROOM = {8: 1, 16: 2}
"""One bit in 16 is well spent on inputs that go beyond the samples."""


def calibrate(
    workspace: Workspace,
    model: Model,
    ranges: Ranges,
    takes_floats: bool,
    histograms: Blob | None = None,
    percentile: float | None = None,
) -> Calibration:
    """With `histograms`, outliers are left out: by `percentile`, or else for the least squared error."""
    opened = graphs.read(workspace, model.graph)
    if ranges.error:
        raise BadInput(f"it cannot be calibrated: {ranges.error}")
    if any(node.op_type in QUANTIZED for node in opened.graph):
        raise BadInput("it is quantized already; quantize the float model that it was made from")
    if opset(opened.opset_imports) < 21:
        raise BadInput("quantizing needs opset 21, and upgrade-opset did not bring the model there")
    counts = decode(workspace.blobs.read(histograms)) if histograms else {}

    def usual(name: str, bits: int) -> Bounds:
        found = ranges.bounds[name]
        if name in counts and percentile:
            found = clipping.by_percentile(counts[name], found, percentile)
        elif name in counts:
            found = clipping.by_error(counts[name], found, bits)
        return min(found[0], 0) * HEADROOM[bits], max(found[1], 0) * HEADROOM[bits]

    narrow, wide = (
        _saturated(opened.graph, {name: usual(name, bits) for name in ranges.bounds}, ranges, bits) for bits in (8, 16)
    )
    channels = decode(workspace.blobs.read(ranges.channels)) if ranges.channels else {}
    shifts = _shifts(opened.graph, channels)
    kept_float = streams.too_coarse(opened.graph, wide, ranges.usual_row) if takes_floats else set()
    return Calibration(
        {name: (*narrow[name], *wide[name]) for name in narrow if name in wide and name not in kept_float},
        {name: "".join(map(str, own)) for name, own in shifts.items()},
        {name: _short((channels[name][0] / 2.0**own).max() * HEADROOM[16]) for name, own in shifts.items()},
    )


def _saturated(graph: ir.Graph, bounds: dict[str, Bounds], ranges: Ranges, bits: int) -> dict[str, Bounds]:
    def highest(value: ir.Value) -> float:
        if (tensor := constant(value)) is not None:
            return float(values_of(tensor).max(initial=0))
        return max(bounds[name][1], ranges.bounds[name][1]) if (name := str(value.name)) in bounds else math.inf

    found = dict(bounds)
    for value, (low, high) in saturation.needed(graph, highest, ranges.lowest_live_row, bits).items():
        own, tensor = bounds.get(str(value.name)), constant(value)
        if tensor is not None and tensor.dtype == ir.DataType.FLOAT and (low, high) != saturation.ALL:
            own = float(values_of(tensor).min(initial=0)), highest(value)
        if own:
            found[str(value.name)] = max(own[0], min(low, 0)), min(own[1], max(high, 0))
    for clip in (node for node in graph if is_op(node, "Clip") and node.outputs[0].name in found):
        (low, high), own = clip_bounds(clip), found[str(clip.outputs[0].name)]  # Its result needs no headroom.
        found[str(clip.outputs[0].name)] = max(own[0], min(low, 0)), min(own[1], max(high, 0))
    return {name: (_short(low), _short(high)) for name, (low, high) in found.items()}


def _shifts(graph: ir.Graph, channels: dict[str, Array]) -> dict[str, Array]:
    weights, shared = defaultdict[str, list[ir.TensorProtocol]](list), set[str]()
    for node in filter(channels_of, graph):
        x, weight = map(given, node.inputs)
        if x.name in channels and (tensor := weight_of(weight)) is not None:
            weights[x.name].append(tensor)
            shared |= {x.name} if len(weight.uses()) > 1 else set()  # Each layer would need a copy of its own.
    usable = {name: own for name, own in weights.items() if name not in shared and np.isfinite(channels[name]).all()}
    found = {
        name: outliers.shifts(channels[name][1], [values_of(each) for each in own]) for name, own in usable.items()
    }
    return {name: own for name, own in found.items() if own is not None}


def _short(number: float) -> float:
    """Finite, and with no more digits than a lock file needs."""
    return float(f"{min(max(number, -1e30), 1e30):.6g}")
