"""Between stored models and the editable `onnx_ir` ones that stages work on. No weight is read on the way."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..workspace import Workspace
from . import protos
from .records import Model, Summary
from .structure import ZEROS, stays_in_graph, structure_of

MAP_DOMAIN = "onnxfit.map"
_growing_zeros = threading.Lock()


def read_proto(workspace: Workspace, graph: Blob) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(workspace.blobs.read(graph))


def read(workspace: Workspace, graph: Blob) -> ir.Model:
    """Open a model's graph, or its structure. A weight is mapped into memory when its value is asked for."""
    return to_ir(workspace, read_proto(workspace, graph))


def to_ir(workspace: Workspace, proto: onnx.ModelProto) -> ir.Model:
    model = deserialize(proto)
    folder = weights_folder(workspace, proto)
    for tensor in _tensors(model):
        if isinstance(tensor, ir.ExternalTensor):
            tensor.base_dir = folder
    return model


def deserialize(proto: onnx.ModelProto) -> ir.Model:
    """onnx_ir has no map type, which most scikit-learn classifiers give, so there it is an opaque one."""
    maps = [kind for kind in protos.types(proto) if kind.HasField("map_type")]
    for kind in maps:
        kind.opaque_type.CopyFrom(onnx.TypeProto.Opaque(domain=MAP_DOMAIN, name=kind.SerializeToString().hex()))
    try:
        return ir.serde.deserialize_model(proto)
    finally:
        _restore_maps(maps)


def serialize(model: ir.Model) -> onnx.ModelProto:
    proto = ir.serde.serialize_model(model)
    _restore_maps(protos.types(proto))
    return proto


def _restore_maps(kinds: Iterable[onnx.TypeProto]) -> None:
    for kind in kinds:
        if kind.opaque_type.domain == MAP_DOMAIN:
            kind.ParseFromString(bytes.fromhex(kind.opaque_type.name))


def keep(workspace: Workspace, model: ir.Model) -> Model:
    """Store an edited model. Only the weights that are new in it are written."""
    for graph in model.graphs():
        for value in graph.initializers.values():
            tensor = value.const_value
            # Set aside before serializing, which would copy them and stops at 2 GB.
            if tensor and not isinstance(tensor, ir.ExternalTensor) and not stays_in_graph(tensor.dtype, tensor.nbytes):
                blob = workspace.blobs.put(tensor.tobytes())
                value.const_value = ir.ExternalTensor(
                    blob.digest, 0, tensor.nbytes, tensor.dtype,
                    shape=ir.Shape(tensor.shape.numpy()), name=value.name or "", base_dir=workspace.blobs.folder,
                )  # fmt: skip
    return keep_proto(workspace, serialize(model))


def keep_proto(workspace: Workspace, proto: onnx.ModelProto) -> Model:
    """Store a model whose external tensors, if it has any, are already blobs or stand-ins."""
    locations = set()
    for _, tensor in protos.constants(proto):
        if protos.is_external(tensor):
            location = protos.whereabouts(tensor)["location"]
        elif stays_in_graph(tensor.data_type, protos.byte_count(tensor)):
            continue
        else:
            location = workspace.blobs.put(ir.serde.TensorProtoTensor(tensor).tobytes()).digest
        protos.set_reference(tensor, location)
        locations.add(location)
    return Model(
        graph=workspace.blobs.put(proto.SerializeToString()),
        weights=tuple(map(Blob, sorted(locations - {ZEROS}))),
        structure=workspace.blobs.put(structure_of(proto)),
    )


@contextmanager
def on_disk(workspace: Workspace, proto: onnx.ModelProto) -> Iterator[dict[str, Path]]:
    """The `model` and `weights` arguments of a `Workspace.runtime` call. The model's folder is free for scratch."""
    with workspace.blobs.temporary_folder() as folder:
        (path := folder / "model.onnx").write_bytes(proto.SerializeToString())
        yield {"model": path, "weights": weights_folder(workspace, proto)}


def weights_folder(workspace: Workspace, proto: onnx.ModelProto) -> Path:
    external = [protos.whereabouts(tensor) for _, tensor in protos.constants(proto) if protos.is_external(tensor)]
    if not (stand_ins := [int(where["length"]) for where in external if where["location"] == ZEROS]):
        return workspace.blobs.folder
    with _growing_zeros, (workspace.blobs.lease.scratch() / ZEROS).open("ab") as zeros:
        zeros.truncate(max(zeros.tell(), *stand_ins))
        return Path(zeros.name).parent


def summarize(workspace: Workspace, model: Model) -> Summary:
    proto = read_proto(workspace, model.graph)
    nodes = list(protos.nodes(proto))
    local = {(function.domain, function.name) for function in proto.functions}
    domains = {_domain(n.domain, n.op_type) for n in nodes if (n.domain, n.op_type) not in local}
    weights = sum(protos.byte_count(tensor) for _, tensor in protos.constants(proto) if protos.is_external(tensor))
    operators = dict(sorted(Counter(node.op_type for node in nodes).items()))
    return Summary(len(nodes), operators, tuple(sorted(domains)), proto.ByteSize() + weights)


def _domain(domain: str, op_type: str) -> str:
    """ONNX Runtime files a few operators of its own, such as SimplifiedLayerNormalization, under ONNX's domain."""
    return domain if domain not in ("", "ai.onnx") else "" if onnx.defs.has(op_type) else "com.microsoft"


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """The nodes of the main graph, of local functions, and of every body inside them."""
    yield from model.graph.all_nodes()
    for function in model.functions.values():
        yield from function.all_nodes()


def _tensors(model: ir.Model) -> Iterator[ir.TensorProtocol | None]:
    graphs = [model.graph]
    owners: list[ir.Node | ir.Function] = [*all_nodes(model), *model.functions.values()]
    for attribute in (each for owner in owners for each in owner.attributes.values() if each.value is not None):
        if attribute.type in (ir.AttributeType.TENSOR, ir.AttributeType.TENSORS):
            yield from attribute.value if attribute.type == ir.AttributeType.TENSORS else [attribute.value]
        elif attribute.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
            graphs += attribute.value if attribute.type == ir.AttributeType.GRAPHS else [attribute.value]
    yield from (value.const_value for graph in graphs for value in graph.initializers.values())
