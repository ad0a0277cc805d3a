"""Find shapes that are stored as external data. ONNX Runtime cannot open such a model, until onnxfit has loaded it."""

import re
from contextlib import suppress

import onnx

from ..model import protos
from ..model.records import Outline
from ..model.wire import THIS_FILE
from ..runtime import client
from ..runtime.children import Died, Refused
from ..workspace import Workspace

SMALL = 1024
"""Bytes. No shape, and no list of axes or pads, is larger."""


def external_shapes(workspace: Workspace, outline: Outline) -> tuple[str, ...]:
    """The tensors that shape inference has to read, and cannot."""
    proto = onnx.ModelProto.FromString(workspace.blobs.read(outline.graph))
    small = {
        tensor.name
        for _, tensor in protos.constants(proto)
        if protos.is_external(tensor) and protos.byte_count(tensor) <= SMALL
        if protos.external_data(tensor).get("location") != THIS_FILE
    }
    with suppress(Died, Refused):  # Analysis has more to say of such a model.
        path = workspace.blobs.path(outline.graph)
        objections = client.call(workspace, "inference:objections", model=path) if small else ""
        return tuple(sorted(small.intersection(re.findall("into raw data for tensor: (.*)", objections))))
    return ()
