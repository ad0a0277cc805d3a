"""How long a model takes on this machine's CPU. A measurement, so never to be cached."""

import statistics

from ..model.graphs import read_proto
from ..model.records import Model
from ..optimize.prepare import name_nodes
from ..runtime.children import Refused
from ..runtime.values import decode
from ..samples.running import staged
from ..workspace import Workspace
from .records import Latency, Samples


def latency(workspace: Workspace, model: Model, feeds: Samples, level: str, runs: int) -> Latency | None:
    """Time the first trial. None if there is none, or the model does not run."""
    if not feeds.trials or runs < 1:
        return None
    proto = read_proto(workspace, model.graph)
    name_nodes(proto)
    with staged(workspace, proto, [decode(workspace.blobs.read(feeds.trials[0]))]) as arguments:
        try:
            times = workspace.runtime("milliseconds", level=level, runs=runs, **arguments)
        except Refused:
            return None
    return Latency(statistics.median(times), min(times), max(times), runs)
