"""What the nodes of a main graph read and give, on protos. A body counts as part of the node that holds it."""

import graphlib
from collections.abc import Iterable, Sequence

import onnx

from ..model import protos
from ..model.structure import ZEROS, stays_in_graph
from ..workspace import Workspace


def copy(proto: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(proto)
    return model


def opset(proto: onnx.ModelProto) -> int:
    return max((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), default=1)


def captures(node: onnx.NodeProto) -> list[str]:
    names = []
    for graph in protos.subgraphs(node):
        own = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in reads(inner)] + [value.name for value in graph.output]
        names += [name for name in read if name not in own]
    return names


def reads(node: onnx.NodeProto) -> list[str]:
    return [*filter(None, node.input), *captures(node)]


def names(proto: onnx.ModelProto) -> set[str]:
    """Every value's name, in any scope."""
    found = {name for node in protos.nodes(proto) for name in (*node.input, *node.output)}
    return found | {value.name for value in proto.graph.input} | {name for name, _ in protos.constants(proto)}


def fresh(name: str, taken: set[str]) -> str:
    while name in taken:
        name = f"{name}_{len(taken)}"
    taken.add(name)
    return name


def set_nodes(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> None:
    """Keep those that the outputs need, in the given order where that is valid, and the tensors that they read."""
    sources = {name: place for place, node in enumerate(nodes) for name in node.output}
    needs: dict[int, list[int]] = {}
    live = {value.name for value in graph.output}
    pending = sorted(sources[name] for name in live if name in sources)
    while pending:
        if (place := pending.pop()) not in needs:
            read = reads(nodes[place])
            live.update(read, nodes[place].output)
            needs[place] = [sources[name] for name in read if name in sources]
            pending += needs[place]
    in_order = all(source < place for place, earlier in needs.items() for source in earlier)
    order = sorted(needs) if in_order else list(graphlib.TopologicalSorter(needs).static_order())
    live.update(value.name for value in graph.input)
    kept = onnx.GraphProto(
        node=[nodes[place] for place in order],
        initializer=[tensor for tensor in graph.initializer if tensor.name in live],
        value_info=[value for value in graph.value_info if value.name in live],
    )
    del graph.node[:], graph.initializer[:], graph.value_info[:]
    graph.MergeFrom(kept)


def for_runtime(proto: onnx.ModelProto, pinned: Iterable[str] = ()) -> onnx.ModelProto:
    """A copy to optimize, in which what bodies capture is a graph output, so that it keeps its name and meaning."""
    view = copy(proto)
    graph = view.graph
    if any(dim.dim_value <= 0 for value in graph.input for dim in value.type.tensor_type.shape.dim):
        # People make an input dynamic and leave the old sizes behind, which ONNX Runtime would believe.
        del graph.value_info[:]
        for value in graph.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    wanted = {*pinned, *(name for node in graph.node for name in captures(node))}
    wanted -= {value.name for value in (*graph.input, *graph.output)}
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(wanted))
    return view


def store_weights(workspace: Workspace, proto: onnx.ModelProto, tensors: Iterable[onnx.TensorProto]) -> None:
    """Set the large ones aside. In a structure they become stand-ins, like the weights that they were made of."""
    large = [t for t in tensors if t.HasField("raw_data") and not stays_in_graph(t.data_type, protos.byte_count(t))]
    external = (tensor for _, tensor in protos.constants(proto) if protos.is_external(tensor))
    is_structure = large and any(protos.whereabouts(tensor)["location"] == ZEROS for tensor in external)
    for tensor in large:
        protos.set_reference(tensor, ZEROS if is_structure else workspace.blobs.put(tensor.raw_data).digest)
