"""From what a run showed of the tensors to the ranges that they are given."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..errors import BadInput
from ..model import graphs
from ..model.constants import Array, clip_bounds, constant, values_of, weight_of
from ..model.draft import given
from ..model.qdq import QUANTIZERS, Quantization
from ..model.reading import is_op, opset
from ..model.records import Model
from ..model.signs import has_no_sign_bit
from ..patterns.numbers import lower_bound
from ..runtime.values import decode
from ..samples.ranges import channels_of
from ..samples.records import Ranges
from ..workspace import Workspace
from . import clipping, outliers, saturation, streams
from .records import Bounds, Calibration, short

DYNAMIC = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul")
PEAK, ENERGY = 0, 1
"""The rows of what is known of a tensor's channels."""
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
    _validate(opened, ranges)
    counts = decode(workspace.blobs.read(histograms)) if histograms else {}
    unsigned = {value.name for node in opened.graph for value in node.outputs if has_no_sign_bit(value)}

    def bounds_for(bits: int) -> dict[str, Bounds]:
        observed = {name: _clipped(each, counts.get(name), percentile, bits) for name, each in ranges.bounds.items()}
        roomy = {name: _with_headroom(each, bits, name in unsigned) for name, each in observed.items()}
        return _saturated(opened.graph, roomy, ranges, bits)

    narrow, wide = bounds_for(8), bounds_for(16)
    kept_float: set[str] = set()
    if takes_floats:
        kept_float |= streams.too_coarse(opened.graph, wide, ranges.usual_row)
        kept_float |= streams.too_coarse_for_layers(wide, ranges.usual_layer_input)
    channels = decode(workspace.blobs.read(ranges.channels)) if ranges.channels else {}
    exponents = _smoothing_exponents(opened.graph, channels)
    smoothed_peaks = {name: (channels[name][PEAK] / 2.0**each).max() for name, each in exponents.items()}
    quantized = {name: (*narrow[name], *wide[name]) for name in narrow if name in wide and name not in kept_float}
    return Calibration(
        ranges=quantized,
        smoothing_exponents={name: "".join(map(str, each)) for name, each in exponents.items()},
        smoothed_peaks={name: short(peak * HEADROOM[16]) for name, peak in smoothed_peaks.items()},
        floors=_floors(opened.graph, quantized, ranges),
    )


def _floors(graph: ir.Graph, quantized: Mapping[str, Sequence[float]], ranges: Ranges) -> dict[str, bool]:
    """Such as those of finite-attention-mask, each of which costs an NPU more time than its Softmax."""
    is_reached = {}
    for node in graph:
        reading = lower_bound(node) if is_op(node, "Max") else None
        if reading is None or node.outputs[0].is_graph_output():
            continue
        scores, floor = reading
        is_for_a_softmax = all(is_op(reader, "Softmax") for reader in node.successors())
        if is_for_a_softmax and floor < min(quantized.get(str(scores.name), [floor])):
            name = str(node.outputs[0].name)
            is_reached[name] = ranges.lowest_row.get(name, floor) <= floor
    return is_reached


def _validate(model: ir.Model, ranges: Ranges) -> None:
    if ranges.error:
        raise BadInput(f"it cannot be calibrated: {ranges.error}")
    if any(map(_quantizes_an_activation, model.graph)):
        raise BadInput("it is quantized already; quantize the float model that it was made from")
    if opset(model.opset_imports) < 21:
        raise BadInput("quantizing needs opset 21, and upgrade-opset did not bring the model there")


def _quantizes_an_activation(node: ir.Node) -> bool:
    """Weights that are quantized already are no obstacle, and nor is a cache of bytes. They stay as they are."""
    if node.op_type not in QUANTIZERS:
        return node.op_type in DYNAMIC
    integers = Quantization.of(node).integers
    return constant(integers) is None and not (integers.is_graph_input() or integers.is_graph_output())


def _clipped(bounds: Bounds, counts: Array | None, percentile: float | None, bits: int) -> Bounds:
    if counts is None:
        return bounds
    return clipping.by_percentile(counts, bounds, percentile) if percentile else clipping.by_error(counts, bounds, bits)


def _with_headroom(bounds: Bounds, bits: int, is_unsigned: bool) -> Bounds:
    """A range that stops short of 0 may cross it: scores that were all negative can be positive for the next input."""
    low, high = bounds
    beyond = (high - low) * (HEADROOM[bits] - 1) / 2
    lowest = low - beyond if low > 0 and not is_unsigned else low * HEADROOM[bits]
    highest = high + beyond if high < 0 else high * HEADROOM[bits]
    return min(lowest, 0), max(highest, 0)


def _saturated(graph: ir.Graph, bounds: dict[str, Bounds], ranges: Ranges, bits: int) -> dict[str, Bounds]:
    """Cut each range to what its readers can tell apart, and to what a Clip can give. A mask gets a range too."""

    def highest(value: ir.Value) -> float:
        if (tensor := constant(value)) is not None:
            return float(values_of(tensor).max(initial=0))
        name = str(value.name)
        return max(bounds[name][1], ranges.bounds[name][1]) if name in bounds else math.inf

    results = dict(bounds)
    for value, needed in saturation.needed(graph, highest, ranges.lowest_live_row, bits).items():
        name, tensor = str(value.name), constant(value)
        if tensor is not None and tensor.dtype == ir.DataType.FLOAT and needed != saturation.ALL:
            results[name] = _within((float(values_of(tensor).min(initial=0)), highest(value)), needed)
        elif name in bounds:
            results[name] = _within(bounds[name], needed)
    for node in graph:
        name = str(node.outputs[0].name)
        if is_op(node, "Clip") and name in results:
            results[name] = _within(results[name], clip_bounds(node))
    return {name: (short(low), short(high)) for name, (low, high) in results.items()}


def _within(bounds: Bounds, limits: Bounds) -> Bounds:
    """0 stays inside, whatever the limits."""
    return max(bounds[0], min(limits[0], 0)), min(bounds[1], max(limits[1], 0))


def _smoothing_exponents(graph: ir.Graph, channels: dict[str, Array]) -> dict[str, Array]:
    """For each activation that MatMuls read. One that meets a shared weight is left out, since that would be copied."""
    weights = defaultdict[str, list[ir.TensorProtocol]](list)
    meets_a_shared_weight = set[str]()
    for matmul in filter(channels_of, graph):
        x, weight = map(given, matmul.inputs[:2])
        tensor = weight_of(weight)
        if x.name in channels and tensor is not None:
            weights[x.name].append(tensor)
            if len(weight.uses()) > 1:
                meets_a_shared_weight.add(x.name)

    results = {}
    for name, tensors in weights.items():
        if name not in meets_a_shared_weight and np.isfinite(channels[name]).all():
            exponents = outliers.smoothing_exponents(channels[name][ENERGY], [values_of(each) for each in tensors])
            if exponents is not None:
                results[name] = exponents
    return results
