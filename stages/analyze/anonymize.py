"""Anonymize an excerpt of a model by replacing its weights and lookup tables, so that it can be shared.

Settings stay. Every other tensor, list and text is made up, in such a way that the node still runs and that the rules
see the same features in it: types and shapes, whether an index is negative, and the magnitude of a lone number.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import Message
from onnx import AttributeProto, TensorProto
from onnx.numpy_helper import from_array, to_array

from ..model import protos
from ..model.constants import Array
from ..providers.units import Unit
from . import settings

MAX_SHAPE_PART = 16
"""A longer constant that a shape is computed from is a table."""
ANNOTATIONS = ("doc_string", "metadata_props", "denotation", "quantization_annotation", "device_configurations")
LISTS: dict[int, str] = {
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
}

STUMP: dict[str, Sequence[Any]] = {
    **{f"nodes_{name}": [0, 0, 0] for name in ("treeids", "featureids", "missing_value_tracks_true")},
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": [b"BRANCH_LEQ", b"LEAF", b"LEAF"],
    "nodes_values": [1.0, 0.0, 0.0],
    "nodes_hitrates": [1.0, 1.0, 1.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    **{f"{leaves}_{name}": [0, 0] for leaves in ("class", "target") for name in ("treeids", "ids")},
    **{f"{leaves}_nodeids": [1, 2] for leaves in ("class", "target")},
    **{f"{leaves}_weights": [0.25, 0.75] for leaves in ("class", "target")},
}
STUMP_WITH_LEAVES_APART: dict[str, Sequence[Any]] = {
    **{f"nodes_{name}": [0] for name in ("featureids", "modes", "truenodeids", "missing_value_tracks_true")},
    **{f"nodes_{name}": [1] for name in ("splits", "hitrates", "falsenodeids", "trueleafs", "falseleafs")},
    "tree_roots": [0],
    "leaf_targetids": [0, 0],
    "leaf_weights": [0.25, 0.75],
    "membership_values": [],
}
STUMPS = {"TreeEnsembleClassifier": STUMP, "TreeEnsembleRegressor": STUMP, "TreeEnsemble": STUMP_WITH_LEAVES_APART}
"""The shape of a tree is learned too, so an ensemble becomes one tree with one split. These are its attributes."""


def anonymize(model: onnx.ModelProto, unit: Unit) -> None:
    """Anonymize the structure of the unit's excerpt in place. Large weights have no values; `runnable` fills them."""
    for graph in protos.scopes(model):
        assert isinstance(graph, onnx.GraphProto)
        graph.name = "graph"
        _replace_constants(graph, unit)
        for node in graph.node:
            if node.op_type != "Constant":
                _replace_attributes(node)
    _remove_annotations(model, {})


def _replace_constants(graph: onnx.GraphProto, unit: Unit) -> None:
    readers: dict[str, list[onnx.NodeProto]] = {}
    for node in protos.nodes(onnx.ModelProto(graph=graph)):
        for name in node.input:
            readers.setdefault(name, []).append(node)
    parts_of_shapes = settings.parts_of_shapes(graph)

    for name, tensor in _constants(graph):
        if protos.is_external(tensor):
            continue
        values = to_array(tensor)
        nodes = readers.get(name, [])
        is_kept = tensor.data_type != TensorProto.STRING and (
            any(_is_setting_of(node, name, values) for node in nodes)
            or (name in parts_of_shapes and values.size <= MAX_SHAPE_PART)
            or _defines_pattern(unit, values)
        )
        if not is_kept:
            is_divisor = any(node.op_type in ("Div", "Mod") and name in node.input[1:] for node in nodes)
            _set_values(tensor, _made_up_constant(tensor, values, is_divisor))


def _constants(graph: onnx.GraphProto) -> Iterator[tuple[str, TensorProto]]:
    """The graph's constants, by name. A Constant node that holds its value in any other form is given a tensor."""
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        if node.op_type == "Constant":
            for attribute in node.attribute:
                if attribute.type != AttributeProto.TENSOR:
                    values = _as_array(onnx.helper.get_attribute_value(attribute), attribute.name)
                    attribute.CopyFrom(onnx.helper.make_attribute("value", from_array(values)))
                yield node.output[0], attribute.t


def _as_array(value: Any, attribute_name: str) -> Array:
    if "float" in attribute_name:
        return np.array(value, np.float32)
    if "int" in attribute_name:
        return np.array(value, np.int64)
    return np.array(value, object)


