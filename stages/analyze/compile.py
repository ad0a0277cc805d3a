from ..model.graphs import read_proto
from ..model.records import Model
from ..providers.probe import place
from ..providers.records import Placement, Target
from ..workspace import Workspace
from .origins import as_loaded


def compile_whole(workspace: Workspace, model: Model, target: Target) -> Placement:
    """Open the model, real weights and all, as an application would. Its nodes are named as `resolve` names them."""
    return place(workspace, as_loaded(read_proto(workspace, model.graph)), target, optimize=True)
