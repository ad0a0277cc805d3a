"""Repairs of what a file may hold, but ONNX Runtime or the libraries that edit graphs do not accept."""

import functools
import math

import numpy as np
import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from ..errors import BadInput
from . import protos
from .names import Names
from .validate import check_tensor

MAX_DENSE_BYTES = 256 << 20
"""The limit on the total size of a model's sparse tensors once they are dense."""
PROSE = {"doc_string", "producer_name", "producer_version", "metadata_props"}


def mend_text(model: onnx.ModelProto) -> None:
    """Escape descriptive text that is not UTF-8, such as a path in a stack trace. Protobuf gives bytes for it."""
    data = model.SerializeToString()
    try:
        _strict_model().FromString(data)
    except message.DecodeError:
        onnx.ModelProto.FromString(data)  # It may be nested too deeply instead.
        _mend_text(model, is_prose=False)


def _mend_text(parent: message.Message, is_prose: bool) -> None:
    for field, value in parent.ListFields():
        for item in value if field.is_repeated else [value]:
            if field.type == field.TYPE_MESSAGE:
                _mend_text(item, field.name in PROSE)
            elif field.type == field.TYPE_STRING and isinstance(item, bytes):
                if not (is_prose or field.name in PROSE):
                    raise BadInput(f"it is damaged: the {field.name} {item[:40]!r} is not UTF-8")
                setattr(parent, field.name, item.decode(errors="backslashreplace"))


@functools.cache
def _strict_model() -> type[message.Message]:
    """ONNX's schema as proto3, whose parser checks every string at native speed."""
    schema = descriptor_pb2.FileDescriptorProto.FromString(onnx.ModelProto.DESCRIPTOR.file.serialized_pb)
    schema.syntax = "proto3"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


def raise_to_ir4(model: onnx.ModelProto) -> None:
    """Upgrade to IR version 4. Before it, a weight had to be listed as an input, yet could not be overridden."""
    for graph in protos.scopes(model) if model.ir_version < 4 else ():
        if isinstance(graph, onnx.GraphProto):
            weights = {tensor.name for tensor in graph.initializer}
            inputs = [value for value in graph.input if value.name not in weights]
            del graph.input[:]
            graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)


def name_nodes(model: onnx.ModelProto) -> bool:
    """Name the nodes that have no name, or an earlier node's. Returns whether there were any."""
    nodes = list(protos.nodes(model))
    names = Names(node.name for node in nodes)
    seen = {""}
    is_renamed = False
    for node in nodes:
        if node.name in seen:
            node.name = names.numbered(node.name or node.op_type)
            is_renamed = True
        seen.add(node.name)
    return is_renamed


def densify(model: onnx.ModelProto) -> None:
    """Make sparse initializers and constants dense, as ONNX Runtime does when it loads them."""
    room = MAX_DENSE_BYTES

    def dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
        nonlocal room
        name = sparse.values.name
        whole = onnx.TensorProto(data_type=sparse.values.data_type, dims=sparse.dims, data_location="EXTERNAL")
        for tensor in (sparse.values, whole):
            check_tensor(name, tensor)
        room -= protos.byte_count(whole)
        if room < 0:
            raise BadInput(f"its sparse tensors stand for more than {MAX_DENSE_BYTES >> 20} MiB, which is the limit")
        return _dense(sparse)

    for scope in protos.scopes(model):
        if isinstance(scope, onnx.GraphProto) and scope.sparse_initializer:
            scope.initializer.extend(map(dense, scope.sparse_initializer))
            names = {sparse.values.name for sparse in scope.sparse_initializer}
            for value in [value for value in scope.value_info if value.name in names]:
                scope.value_info.remove(value)
            scope.ClearField("sparse_initializer")
        for name, attribute in protos.attributes(scope):
            if attribute.HasField("sparse_tensor") and name:
                attribute.CopyFrom(onnx.helper.make_attribute("value", dense(attribute.sparse_tensor)))
            elif attribute.HasField("sparse_tensor") or attribute.sparse_tensors:
                raise BadInput(f"the attribute {attribute.name!r} is a sparse tensor, which only a Constant may have")


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    name, shape = sparse.values.name, tuple(sparse.dims)
    if protos.is_external(sparse.values) or protos.is_external(sparse.indices):
        raise BadInput(f"the sparse tensor {name!r} has external data, which onnxfit does not read")
    values = onnx.numpy_helper.to_array(sparse.values)
    dense = np.zeros(math.prod(shape), values.dtype)
    try:
        if values.size:
            check_tensor(name, sparse.indices)
            places = onnx.numpy_helper.to_array(sparse.indices)
            dense[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), shape)] = values
    except (IndexError, TypeError, ValueError):
        raise BadInput(f"the indices of the sparse tensor {name!r} do not fit its shape {list(shape)}") from None
    return onnx.numpy_helper.from_array(dense.reshape(shape), name)
