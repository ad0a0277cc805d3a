from ..model.records import Model
from ..workspace import Workspace


def prepare(workspace: Workspace, model: Model) -> Model:
    return model
