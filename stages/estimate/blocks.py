"""Each block as a model of its own, so that the compiler can say what it takes of the whole.

A block's edges are made as cheap as they are inside the model: its tensors stay in integers or in half precision, and
an image keeps its channels last.
"""

from collections.abc import Hashable, Sequence

import onnx
import onnx_ir as ir

from onnxfit.cache.blobs import Blob

from ..model import graphs
from ..model.constants import constant, settings
from ..model.editor import Editor
from ..model.qdq import dequantizer
from ..model.reading import TO_NCHW, TO_NHWC, is_static, reads, required_inputs, upstream, varying
from ..model.records import Model
from ..workspace import Workspace


def cut(workspace: Workspace, model: Model, fitted: Blob, places: dict[str, tuple[int, ...]]) -> dict[str, Model]:
    """`places` has each block's nodes in the structure `fitted`, of which `model` may be the quantized form.

    Blocks that differ only in their weights' values get the same model, so that a repeated layer is compiled once.
    One that has a shape that is not fixed is left out.
    """
    whole = graphs.read(workspace, model.graph)
    Editor(whole).infer()
    by_name = {value.name: value for node in whole.graph for value in node.outputs}
    results = {
        block: [_before_dequantizing(by_name[name]) for name in names if name in by_name]
        for block, names in _names_of_results(graphs.read(workspace, fitted).graph, places).items()
    }
    edges = {*required_inputs(whole.graph), *(value for values in results.values() for value in values)}

    models: dict[str, Model] = {}
    first_of_its_kind: dict[Hashable, Model] = {}
    for block, outputs in results.items():
        nodes = upstream(outputs, edges.difference(outputs))
        read = dict.fromkeys(value for node in nodes for value in reads(node))
        inputs = [value for value in read if value in edges and value not in outputs]
        if not inputs or not all(value.dtype and is_static(value) for value in (*inputs, *outputs)):
            continue
        kind = _signature(nodes, len(outputs))
        if kind not in first_of_its_kind:
            part = graphs.part(whole, outputs, inputs)
            _make_edges_cheap(part.graph, own_inputs={str(value.name) for value in whole.graph.inputs})
            first_of_its_kind[kind] = graphs.store_proto(workspace, part)
        models[block] = first_of_its_kind[kind]
    return models


def _names_of_results(graph: ir.Graph, places: dict[str, tuple[int, ...]]) -> dict[str, list[str | None]]:
    """The tensors that leave each block. Quantizing keeps their names."""
    nodes, variables = list(graph), varying(graph)
    names = {}
    for block, its_places in places.items():
        members = [nodes[place] for place in its_places]
        inside = set(members)
        made = (value for node in members for value in node.outputs if value in variables)
        names[block] = [value.name for value in made if value.is_graph_output() or set(value.consumers()) - inside]
    return names


def _before_dequantizing(value: ir.Value) -> ir.Value:
    node = dequantizer(value)
    return (node.inputs[0] or value) if node and not value.is_graph_output() else value


def _signature(nodes: Sequence[ir.Node], outputs: int) -> Hashable:
    numbers: dict[ir.Value, int] = {}

    def described(value: ir.Value | None) -> Hashable:
        if value is None:
            return None
        if (tensor := constant(value)) is not None:
            return tensor.dtype, tensor.shape.numpy()
        return numbers.setdefault(value, len(numbers)), value.dtype, str(value.shape)

    computing = (node for node in nodes if node.op_type not in ("Constant", "Identity"))
    return outputs, *((n.op_type, *settings(n).items(), *map(described, (*n.inputs, *n.outputs))) for n in computing)


def _make_edges_cheap(graph: onnx.GraphProto, own_inputs: set[str]) -> None:
    """The model's own inputs stay as they are, since converting them is a part of its time."""
    has_images = any(node.op_type in ("Conv", "ConvTranspose") for node in graph.node)
    inner = list(graph.node)
    graph.ClearField("node")
    graph.ClearField("value_info")
    for value in graph.input:
        if value.name not in own_inputs:
            graph.node.extend(_adapters(value, has_images, is_input=True))
    graph.node.extend(inner)
    for value in graph.output:
        graph.node.extend(_adapters(value, has_images, is_input=False))


def _adapters(value: onnx.ValueInfoProto, has_images: bool, is_input: bool) -> list[onnx.NodeProto]:
    """Change an edge's declaration, and return the nodes between it and the tensor that the block has."""
    tensor, nodes = value.type.tensor_type, []

    def step_out(op_type: str, inwards: dict[str, object], outwards: dict[str, object]) -> None:
        inner, value.name = value.name, f"{value.name}/{op_type}/edge"
        source, result, attributes = (value.name, inner, inwards) if is_input else (inner, value.name, outwards)
        nodes.append(onnx.helper.make_node(op_type, [source], [result], None, None, None, None, **attributes))

    if has_images and len(tensor.shape.dim) == 4:
        step_out("Transpose", {"perm": TO_NCHW}, {"perm": TO_NHWC})
        sizes = [tensor.shape.dim[axis].dim_value for axis in TO_NHWC]
        for dim, size in zip(tensor.shape.dim, sizes, strict=True):
            dim.dim_value = size
    if tensor.elem_type == onnx.TensorProto.FLOAT:
        step_out("Cast", {"to": onnx.TensorProto.FLOAT}, {"to": onnx.TensorProto.FLOAT16})
        tensor.elem_type = onnx.TensorProto.FLOAT16
    return nodes[::-1] if is_input else nodes
