"""Running a rewrite, and asking ONNX Runtime and Qualcomm's compiler about the result."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from models import parse, stored, whole

from onnxfit.stages.model.records import File
from onnxfit.stages.optimize.rewrite.pipe import rewrite
from onnxfit.stages.providers import books
from onnxfit.stages.providers.limits import limits

BOOK = File(books.SHIPPED / "qnn-npu.json", "", "")
FOR_QNN = {"limits": limits(None, (BOOK,)), "book": BOOK}


def feeds(model, seed=0, size=3):
    """Integers are -2 to 2, and so are valid indices along any axis of 3 or more."""
    random, weights, result = np.random.default_rng(seed), {tensor.name for tensor in model.graph.initializer}, {}
    for value in (value for value in model.graph.input if value.name not in weights):
        shape = [dim.dim_value if dim.HasField("dim_value") else size for dim in value.type.tensor_type.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        numbers = {"f": random.normal(size=shape), "b": random.random(shape) < 0.5}
        result[value.name] = np.asarray(numbers.get(dtype.kind, random.integers(-2, 3, shape))).astype(dtype)
    return result


def outputs(model, inputs):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return ort.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_same(before, after, tolerance=2e-6):
    assert (before.graph.input, before.graph.output) == (after.graph.input, after.graph.output)
    if all(value.type.HasField("tensor_type") for value in after.graph.output):
        onnx.checker.check_model(after, full_check=True)
    for seed in (0, 1):
        inputs = feeds(before, seed, size=3 + seed)
        for old, new in zip(outputs(before, inputs), outputs(after, inputs), strict=True):
            np.testing.assert_allclose(new, old, rtol=tolerance, atol=tolerance, strict=True)


def rewritten(workspace, model, *capabilities, opset=20, pipe=rewrite, tolerance=2e-6, **more):
    """The result of a pipe that must change the model, and must not change its outputs."""
    before = parse(model, opset) if isinstance(model, str) else model
    record = stored(workspace, onnx.ModelProto.FromString(before.SerializeToString()))
    assert pipe(workspace, record, ()).model is record
    step = pipe(workspace, record, capabilities, **more, **(FOR_QNN if pipe is rewrite else {}))
    assert step.changes
    after = whole(workspace, step.model)
    if tolerance is not None:
        assert_same(before, after, tolerance)
    return after


def is_left_alone(workspace, model, *capabilities, opset=20, pipe=rewrite, **more):
    record = stored(workspace, model, opset)
    step = pipe(workspace, record, capabilities, **more)
    return step.model is record and not step.changes


def op_types(model):
    return [node.op_type for node in model.graph.node if node.op_type != "Constant"]


def placed(model):
    """The number of NPU partitions, and the operators left on the CPU. None if the compiler gives up."""
    onnx.save(model, "placed.onnx")
    script = Path(__file__).with_name("placement.py")
    Path("jobs.json").write_text(json.dumps({"placed.onnx": "placed.json"}))
    Path("placed.json").unlink(missing_ok=True)
    subprocess.run([sys.executable, script, "qnn", "jobs.json"], capture_output=True)
    result = json.loads(Path("placed.json").read_text())
    return result and (result["partitions"], sorted(op_type for _, op_type in result["cpu"]))
