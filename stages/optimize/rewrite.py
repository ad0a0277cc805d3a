from ..model.records import File, Model
from ..workspace import Workspace
from .records import Step


def rewrite(workspace: Workspace, model: Model, capabilities: tuple[str, ...], rules: File | None = None) -> Step:
    return Step(model)
