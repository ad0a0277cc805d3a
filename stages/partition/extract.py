"""A block as a model of its own."""

from contextlib import suppress

from ..errors import BadInput
from ..model import graphs
from ..model.reading import reads, required_inputs, upstream
from ..model.records import Model
from ..runtime import client
from ..runtime.children import Refused
from ..workspace import Workspace
from .network import Network


def extract(workspace: Workspace, model: Model, nodes: tuple[int, ...]) -> Model:
    whole = graphs.read(workspace, model.graph)
    net = Network(whole.graph)
    inside = {net.nodes[i] for i in nodes}
    outside = {v for i, node in enumerate(net.nodes) if net.variable[i] and node not in inside for v in node.outputs}
    made = [value for i in sorted(nodes) for value in net.nodes[i].outputs if value.name]
    outputs = [value for value in made if value.is_graph_output() or not inside.issuperset(value.consumers())]
    outputs = outputs or [value for value in made if not value.uses()]
    read = dict.fromkeys(value for node in upstream(outputs, outside) for value in reads(node))
    inputs = [value for value in read if value in outside or value in required_inputs(whole.graph)]
    block = graphs.part(whole, outputs, inputs + [v for v in read if v.is_graph_input() and v.is_initializer()])

    typed = client.with_onnx_shapes(workspace, graphs.read_proto(workspace, model.structure))
    with suppress(Refused):  # ONNX Runtime also knows its own operators.
        client.declare_shapes(workspace, typed)
    types = {v.name: v.type for v in (*typed.graph.value_info, *typed.graph.output, *typed.graph.input)}
    for value in (*block.graph.input, *block.graph.output):
        if value.name not in types or not types[value.name].WhichOneof("value"):
            raise BadInput(f"the block cannot be extracted: the type of {value.name!r} is unknown")
        value.type.CopyFrom(types[value.name])
    return graphs.store_proto(workspace, block)
