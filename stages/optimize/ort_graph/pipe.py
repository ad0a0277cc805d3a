"""The first pipe: ONNX Runtime's graph optimizer, with just the chosen transformers.

What a CPU session saves is never the result, since it is lowered for the CPU. Its changes to the main graph are
vetted and grafted onto the user's model instead; bodies and local functions stay as they are.
"""

import functools

import onnx

from onnxfit.cache.blobs import Blob
from onnxfit.conf.capabilities import REGISTRY
from onnxfit.conf.capabilities.capability import Capability

from ...errors import one_line
from ...model.graphs import read_proto
from ...model.records import Model
from ...runtime.children import Refused
from ...workspace import Workspace
from .. import proposals, wiring
from ..records import Step
from ..vetting import Draft
from . import concat_slice
from .folding import fold
from .transformers import transformed


def ort_graph(workspace: Workspace, model: Model, capabilities: tuple[str, ...]) -> Step:
    whole = Step(model)
    for name in capabilities:
        step = _apply(workspace, whole.model, REGISTRY[name])
        whole = Step(step.model, whole.changes | step.changes, tuple(dict.fromkeys(whole.notes + step.notes)))
    return whole


def _apply(workspace: Workspace, model: Model, capability: Capability) -> Step:
    draft = Draft(workspace, read_proto(workspace, model.graph))
    try:
        if capability.name == "constant-folding":
            draft.proto, count = fold(workspace, draft.proto)
            draft.changes |= {capability.name: count} if count else {}
            return draft.step(model)
        baseline = _baseline(workspace, model.graph)
    except Refused as error:
        return Step(model, notes=(f"passed through, since ONNX Runtime cannot open the model: {one_line(error, 200)}",))
    try:
        draft.consider(capability, _proposed(draft, baseline, capability))
    except Refused as error:
        draft.notes.append(f"{capability.name} was left out, since ONNX Runtime failed: {one_line(error, 200)}")
    return draft.step(model)


@functools.lru_cache(maxsize=2)
def _baseline(workspace: Workspace, graph: Blob) -> onnx.ModelProto:
    """What a session saves with no transformer on. Most capabilities change nothing, so the next needs it again."""
    return transformed(workspace, wiring.for_runtime(read_proto(workspace, graph)), ())


def _proposed(draft: Draft, baseline: onnx.ModelProto, capability: Capability) -> list[proposals.Edit]:
    if capability.name == "concat-slice-elimination":
        return proposals.between(draft.proto, draft.proto, concat_slice.propose(draft.proto))
    level = "all" if capability.machine_specific else "extended"
    proposal = transformed(draft.workspace, wiring.for_runtime(draft.proto), capability.transformers, level)
    return [] if proposal.graph == baseline.graph else proposals.between(draft.proto, baseline, proposal)
