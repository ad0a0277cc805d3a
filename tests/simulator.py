"""Whether a model runs whole and right on Qualcomm's simulator. This oracle shares no code with the product."""

import functools
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx.parser
import onnxruntime as ort
import onnxruntime_qnn as qnn

QNN = "QNNExecutionProvider"
OPTIONS = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "60", "htp_arch": "73"}
EDGES_ON_NPU = {"offload_graph_io_quantization": "0"}
LEAST_DB = 30


def on_cpu(model, feeds):
    """`model` is a path or bytes."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return ort.InferenceSession(model, options).run(None, feeds)


def session(model, edges_on_npu=False):
    """With `edges_on_npu`, the provider also takes the Q and DQ at the model's inputs and outputs."""
    if all(device.ep_name != QNN for device in ort.get_ep_devices()):
        ort.register_execution_provider_library(QNN, qnn.get_library_path())
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    devices = [each for each in ort.get_ep_devices() if each.ep_name == QNN]
    options.add_provider_for_devices(devices, OPTIONS | EDGES_ON_NPU if edges_on_npu else OPTIONS)
    return ort.InferenceSession(model, options, enable_fallback=0)


def on_the_cpu(opened):
    """The operators that a session left to the CPU."""
    parts = opened.get_provider_graph_assignment_info()
    return [node.op_type for part in parts if part.ep_name != QNN for node in part.get_nodes()]


@functools.cache
def keep_loaded():
    """QNN unloads its backend with the last session, and loading it is slow."""
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[4] x) => (float[4] y) { y = Tanh(x) }'
    return session(onnx.parser.parse_model(text).SerializeToString())


def is_right(expected, actual, steps=0):
    """Floats to 30 dB where the reference is finite. Integers may be off by `steps`."""
    expected, actual = np.asarray(expected), np.asarray(actual)
    if expected.shape != actual.shape or expected.dtype.kind not in "fiu":
        return np.array_equal(expected, actual)
    if expected.dtype.kind != "f":
        return bool((np.maximum(expected, actual) - np.minimum(expected, actual) <= steps).all())
    want, got = (np.float64(each[np.isfinite(expected)]) for each in (expected, actual))
    return bool(np.sum((want - got) ** 2) <= np.sum(want**2) / 10 ** (LEAST_DB / 10))


def outcome(model, feeds, expected, steps=0, edges_on_npu=False):
    """One of "fails", "wrong", "falls back", and "right", which means whole too."""
    keep_loaded()
    try:
        opened = session(model, edges_on_npu)
        actual = opened.run(None, feeds)
    except Exception:
        return "fails"
    if not all(is_right(*pair, steps) for pair in zip(expected, actual, strict=True)):
        return "wrong"
    return "falls back" if on_the_cpu(opened) else "right"
