"""What the child process does with ONNX Runtime. Arguments and results are JSON; bulk travels in files.

`model` is always the path of a graph, and `weights` the folder that its external data is in.
"""

import functools
import importlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import onnxruntime as ort

from .values import decode, encode

LEVELS = {
    "disable": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}


class Provider(TypedDict):
    name: str
    options: Mapping[str, str]
    device_options: Mapping[str, str]
    plugin: str | None
    """The module that brings it, if it is not built into ONNX Runtime."""
    plugin_paths: Mapping[str, str]
    """The options whose values that module's functions give."""
    hardware: str | None
    doubtful_out_of_memory: NotRequired[str | None]


CPU = Provider(name="CPUExecutionProvider", options={}, device_options={}, plugin=None, plugin_paths={}, hardware=None)
BUILT_IN = ort.get_available_providers()


def open_session(
    model: str | bytes,
    weights: str,
    level: str,
    provider: Provider = CPU,
    config: Mapping[str, str] | None = None,
    disabled: Sequence[str] = (),
    **settings: object,
) -> ort.InferenceSession:
    """Every session is opened here. `settings` are attributes of `SessionOptions`, and `config` its entries."""
    options = ort.SessionOptions()
    name = provider["name"]
    for attribute, value in {"log_severity_level": 4, "graph_optimization_level": LEVELS[level], **settings}.items():
        setattr(options, attribute, value)
    # Prepacking would read and copy every weight, and embed the weights in a saved model.
    entries = {"session.disable_prepacking": "1", "session.model_external_initializers_file_folder_path": weights}
    for key, entry in {**entries, **(config or {})}.items():
        options.add_session_config_entry(key, entry)
    built_in = None
    if name in BUILT_IN:
        built_in = [(name, {**provider["device_options"], **provider["options"]})]
    elif provider["plugin"]:
        plugin = _register(name, provider["plugin"])
        kind = provider["hardware"]
        paths = {option: getattr(plugin, function)() for option, function in provider["plugin_paths"].items()}
        devices = [
            each for each in ort.get_ep_devices() if each.ep_name == name and kind in (None, each.device.type.name)
        ]
        if not devices:
            raise RuntimeError(f"its plug-in finds no {kind or 'device'} here that it supports")
        options.add_provider_for_devices(devices[:1] if kind else devices, {**paths, **provider["options"]})
    else:
        raise RuntimeError(f"this build of ONNX Runtime has only {', '.join(BUILT_IN)}")
    data = model if isinstance(model, bytes) else Path(model).read_bytes()
    return ort.InferenceSession(data, options, built_in, enable_fallback=0, disabled_optimizers=set(disabled))


@functools.cache
def _register(name: str, module: str) -> Any:
    plugin = importlib.import_module(module)
    ort.register_execution_provider_library(name, plugin.get_library_path())
    return plugin


def save_optimized(
    model: str, weights: str, out: str, level: str, disabled: Sequence[str], config: Mapping[str, str] | None
) -> None:
    """Write the graph that a CPU session arrives at. Untouched weights keep their references."""
    open_session(model, weights, level, CPU, config, disabled, intra_op_num_threads=1, optimized_model_filepath=out)


def output_types(model: str, weights: str) -> dict[str, tuple[str, list[int | str | None]]]:
    """The type and shape that ONNX Runtime infers for each graph output."""
    session = open_session(model, weights, "disable", intra_op_num_threads=1)
    return {output.name: (output.type, output.shape) for output in session.get_outputs()}


def run(model: str, weights: str, level: str, samples: Sequence[str]) -> list[str | None]:
    """Run the samples on the CPU with little memory. Returns what `feed` does."""
    config = {"session.intra_op.allow_spinning": "0"}
    frugal: dict[str, Any] = {
        "execution_order": ort.ExecutionOrder.PRIORITY_BASED,  # The file's, in which tensors are freed early.
        "enable_cpu_mem_arena": False,  # It would keep its peak after this call.
        "enable_mem_pattern": False,  # It would take a second block of that size, from the second sample on.
    }
    return feed(open_session(model, weights, level, CPU, config, **frugal), samples)


def feed(session: ort.InferenceSession, samples: Sequence[str]) -> list[str | None]:
    """Replace the inputs in each sample's file by the outputs that they give. Returns each one's error, if any."""
    errors: list[str | None] = []
    for path in map(Path, samples):
        try:
            results = session.run(None, decode(path.read_bytes()))
        except Exception as error:
            if isinstance(error, MemoryError) or "alloc" in str(error).lower():
                raise
            errors.append(str(error))
        else:
            path.write_bytes(encode({"outputs": results}))
            errors.append(None)
    return errors


def milliseconds(model: str, weights: str, level: str, samples: Sequence[str], runs: int) -> list[float]:
    """The time of each run on the CPU, in a session such as an application would open."""
    return timed_runs(open_session(model, weights, level, CPU, {"session.disable_prepacking": "0"}), samples[0], runs)


def timed_runs(session: ort.InferenceSession, sample: str, runs: int) -> list[float]:
    """In milliseconds, after two runs to warm up."""
    inputs = decode(Path(sample).read_bytes())
    times = []
    for _ in range(2 + runs):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append((time.perf_counter() - start) * 1000)
    return times[2:]
