"""What the child process asks of an execution provider: where would a model's nodes run, and what do they give?"""

import csv
import errno
import json
import os
import platform
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnxruntime as ort

from .sessions import BUILT_IN, Provider, feed, open_session, register, timed_runs
from .trials import Trial, fault

RECORDED = {"session.record_ep_graph_assignment_info": "1"}
OLDEST_RUNTIME = (1, 24)
"""The first ONNX Runtime that says where a session's nodes run."""

# A provider may unload its libraries with the last session, and loading them takes five times as long as a probe.
_kept_open: dict[str, object] = {}


def devices(name: str, plugin: str | None) -> dict[str, Any]:
    """The architecture of this process, and all that is said of each of the provider's devices."""
    require_runtime(ort.__version__)
    if plugin and name not in BUILT_IN:
        register(name, plugin, virtual=False)
    listings = [
        {
            **each.device.metadata,
            **each.ep_metadata,
            "type": each.device.type.name,
            "device_id": hex(each.device.device_id),
        }
        for each in ort.get_ep_devices()
        if each.ep_name == name
    ]
    return {"machine": platform.machine(), "devices": listings}


def require_runtime(version: str) -> None:
    if tuple(map(int, version.split(".")[:2])) < OLDEST_RUNTIME:
        oldest = ".".join(map(str, OLDEST_RUNTIME))
        raise RuntimeError(f"its ONNX Runtime {version} is too old; only {oldest} and later say where a node runs")


def start(provider: Provider, trivial: str) -> None:
    """Raise unless the provider takes the `trivial` model. One that cannot start may otherwise say nothing."""
    require_runtime(ort.__version__)
    if (key := json.dumps(provider)) not in _kept_open:
        session = open_session(bytes.fromhex(trivial), ".", "disable", provider, RECORDED, intra_op_num_threads=1)
        if not _is_in_use(session, provider):
            raise RuntimeError("it takes no node of a trivial model")
        _kept_open[key] = session


def place(
    model: str,
    weights: str,
    provider: Provider,
    level: str,
    room: int,
    trace: dict[str, Any] | None,
    trial: Trial | None,
) -> dict[str, Any]:
    """Compile a model and report where its nodes go. `trace` has the fields of the back end's `Trace`, if any."""
    folder = Path(model).parent
    wrong = None
    if trace:
        tracing = {key: text.format(folder=folder) for key, text in trace["options"].items()}
        provider["options"] = {**provider["options"], **tracing}
    try:
        session = _compile(model, weights, level, provider, room, intra_op_num_threads=1)
        parts = session.get_provider_graph_assignment_info()
        error = None
        left = [node.name for part in parts if part.ep_name != provider["name"] for node in part.get_nodes()]
        if trial and all(name.startswith(trial["spared"]) for name in left):
            wrong = fault(session, model, weights, trial, provider.get("restart"))
    except Exception as failure:
        raise_if_restarted(provider, str(failure))
        if isinstance(failure, MemoryError) or re.search("bad_alloc|bad allocation", str(failure)):
            raise
        parts = []
        error = str(failure)
    nodes = [(part.ep_name == provider["name"], node.name) for part in parts for node in part.get_nodes()]
    return {
        "partitions": sum(part.ep_name == provider["name"] for part in parts),
        "taken": [name for is_taken, name in nodes if is_taken],
        "left": [name for is_taken, name in nodes if not is_taken],
        "reasons": _reasons(folder, trace) if trace else {},
        "error": error,
        "wrong": wrong,
    }


def _reasons(folder: Path, trace: Mapping[str, str]) -> dict[str, str]:
    """By node, why the provider refused it."""
    nodes = (node for path in folder.glob("*.json") for node in json.loads(path.read_bytes())[trace["list_key"]])
    return {node[trace["name_key"]]: node[trace["reason_key"]] for node in nodes}


def estimate(model: str, weights: str, provider: Provider, room: int, method: dict[str, Any]) -> dict[str, int]:
    """Compile a model and add up the figures of its partitions. `method` has the fields of an `Estimator`."""
    profile = Path(model).with_name("profile.csv")
    profiling = {key: text.format(file=profile) for key, text in method["options"].items()}
    provider["options"] = {**provider["options"], **profiling}
    figures = _count_partitions(model, weights, provider, room)
    partitions = figures["partitions"]
    if not partitions:
        return figures
    if not profile.exists():
        raise RuntimeError("it wrote no profile")
    rows = list(csv.DictReader(profile.read_text(encoding="utf-8").splitlines()))
    for name, label in method["rows"].items():
        values = [int(row[method["value_column"]]) for row in rows if row[method["label_column"]] == label]
        if not values:
            raise RuntimeError(f"its profile has no row {label!r}")
        figures[name] = sum(values) * partitions // len(values)  # Of several partitions, it lists each twice.
    return figures


