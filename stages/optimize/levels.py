"""What ONNX Runtime itself makes of a model at each of its optimization levels."""

from collections.abc import Iterable, Mapping

import onnx

from ..errors import BadInput
from ..model import protos
from ..model.graphs import keep_proto, on_disk, read_proto
from ..model.records import Model
from ..providers.probe import plain
from ..runtime.children import Refused
from ..workspace import Workspace
from .prepare import name_nodes


def level(workspace: Workspace, model: Model, level: str) -> Model:
    """Exactly what a CPU session saves, lowering included."""
    proto = read_proto(workspace, model.graph)
    name_nodes(proto)
    try:
        return keep_proto(workspace, saved_by_runtime(workspace, proto, level))
    except Refused as error:
        raise BadInput(f"ONNX Runtime cannot open the model: {plain(str(error))}") from None


def saved_by_runtime(
    workspace: Workspace,
    proto: onnx.ModelProto,
    level: str,
    disabled: Iterable[str] = (),
    config: Mapping[str, str] | None = None,
) -> onnx.ModelProto:
    with on_disk(workspace, proto) as arguments:
        out = arguments["model"].with_name("saved.onnx")
        workspace.runtime("save_optimized", out=out, level=level, disabled=sorted(disabled), config=config, **arguments)
        saved = onnx.ModelProto.FromString(out.read_bytes())
    # These come out of hash tables, in no fixed order.
    saved.opset_import.sort(key=lambda entry: entry.domain)
    for scope in protos.scopes(saved):
        scope.value_info.sort(key=lambda value: value.name)
        for node in scope.node:
            node.attribute.sort(key=lambda attribute: attribute.name)
        if isinstance(scope, onnx.GraphProto):
            scope.initializer.sort(key=lambda tensor: tensor.name)
    return saved
