"""What the child process does with ONNX Runtime. Arguments and results are JSON; bulk travels in files.

This module imports only onnxruntime as it loads, so that a provider's own environment can run it.
`model` is always the path of a graph, and `weights` the folder that its external data is in.
"""

import time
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
    model: str,
    weights: str,
    out: str,
    level: str,
    disabled: Sequence[str] = (),
    config: Mapping[str, str] | None = None,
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


def run(model: str, weights: str, level: str, trials: Sequence[str]) -> list[str | None]:
    """Replace the inputs in each trial's file by the outputs that they give. Returns each trial's error, if any."""
    from onnxfit.stages.runtime.values import decode, encode

    options = _options(weights, level)
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False  # An arena keeps its peak, and this process lives on.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = _open(model, options, providers=["CPUExecutionProvider"])
    errors: list[str | None] = []
    for path in map(Path, trials):
        try:
            results = session.run(None, decode(path.read_bytes()))
        except Exception as error:
            if isinstance(error, MemoryError) or "alloc" in str(error):
                raise
            errors.append(str(error))
        else:
            path.write_bytes(encode({"outputs": results}))
            errors.append(None)
    return errors


def milliseconds(model: str, weights: str, level: str, trials: Sequence[str], runs: int) -> list[float]:
    """The time of each run, after two to warm up, in a session such as an application would open."""
    from onnxfit.stages.runtime.values import decode

    options = _options(weights, level, {"session.disable_prepacking": "0"})
    session = _open(model, options, providers=["CPUExecutionProvider"])
    feed = decode(Path(trials[0]).read_bytes())
    times = []
    for _ in range(2 + runs):
        start = time.perf_counter()
        session.run(None, feed)
        times.append((time.perf_counter() - start) * 1000)
    return times[2:]
