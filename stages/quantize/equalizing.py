"""How far to raise the weak channels of each span, which 8 bits would leave only a few steps.

This is cross-layer equalization where the span starts at a layer, and SmoothQuant where it starts at a norm.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ..model import graphs
from ..model.constants import Array, values_of
from ..model.draft import dims, given
from ..model.editor import Editor
from ..model.reading import is_op
from ..model.records import Model
from ..samples.records import Samples
from ..samples.watching import Figure, Watch
from ..workspace import Workspace
from . import saturation
from .calibrate import HEADROOM
from .equalize import EXACT_POWERS_OF_TWO, ExitNames
from .layers import Layer, as_matrices
from .outliers import LEAST_GAIN, MAX_EXPONENT
from .records import Bounds, Calibration, short
from .spans import Span, spans

STRENGTH, DEPTHWISE_STRENGTH = 0.5, 0.75
"""The share of the way to the strongest channel, in octaves. A depthwise Conv's weights lose nothing by it."""
LEAST_GAIN_WITH_EXITS, LEAST_NOISE_WITH_EXITS = 3, 10**-2.5
"""An exit costs one or two more passes over its tensor, so it takes 5 dB of gain, at a place that is below 25 dB."""
MERGED = {"low": np.fmin, "high": np.fmax, "mean": np.add, "square": np.add}


@dataclass(frozen=True)
class Channels:
    """Of one tensor."""

    low: Array
    high: Array
    variance: Array

    def within(self, bounds: Bounds, headroom: float = 1) -> tuple[Array, Array]:
        """Each channel's range, as far as the tensor's own holds it."""
        return np.clip(headroom * self.low, bounds[0], 0), np.clip(headroom * self.high, 0, bounds[1])


def equalizing(workspace: Workspace, model: Model, calibration: Calibration, feeds: Samples) -> Calibration:
    """The calibration with its `equalizing_exponents`, and with the ranges that follow from them."""
    opened = graphs.read(workspace, model.graph)
    editor = Editor(opened)
    editor.infer()
    calibrated = [each for each in spans(opened.graph) if all(v.name in calibration.ranges for v in each.tensors)]
    if not calibrated:
        return calibration
    channels = _measure(workspace, editor, calibrated, feeds)

    ranges, chosen = dict(calibration.ranges), {}
    changed: set[str | None] = set()
    for span in calibrated:
        exponents, names = _exponents(span, channels, calibration), {value.name for value in span.tensors}
        if changed.isdisjoint(names) and _is_worth_it(span, channels, calibration, 2.0**exponents):
            changed |= names
            chosen[span.name] = "".join(map(str, exponents))
            ranges |= _new_ranges(span, channels, calibration, 2.0**exponents)
    smoothing = {name: each for name, each in calibration.smoothing_exponents.items() if name not in changed}
    return replace(calibration, ranges=ranges, equalizing_exponents=chosen, smoothing_exponents=smoothing)


def _measure(workspace: Workspace, editor: Editor, wanted: list[Span], feeds: Samples) -> dict[ir.Value, Channels]:
    shapes = {}
    for span in wanted:
        for value, axis in span.tensors.items():
            shapes[value] = np.array([-1, span.channels, np.prod(dims(value)[axis + 1 :])], np.int64)
    editor.restore()
    watch = Watch(editor.model)

    def by_channel(op_type: str, x: ir.Value) -> ir.Value:
        return watch.reduce(op_type, watch.reduce(op_type, x, 2), 0)

    def visit(node: ir.Node) -> None:
        if (value := node.outputs[0]) in shapes:
            x, name = watch.add("Reshape", value, shapes[value]), str(value.name)
            watch.figures[name, "low"] = by_channel("ReduceMin", x)
            watch.figures[name, "high"] = by_channel("ReduceMax", x)
            watch.figures[name, "mean"] = by_channel("ReduceMean", x)
            watch.figures[name, "square"] = by_channel("ReduceMean", watch.add("Mul", x, x))

    watch.place(visit)
    figures: dict[Figure, Array] = {}
    for of_sample in watch.run(workspace, feeds):
        for figure, array in of_sample.items():
            figures[figure] = MERGED[figure[1]](figures[figure], array) if figure in figures else array.astype(float)

    def channels_of(name: str) -> Channels:
        mean, square = (figures[name, kind] / len(feeds.samples) for kind in ("mean", "square"))
        low, high, variance = map(np.nan_to_num, (figures[name, "low"], figures[name, "high"], square - mean**2))
        return Channels(low, high, variance.clip(0))

    return {value: channels_of(str(value.name)) for value in shapes}


