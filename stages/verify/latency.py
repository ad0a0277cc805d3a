"""How long a model takes on this machine's CPU. A measurement, so never to be cached."""

import statistics

from ..model.graphs import read_proto
from ..model.records import Model
from ..runtime import client
from ..runtime.children import Refused
from ..runtime.values import decode
from ..samples.records import Samples
from ..samples.running import staged
from ..workspace import Workspace
from .records import Latency


def latency(workspace: Workspace, model: Model, feeds: Samples, level: str, runs: int) -> Latency | None:
    """Time the first sample. None if there is none, or the model does not run."""
    if not feeds.samples or runs < 1:
        return None
    proto = read_proto(workspace, model.graph)
    with staged(workspace, proto, [decode(workspace.blobs.read(feeds.samples[0]))]) as arguments:
        try:
            times = client.call(workspace, "sessions:milliseconds", level=level, runs=runs, **arguments)
        except Refused:
            return None
    return Latency(statistics.median(times), min(times), max(times), runs)
