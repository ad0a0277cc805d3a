"""How long a model takes on this machine. A measurement, so never to be cached."""

import statistics
from collections.abc import Callable

import onnx

from ..model.graphs import read_proto
from ..model.records import Model
from ..providers import probe
from ..providers.records import Installation
from ..runtime import client
from ..runtime.children import Refused
from ..runtime.values import decode
from ..samples.records import Samples
from ..samples.running import staged
from ..workspace import Workspace
from .records import ON_CPU, Latency


def latency(workspace: Workspace, model: Model, feeds: Samples, level: str, runs: int) -> Latency | None:
    """Time the first sample on the CPU. None if there is none, or the model does not run."""

    def on_cpu(**files: object) -> list[float]:
        return list(client.call(workspace, "sessions:milliseconds", level=level, runs=runs, **files))

    return _timed(workspace, read_proto(workspace, model.graph), feeds, on_cpu, ON_CPU)


def device_latency(
    workspace: Workspace, model: Model, feeds: Samples, runs: int, provider: Installation
) -> Latency | None:
    """Likewise on the provider. None also if the device is not here, since a simulator's times mean nothing."""
    if provider.is_simulator or provider.is_virtual:
        return None
    proto = read_proto(workspace, model.graph)
    settings = {"room": probe.room(proto), "runs": runs}

    def on_device(**files: object) -> list[float]:
        return list(probe.call(workspace, provider, "milliseconds", **settings, **files))

    return _timed(workspace, proto, feeds, on_device, str(provider.target))


def _timed(
    workspace: Workspace, proto: onnx.ModelProto, feeds: Samples, run: Callable[..., list[float]], where: str
) -> Latency | None:
    if not feeds.samples:
        return None
    with staged(workspace, proto, [decode(workspace.blobs.read(feeds.samples[0]))]) as files:
        try:
            times = run(**files)
        except Refused:
            return None
    return Latency(statistics.median(times), min(times), max(times), len(times), where) if times else None
