"""The pipe that comes before all others: a newer opset."""

import onnx
import onnx.version_converter
from onnx_ir.passes.common import InlinePass

from ..errors import one_line
from ..model import graphs
from ..model.mend import name_nodes
from ..model.reading import opset
from ..model.records import Model
from ..patterns import catalog
from ..workspace import Workspace
from .records import Step

IR_VERSIONS = {21: 10, 23: 11}


def upgrade(workspace: Workspace, model: Model) -> Step:
    opened = graphs.read(workspace, model.graph)
    wanted = 23 if catalog.find(opened, ["rms_norm"]) else 21
    if opset(opened.opset_imports) >= wanted:
        return Step(model)
    old = graphs.serialize(InlinePass()(opened).model)  # The converter would drop local functions.
    old.ir_version = max(old.ir_version, IR_VERSIONS[wanted])
    try:
        new = onnx.version_converter.convert_version(old, wanted)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        return Step(model, notes=(f"ONNX cannot convert this model to opset {wanted}: {one_line(error)}",))
    tags = {node.name: node.metadata_props for node in old.graph.node}
    for node in (node for node in new.graph.node if not node.metadata_props):
        node.metadata_props.extend(tags.get(node.name, ()))
    for field in ("input", "output", "value_info"):  # It adds what it infers, under names of its own.
        new.graph.ClearField(field)
        getattr(new.graph, field).extend(getattr(old.graph, field))
    name_nodes(new)
    return Step(graphs.store_proto(workspace, new), {"upgrade-opset": 1})
