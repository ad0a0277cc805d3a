"""What every pipe may assume of a model: each node has a name of its own."""

from ..model.graphs import read_proto, store_proto
from ..model.mend import name_nodes
from ..model.records import Model
from ..workspace import Workspace


def prepare(workspace: Workspace, model: Model) -> Model:
    proto = read_proto(workspace, model.graph)
    return store_proto(workspace, proto) if name_nodes(proto) else model
