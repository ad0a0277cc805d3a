"""Have ONNX Runtime open the structure, and keep the graph and the shapes that it arrives at."""

import copy

import onnx

from onnxfit.cache.blobs import Blob

from ..model import protos
from ..model.graphs import read_proto
from ..model.records import Repeat
from ..model.structure import structure_of
from ..runtime import children, client
from ..workspace import Workspace
from . import lowering, misfusions, origins
from .opened import users_graph
from .records import Resolved
from .twins import twins, widened


def resolve(workspace: Workspace, structure: Blob, repeats: tuple[Repeat, ...] = ()) -> Resolved:
    """Without the layers that `repeats` leave out, unless the others do not all come out alike."""
    model = read_proto(workspace, structure)
    duplicate_names = _duplicate_names(model)
    loaded, error = origins.as_loaded(model, repeats), None
    try:
        resolved = _as_the_runtime_sees_it(workspace, loaded)
    except children.Refused as refusal:
        resolved, error = client.with_onnx_shapes(workspace, loaded), client.readable(refusal)
    traced = origins.trace(loaded, resolved)
    if (alike := twins(resolved, traced, repeats) if repeats else ()) is None or (repeats and error):
        return resolve(workspace, structure)
    fused = misfusions.suspects(resolved, traced)
    wrong = dict(misfusions.misfused(fused, traced, users_graph(workspace, structure, repeats))) if fused else {}
    is_broken = bool(error) and _opens_unoptimized(workspace, loaded)
    graph = workspace.blobs.put(structure_of(resolved))
    return Resolved(graph, widened(traced, repeats), error, duplicate_names, wrong, is_broken, alike)


def _opens_unoptimized(workspace: Workspace, loaded: onnx.ModelProto) -> bool:
    try:
        return bool(client.optimized(workspace, loaded, "disable"))
    except children.Refused:
        return False


def _as_the_runtime_sees_it(workspace: Workspace, loaded: onnx.ModelProto) -> onnx.ModelProto:
    given, has_half = loaded, lowering.uses_half(loaded)
    if has_half:
        lowering.widen(given := copy.deepcopy(loaded))
    resolved = client.optimized(workspace, given, "basic", ["CastElimination"] if has_half else [])
    lowering.restore_expanded(resolved, given)
    client.declare_shapes(workspace, resolved)
    if protos.has_bodies(resolved):  # A value inside a body cannot be made an output.
        resolved = client.with_onnx_shapes(workspace, resolved)
    if has_half:
        lowering.narrow(resolved, client.with_onnx_shapes(workspace, loaded))
    return resolved


def _duplicate_names(model: onnx.ModelProto) -> tuple[int, ...]:
    first: dict[tuple[int, str], int] = {}
    named = ((scope, node.name) for scope, graph in enumerate(protos.scopes(model)) for node in graph.node)
    return tuple(place for place, key in enumerate(named) if key[1] and first.setdefault(key, place) != place)
