"""What the child process asks of an execution provider: where would the nodes of this model run?

Like `sessions.py`, it needs only onnxruntime, so that a provider's own environment can run it.
"""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime as ort

QNN, CPU = "QNNExecutionProvider", "CPUExecutionProvider"

# QNN unloads its backend with the last session, and loading it again takes five times as long as a probe.
_kept_open: dict[str, ort.InferenceSession] = {}


def start(provider: str, options: Mapping[str, str], trivial: str) -> None:
    """Raise unless the provider takes the `trivial` model. One that cannot start may otherwise say nothing."""
    if (key := json.dumps([provider, options])) not in _kept_open:
        session = _open(bytes.fromhex(trivial), provider, options, ort.SessionOptions())
        if all(part.ep_name != provider for part in session.get_provider_graph_assignment_info()):
            raise RuntimeError("it takes no node of a trivial model")
        _kept_open[key] = session


def place(model: str, weights: str, provider: str, options: Mapping[str, str], optimize: bool) -> dict[str, Any]:
    """With `optimize`, ONNX Runtime's basic level runs first, as it does in an application."""
    settings = ort.SessionOptions()
    settings.add_session_config_entry("session.model_external_initializers_file_folder_path", weights)
    levels = ort.GraphOptimizationLevel
    settings.graph_optimization_level = levels.ORT_ENABLE_BASIC if optimize else levels.ORT_DISABLE_ALL
    folder = Path(model).parent
    tracing = {"enable_framework_op_trace": "1", "framework_op_trace_dir": str(folder)} if provider == QNN else {}
    try:
        session = _open(Path(model).read_bytes(), provider, {**options, **tracing}, settings)
        parts, error = session.get_provider_graph_assignment_info(), None
    except Exception as failure:
        if isinstance(failure, MemoryError) or "bad_alloc" in str(failure):
            raise
        parts, error = [], str(failure)
    traces = [json.loads(path.read_bytes()) for path in folder.glob("*.json")]
    nodes = [(part.ep_name == provider, node.name) for part in parts for node in part.get_nodes()]
    return {
        "partitions": sum(part.ep_name == provider for part in parts),
        "taken": [name for is_taken, name in nodes if is_taken],
        "left": [name for is_taken, name in nodes if not is_taken],
        "reasons": {node["node_name"]: node["reason"] for trace in traces for node in trace["unsupported_nodes"]},
        "error": error,
    }


def _open(model: bytes, provider: str, options: Mapping[str, str], settings: Any) -> ort.InferenceSession:
    settings.log_severity_level = 4
    settings.intra_op_num_threads = 1
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    settings.add_session_config_entry("session.disable_prepacking", "1")
    if provider == QNN:
        devices, backend = _qnn()
        settings.add_provider_for_devices(devices, {"backend_path": backend, **options})
        return ort.InferenceSession(model, settings, enable_fallback=0)
    if provider not in ort.get_available_providers():
        raise RuntimeError(f"this build of ONNX Runtime has only {', '.join(ort.get_available_providers())}")
    return ort.InferenceSession(model, settings, providers=[(provider, dict(options))], enable_fallback=0)


@functools.cache
def _qnn() -> tuple[list[Any], str]:
    import onnxruntime_qnn

    ort.register_execution_provider_library(QNN, onnxruntime_qnn.get_library_path())
    return [device for device in ort.get_ep_devices() if device.ep_name == QNN], onnxruntime_qnn.get_qnn_htp_path()
