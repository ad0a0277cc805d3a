"""A model's structure: its graph, types, shapes and the constants that can decide a verdict.

Everything else is replaced by a stand-in that depends on nothing but its place, type and shape, so a
fine-tune has the structure of its base model. The structure is still a model that ONNX Runtime opens.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto

from . import binaries, protos
from .wire import LARGE

ZEROS = "zeros"
"""The location of every large stand-in: a sparse file, made when someone needs to open it."""

TABLE_TYPES = {TensorProto.BOOL, TensorProto.INT32, TensorProto.INT64, TensorProto.UINT32, TensorProto.UINT64}
MAX_TABLE_BYTES = 16 << 20
MODULE_TAGS = ("winml.hierarchy.tag", "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy")

# Where a float tensor can decide a shape or a branch, and where an 8-bit one is not a weight.
DECISIVE_INPUTS = {
    "If": slice(1),
    "Resize": slice(1, None),
    "Upsample": slice(1, None),
    "OneHot": slice(1, None),
    "QuantizeLinear": slice(2, None),
    "DequantizeLinear": slice(2, None),
}


def stays_in_graph(data_type: int, size: int) -> bool:
    """Whether a tensor of `size` bytes is kept inline. ONNX Runtime cannot infer shapes from external data."""
    return size < LARGE or data_type == TensorProto.STRING or (data_type in TABLE_TYPES and size <= MAX_TABLE_BYTES)


def structure_of(model: onnx.ModelProto) -> bytes:
    structure = onnx.ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, graph=model.graph, functions=model.functions
    )
    structure.graph.name = "structure"
    structure.graph.ClearField("doc_string")
    structure.graph.ClearField("metadata_props")
    structure.metadata_props.extend(e for e in model.metadata_props if e.key.startswith(binaries.COMPATIBILITY))
    for reference in binaries.references(structure):
        reference.s = b""
    for node in protos.nodes(structure):
        node.ClearField("doc_string")
        if node.metadata_props:
            tags = [(entry.key, entry.value) for entry in node.metadata_props if entry.key in MODULE_TAGS]
            node.ClearField("metadata_props")
            node.metadata_props.extend(onnx.StringStringEntryProto(key=key, value=value) for key, value in tags)
    for place, _, tensor in weights_in(structure):
        _replace_with_stand_in(tensor, place)
    return structure.SerializeToString()


def leave_out_large_weights(model: onnx.ModelProto) -> None:
    """Put in their stand-ins now. The structure stays the same."""
    for _, _, tensor in weights_in(model):
        if protos.byte_count(tensor) >= LARGE:
            protos.set_reference(tensor, ZEROS)


def weights_in(model: onnx.ModelProto) -> Iterator[tuple[int, str, TensorProto]]:
    """The constants whose numbers decide nothing, each with its place among all and its name."""
    nodes = list(protos.nodes(model))
    constants = list(protos.constants(model))
    decisive = _decisive_values(nodes, {name for name, tensor in constants if not protos.is_external(tensor)})
    quantized = {node.input[0] for node in nodes if node.op_type == "DequantizeLinear" and node.input}
    for place, (name, tensor) in enumerate(constants):
        is_table = tensor.data_type in TABLE_TYPES and name not in quantized
        is_kept = is_table or name in decisive or math.prod(tensor.dims) <= 1 or tensor.data_type == TensorProto.STRING
        if protos.is_external(tensor) or not is_kept:
            yield place, name, tensor


def _decisive_values(nodes: list[onnx.NodeProto], constants: set[str]) -> set[str]:
    """The values known at load time that flow into a shape, whatever their type."""
    known = {"", *constants}
    for node in nodes:
        if node.op_type in ("Shape", "Size") or known.issuperset(node.input):
            known.update(node.output)
    decisive: set[str] = set()
    for node in reversed(nodes):
        if node.op_type in DECISIVE_INPUTS:
            decisive.update(node.input[DECISIVE_INPUTS[node.op_type]])
        elif node.op_type not in ("Shape", "Size") and known.issuperset(node.input):
            makes_table = node.op_type == "Cast" and any(a.name == "to" and a.i in TABLE_TYPES for a in node.attribute)
            if makes_table or not decisive.isdisjoint(node.output):
                decisive.update(node.input)
    return decisive


def _replace_with_stand_in(tensor: TensorProto, place: int) -> None:
    if protos.byte_count(tensor) >= LARGE:
        protos.set_reference(tensor, ZEROS)
    elif tensor.data_type == TensorProto.INT32:  # A quantized bias. It has no fractions to tell it from others by.
        protos.set_data(tensor, (1 + place + np.arange(math.prod(tensor.dims))).astype("<i4").tobytes())
    else:
        protos.set_data(tensor, _filler(tensor.data_type, math.prod(tensor.dims), place % (5 * 61)))


@functools.lru_cache(maxsize=4096)
def _filler(data_type: int, count: int, place: int) -> bytes:
    """The data of a small stand-in. They differ, or ONNX Runtime would merge them and then the nodes that use them."""
    values = 1 + (place + np.arange(count)) % 5 + place % 61 / 64
    with np.errstate(invalid="ignore"):  # The narrowest types wrap around.
        return onnx.numpy_helper.from_array(values.astype(onnx.helper.tensor_dtype_to_np_dtype(data_type))).raw_data
