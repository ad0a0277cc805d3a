"""Between stored models and the editable `onnx_ir` ones that stages work on. No weight is read on the way."""

import copy
import logging
import math
import re
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..workspace import Workspace
from . import binaries, protos
from .constants import Array
from .mend import name_nodes
from .reading import all_nodes, reads, upstream
from .records import Model, StoredTensor
from .structure import ZEROS, stays_in_graph, structure_of

MAP_DOMAIN = "onnxfit.map"
INTEGER_KERNEL = re.compile("Integer|^QLinear|^Q(Gemm|Attention)|^DynamicQuantize(MatMul|LSTM)")
_making_zeros = threading.Lock()
# onnx_ir warns of unconnected values, which a proposed rewrite has.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())


def read_proto(workspace: Workspace, graph: Blob) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(workspace.blobs.read(graph))


def read(workspace: Workspace, graph: Blob) -> ir.Model:
    """Open a model's graph, or its structure. A weight is mapped into memory when its value is asked for."""
    return to_ir(workspace, read_proto(workspace, graph))


def to_ir(workspace: Workspace, proto: onnx.ModelProto) -> ir.Model:
    model = deserialize(proto)
    external = [tensor for tensor in tensors(model) if isinstance(tensor, ir.ExternalTensor)]
    folder = _folder(workspace, [tensor.nbytes for tensor in external if tensor.location == ZEROS])
    for tensor in external:
        tensor.base_dir = folder
    return model


def deserialize(proto: onnx.ModelProto) -> ir.Model:
    """Convert a proto to onnx_ir. It lacks the map type that scikit-learn classifiers give, so maps become opaque."""
    if any(kind.HasField("map_type") for kind in protos.types(proto)):
        proto = copy.deepcopy(proto)
        for kind in [kind for kind in protos.types(proto) if kind.HasField("map_type")]:
            kind.opaque_type.CopyFrom(onnx.TypeProto.Opaque(domain=MAP_DOMAIN, name=kind.SerializeToString().hex()))
    model = ir.serde.deserialize_model(proto)
    model.meta["training_info"] = list(proto.training_info)  # onnx_ir has no field for these.
    return model


def serialize(model: ir.Model) -> onnx.ModelProto:
    proto = ir.serde.serialize_model(model)
    for kind in protos.types(proto):
        if kind.opaque_type.domain == MAP_DOMAIN:
            kind.ParseFromString(bytes.fromhex(kind.opaque_type.name))
    proto.training_info.extend(model.meta.get("training_info", ()))
    return proto


def part(model: ir.Model, outputs: Sequence[ir.Value], inputs: Sequence[ir.Value] | None = None) -> onnx.ModelProto:
    """What computes `outputs` from `inputs`, or from the model's own. It may have nodes that are in no graph yet."""
    nodes = upstream(outputs, set(inputs or ()))
    inputs = model.graph.inputs if inputs is None else inputs
    read = dict.fromkeys([*inputs, *(value for node in nodes for value in reads(node)), *outputs])
    weights = [value for value in read if value.const_value is not None and value.producer() is None]
    domains = {node.domain: 1 for node in nodes if node.domain} | model.opset_imports
    name = model.graph.name or "part"
    view: Any = ir.GraphView(inputs, outputs, nodes=nodes, initializers=weights, opset_imports=domains, name=name)
    return serialize(ir.Model(view, ir_version=model.ir_version, functions=list(model.functions.values())))


def store(workspace: Workspace, model: ir.Model, imports: Sequence[onnx.OperatorSetIdProto] = ()) -> Model:
    """Store an edited model, writing only its new weights. `imports` has its opsets byte for byte, as locks expect."""
    for value in (value for graph in model.graphs() for value in graph.initializers.values()):
        if value.const_value is not None:
            value.const_value = as_reference(workspace, value.const_value)
    proto = serialize(model)
    name_nodes(proto)
    for entry, as_it_came in zip(proto.opset_import, imports, strict=False):
        entry.CopyFrom(as_it_came)
    return store_proto(workspace, proto)


def as_reference(workspace: Workspace, tensor: ir.TensorProtocol, is_stand_in: bool = False) -> ir.TensorProtocol:
    """Store a large tensor and return a reference to it. Serializing the model would copy it, and stops at 2 GB."""
    if isinstance(tensor, ir.ExternalTensor) or stays_in_graph(tensor.dtype, tensor.nbytes):
        return tensor
    location = ZEROS if is_stand_in else workspace.blobs.put(tensor.tobytes()).digest
    shape = tensor.shape.numpy()
    folder = workspace.blobs.folder
    name = tensor.name or ""
    return ir.ExternalTensor(
        location, 0, tensor.nbytes, tensor.dtype, shape=ir.Shape(shape), name=name, base_dir=folder
    )


