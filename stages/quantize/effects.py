"""Where to clip each 8-bit tensor of a block, judged by its effect on the layers that read it.

A tensor's own error misleads: a depthwise Conv may amplify its weakest channel fifty times, and a norm may make
little of its largest value. So the nodes from the tensor up to the next layers and norms are run on its rounded values.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..model import graphs
from ..model.editor import Editor, discard
from ..model.reading import ROW_NORMS, WEIGHTED, bodies, is_op, static, varying
from ..model.records import Model
from ..runtime.children import Refused
from ..runtime.values import Sample
from ..samples.noise import is_random
from ..samples.records import Samples
from ..samples.running import run, stored
from ..workspace import Workspace
from . import params
from .choosing import SHARE_INPUT_SPEC
from .records import Calibration, Effect

RATIOS = tuple(0.75**step for step in range(12))
LEAST_GAIN = 1.1
"""A tensor is clipped further only while that lowers the noise by so much."""
NEGLIGIBLE_NOISE = 1e-4
LEAST_VALUES = 4096
"""A few samples of a smaller tensor, such as a pooled one, do not show how often its peaks come."""
MIXING = ("GroupNormalization", "InstanceNormalization", "MatMulNBits", *ROW_NORMS, *WEIGHTED)
MAX_DISTANCE = 8
"""In nodes. A residual stream goes on for ever."""


@dataclass(frozen=True)
class Horizon:
    nodes: list[ir.Node]
    """From a tensor up to the first node on each path that mixes its values."""
    results: list[ir.Value]


def effects(
    workspace: Workspace,
    model: Model,
    calibration: Calibration,
    places: tuple[int, ...],
    feeds: Samples,
    entries: tuple[Blob, ...],
) -> dict[str, Effect]:
    """By the results of the nodes at `places`. The model is run from their block's `entries` on."""
    opened = graphs.read(workspace, model.graph)
    editor = Editor(opened)
    editor.infer()
    nodes, variables = list(opened.graph), varying(opened.graph)
    horizons = {}
    for at in places:
        value = nodes[at].outputs[0]
        if value in variables and _has_its_own_range(value, calibration) and (horizon := _horizon(value, nodes[at:])):
            horizons[value] = horizon
    editor.restore()
    samples = list(stored(workspace, feeds.samples))
    if entries:
        samples = [feed | more for feed, more in zip(samples, stored(workspace, entries), strict=True)]

    noises: dict[ir.Value, list[float]] = {value: [] for value in horizons}
    for ratio in RATIOS:
        if not horizons:
            break
        clipped = calibration.clipped({str(value.name): ratio for value in horizons})
        for value, noise in _noises(workspace, editor, horizons, clipped, samples).items():
            is_better = noise * LEAST_GAIN < min(noises[value], default=np.inf)
            if is_better:
                noises[value].append(noise)
            if not is_better or noise < NEGLIGIBLE_NOISE:
                del horizons[value]

    results = {value: Effect(RATIOS[: len(each)], tuple(each)) for value, each in noises.items() if each}
    results |= {relu.outputs[0]: effect for value, effect in results.items() if (relu := _sole_relu(value))}
    return {str(value.name): effect for value, effect in results.items() if value.name in calibration.ranges}


def _sole_relu(value: ir.Value) -> ir.Node | None:
    """Its result keeps the range of its input, so that they are rounded only once."""
    readers = value.consumers()
    return readers[0] if len(readers) == 1 and is_op(readers[0], "Clip", "Relu") else None


def _has_its_own_range(value: ir.Value, calibration: Calibration) -> bool:
    maker = value.producer()
    assert maker
    follows_its_input = is_op(maker, *SHARE_INPUT_SPEC) or any(each and _sole_relu(each) for each in maker.inputs[:1])
    is_probability = is_op(maker, "HardSigmoid", "Sigmoid", "Softmax", "Tanh")
    is_calibrated = value.dtype == ir.DataType.FLOAT and value.name in calibration.ranges
    is_large = math.prod(static(value) or [LEAST_VALUES]) >= LEAST_VALUES
    return is_calibrated and is_large and not (follows_its_input or is_probability)


