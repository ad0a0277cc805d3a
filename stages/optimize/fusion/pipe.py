"""The third pipe: ONNX Runtime's Python transformer optimizer. Each match in the main graph is vetted, then grafted."""

import sys

import onnx

from onnxfit.conf.capabilities import REGISTRY
from onnxfit.conf.capabilities.capability import Capability

from ...errors import one_line
from ...model import protos
from ...model.graphs import on_disk, read_proto
from ...model.records import Model
from ...runtime import children
from ...workspace import Workspace
from .. import proposals, wiring
from ..records import Step
from ..vetting import Draft
from . import attention_view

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
            draft.consider(capability, _proposed(draft, capability))
            if capability.name == "attention-fusion":
                draft.consider(capability, _proposed(draft, capability, textbook=True))
        except children.Refused as error:
            draft.notes.append(f"{capability.name} was left out, since ONNX Runtime failed: {one_line(error, 200)}")
    return draft.step(model)


def _proposed(draft: Draft, capability: Capability, textbook: bool = False) -> list[proposals.Edit]:
    proto, view = draft.proto, wiring.for_runtime(draft.proto)
    biases = attention_view.simplify(view) if textbook else {}
    if textbook and not biases:
        return []
    with on_disk(draft.workspace, view) as arguments:
        out = arguments["model"].with_name("fused.onnx")
        request = {**arguments, "out": out, "fusions": capability.transformers}
        fused = children.call(sys.executable, "fusions:fuse", request, draft.workspace.timeout)
        proposal = onnx.ModelProto.FromString(out.read_bytes())
    known = {node.SerializeToString() for node in proto.graph.node}
    wanted = [node for node in proposal.graph.node if node.op_type == fused and node.SerializeToString() not in known]
    _restore_names(proto, proposal, wanted)
    if textbook:
        attention_view.restore(proposal, wanted, biases)
    # Only the fused nodes and their new helpers are taken: a fusion may also remove a node that others still read.
    made = {name for node in wanted for name in node.output if name}
    computed = {name for node in proto.graph.node for name in node.output}
    helpers = [n for n in proposal.graph.node if computed.isdisjoint(n.output) and made.isdisjoint(n.output)]
    result = wiring.copy(proto)
    present = {name for name, _ in protos.constants(proto)}
    result.graph.initializer.extend(tensor for tensor in proposal.graph.initializer if tensor.name not in present)
    wiring.set_nodes(result.graph, [*(n for n in proto.graph.node if made.isdisjoint(n.output)), *helpers, *wanted])
    return proposals.between(proto, proto, result)


def _restore_names(proto: onnx.ModelProto, proposal: onnx.ModelProto, fused: list[onnx.NodeProto]) -> None:
    """Some fusions give their result a new name, and rewire its readers."""
    originals = {node.name: node for node in proto.graph.node}
    was = {
        new: old
        for node in proposal.graph.node
        if node.name in originals
        for new, old in zip(node.input, originals[node.name].input, strict=False)
    }
    known = wiring.names(proto)
    for node in fused:
        node.output[:] = [name if name in known or not name else was.get(name, name) for name in node.output]
