"""What the child process does with ONNX Runtime. Arguments and results are JSON; bulk travels in files.

This module needs only onnxruntime and numpy, so that a provider's own environment can run it.
`model` is always the path of a graph, and `weights` the folder that its external data is in.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnxruntime as ort

LEVELS = {
    "disable": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}


def _options(weights: str, level: str, config: Mapping[str, str] | None = None) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = LEVELS[level]
    # Prepacking would read and copy every weight, and embed the weights in a saved model.
    entries = {"session.disable_prepacking": "1", "session.model_external_initializers_file_folder_path": weights}
    for key, value in {**entries, **(config or {})}.items():
        options.add_session_config_entry(key, value)
    return options


def _open(model: str, options: ort.SessionOptions, **more: Any) -> ort.InferenceSession:
    return ort.InferenceSession(Path(model).read_bytes(), options, enable_fallback=0, **more)


def save_optimized(
    model: str, weights: str, out: str, level: str, disabled: Sequence[str] = (), config: Mapping[str, str] | None = None
) -> None:
    """Write the graph that a CPU session arrives at. Untouched weights keep their references."""
    options = _options(weights, level, config)
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = out
    _open(model, options, providers=["CPUExecutionProvider"], disabled_optimizers=set(disabled))


def output_types(model: str, weights: str) -> dict[str, tuple[str, list[int | str | None]]]:
    """The type and shape that ONNX Runtime infers for each graph output."""
    options = _options(weights, "disable")
    options.intra_op_num_threads = 1
    session = _open(model, options, providers=["CPUExecutionProvider"])
    return {output.name: (output.type, output.shape) for output in session.get_outputs()}
