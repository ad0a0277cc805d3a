"""What ONNX Runtime itself makes of a model at each of its optimization levels."""

from ..errors import BadInput
from ..model.graphs import read_proto, store_proto
from ..model.records import Model
from ..runtime import client
from ..runtime.children import Refused
from ..workspace import Workspace


def level(workspace: Workspace, model: Model, level: str) -> Model:
    try:
        return store_proto(workspace, client.optimized(workspace, read_proto(workspace, model.graph), level))
    except Refused as error:
        raise BadInput(f"ONNX Runtime cannot open the model: {client.readable(error)}") from None
