"""The tensors that enter each block. Given those, a model in which only that block has changed runs from there on."""

from collections import defaultdict

import onnx
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..model import graphs
from ..model.editor import Editor
from ..model.reading import varying
from ..model.records import Model
from ..runtime.children import Refused
from ..runtime.values import encode
from ..workspace import Workspace
from .records import Samples
from .running import running, stored


def entries(
    workspace: Workspace, model: Model, feeds: Samples, places: dict[str, tuple[int, ...]]
) -> dict[str, tuple[Blob, ...]]:
    """For each block that has any, a set of tensors for each sample. `places` has the nodes of each block."""
    opened = graphs.read(workspace, model.graph)
    editor = Editor(opened)
    editor.infer()
    nodes, moving = list(opened.graph), varying(opened.graph)
    made_at = {node.outputs[0]: place for place, node in enumerate(nodes) if _can_be_given(node, moving)}
    editor.finish()
    entering = defaultdict[str, dict[ir.Value, None]](dict)
    for block, members in places.items():
        first = min(members)  # Nothing that is made before it can depend on the block.
        for value in (v for place in members for v in nodes[place].inputs if v and made_at.get(v, first) < first):
            entering[block][value] = None
    if not (wanted := [*dict.fromkeys(value for members in entering.values() for value in members)]):
        return {}
    tensors = dict.fromkeys(entering, tuple[Blob, ...]())
    with running(workspace, graphs.part(opened, wanted), stored(workspace, feeds.samples), "disable") as (_, results):
        for result in results:
            if isinstance(result, str):
                raise Refused(result)
            for block, values in entering.items():
                tensors[block] += (workspace.blobs.put(encode({str(v.name): result[str(v.name)] for v in values})),)
    return tensors


def from_there_on(model: ir.Model, names: set[str]) -> onnx.ModelProto:
    """The model with these tensors as further inputs, and without the nodes that only they need."""
    given = [value for node in model.graph for value in node.outputs if value.name in names]
    for value in given:
        value.type, value.shape = ir.TensorType(ir.DataType.FLOAT), None  # A declared shape may be stale.
    return graphs.part(model, model.graph.outputs, [*model.graph.inputs, *given])


def _can_be_given(node: ir.Node, moving: set[ir.Value]) -> bool:
    """Any other tensor is computed again."""
    value, *others = node.outputs
    return (
        not others
        and value in moving
        and value.type == ir.TensorType(ir.DataType.FLOAT)
        and not value.is_graph_output()
    )
