"""Giving a model's inputs another form. They keep their names."""

from ..errors import BadInput
from ..model import graphs
from ..model.editor import Editor
from ..model.records import Model
from ..workspace import Workspace
from . import ids, images
from .records import InputForm


def adapt(workspace: Workspace, model: Model, form: InputForm, strict: bool) -> Model:
    """Unless `strict`, a model that has no such input stays as it is."""
    opened = graphs.read(workspace, model.graph)
    its_images = images.image_inputs(opened.graph) if form.is_for_images else []
    its_ids = ids.id_inputs(opened.graph) if form.has_int32_ids else []
    if strict and form.is_for_images and not its_images:
        raise BadInput("io.layout and io.dtype are for an input of rank 4 with 1 or 3 channels, and it has none")
    if strict and form.has_int32_ids and not its_ids:
        raise BadInput("io.ids is for an input of integers that picks rows of a table, and it has none")
    editor = Editor(opened)
    changes = [
        *(images.adapt(editor, each, form) for each in its_images),
        *(ids.narrow(editor, each) for each in its_ids),
    ]
    return graphs.store(workspace, opened) if any(changes) else model