def logged_time(model: str, weights: str, provider: Provider, room: int, method: dict[str, Any]) -> dict[str, float]:
    """Likewise, from what the compiler prints. `method` has the fields of a `LoggedTime`."""
    provider["options"] = {**provider["options"], **method["options"]}
    log = Path(model).with_name("compiler.log")
    with log.open("wb") as file:
        os.dup2(file.fileno(), 1)  # Never restored, so this call gets a process of its own.
    figures = _count_partitions(model, weights, provider, room)
    times = re.findall(method["microseconds"], log.read_text(encoding="utf-8", errors="replace"))
    if len(times) != figures["partitions"]:
        raise RuntimeError(f"it printed {len(times)} times for {figures['partitions']} partitions")
    return {**figures, "microseconds": sum(map(float, times))}


def _count_partitions(model: str, weights: str, provider: Provider, room: int) -> dict[str, int]:
    parts = _compile(model, weights, "all", provider, room, intra_op_num_threads=1).get_provider_graph_assignment_info()
    return {
        "partitions": sum(part.ep_name == provider["name"] for part in parts),
        "cpu_nodes": sum(len(part.get_nodes()) for part in parts if part.ep_name != provider["name"]),
    }


def run(
    model: str, weights: str, provider: Provider, level: str, room: int, samples: Sequence[str]
) -> tuple[bool, list[str | None]]:
    """Run the samples. Returns whether the provider took any node, and what `feed` returns for each."""
    session = _compile(model, weights, level, provider, room)
    errors = [feed(session, sample) for sample in samples]
    for error in filter(None, errors):
        raise_if_restarted(provider, error)
    return _is_in_use(session, provider), errors


def milliseconds(
    model: str, weights: str, provider: Provider, room: int, samples: Sequence[str], runs: int
) -> list[float]:
    """The time of each run on the device."""
    session = _compile(model, weights, "all", provider, room, {"session.disable_prepacking": "0"})
    return timed_runs(session, samples[0], runs) if _is_in_use(session, provider) else []


def _is_in_use(session: ort.InferenceSession, provider: Provider) -> bool:
    return any(part.ep_name == provider["name"] for part in session.get_provider_graph_assignment_info())


def raise_if_restarted(provider: Provider, message: str) -> None:
    """Raise an error with an `errno`, which counts as the machine's trouble and as no answer about a model."""
    sign = provider.get("restart")
    if sign and sign in message:
        raise OSError(errno.EAGAIN, f"the NPU restarted ({sign}); run the command again")


def write_contexts(models: Sequence[str], weights: str, provider: Provider, room: int, share: bool) -> None:
    """Write each model's context beside it, with the suffix .ctx.onnx. With `share`, there is one binary for all."""
    # A graph is named by a hash of this folder's path. It must be alike on any machine, and differ within a binary.
    os.chdir(weights)
    sessions = []
    for place, model in enumerate(models):
        config = {"ep.context_enable": "1", "ep.context_embed_mode": "0", "ep.context_file_path": f"{model}.ctx.onnx"}
        if share:
            config |= {"ep.share_ep_contexts": "1", "ep.stop_share_ep_contexts": str(int(model == models[-1]))}
        sessions.append(_compile(model, "./" * place + ".", "basic", provider, room, config))


def seconds_to_open(model: str, weights: str, provider: Provider, room: int) -> float:
    began = time.perf_counter()
    session = _compile(model, weights, "all", provider, room)
    seconds = time.perf_counter() - began
    del session
    return seconds


def _compile(
    model: str,
    weights: str,
    level: str,
    provider: Provider,
    room: int,
    config: Mapping[str, str] | None = None,
    **options: Any,
) -> Any:
    """Open a session. Count a doubtful error as out of memory only if allocating `room` bytes fails too."""
    beside = {"ep.context_file_path": model}  # It is opened from its bytes, and a binary is looked for beside this.
    try:
        return open_session(model, weights, level, provider, {**RECORDED, **beside, **(config or {})}, **options)
    except Exception as failure:
        raise_if_restarted(provider, str(failure))
        sign = provider.get("doubtful_out_of_memory")
        if sign and sign in str(failure) and not _can_allocate(room):
            raise MemoryError(f"the compiler ran out of memory; it may need {room / 1e9:.1f} GB") from None
        raise


def _can_allocate(size: int) -> bool:
    try:
        bytes(size)
    except MemoryError:
        return False
    return True
