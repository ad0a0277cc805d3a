"""A few nodes as a model of their own. That is what a probe compiles and what `--save-node` writes."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from ..model import protos
from ..model.constants import constant
from ..model.reading import reads
from ..model.structure import structure_of
from .neighbours import NEIGHBOUR, surround
from .units import kind

IR_VERSION = 10


def excerpt(nodes: Sequence[ir.Node], opsets: Mapping[str, int], in_context: bool) -> bytes:
    """A structure with canonical names, so that equal nodes give equal bytes in whatever model they stand."""
    made = [value for node in nodes for value in node.outputs if value.name]
    read = dict.fromkeys(value for node in nodes for value in reads(node))
    given = [value for value in read if value not in made]
    results = [v for v in made if v not in read or v.is_graph_output() or not set(v.consumers()) <= set(nodes)]

    graph = onnx.GraphProto(
        node=map(ir.serde.serialize_node, nodes),
        input=[_declare(value) for value in given if constant(value) is None],
        output=map(_declare, results),
        value_info=[_declare(value) for value in made if value not in results and value.type],
    )
    for value in given:
        if (tensor := constant(value)) is not None:
            graph.initializer.append(ir.serde.serialize_tensor(tensor))
            graph.initializer[-1].name = value.name or ""
    model = onnx.ModelProto(ir_version=IR_VERSION, graph=graph)
    domains = {"", *(node.domain for node in protos.nodes(model))}
    model.opset_import.extend(onnx.helper.make_opsetid(*item) for item in sorted(opsets.items()) if item[0] in domains)
    if in_context:
        computed = [value.name or "" for value in given if kind(value) == "computed"]
        quantized = [value.name or "" for value in given if kind(value) == "quantized"]
        surround(model, {*computed, *quantized, *(v.name or "" for v in results if not v.is_graph_output())}, computed)
    _rename(model)
    return structure_of(model)


def runnable(structure: bytes) -> onnx.ModelProto:
    """An excerpt with made-up numbers for its large weights, so that it needs no other file."""
    model = onnx.ModelProto.FromString(structure)
    for _, tensor in protos.constants(model):
        if protos.is_external(tensor):
            ones = np.ones(8, onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
            pattern = onnx.numpy_helper.from_array(ones).raw_data
            size = protos.byte_count(tensor)
            protos.set_data(tensor, (pattern * (size // len(pattern) + 1))[:size])
    return model


def _declare(value: ir.Value) -> onnx.ValueInfoProto:
    declared = ir.serde.serialize_value(value)
    declared.ClearField("metadata_props")
    declared.ClearField("doc_string")
    return declared


def _rename(model: onnx.ModelProto) -> None:
    names = {"": ""}
    dimensions: dict[str, str] = {}

    def short(name: str) -> str:
        return names.setdefault(name, f"t{len(names)}")

    for place, node in enumerate(protos.nodes(model)):
        node.name = f"{NEIGHBOUR if node.name.startswith(NEIGHBOUR) else 'n'}{place}"
        node.input[:] = [short(name) for name in node.input]
        node.output[:] = [short(name) for name in node.output]
        node.ClearField("metadata_props")
    for graph in protos.scopes(model):
        assert isinstance(graph, onnx.GraphProto)
        for tensor in graph.initializer:
            tensor.name = short(tensor.name)
            tensor.ClearField("metadata_props")
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.name = short(value.name)
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_param:
                    dim.dim_param = dimensions.setdefault(dim.dim_param, f"d{len(dimensions)}")
