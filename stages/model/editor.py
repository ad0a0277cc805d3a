"""Editing a model: its main graph, its local functions, and the bodies of If, Loop and Scan.

A rewrite is given a node and a `Draft`. It returns the values that replace the node's outputs, or None if it is not
meant for that node, or raises `Declined`. The editor keeps the rest true: names, order, captures and graph outputs
stay, and what is left unread goes. Inside a function types are unknown, so only rewrites that need none apply there.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from .constants import small_array
from .draft import Declined, Draft
from .inference import Inference
from .names import Names
from .reading import attribute, bodies, is_op, opset, reads
from .records import NO_LIMITS, Limits
from .structure import MODULE_TAGS

Replacement = ir.Value | Sequence[ir.Value | None] | None
Rewrite = Callable[[ir.Node, Draft], Replacement]


class Editor:
    def __init__(self, model: ir.Model, limits: Limits = NO_LIMITS) -> None:
        self.model = model
        self._limits = limits
        self.successors: dict[ir.Value, ir.Value] = {}
        """What has taken the place of each value that was replaced."""
        self.memo: dict[Hashable, Any] = {}
        """For what a caller has worked out about the model. Any edit empties it."""
        self._inference = Inference(model.graph.inputs)
        self._named: set[ir.Value] = set()
        self._constants: list[ir.Node] = []
        nodes = [node for node, _ in self._nodes()]
        given = [value for graph in self._graphs() for value in (*graph.inputs, *graph.initializers.values())]
        computed = [value for node in nodes for value in node.outputs]
        self.op_types = {node.op_type for node in nodes}
        self._value_names = Names(value.name for value in (*given, *computed))
        self._node_names = Names(node.name for node in nodes)

    def new_value(self, stem: str | None, tensor: ir.TensorProtocol | None = None) -> ir.Value:
        """A value whose name edits keep, for a node built without a `Draft`: a result, or with `tensor` a weight."""
        value = ir.Value(name=stem and self._value_names.fresh(stem), const_value=tensor)
        self._named.add(value)
        return value

    def new_weight(self, stem: str, tensor: ir.TensorProtocol) -> ir.Value:
        """A weight for a `Draft` to read. Unlike `Draft.constant`, this does not read the tensor's data."""
        value = self.new_value(stem, tensor)
        value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
        return value

    def named(self, value: ir.Value, stem: str) -> ir.Value:
        """Give the result of a drafted node a name that edits keep."""
        value.name = self._value_names.fresh(stem)
        self._named.add(value)
        return value

    def infer(self) -> None:
        for node, imports in self._nodes():
            self._inference.visit(node, opset(imports))

    def rewrite(
        self, choose: Callable[[ir.Node], Rewrite | None], infers: bool = True
    ) -> tuple[int, dict[ir.Node, str]]:
        """Apply the rewrite that `choose` picks for each node. Returns how many were replaced, and why others declined.

        Shapes are inferred in the same walk, so a node sees what the rewrites before it have made known.
        """
        count = 0
        declined = {}
        made = defaultdict[ir.Graph, dict[Hashable, ir.Node]](dict)
        for node, imports in self._nodes():
            if (graph := node.graph) is None:
                continue
            if infers:
                self._inference.visit(node, opset(imports))
            if (rewrite := choose(node)) is None:
                continue
            op = Draft(opset(imports), self._inference, made[graph], self._limits)
            try:
                result = rewrite(node, op)
            except Declined as reason:
                result = None
                declined[node] = str(reason)
            if result is None:
                discard(op.nodes)
                continue
            pairs = zip(node.outputs, [result] if isinstance(result, ir.Value) else result, strict=False)
            self.replace(node, op.nodes, {old: new for old, new in pairs if new is not None}, imports)
            count += 1
        return count, declined

    def replace(
        self, node: ir.Node, new: list[ir.Node], successors: Mapping[ir.Value, ir.Value], imports: dict[str, int]
    ) -> None:
        """Put new nodes in the place of `node`. A successor that they make takes over its old value's name."""
        assert node.graph is not None
        heirs: dict[ir.Value, ir.Value] = {}
        pairs = []
        for old, value in successors.items():
            maker = value.producer()
            can_inherit = maker is not None and maker in new and maker.op_type != "Constant" and value not in heirs
            if not old.name and (value.uses() or not can_inherit):
                continue  # An optional output that was left out stays so, unless the new nodes need it.
            if old.is_graph_output() and not can_inherit:
                new.append(ir.node("Identity", [value]))
                value = new[-1].outputs[0]
                can_inherit = True
            if can_inherit:
                heirs[value] = old
            pairs.append((old, value))
        for value, old in heirs.items():
            self._inference.declared[value] = self._inference.declared.get(old, (old.type, old.shape))
            value.type = value.type or old.type
            if value.shape is None:
                value.shape = old.shape

        tags = {key: node.metadata_props[key] for key in MODULE_TAGS if key in node.metadata_props}
        for made in new:
            inherited = node.name if heirs.get(made.outputs[0]) is node.outputs[0] else None
            made.name = made.name or inherited or self._node_names.fresh(f"{node.name or ''}/{made.op_type}")
            made.metadata_props.update(tags | made.metadata_props)
            for value in made.outputs:
                if value in heirs:
                    value.name = heirs[value].name
                elif value not in self._named:
                    value.name = self._value_names.fresh(f"{made.name}_output")
            for weight in made.inputs:
                if weight and weight in self._named and weight.const_value is not None and not weight.is_initializer():
                    node.graph.register_initializer(weight)
            if not is_op(made, made.op_type):
                imports[made.domain] = self.model.opset_imports.setdefault(made.domain, imports.get(made.domain, 1))
            self.op_types.add(made.op_type)
        node.graph.insert_before(node, new)
        for old, value in pairs:
            old.replace_all_uses_with(value, replace_graph_outputs=True)
            self.successors[old] = value
        self._constants += [made for made in new if is_op(made, "Constant") and "value" in made.attributes]
        self.prune([*new, *(old.producer() or node for old in successors)])

    def succeed(self, node: ir.Node, heir: ir.Node, new: Iterable[ir.Node]) -> None:
        """Give a node's name to the one of its `new` nodes that does its work, though it is not the last of them."""
        for made in new:
            made.name = node.name if made is heir else self._node_names.fresh(f"{node.name or ''}/{made.op_type}")

    def fold(self, value: ir.Value, tensor: ir.TensorProtocol) -> None:
        """Make a node's result a weight of the same name. The node is left for `prune`."""
        assert value.graph is not None
        weight = ir.Value(name=value.name, const_value=tensor, type=value.type, shape=value.shape)
        self._inference.declared[weight] = self._inference.declared.get(value, (value.type, value.shape))
        value.graph.register_initializer(weight)
        value.replace_all_uses_with(weight, replace_graph_outputs=True)

    def prune(self, nodes: Iterable[ir.Node]) -> None:
        """Remove those of these nodes that nothing reads, and then whatever only they read."""
        self.memo.clear()
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if node.graph is None or any(map(_is_read, node.outputs)):
                continue
            for doomed in (node, *(inner for body in bodies(node) for inner in list(body.all_nodes()))):
                inputs = [value for value in doomed.inputs if value is not None]
                doomed.resize_inputs(0)
                if doomed.graph is not None:
                    doomed.graph.remove(doomed)
                pending += filter(None, (value.producer() for value in inputs))
                _drop_unread(inputs)

    def prune_all(self) -> None:
        self.prune(self.model.graph)
        _drop_unread(list(self.model.graph.initializers.values()))

    def sort(self) -> None:
        """Restore topological order, after edits whose new nodes may read what comes later."""
        place = {node: index for index, node in enumerate(self.model.graph)}
        if any(place.get(value.producer() or node, 0) > at for node, at in place.items() for value in reads(node)):
            self.model.graph.sort()

    def finish(self) -> ir.Model:
        for node, _ in self._nodes():
            if is_op(node, "Range"):
                self._make_scalars(node)
        for node in self._constants:
            if node.graph is self.model.graph:
                self.fold(node.outputs[0], node.attributes["value"].as_tensor())
                self.prune([node])
        self.restore()
        return self.model

    def restore(self) -> None:
        """Put back the types and shapes that the file declared, in the place of those that were inferred."""
        self._inference.restore()
        for value in (value for each in self._graphs() for value in each.initializers.values()):
            # A declaration that stays for its metadata needs its type too: a reader would take it for unknown.
            if not (value.is_graph_input() or value.is_graph_output() or value.metadata_props or value.doc_string):
                value.type = value.shape = None  # Or the file would state each weight's shape twice.

    def _make_scalars(self, node: ir.Node) -> None:
        """Make a Range's one-element constants scalars. ONNX Runtime accepts shape [1] only for computed inputs."""
        for place, value in enumerate(node.inputs):
            if node.graph and (array := small_array(value, 1)) is not None and array.shape == (1,):
                scalar = ir.node("Constant", [], {"value": ir.tensor(array.reshape(()))})
                scalar.name = self._node_names.fresh("scalar")
                scalar.outputs[0].name = self._value_names.fresh("scalar_output")
                node.graph.insert_before(node, scalar)
                node.replace_input_with(place, scalar.outputs[0])

    def _graphs(self) -> list[ir.Graph]:
        outermost = [self.model.graph, *(function.graph for function in self.model.functions.values())]
        return [*outermost, *(body for node, _ in self._nodes() if node.attributes for body in bodies(node))]

    def _nodes(self) -> list[tuple[ir.Node, dict[str, int]]]:
        """All nodes, each with the opsets of its scope."""
        scopes: list[ir.Graph | ir.Function] = [self.model.graph, *self.model.functions.values()]
        if "nodes" not in self.memo:
            self.memo["nodes"] = [(node, scope.opset_imports) for scope in scopes for node in scope.all_nodes()]
        return list(self.memo["nodes"])


def taken_branch(node: ir.Node, op: Draft) -> Replacement:
    """An If on a known condition, which is how exporters write squeeze(), becomes the branch that it takes."""
    return op.inline(attribute(node, "then_branch" if op.numbers(node.inputs[0])[0] else "else_branch"))


def discard(nodes: Iterable[ir.Node]) -> None:
    """Disconnect new nodes that will enter no graph, so that they do not count as readers."""
    for node in nodes:
        node.resize_inputs(0)


def _is_read(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def _drop_unread(values: Iterable[ir.Value]) -> None:
    for value in values:
        if value.is_initializer() and not (_is_read(value) or value.is_graph_input()):
            assert value.graph is not None and value.name
            del value.graph.initializers[value.name]
