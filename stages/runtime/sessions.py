"""What the child process does with ONNX Runtime. Arguments and results are JSON; bulk travels in files.

`model` is always the path of a graph, and `weights` the folder that its external data is in.
"""

import functools
import importlib
import os
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import onnxruntime as ort

from .values import Sample, decode, encode

LEVELS = {
    "disable": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
SAMPLES_AT_ONCE = 2
"""Many kernels use one thread, and another sample then has the idle cores. Each more holds its own activations."""


class Provider(TypedDict):
    name: str
    options: Mapping[str, str]
    device_options: Mapping[str, str]
    plugin: str | None
    """The module that brings it, if it is not built into ONNX Runtime."""
    plugin_paths: Mapping[str, str]
    """The options whose values that module's functions give."""
    device_type: NotRequired[str | None]
    virtual_device: NotRequired[Mapping[str, str] | None]
    """The metadata of the virtual device to use. Without it, a real one is."""
    compiler_platform: NotRequired[str | None]
    doubtful_out_of_memory: NotRequired[str | None]
    restart: NotRequired[str | None]


CPU = Provider(name="CPUExecutionProvider", options={}, device_options={}, plugin=None, plugin_paths={})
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
        plugin = register(name, provider["plugin"], virtual=bool(provider.get("virtual_device")))
        paths = {option: getattr(plugin, function)() for option, function in provider["plugin_paths"].items()}
        options.add_provider_for_devices(_devices_for(provider), {**paths, **provider["options"]})
    else:
        raise RuntimeError(f"this build of ONNX Runtime has only {', '.join(BUILT_IN)}")
    data = model if isinstance(model, bytes) else Path(model).read_bytes()
    return ort.InferenceSession(data, options, built_in, enable_fallback=0, disabled_optimizers=set(disabled))


@functools.cache
def register(name: str, module: str, *, virtual: bool) -> Any:
    """Load a plug-in. It lists virtual devices too if the name under which it is registered ends in `.virtual`."""
    plugin = importlib.import_module(module)
    ort.register_execution_provider_library(f"{name}.virtual" if virtual else name, plugin.get_library_path())
    return plugin


def _devices_for(provider: Provider) -> list[Any]:
    kind = provider.get("device_type")
    devices = [each for each in ort.get_ep_devices() if each.ep_name == provider["name"]]
    if kind is None:
        chosen = devices
    elif wanted := provider.get("virtual_device"):
        if provider.get("compiler_platform") not in (None, sys.platform):
            raise RuntimeError(f"there is no such {kind} here, and this build of its plug-in has no compiler")
        chosen = [each for each in devices if wanted.items() <= each.ep_metadata.items()][:1]
    else:
        real = (each for each in devices if each.device.metadata.get("is_virtual") != "1")
        chosen = [each for each in real if each.device.type.name == kind][:1]
    if not chosen:
        raise RuntimeError(f"its plug-in finds no such {kind or 'device'} here")
    return chosen


def save_optimized(
    model: str, weights: str, out: str, level: str, disabled: Sequence[str], config: Mapping[str, str] | None
) -> None:
    """Write the graph that a CPU session arrives at. Untouched weights keep their references."""
    open_session(model, weights, level, CPU, config, disabled, intra_op_num_threads=1, optimized_model_filepath=out)


def output_types(model: str, weights: str) -> dict[str, tuple[str, list[int | str | None]]]:
    """The type and shape that ONNX Runtime infers for each graph output."""
    session = open_session(model, weights, "disable", intra_op_num_threads=1)
    return {output.name: (output.type, output.shape) for output in session.get_outputs()}


def run(model: str, weights: str, level: str, samples: Sequence[str], hoisted: str | None = None) -> list[str | None]:
    """Run the samples on the CPU with little memory. Returns what `feed` does for each.

    The outputs of the model `hoisted` are further inputs, the same for each sample.
    """
    at_once = SAMPLES_AT_ONCE if len(samples) > 1 else 1
    ends_alone = len(samples) == at_once + 1
    cores_are_taken = at_once >= (os.cpu_count() or 1) and not ends_alone
    config = {"session.intra_op.allow_spinning": "0"}
    frugal: dict[str, Any] = {
        "execution_order": ort.ExecutionOrder.PRIORITY_BASED,  # The file's, in which tensors are freed early.
        "enable_cpu_mem_arena": False,  # It would keep its peak after this call.
        "enable_mem_pattern": False,  # It would take a second block of that size, from the second sample on.
        "intra_op_num_threads": 1 if cores_are_taken else 0,
    }
    session = open_session(model, weights, level, CPU, config, **frugal)
    shared = outputs_by_name(open_session(hoisted, weights, level, CPU, config, **frugal), {}) if hoisted else {}
    with ThreadPoolExecutor(at_once) as threads:
        return list(threads.map(lambda sample: feed(session, sample, shared), samples))


def outputs_by_name(session: ort.InferenceSession, inputs: Sample) -> Sample:
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))


def feed(session: ort.InferenceSession, sample: str, shared: Sample | None = None) -> str | None:
    """Replace the inputs in a sample's file by the outputs that they give. Returns the error, if there is one."""
    path = Path(sample)
    try:
        results = session.run(None, decode(path.read_bytes()) | (shared or {}))
    except Exception as error:
        if isinstance(error, MemoryError) or "alloc" in str(error).lower():
            raise
        return str(error)
    path.write_bytes(encode({"outputs": results}))
    return None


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
