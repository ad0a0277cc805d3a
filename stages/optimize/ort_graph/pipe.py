"""One capability at a time, each by the transformers that its entry names.

What a CPU session saves is never the result, since it is lowered for the CPU. Its changes to the main graph are
vetted and grafted onto the user's model instead; bodies and local functions stay as they are.
"""

import functools

import onnx

from onnxfit.cache.blobs import Blob
from onnxfit.conf.capabilities import REGISTRY
from onnxfit.conf.capabilities.capability import Capability

from ...errors import one_line
from ...model import graphs, protos
from ...model.records import Model
from ...runtime.children import Refused
from ...runtime.client import readable
from ...workspace import Workspace
from .. import passes, proposals
from ..records import Step
from ..vetting import Vetting
from . import sizes
from .concat_slice import CONCAT_SLICE_ELIMINATION
from .folding import fold
from .transformers import transformed


def ort_graph(workspace: Workspace, model: Model, capabilities: tuple[str, ...]) -> Step:
    whole = Step(model)
    for name in capabilities:
        step = _apply(workspace, whole.model, REGISTRY[name])
        notes = tuple(dict.fromkeys(whole.notes + step.notes))
        whole = Step(step.model, whole.changes | step.changes, notes, whole.declined + step.declined)
    return whole


def _apply(workspace: Workspace, model: Model, capability: Capability) -> Step:
    if capability.name == "concat-slice-elimination":
        return passes.apply(workspace, model, [(capability.name, CONCAT_SLICE_ELIMINATION)])
    try:
        if capability.name == "constant-folding":
            if sizes.may_differ(graphs.read_proto(workspace, model.graph).graph):
                model = passes.apply(workspace, model, [(capability.name, sizes.AS_COMPUTED)]).model
            folded, count = fold(workspace, model)
            return Step(folded, {capability.name: count} if count else {})
        view, baseline = _baseline(workspace, model.graph)
    except Refused as error:
        return Step(model, notes=(f"passed through, since ONNX Runtime cannot open the model: {readable(error)}",))
    try:
        level = "all" if capability.machine_specific else "extended"
        proposal = transformed(workspace, view, capability.transformers, level)
    except Refused as error:
        return Step(
            model, notes=(f"{capability.name} was left out, since ONNX Runtime failed: {one_line(error, 200)}",)
        )
    if proposal.graph == baseline.graph:
        return Step(model)
    vetting = Vetting(workspace, model)
    before, after = (graphs.to_ir(workspace, each) for each in (baseline, proposal))
    vetting.consider(capability, proposals.differences(vetting.editor, before, after))
    return vetting.step()


@functools.lru_cache(maxsize=2)
def _baseline(workspace: Workspace, graph: Blob) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """What a session is given, and what it saves with no transformer on. Most capabilities change nothing."""
    proto = graphs.read_proto(workspace, graph)
    captured = proposals.captured(graphs.deserialize(proto)) if protos.has_bodies(proto) else ()
    view = proposals.for_runtime(proto, captured)
    return view, transformed(workspace, view, ())
