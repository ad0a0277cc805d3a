"""The third pipe: ONNX Runtime's Python transformer optimizer. Each match in the main graph is vetted, then grafted."""

import sys

import onnx

from onnxfit.conf.capabilities import REGISTRY

from ..errors import one_line
from ..model.graphs import on_disk, read_proto
from ..model.records import Model
from ..runtime import children
from ..workspace import Workspace
from . import edits, wiring
from .records import Step
from .vetting import Draft

# Every pattern of that optimizer has one of these. Without them, starting it is not worth the time.
ANCHORS = {"ReduceMean", "LayerNormalization", "SkipLayerNormalization"}


def fusion(workspace: Workspace, model: Model, capabilities: tuple[str, ...]) -> Step:
    if not capabilities:
        return Step(model)
    draft = Draft(workspace, read_proto(workspace, model.graph))
    if ANCHORS.isdisjoint(node.op_type for node in draft.proto.graph.node):
        return Step(model)
    for capability in map(REGISTRY.__getitem__, capabilities):
        try:
            proposal = _propose(workspace, draft.proto, capability.transformers)
        except children.Refused as error:
            draft.notes.append(f"{capability.name} was left out, since ONNX Runtime failed: {one_line(error, 200)}")
        else:
            draft.consider(capability, edits.between(draft.proto, draft.proto, proposal))
    return draft.step(model)


def _propose(workspace: Workspace, proto: onnx.ModelProto, fusions: tuple[str, ...]) -> onnx.ModelProto:
    view = wiring.for_runtime(proto)
    with on_disk(workspace, view) as arguments:
        out = arguments["model"].with_name("fused.onnx")
        children.call(sys.executable, "fusions:fuse", {**arguments, "out": out, "fusions": fusions}, workspace.timeout)
        proposal = onnx.ModelProto.FromString(out.read_bytes())
    # A fusion may remove a node that others still read, so the model's own nodes stand by to give what is missing.
    made = {name for node in proposal.graph.node for name in node.output}
    standby = [node for node in proto.graph.node if made.isdisjoint(filter(None, node.output))]
    present = {tensor.name for tensor in proposal.graph.initializer}
    proposal.graph.initializer.extend(tensor for tensor in proto.graph.initializer if tensor.name not in present)
    wiring.set_nodes(proposal.graph, [*standby, *proposal.graph.node])
    return proposal
