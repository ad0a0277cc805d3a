"""Each match of a fusion in the main graph is vetted, then grafted onto the model."""

from collections.abc import Iterable

import onnx_ir as ir

from onnxfit.conf.capabilities import REGISTRY
from onnxfit.conf.capabilities.capability import Capability

from ...errors import one_line
from ...model import graphs
from ...model.editor import Editor
from ...model.reading import upstream
from ...model.records import Model
from ...runtime import client
from ...runtime.children import Refused
from ...workspace import Workspace
from .. import proposals
from ..records import Step
from ..vetting import Vetting
from . import attention_view

FILES = ("../../runtime/fusions.py",)
# Every pattern of that optimizer has one of these. Without them, starting it is not worth the time.
ANCHORS = {"ReduceMean", "LayerNormalization", "SkipLayerNormalization"}


def fusion(workspace: Workspace, model: Model, capabilities: tuple[str, ...]) -> Step:
    if ANCHORS.isdisjoint(node.op_type for node in graphs.read_proto(workspace, model.graph).graph.node):
        return Step(model)
    vetting = Vetting(workspace, model)
    for capability in map(REGISTRY.__getitem__, capabilities):
        try:
            for is_simplified in (False, True) if capability.name == "attention-fusion" else (False,):
                vetting.consider(capability, _propose_edits(workspace, vetting.editor, capability, is_simplified))
        except Refused as error:
            vetting.notes.append(f"{capability.name} was left out, since ONNX Runtime failed: {one_line(error, 200)}")
    return vetting.step()


def _propose_edits(
    workspace: Workspace, editor: Editor, capability: Capability, is_simplified: bool
) -> Iterable[proposals.Edit]:
    model = editor.model
    shown = model
    if is_simplified:
        shown = model.clone()
        biases = attention_view.simplify(shown)
        if not biases:
            return ()
    view = proposals.for_runtime(graphs.serialize(shown), proposals.captured(shown))
    fused = client.written_by(workspace, "fusions:fuse", view, fusions=capability.transformers)
    known = {node.SerializeToString() for node in view.graph.node}
    names = {n.name for n in fused.graph.node if n.op_type == fused.doc_string and n.SerializeToString() not in known}
    if not names:
        return ()
    proposal = graphs.to_ir(workspace, fused)
    wanted = [node for node in proposal.graph if node.name in names]
    computed = {value.name for node in model.graph for value in node.outputs}
    _restore_names(model, wanted, computed)
    if is_simplified:
        attention_view.restore(proposal, wanted, biases)
    # Only the fused nodes and their new helpers are taken: a fusion may also remove a node that others still read.
    unfused = set(proposal.graph).difference(wanted)
    existing = {value for node in unfused for value in node.outputs if value.name in computed}
    new_nodes = upstream((node.outputs[0] for node in wanted), existing)
    return proposals.edits(editor, proposal, new_nodes, set())


def _restore_names(model: ir.Model, fused: list[ir.Node], computed: set[str | None]) -> None:
    """Give fused results their original names back. Some fusions rename their result and rewire its readers."""
    originals = {node.name: node for node in model.graph}
    for value in (value for node in fused for value in node.outputs if value.name not in computed):
        for reader, place in value.uses():
            if reader.name in originals and (old := originals[reader.name].inputs[place : place + 1]) and old[0]:
                value.name = old[0].name
