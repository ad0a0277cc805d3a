"""Where two models that disagree begin to."""

import onnx_ir as ir

from ..model import graphs
from ..model.records import Model
from ..runtime.children import Refused
from ..runtime.values import Sample
from ..samples.compare import Tolerance, difference
from ..samples.outputs import precision
from ..samples.records import Samples
from ..samples.running import run, stored
from ..workspace import Workspace

TENSORS_PER_RUN = 200
"""Each one that is watched stays in memory until the run ends."""


def divergence(
    workspace: Workspace, original: Model, other: Model, feeds: Samples, atol: float | None, rtol: float | None
) -> str | None:
    """The first tensor of the original's main graph that the other has too, with another value."""
    ours, theirs = (graphs.read(workspace, model.graph) for model in (original, other))
    twins = {value.name: value for node in theirs.graph for value in node.outputs} | dict(theirs.graph.initializers)
    computed = (value for node in ours.graph if node.op_type != "Constant" for value in node.outputs)
    shared = [value for value in computed if value.name and value.name in twins]
    tolerance = Tolerance(atol, rtol, precision(ours))
    for start in range(0, len(shared), TENSORS_PER_RUN):
        watched, first = shared[start : start + TENSORS_PER_RUN], None
        for feed in stored(workspace, feeds.samples):
            before = _watch(workspace, ours, watched, feed)
            after = _watch(workspace, theirs, [twins[value.name] for value in watched], feed)
            for place, name in enumerate(before if after else ()):
                if difference([before[name]], [after[name]], tolerance).fault:
                    watched, first = watched[:place], name
                    break
            if not watched:
                break
        if first:
            return first
    return None


def _watch(workspace: Workspace, model: ir.Model, values: list[ir.Value], feed: Sample) -> Sample:
    try:
        [result] = run(workspace, graphs.part(model, values), [feed], "disable")
    except Refused:
        return {}
    return {} if isinstance(result, str) else result