def _exponents(span: Span, channels: Mapping[ir.Value, Channels], calibration: Calibration) -> Array:
    """No channel is raised beyond the strongest one, in any tensor of the span."""
    octaves = []
    for value in span.tensors:
        low, high = channels[value].within(calibration.ranges[str(value.name)][:2])
        peaks = np.maximum(-low, high).clip(1e-30)
        octaves.append(np.log2(peaks.max() / peaks))
    is_depthwise = all(sink.groups == span.channels for sink in span.sinks)
    room = np.min(octaves, axis=0)
    wanted = np.rint(room * (DEPTHWISE_STRENGTH if is_depthwise else STRENGTH))
    return np.asarray(np.minimum(wanted, np.floor(room)).clip(0, MAX_EXPONENT), int)


def _is_worth_it(span: Span, channels: Mapping[ir.Value, Channels], calibration: Calibration, factors: Array) -> bool:
    def noise_with(factors: Array) -> float:
        """What rounding the sinks' inputs adds to their results, as a share of the variance of those."""
        total = 0.0
        for sink in span.sinks:
            x, gains = given(sink.node.inputs[0]), _gains(sink, span.channels)
            low, high = _raised(channels[x], calibration.ranges[str(x.name)][:2], factors)
            step = (high - low) / 2**8
            total += step**2 / 12 * (gains / factors**2).sum() / (gains @ channels[x].variance or np.inf)
        return total

    before, after = noise_with(np.ones_like(factors)), noise_with(factors)
    if span.exits:
        return before > LEAST_NOISE_WITH_EXITS and before > after * LEAST_GAIN_WITH_EXITS
    return before > after * LEAST_GAIN


def _gains(sink: Layer, channels: int) -> Array:
    """For each input channel, the energy of the weights that it meets."""
    matrices = as_matrices(values_of(sink.weight), sink.output_axis, sink.groups)
    return np.asarray(np.einsum("gio,gio->gi", matrices, matrices).reshape(channels, -1).sum(1, dtype=np.float64))


def _raised(channels: Channels, bounds: Bounds, factors: Array, headroom: float = 1) -> Bounds:
    low, high = channels.within(bounds, headroom)
    return short((low * factors).min()), short((high * factors).max())


def _new_ranges(
    span: Span, channels: Mapping[ir.Value, Channels], calibration: Calibration, factors: Array
) -> dict[str, tuple[float, float, float, float]]:
    ranges = {}
    for value in span.tensors:
        old = calibration.ranges[str(value.name)]
        narrow, wide = (
            _raised(channels[value], old[:2], factors),
            _raised(channels[value], old[2:], factors, HEADROOM[16]),
        )
        ranges[str(value.name)] = (*narrow, *wide)
    for node, place in span.exits:
        names = ExitNames.of(node, place)
        ranges[names.factors] = EXACT_POWERS_OF_TWO
        ranges[names.restored] = calibration.ranges[str(given(node.inputs[place]).name)]
        if is_op(node, *saturation.GATES, "HardSwish"):
            ranges[names.restored] = (*saturation.of_gate(node, 8), *saturation.of_gate(node, 16))
            ranges[names.gate] = (0, 1, 0, 1)
    return ranges
