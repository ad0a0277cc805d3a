"""The two graphs that analysis reads, each opened once for the stages that follow one another. None may edit them."""

import functools
import threading

import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..model import graphs
from ..model.records import Repeat
from ..providers.units import lift_constants
from ..workspace import Workspace
from . import origins

_opening = threading.Lock()


@functools.lru_cache(maxsize=4)
def users_graph(workspace: Workspace, structure: Blob, repeats: tuple[Repeat, ...]) -> ir.Model:
    """The user's graph, with its nodes named after their places."""
    return graphs.to_ir(workspace, origins.numbered(graphs.read_proto(workspace, structure), repeats))


def resolved_graph(workspace: Workspace, graph: Blob) -> ir.Model:
    with _opening:  # `check` and `inform` want it at the same moment.
        return _resolved_graph(workspace, graph)


@functools.lru_cache(maxsize=4)
def _resolved_graph(workspace: Workspace, graph: Blob) -> ir.Model:
    return lift_constants(graphs.read(workspace, graph))
