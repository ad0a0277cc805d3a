"""An optimizer's result is only a proposal. This cuts it into independent edits and grafts them onto the model.

Tensors keep their names through ONNX Runtime's optimizers, so an edit is a set of changed nodes whose border is
made of tensors that both graphs have. Whatever is in no edit stays exactly as the user had it.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import onnx

from ..model import protos
from . import wiring
from .prepare import name_nodes


@dataclass(frozen=True)
class Edit:
    old: list[onnx.NodeProto]
    new: list[onnx.NodeProto]
    tensors: list[onnx.TensorProto]
    """The constants that only the new nodes have."""
    results: list[str]
    """The tensors that both sides give, and must agree on."""


def _wires(node: onnx.NodeProto) -> tuple[object, ...]:
    return node.domain, node.op_type, tuple(filter(None, node.input)), tuple(filter(None, node.output))


def _identity(node: onnx.NodeProto, opset: int) -> tuple[object, ...]:
    """ONNX Runtime spells out default attributes in a graph that it changed, and only there."""
    defaults = {} if node.domain or not node.attribute else _defaults(node.op_type, opset)
    values = ((a.name, onnx.helper.get_attribute_value(a)) for a in node.attribute if a.type != a.GRAPH)
    return _wires(node), tuple((name, repr(value)) for name, value in values if value != defaults.get(name))


@functools.cache
def _defaults(op_type: str, opset: int) -> dict[str, object]:
    attributes = onnx.defs.get_schema(op_type, opset).attributes if onnx.defs.has(op_type, opset) else {}
    return {
        name: onnx.helper.get_attribute_value(a.default_value) for name, a in attributes.items() if a.default_value.type
    }


def between(model: onnx.ModelProto, baseline: onnx.ModelProto, proposal: onnx.ModelProto) -> list[Edit]:
    """`baseline` is what the optimizer makes of the model when asked for nothing: what differs there is lowering."""
    taken = wiring.names(model) | wiring.names(proposal)
    tensors = _new_constants(model, baseline, proposal, taken)
    opset = wiring.opset(model)
    before, after = ({_identity(node, opset): node for node in side.graph.node} for side in (baseline, proposal))
    changed = [(node, False) for key, node in before.items() if key not in after and node.op_type != "Constant"]
    changed += [(node, True) for key, node in after.items() if key not in before]
    given = {value.name for value in model.graph.input} | {name for name, _ in protos.constants(model)}
    given.update(node.output[0] for node in model.graph.node if node.op_type == "Constant")
    computed = [{name for node in side.graph.node for name in node.output if name} for side in (model, proposal)]
    shared = computed[0] & computed[1]
    originals = {_wires(node): node for node in model.graph.node}
    by_name = {node.name: node for node in model.graph.node}
    readers = Counter(name for node in model.graph.node for name in wiring.reads(node))
    readers.update(value.name for value in model.graph.output)
    edits = []
    for group in _connected([node for node, _ in changed], given | shared | tensors.keys()):
        old = [originals.get(_wires(changed[place][0])) for place in group if not changed[place][1]]
        new = [changed[place][0] for place in group if changed[place][1]]
        made = dict.fromkeys(name for node in new for name in node.output if name)
        read = dict.fromkeys(name for node in new for name in node.input if name)
        results = [name for name in made if name in shared]
        real = [node for node in old if node]
        replaced = {name for node in real for name in node.output}
        if not results or len(real) < len(old) or not replaced.issuperset(results):
            continue
        # What vanishes must have no reader outside, not even one that lowering removed from both graphs.
        inside = Counter(name for node in real for name in wiring.reads(node))
        is_closed = all(n in made or readers[n] == inside[n] for n in replaced)
        if is_closed and all(n in made or n in shared or n in given or n in tensors for n in read):
            for node in new:
                _inherit(node, by_name.get(node.name), real)
            edits.append(Edit(real, new, [tensors[name] for name in read if name in tensors], results))
    return edits


def _new_constants(
    model: onnx.ModelProto, baseline: onnx.ModelProto, proposal: onnx.ModelProto, taken: set[str]
) -> dict[str, onnx.TensorProto]:
    """Each gets a name that the model does not use: one changed in place is still needed if its edit is refused."""
    old, used = {tensor.name: tensor for tensor in baseline.graph.initializer}, wiring.names(model)
    tensors = [t for t in proposal.graph.initializer if t.name not in used or old.get(t.name) != t]
    renamed = {tensor.name: wiring.fresh(tensor.name, taken) for tensor in tensors if tensor.name in used}
    for tensor in tensors:
        tensor.name = renamed.get(tensor.name, tensor.name)
    for node in proposal.graph.node if renamed else ():
        node.input[:] = [renamed.get(name, name) for name in node.input]
    return {tensor.name: tensor for tensor in tensors}


def _connected(nodes: list[onnx.NodeProto], border: set[str]) -> list[list[int]]:
    links = [[*filter(None, node.output), *(n for n in node.input if n and n not in border)] for node in nodes]
    touching = defaultdict(list)
    for place, names in enumerate(links):
        for name in names:
            touching[name].append(place)
    groups, seen = [], set()
    for start in range(len(nodes)):
        group, pending = [], [start]
        while pending:
            if (place := pending.pop()) not in seen:
                seen.add(place)
                group.append(place)
                pending += [other for name in links[place] for other in touching.pop(name, ())]
        if group:
            groups.append(sorted(group))
    return groups


def _inherit(node: onnx.NodeProto, namesake: onnx.NodeProto | None, old: list[onnx.NodeProto]) -> None:
    """A node keeps its own bodies and module tags, or takes the tags of the node whose result it now gives."""
    if namesake and protos.subgraphs(node):
        del node.attribute[:]
        node.attribute.extend(namesake.attribute)
    if source := namesake or next((o for o in old if o.output[0] == node.output[0]), old[-1] if old else None):
        del node.metadata_props[:]
        node.metadata_props.extend(source.metadata_props)
        node.ClearField("doc_string")
        if namesake and namesake.doc_string:
            node.doc_string = namesake.doc_string


def import_domains(model: onnx.ModelProto, edits: Sequence[Edit]) -> None:
    needed = {node.domain for edit in edits for node in edit.new} - {entry.domain for entry in model.opset_import}
    model.opset_import.extend(onnx.helper.make_opsetid(domain, 1) for domain in sorted(needed - {""}))


def apply(model: onnx.ModelProto, edits: Sequence[Edit]) -> None:
    gone = {node.name for edit in edits for node in edit.old}
    place_of = {node.name: place for place, node in enumerate(model.graph.node)}
    arriving = {max(place_of[node.name] for node in edit.old): edit.new for edit in edits}
    nodes: list[onnx.NodeProto] = []
    for place, node in enumerate(model.graph.node):
        nodes += arriving.get(place, []) if node.name in gone else [node]
    model.graph.initializer.extend({tensor.name: tensor for edit in edits for tensor in edit.tensors}.values())
    import_domains(model, edits)
    wiring.set_nodes(model.graph, nodes)
    name_nodes(model)
