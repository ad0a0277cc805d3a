"""An optimizer's result is only a proposal. This cuts it into independent edits of the model.

Tensors keep their names through ONNX Runtime's optimizers, so an edit is a set of changed nodes whose border is
made of tensors that both graphs have. Whatever is in no edit stays exactly as the user had it.
"""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from ..model.constants import fingerprint, settings
from ..model.editor import Editor, discard
from ..model.reading import bodies, captures, defaults, is_op, opset, reads, schema, upstream


@dataclass(frozen=True, eq=False)
class Edit:
    old: list[ir.Node]
    new: list[ir.Node]
    """They read the model's own values, and are in no graph yet."""
    successors: dict[ir.Value, ir.Value]
    """The tensors that both sides give, and must agree on."""


def for_runtime(proto: onnx.ModelProto, exposed: Iterable[ir.Value] = ()) -> onnx.ModelProto:
    """A copy to optimize or run. What is `exposed` is a graph output in it, and so keeps its name and meaning."""
    view = copy.deepcopy(proto)
    graph = view.graph
    if any(dim.dim_value <= 0 for value in graph.input for dim in value.type.tensor_type.shape.dim):
        # People make an input dynamic and leave the old sizes behind, which ONNX Runtime would believe.
        del graph.value_info[:]
        for value in graph.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    names = {str(value.name) for value in exposed} - {value.name for value in (*graph.input, *graph.output)}
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(names))
    return view


def captured(model: ir.Model) -> list[ir.Value]:
    return [value for node in model.graph if node.attributes for value in captures(node)]


def differences(editor: Editor, baseline: ir.Model, proposal: ir.Model) -> Iterator[Edit]:
    """The edits by which the proposal differs from the baseline.

    `baseline` is the optimizer's output with no transformer on. Edits of nodes that it lowered are dropped.
    """
    version = opset(editor.model.opset_imports)
    known = {_identity(node, version) for node in baseline.graph}
    unlowered = set(map(_wires, baseline.graph))
    before = baseline.graph.initializers
    after = proposal.graph.initializers.items()
    tensors = {value for name, value in after if name not in before or _numbers(before[name]) != _numbers(value)}
    changed = [n for n in proposal.graph if _identity(n, version) not in known or not tensors.isdisjoint(n.inputs)]
    for edit in edits(editor, proposal, changed, tensors):
        if all(_wires(node) in unlowered or is_op(node, "Constant") for node in edit.old):
            yield edit
        else:
            discard(edit.new)


def edits(editor: Editor, proposal: ir.Model, changed: Sequence[ir.Node], tensors: set[ir.Value]) -> Iterator[Edit]:
    """Cut a proposal into independent edits.

    `changed` has the proposal's new nodes, in order, and `tensors` the weights that it made or changed in place.
    """
    graph = editor.model.graph
    computed = (value for node in graph for value in node.outputs)
    originals = {value.name: value for value in (*graph.inputs, *graph.initializers.values(), *computed)}
    originals.pop("", None)
    nodes = {node.name: node for node in graph}
    read = (value for node in upstream(proposal.graph.outputs) for value in reads(node))
    alive = {originals[value.name] for value in (*read, *proposal.graph.outputs) if value.name in originals}
    weights: dict[ir.Value, ir.Value] = {}
    for group in _connected(changed, originals):
        made: dict[ir.Value, ir.Value] = {}
        inside = set(group)
        sources = dict.fromkeys(v for node in group for v in node.inputs if v and v.producer() not in inside)
        for value in sources:
            if value.const_value is not None and (value in tensors or value.name not in originals):
                if value not in weights:
                    weights[value] = editor.new_value(value.name, value.const_value)
                made[value] = weights[value]
            elif value.name in originals:
                made[value] = originals[value.name]
        results = [value for node in group for value in node.outputs if value.name in originals]
        if results and len(made) == len(sources) and all(originals[value.name].producer() for value in results):
            new = [_copy(editor, node, made, nodes.get(node.name)) for node in group]
            successors = {originals[value.name]: made[value] for value in results}
            makers = [node for value in successors if (node := value.producer())]
            vanished = upstream((value for node in makers for value in reads(node)), alive)
            yield Edit(list(dict.fromkeys([*vanished, *makers])), new, successors)


def apply(editor: Editor, accepted: Sequence[Edit]) -> None:
    for edit in accepted:
        last = next(reversed(edit.successors)).producer()
        if last is not None and last.graph is not None:
            for node in edit.old:
                shares_bodies = bodies(node) and any(bodies(node) == bodies(new) for new in edit.new)
                if shares_bodies:  # Or pruning would empty them.
                    node.attributes.clear()
            editor.replace(last, edit.new, edit.successors, editor.model.opset_imports)
    editor.prune_all()
    editor.sort()


def _copy(editor: Editor, node: ir.Node, made: dict[ir.Value, ir.Value], twin: ir.Node | None) -> ir.Node:
    """Copy a proposal's node. If the model has a `twin` of that name, its bodies, tags and description are kept."""
    source = twin if twin and bodies(twin) else node
    inputs = [value and made[value] for value in node.inputs]
    made |= {value: editor.new_value(value.name) for value in node.outputs}
    new = ir.Node(
        node.domain, node.op_type, inputs, source.attributes.values(), outputs=[made[v] for v in node.outputs]
    )
    new.name, new.overload = node.name, node.overload
    if twin:
        new.doc_string = twin.doc_string
        new.metadata_props.update(twin.metadata_props)
    return new


def _connected(nodes: Sequence[ir.Node], shared: dict[str | None, ir.Value]) -> list[list[ir.Node]]:
    """Group the nodes that are connected by tensors which only the proposal has, by union-find. Order is kept."""
    leader = {node: node for node in nodes}

    def find(node: ir.Node) -> ir.Node:
        while leader[node] is not node:
            leader[node], node = leader[leader[node]], leader[node]
        return node

    for node in nodes:
        for value in node.inputs:
            if value and value.name not in shared and (source := value.producer()) in leader:
                leader[find(source)] = find(node)
    groups: dict[ir.Node, list[ir.Node]] = {}
    for node in nodes:
        groups.setdefault(find(node), []).append(node)
    return list(groups.values())


def _numbers(weight: ir.Value) -> object:
    return weight.const_value and fingerprint(weight.const_value)


def _wires(node: ir.Node) -> tuple[object, ...]:
    return node.domain, node.op_type, *(value.name for value in (*node.inputs, *node.outputs) if value and value.name)


def _identity(node: ir.Node, version: int) -> tuple[object, ...]:
    """A key to compare nodes by. It includes default attributes, which ONNX Runtime adds to a graph it changed."""
    usual = {name: repr(each.value) for name, each in defaults(schema(node.op_type, version, node.domain)).items()}
    return *_wires(node), *sorted((usual | settings(node)).items())
