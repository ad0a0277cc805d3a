"""Taking a model through the pipes, and comparing it with what comes out."""

import numpy as np
import onnx
from models import parse, saved, stored

from onnxfit.conf import capabilities
from onnxfit.stages.metrics.choose import choose
from onnxfit.stages.metrics.records import Threshold
from onnxfit.stages.model.graphs import read_proto
from onnxfit.stages.optimize.fusion.pipe import fusion
from onnxfit.stages.optimize.ort_graph.pipe import ort_graph
from onnxfit.stages.optimize.prepare import prepare
from onnxfit.stages.optimize.rewrite.pipe import rewrite
from onnxfit.stages.optimize.surgery.pipe import surgery
from onnxfit.stages.samples.inputs import inputs
from onnxfit.stages.samples.outputs import outputs
from onnxfit.stages.verify.verify import verify

RMS_NORM = """g (float[2,3,4] x) => (float[2,3,4] y) <float two = {2}, float eps = {1e-5}> {
    p = Pow(x, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, eps) s = Sqrt(e) n = Div(x, s) y = Mul(n, b) }"""


def weighted(proto, shapes):
    """Give the model those of these weights that it reads, with seeded values. A vector's are positive."""
    random, read = np.random.default_rng(0), {name for node in proto.graph.node for name in node.input}
    for name, shape in shapes.items():
        values = random.uniform(0.5, 1.5, shape) if len(shape) == 1 else random.normal(0, 0.3, shape)
        if name in read:
            proto.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    return proto


def optimized(workspace, model, preset="default", opset=17):
    """The prepared model, and what all four pipes make of it."""
    result = original = prepare(workspace, stored(workspace, model, opset))
    for pipe in (ort_graph, rewrite, fusion, surgery):
        result = pipe(workspace, result, capabilities.of_pipe(pipe.__name__, capabilities.select(preset, {}))).model
    return original, result


def compared(workspace, model, other, atol=None, rtol=None):
    feeds = inputs(workspace, model, 0, 3)
    expected, actual = (outputs(workspace, side, feeds, "disable") for side in (model, other))
    metrics = choose(workspace, model.structure, feeds, expected, "auto")
    return verify(workspace, expected, actual, atol, rtol, feeds, metrics, Threshold(20, 0.99))


def operators(workspace, model):
    return sorted(node.op_type for node in read_proto(workspace, model.graph).graph.node)


def mobile(loudest=16):
    """A stem whose weakest channels the depthwise Conv amplifies most."""
    text = """g (float[1,3,32,32] x) => (float[1,8,32,32] y) {
        a = Conv(x, stem) h = HardSwish(a) d = Conv<group=8, pads=[1,1,1,1]>(h, depthwise) r = Relu(d)
        y = Conv(r, mix) }"""
    model = weighted(parse(text, 21), {"stem": (8, 3, 1, 1), "depthwise": (8, 1, 3, 3), "mix": (8, 8, 1, 1)})
    loudness = np.float32([loudest, 1, 1, 0.5, 1, 0.5, 1, 1]).reshape(8, 1, 1, 1)
    for tensor, factors in zip(model.graph.initializer, (loudness, 1 / loudness), strict=False):
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) * factors, tensor.name))
    return saved(model, "mobile.onnx")
