"""Following the user's nodes through ONNX Runtime, which keeps tensor names and builds new node names from old ones."""

import itertools
import re
from collections.abc import Sequence

import onnx
from onnx_ir.passes.common import InlinePass

from ..model import graphs, layers, protos
from ..model.records import Repeat

CALLER = "onnxfit.caller."


def numbered(model: onnx.ModelProto, repeats: Sequence[Repeat] = ()) -> onnx.ModelProto:
    """Name each node `@index@`, by its index in the whole model. That can be found in any name made from it."""
    indices = layers.kept(len(model.graph.node), repeats) if repeats else itertools.count()
    model = layers.cut(model, repeats)
    for node, place in zip(protos.nodes(model), indices, strict=False):
        node.name = f"@{place}@"
    return model


def places(name: str | None) -> list[int]:
    return [int(place) for place in re.findall(r"@(\d+)@", name or "")]


def as_loaded(model: onnx.ModelProto, repeats: Sequence[Repeat] = ()) -> onnx.ModelProto:
    """The model with its nodes numbered and its local functions inlined."""
    model = numbered(model, repeats)
    owners: list[onnx.NodeProto | onnx.OperatorSetIdProto] = [*protos.nodes(model), *model.opset_import]
    for owner in owners:
        if owner.domain == "ai.onnx":  # The default domain's other name.
            owner.domain = ""
    if model.functions:
        for node in protos.nodes(model):  # The inliner hands a call's metadata down to the nodes that replace it.
            node.metadata_props.add(key=CALLER + node.name)
        model = graphs.serialize(InlinePass()(graphs.deserialize(model)).model)
        for count, node in enumerate(protos.nodes(model)):
            callers = sorted(entry.key.removeprefix(CALLER) for entry in node.metadata_props if CALLER in entry.key)
            node.name = "".join(callers) + f"#{count}"
    return model


def trace(loaded: onnx.ModelProto, resolved: onnx.ModelProto) -> dict[str, tuple[int, ...]]:
    """Give each resolved node a unique name, and say which of the user's nodes became it."""
    nodes = list(protos.nodes(resolved))
    alive = {name for node in nodes for name in (*node.input, *node.output)}
    originals = {node.name: node for node in protos.nodes(loaded)}
    survivors = {node.name for node in nodes}
    makers = {name: node for node in originals.values() for name in node.output if name}
    varying = _varying(loaded)
    origins: dict[str, tuple[int, ...]] = {}
    readers: dict[str, tuple[int, ...]] = {}
    for count, node in reversed(list(enumerate(nodes))):
        sources = set(places(node.name))
        absorbed: set[str] = set()
        # A fused node has a new name or takes over a later node's output. What lay between has become part of it.
        pending = [name for name in node.output if name in makers and makers[name].name != node.name]
        while pending:
            maker = makers[pending.pop()]
            if maker.name not in survivors and maker.name not in absorbed:
                absorbed.add(maker.name)
                if maker.op_type not in ("Identity", "Dropout"):
                    sources.update(places(maker.name))
                pending += [name for name in maker.input if name in makers and name in varying and name not in alive]
        sources = sources or {place for name in node.output for place in readers.get(name, ())}
        if not node.name or node.name in origins:
            node.name += f"#{count}"
        origins[node.name] = tuple(sorted(sources))
        readers |= dict.fromkeys(node.input, origins[node.name])
    return {node.name: origins[node.name] for node in nodes}


def _varying(model: onnx.ModelProto) -> set[str]:
    """The values that depend on the data of an input."""
    graphs = [scope for scope in protos.scopes(model) if isinstance(scope, onnx.GraphProto)]
    varying = {value.name for graph in graphs for value in graph.input}
    for node in protos.nodes(model):
        if node.op_type not in ("Shape", "Size") and not varying.isdisjoint(node.input):
            varying.update(node.output)
    return varying
