"""Have ONNX Runtime open the structure, and keep the graph and the shapes that it arrives at."""

import copy

import onnx

from onnxfit.cache.blobs import Blob

from ..model import protos
from ..model.graphs import read_proto
from ..model.records import Repeat
from ..model.structure import leave_out_large_weights, structure_of
from ..runtime import children, client
from ..workspace import Workspace
from . import lowering, misfusions, origins
from .opened import users_graph
from .records import Resolved
from .twins import twins, widened


def resolve(workspace: Workspace, structure: Blob, repeats: tuple[Repeat, ...] = ()) -> Resolved:
    """Resolve the graph without the layers that `repeats` leave out, or whole if the layers come out differently."""
    model = read_proto(workspace, structure)
    duplicate_names = _duplicate_names(model)
    loaded = origins.as_loaded(model, repeats)
    error = None
    try:
        resolved = _as_the_runtime_sees_it(workspace, loaded)
    except children.Refused as refusal:
        resolved = client.with_onnx_shapes(workspace, loaded)
        error = client.readable(refusal)
    traced = origins.trace(loaded, resolved)
    alike = twins(resolved, traced, repeats) if repeats else ()
    if alike is None or (repeats and error):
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
    given = loaded
    has_half = lowering.uses_half(loaded)
    if has_half:
        given = copy.deepcopy(loaded)
        lowering.widen(given)
    resolved = client.optimized(workspace, given, "basic", ["CastElimination"] if has_half else [])
    lowering.restore_expanded(resolved, given)
    leave_out_large_weights(resolved)  # Folding may have made some, and the next steps would copy them.
    client.declare_shapes(workspace, resolved)
    if protos.has_bodies(resolved):  # A value inside a body cannot be made an output.
        resolved = client.with_onnx_shapes(workspace, resolved)
    if has_half:
        lowering.narrow(resolved, client.with_onnx_shapes(workspace, loaded))
    return resolved


def _duplicate_names(model: onnx.ModelProto) -> tuple[int, ...]:
    """The indices of the nodes that repeat the name of an earlier node in their scope. Constants do not count."""
    nodes = ((scope, node) for scope, graph in enumerate(protos.scopes(model)) for node in graph.node)
    named = ((scope, "" if node.op_type == "Constant" else node.name) for scope, node in nodes)
    seen = set()
    duplicates = []
    for place, (scope, name) in enumerate(named):
        if name and (scope, name) in seen:
            duplicates.append(place)
        seen.add((scope, name))
    return tuple(duplicates)