def store_tensor(workspace: Workspace, tensor: ir.TensorProtocol) -> StoredTensor:
    """Store a tensor on its own. A weight that is a blob already is not read."""
    data = (
        Blob(str(tensor.location)) if isinstance(tensor, ir.ExternalTensor) else workspace.blobs.put(tensor.tobytes())
    )
    return StoredTensor(data, tensor.dtype.value, tuple(tensor.shape.numpy()))


def read_tensor(workspace: Workspace, stored: StoredTensor) -> ir.TensorProtocol:
    """Open a stored tensor as a graph would hold it: a large one by reference."""
    dtype, shape = ir.DataType(stored.element_type), ir.Shape(stored.shape)
    size = math.ceil(math.prod(stored.shape) * dtype.itemsize)
    tensor = ir.ExternalTensor(
        stored.data.digest, 0, size, dtype, shape=shape, name="", base_dir=workspace.blobs.folder
    )
    return ir.Tensor(tensor.numpy().copy(), dtype) if stays_in_graph(dtype, size) else tensor


def derived(
    source: ir.TensorProtocol, compute: Callable[[], Array], dtype: ir.DataType, shape: Sequence[int]
) -> ir.TensorProtocol:
    """A weight that is made from another when it is stored, and not kept. From a stand-in comes a stand-in."""
    if isinstance(source, ir.ExternalTensor) and source.location == ZEROS:
        size = math.ceil(math.prod(shape) * dtype.itemsize)
        return ir.ExternalTensor(ZEROS, 0, size, dtype, shape=ir.Shape(shape), name="")
    return ir.LazyTensor(
        lambda: ir.Tensor(np.ascontiguousarray(compute()).reshape(shape), dtype), dtype, ir.Shape(shape)
    )


def has_stand_ins(model: ir.Model) -> bool:
    """Whether it is a structure. What is computed from its weights then has to be a stand-in too."""
    return any(isinstance(tensor, ir.ExternalTensor) and tensor.location == ZEROS for tensor in tensors(model))


def store_proto(workspace: Workspace, proto: onnx.ModelProto) -> Model:
    """Store a model whose external tensors, if it has any, are already blobs or stand-ins."""
    locations = set()
    for _, tensor in protos.constants(proto):
        if protos.is_external(tensor):
            location = protos.external_data(tensor)["location"]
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
        binaries=tuple(_binaries(proto).values()),
        has_integer_kernels=any(INTEGER_KERNEL.search(node.op_type) for node in protos.nodes(proto)),
    )


def _binaries(proto: onnx.ModelProto) -> dict[str, Blob]:
    return {name: Blob(Path(name).stem) for name in map(binaries.location, binaries.references(proto))}


@contextmanager
def on_disk(workspace: Workspace, proto: onnx.ModelProto) -> Iterator[dict[str, Path]]:
    """The `model` and `weights` arguments of a call to a child process. The model's folder is free for scratch."""
    with workspace.blobs.temporary_folder() as folder:
        path = folder / "model.onnx"
        path.write_bytes(proto.SerializeToString())
        for name, blob in _binaries(proto).items():
            shutil.copyfile(workspace.blobs.path(blob), folder / name)
        yield {"model": path, "weights": weights_folder(workspace, proto)}


def weights_folder(workspace: Workspace, proto: onnx.ModelProto) -> Path:
    external = [protos.external_data(tensor) for _, tensor in protos.constants(proto) if protos.is_external(tensor)]
    return _folder(workspace, [int(where["length"]) for where in external if where["location"] == ZEROS])


def _folder(workspace: Workspace, stand_ins: list[int]) -> Path:
    if not stand_ins:
        return workspace.blobs.folder
    # Windows lets no one grow a file that ONNX Runtime has open, so each power of two has a file of its own.
    bits = max(stand_ins).bit_length()
    folder = workspace.blobs.lease.scratch() / f"{ZEROS}{bits}"
    path = folder / ZEROS
    with _making_zeros:
        if not path.exists() or not path.stat().st_size:
            folder.mkdir(exist_ok=True)
            with path.open("wb") as zeros:
                zeros.truncate(1 << bits)
    return folder


def tensors(model: ir.Model) -> Iterator[ir.TensorProtocol | None]:
    graphs = [model.graph]
    owners: list[ir.Node | ir.Function] = [*all_nodes(model), *model.functions.values()]
    for attribute in (each for owner in owners for each in owner.attributes.values() if each.value is not None):
        if attribute.type in (ir.AttributeType.TENSOR, ir.AttributeType.TENSORS):
            yield from attribute.value if attribute.type == ir.AttributeType.TENSORS else [attribute.value]
        elif attribute.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
            graphs += attribute.value if attribute.type == ir.AttributeType.GRAPHS else [attribute.value]
    yield from (value.const_value for graph in graphs for value in graph.initializers.values())