def _is_setting_of(node: onnx.NodeProto, name: str, values: Array) -> bool:
    if name in settings.shaping_inputs(node):
        return True
    is_parameter = node.op_type in settings.WITH_PARAMETERS and name in node.input[1:]
    return is_parameter and np.unique(values.astype(np.float64)).size == 1


def _defines_pattern(unit: Unit, values: Array) -> bool:
    """Whether a pattern is recognised by this constant, as GELU is by √2 and `unfold` by its regular indices."""
    if unit.subject == "pattern:unfold" and values.ndim == 2 and values.dtype.kind == "i":
        return all(np.unique(np.diff(values, axis=axis)).size <= 1 for axis in (0, 1))
    return unit.is_pattern and values.size == 1


def _made_up_constant(tensor: TensorProto, values: Array, is_divisor: bool = False) -> Array:
    dtype = ir.DataType(tensor.data_type)
    if dtype == ir.DataType.STRING:
        return np.array(_words(values.size), object).reshape(values.shape)
    if dtype == ir.DataType.BOOL:  # How many are true may decide a shape, as it does for Compress.
        return np.sort(values, axis=None).reshape(values.shape)
    if dtype.is_integer():
        if values.size <= 1:  # An index, a count or a divisor.
            return values
        made_up = np.full(values.shape, 1 if is_divisor or dtype.bitwidth <= 16 else 0)  # 0 is an index into anything.
        if (values.astype(np.float64) < 0).any():
            made_up.flat[0] = -1
        return made_up
    if values.size == 1 and dtype.is_floating_point():
        return np.full(values.shape, _magnitude(float(values.item())))
    return 1 + np.arange(values.size).reshape(values.shape) % 4 / 4


def _magnitude(number: float) -> float:
    """The middle of the number's binade, with its sign. 0, 1 and infinity stay, since optimizers look for them."""
    if abs(number) in (0, 1) or not math.isfinite(number):
        return number
    return math.copysign(math.ldexp(0.75, math.frexp(number)[1]), number)


def _replace_attributes(node: onnx.NodeProto) -> None:
    stump = STUMPS.get(node.op_type, {})
    for attribute in list(node.attribute):
        if attribute.type in protos.BODIES or settings.is_setting(node, attribute):
            continue
        given = stump.get(attribute.name.removesuffix("_as_tensor"))
        if attribute.type in LISTS:
            items = getattr(attribute, LISTS[attribute.type])
            items[:] = _made_up_list(attribute.type, len(items)) if given is None else given
        elif attribute.type == AttributeProto.STRING:
            attribute.s = b"text" if attribute.s else b""
        elif attribute.type == AttributeProto.TENSOR and given:
            _set_values(attribute.t, np.array(given))
        elif attribute.type in (AttributeProto.TENSOR, AttributeProto.TENSORS) and given is None:
            for tensor in attribute.tensors or [attribute.t]:
                _replace_attribute_tensor(tensor)
        else:  # A sparse tensor, or one that a stump has no use for.
            node.attribute.remove(attribute)


def _made_up_list(attribute_type: int, length: int) -> Sequence[Any]:
    """A list of distinct items, since they may be the keys of a mapping."""
    return _words(length) if attribute_type == AttributeProto.STRINGS else range(2, length + 2)


def _replace_attribute_tensor(tensor: TensorProto) -> None:
    tensor.ClearField("name")
    if protos.is_external(tensor):
        return
    values = to_array(tensor)
    if values.size > 1 and values.dtype.kind in "iuf":
        _set_values(tensor, np.arange(values.size).reshape(values.shape) % 60_000)  # Half precision holds no more.
    else:
        _set_values(tensor, _made_up_constant(tensor, values))


def _words(count: int) -> list[bytes]:
    return [f"word{number}".encode() for number in range(count)]


def _set_values(tensor: TensorProto, values: Array) -> None:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    tensor.CopyFrom(from_array(np.asarray(values).astype(dtype), tensor.name))


def _remove_annotations(message: Message, dimensions: dict[str, str]) -> None:
    """Clear the free text at any depth, and rename the dimensions, also those within sequences."""
    for field, value in message.ListFields():
        if field.name in ANNOTATIONS:
            message.ClearField(field.name)
        elif field.name == "dim_param":
            setattr(message, field.name, dimensions.setdefault(value, f"d{len(dimensions)}"))
        elif field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                _remove_annotations(child, dimensions)