def _horizon(value: ir.Value, later: Sequence[ir.Node]) -> Horizon | None:
    """None if the value reaches an output unmixed, since the largest logit is no outlier, or if it decides integers."""
    distances, nodes = {value: 0}, []
    for node in later:
        distance = min((distances[each] for each in node.inputs if each in distances), default=None)
        if distance is None or is_op(node, "Shape", "Size"):
            continue
        if bodies(node) or is_random(node):
            return None
        nodes.append(node)
        if not is_op(node, *MIXING) and distance < MAX_DISTANCE:
            distances |= dict.fromkeys(node.outputs, distance + 1)
    results = [each for node in nodes for each in node.outputs[:1] if each not in distances]
    if any(each.is_graph_output() for each in distances) or any(each.dtype != ir.DataType.FLOAT for each in results):
        return None
    return Horizon(nodes, results) if results else None


def _noises(
    workspace: Workspace,
    editor: Editor,
    horizons: Mapping[ir.Value, Horizon],
    calibration: Calibration,
    samples: Sequence[Sample],
) -> dict[ir.Value, float]:
    """What rounding each tensor alone adds to the results of its horizon.

    It is the mean absolute error over their mean absolute deviation, squared. In a sum of squares, a few outliers would
    count for far more than they do in the model's task.
    """
    probe = Probe(editor)
    figures = {value: probe.errors(value, horizon, calibration) for value, horizon in horizons.items()}
    totals: dict[str, float] = {}
    for result in run(workspace, probe.model(samples[0]), samples, "disable"):
        if isinstance(result, str):
            raise Refused(result)
        totals = {name: totals.get(name, 0.0) + float(each) for name, each in result.items()}
    return {
        value: sum((totals[error] / (totals[deviation] or np.inf)) ** 2 for error, deviation in pairs)
        for value, pairs in figures.items()
    }


class Probe:
    """Nodes beside a model's own, which repeat some of them on rounded values."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._nodes: list[ir.Node] = []
        self._figures: list[ir.Value] = []

    def errors(self, value: ir.Value, horizon: Horizon, calibration: Calibration) -> list[tuple[str, str]]:
        """For each result of the horizon, the names of its absolute error and of its absolute deviation."""
        chosen = params.per_tensor(calibration.ranges[str(value.name)][:2], 8)
        scale = self._editor.new_value("scale", ir.tensor(chosen.scale))
        zero_point = self._editor.new_value("zero_point", ir.tensor(chosen.zero_point, chosen.dtype))
        integers = self._add("QuantizeLinear", value, scale, zero_point)
        rounded = {value: self._add("DequantizeLinear", integers, scale, zero_point)}
        for node in horizon.nodes:
            inputs = [each and rounded.get(each, each) for each in node.inputs]
            outputs = [self._editor.new_value(each.name) for each in node.outputs]
            self._nodes.append(ir.node(node.op_type, inputs, node.attributes, domain=node.domain, outputs=outputs))
            rounded |= dict(zip(node.outputs, outputs, strict=True))
        return [
            (self._distance(rounded[each], each), self._distance(each, self._add("ReduceMean", each)))
            for each in horizon.results
        ]

    def model(self, sample: Sample) -> onnx.ModelProto:
        """It takes the tensors of the sample as inputs. The probe's nodes then let go of the model's."""
        graph = self._editor.model.graph
        entering = [value for node in graph for value in node.outputs if value.name in sample]
        for value in entering:
            value.type, value.shape = ir.TensorType(ir.DataType.FLOAT), None  # A declared shape may be stale.
        proto = graphs.part(self._editor.model, self._figures, [*graph.inputs, *entering])
        discard(self._nodes)
        return proto

    def _distance(self, first: ir.Value, second: ir.Value) -> str:
        self._figures.append(self._add("ReduceL1", self._add("Sub", first, second), keepdims=0))
        return str(self._figures[-1].name)

    def _add(self, op_type: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
        result = self._editor.new_value(f"{inputs[0].name}/{op_type}")
        self._nodes.append(ir.node(op_type, inputs, attributes, outputs=[result]))
        return result
