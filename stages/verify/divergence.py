"""Where two models that disagree begin to."""

import onnx

from ..model.graphs import read_proto
from ..model.records import Model
from ..optimize.prepare import name_nodes
from ..runtime.children import Refused
from ..runtime.values import Trial, decode
from ..samples.compare import Tolerance, difference
from ..samples.outputs import precision
from ..samples.running import run
from ..workspace import Workspace
from .records import Samples

TENSORS_PER_RUN = 200
"""Each one that is watched stays in memory until the run ends."""


def divergence(
    workspace: Workspace, original: Model, other: Model, feeds: Samples, atol: float | None, rtol: float | None
) -> str | None:
    """The first tensor of the original's main graph that the other has too, with another value."""
    pair = [read_proto(workspace, model.graph) for model in (original, other)]
    for proto in pair:
        name_nodes(proto)
    theirs = {name for node in pair[1].graph.node for name in node.output}
    theirs.update(tensor.name for tensor in pair[1].graph.initializer)
    computed = [name for node in pair[0].graph.node if node.op_type != "Constant" for name in node.output]
    shared = [name for name in computed if name and name in theirs]
    given = [decode(workspace.blobs.read(blob)) for blob in feeds.trials]
    tolerance = Tolerance(atol, rtol, precision(pair[0]))
    for start in range(0, len(shared), TENSORS_PER_RUN):
        names, first = shared[start : start + TENSORS_PER_RUN], None
        for feed in given:
            before, after = (_watch(workspace, proto, names, feed) for proto in pair)
            for place, name in enumerate(names if before and after else ()):
                if difference([before[name]], [after[name]], tolerance).fault:
                    names, first = names[:place], name
                    break
            if not names:
                break
        if first:
            return first
    return None


def _watch(workspace: Workspace, proto: onnx.ModelProto, names: list[str], feed: Trial) -> Trial:
    watched = onnx.ModelProto()
    watched.CopyFrom(proto)
    declared = {value.name: value for value in proto.graph.output}
    del watched.graph.output[:]
    watched.graph.output.extend(declared.get(name, onnx.ValueInfoProto(name=name)) for name in names)
    try:
        [result] = run(workspace, watched, [feed], "disable")
    except Refused:
        return {}
    return {} if isinstance(result, str) else result
