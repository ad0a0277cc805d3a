from ..model.records import Model
from ..workspace import Workspace
from .records import Step


def ort_graph(workspace: Workspace, model: Model, capabilities: tuple[str, ...]) -> Step:
    return Step(model)
