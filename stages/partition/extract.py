"""A block as a model of its own."""

from contextlib import suppress

import onnx

from ..errors import BadInput
from ..model.graphs import keep_proto, on_disk, read_proto
from ..model.records import Model
from ..runtime.children import Refused
from ..workspace import Workspace
from .flow import Flow, reads


def extract(workspace: Workspace, model: Model, nodes: tuple[int, ...]) -> Model:
    proto = read_proto(workspace, model.graph)
    graph, flow = proto.graph, Flow(proto.graph)
    source = {name: i for i, node in enumerate(flow.nodes) for name in node.output if name}
    inside, pending = set(nodes), list(nodes)
    while pending:
        needed = {source[name] for name in reads(flow.nodes[pending.pop()]) if name in source}
        constants = [i for i in needed if i not in inside and not flow.variable[i]]
        inside.update(constants)
        pending += constants
    kept = [flow.nodes[i] for i in sorted(inside)]

    read = dict.fromkeys(name for node in kept for name in reads(node))
    given = {tensor.name for tensor in graph.initializer}
    fed = {value.name for value in graph.input} - given
    inputs = [name for name in read if name in fed or (name in source and source[name] not in inside)]
    wanted = {name for i, node in enumerate(flow.nodes) if i not in inside for name in reads(node)}
    wanted |= {value.name for value in graph.output}
    made = [name for i in sorted(nodes) for name in flow.nodes[i].output if name]
    outputs = [name for name in made if name in wanted] or [name for name in made if name not in read]

    types = _types(workspace, model, inputs + outputs)
    block = onnx.helper.make_graph(
        kept,
        graph.name or "block",
        [types[name] for name in inputs] + [v for v in graph.input if v.name in given and v.name in read],
        [types[name] for name in outputs],
        [tensor for tensor in graph.initializer if tensor.name in read],
    )
    header = {"ir_version": proto.ir_version, "opset_imports": proto.opset_import, "functions": proto.functions}
    return keep_proto(workspace, onnx.helper.make_model(block, **header))


def _types(workspace: Workspace, model: Model, names: list[str]) -> dict[str, onnx.ValueInfoProto]:
    """What ONNX infers, completed by ONNX Runtime, which also knows its own operators."""
    proto = read_proto(workspace, model.structure)
    graph = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
    types = {v.name: v for v in (*graph.value_info, *graph.output, *graph.input) if v.type.WhichOneof("value")}
    if vague := [name for name in names if name not in types or not types[name].type.tensor_type.HasField("shape")]:
        outputs = {value.name for value in proto.graph.output}
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in vague if name not in outputs)
        with suppress(Refused), on_disk(workspace, proto) as files:
            for name, (kind, shape) in workspace.runtime("output_types", **files).items():
                if name in vague and kind.startswith("tensor("):
                    element = onnx.TensorProto.DataType.Value(kind.removeprefix("tensor(").removesuffix(")").upper())
                    # ONNX Runtime shows a scalar and an unknown rank alike; no shape admits both.
                    types[name] = onnx.helper.make_tensor_value_info(name, element, shape or None)
    if unknown := [name for name in names if name not in types]:
        raise BadInput(f"the block cannot be extracted: the type of {unknown[0]!r} is unknown")
    return types
