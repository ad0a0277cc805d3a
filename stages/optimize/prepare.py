"""What every pipe may assume of a model: each node has a name of its own, and an input is never a mere weight."""

from collections import Counter

import onnx

from ..model import protos
from ..model.graphs import keep_proto, read_proto
from ..model.records import Model
from ..workspace import Workspace


def prepare(workspace: Workspace, model: Model) -> Model:
    proto = read_proto(workspace, model.graph)
    renamed, raised = name_nodes(proto), _raise_to_ir4(proto)
    return keep_proto(workspace, proto) if renamed or raised else model


def name_nodes(proto: onnx.ModelProto) -> bool:
    """Name the nodes that have no name, or an earlier node's. Returns whether there were any."""
    nodes = list(protos.nodes(proto))
    taken, seen, counts = {node.name for node in nodes}, {""}, Counter[str]()
    renamed = False
    for node in nodes:
        if node.name in seen:
            stem, renamed = node.name or node.op_type, True
            while node.name in taken:
                counts[stem] += 1
                node.name = f"{stem}_{counts[stem]}"
            taken.add(node.name)
        seen.add(node.name)
    return renamed


def _raise_to_ir4(proto: onnx.ModelProto) -> bool:
    """Before IR 4 a weight had to be listed as an input, and could not be overridden for it."""
    if proto.ir_version >= 4:
        return False
    proto.ir_version = 4
    for graph in protos.scopes(proto):
        if isinstance(graph, onnx.GraphProto):
            weights = {tensor.name for tensor in graph.initializer}
            inputs = [value for value in graph.input if value.name not in weights]
            del graph.input[:]
            graph.input.extend(inputs)
    return True
