"""Have ONNX Runtime open the structure, and keep the graph and the shapes that it arrives at."""

import copy
import re
import sys

import onnx

from onnxfit.cache.blobs import Blob

from ..model import protos
from ..model.graphs import on_disk, read_proto
from ..model.structure import structure_of
from ..providers.probe import plain
from ..runtime import children
from ..workspace import Workspace
from . import lowering, origins
from .records import Resolved


def resolve(workspace: Workspace, structure: Blob) -> Resolved:
    model = read_proto(workspace, structure)
    namesakes = _namesakes(model)
    loaded, obstacle = origins.as_loaded(model), None
    try:
        resolved = _as_the_runtime_sees_it(workspace, loaded)
    except children.Refused as error:
        resolved, obstacle = _infer(workspace, loaded), plain(str(error))
    traced = origins.trace(loaded, resolved)
    return Resolved(workspace.blobs.put(structure_of(resolved)), traced, obstacle, namesakes)


def _as_the_runtime_sees_it(workspace: Workspace, loaded: onnx.ModelProto) -> onnx.ModelProto:
    given, has_half = loaded, lowering.uses_half(loaded)
    if has_half:
        lowering.widen(given := copy.deepcopy(loaded))
    with on_disk(workspace, given) as files:
        out = files["model"].with_name("resolved.onnx")
        disabled = ["CastElimination"] if has_half else []
        workspace.runtime("save_optimized", **files, out=out, level="basic", disabled=disabled)
        resolved = onnx.ModelProto.FromString(out.read_bytes())
    lowering.restore_expanded(resolved, given)
    _declare_shapes(workspace, resolved)
    if sum(1 for _ in protos.scopes(resolved)) > 1:  # A value inside a body cannot be made an output.
        resolved = _infer(workspace, resolved)
    if has_half:
        lowering.narrow(resolved, _infer(workspace, loaded))
    return resolved


def _declare_shapes(workspace: Workspace, model: onnx.ModelProto) -> None:
    """A saved model lacks the shapes that were inferred, so open it again with every tensor as an output."""
    graph, exposed = model.graph, copy.deepcopy(model)
    outputs = {value.name: value for value in graph.output}
    names = [name for node in graph.node for name in node.output if name]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    with on_disk(workspace, exposed) as files:
        types = workspace.runtime("output_types", **files)
    # A scalar and a tensor of unknown rank look alike there, but their Shapes do not.
    if doubtful := [name for name in names if types[name][0].startswith("tensor") and not types[name][1]]:
        exposed.graph.node.extend(onnx.helper.make_node("Shape", [name], [f"@shape {name}"]) for name in doubtful)
        exposed.graph.output.extend(onnx.ValueInfoProto(name=f"@shape {name}") for name in doubtful)
        with on_disk(workspace, exposed) as files:
            types = workspace.runtime("output_types", **files)
    graph.ClearField("value_info")
    for name in names:
        kind, shape = types[name]
        is_ranked = bool(shape) or types.get(f"@shape {name}", (None, None))[1] == [0]
        value = outputs[name] if name in outputs else graph.value_info.add(name=name)
        value.type.CopyFrom(_type(kind, shape if is_ranked else None))


def _type(kind: str, shape: list[int | str | None] | None) -> onnx.TypeProto:
    """From ONNX Runtime's spelling, such as `seq(tensor(float))`."""
    if "map(" in kind:
        return onnx.TypeProto(opaque_type={"name": kind})
    *wrappers, element = re.findall(r"\w+", kind)
    made = onnx.helper.make_tensor_type_proto(onnx.TensorProto.DataType.Value(element.upper()), shape)
    for wrapper in reversed(wrappers[:-1]):
        made = (
            onnx.helper.make_optional_type_proto if wrapper == "optional" else onnx.helper.make_sequence_type_proto
        )(made)
    return made


def _infer(workspace: Workspace, model: onnx.ModelProto) -> onnx.ModelProto:
    with on_disk(workspace, model) as files:
        path = files["model"]
        try:
            children.call(sys.executable, "inference:infer_shapes", {"model": path, "out": path}, workspace.timeout)
        except children.Refused:
            return copy.deepcopy(model)
        return onnx.ModelProto.FromString(path.read_bytes())


def _namesakes(model: onnx.ModelProto) -> tuple[int, ...]:
    first: dict[tuple[int, str], int] = {}
    named = ((scope, node.name) for scope, graph in enumerate(protos.scopes(model)) for node in graph.node)
    return tuple(place for place, key in enumerate(named) if key[1] and first.setdefault(key, place) != place)
