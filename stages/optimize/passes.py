"""Running rewrites over a model: the main graph, the local functions, and the bodies of If, Loop and Scan.

A rewrite is given a node and a `Draft`, and returns the values that replace the node's outputs, or None.
The editor keeps the rest true: names, order, captures and graph outputs stay, and what is left unread goes.
Inside a function types are unknown, so there only the rewrites that need none apply.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from ..model import graphs, protos
from ..model.draft import Draft, Inapplicable
from ..model.inference import Inference
from ..model.reading import Constants, is_op
from ..model.records import Model
from ..model.structure import MODULE_TAGS
from ..patterns import catalog
from ..patterns.match import Match
from ..workspace import Workspace
from .records import Step

Replacement = ir.Value | Sequence[ir.Value | None] | None
Rewrite = Callable[[ir.Node, Draft], Replacement]


@dataclass(frozen=True)
class Pass:
    op_types: Collection[str]
    """A model with none of these is not even opened."""
    start: Callable[["Editor"], Callable[[ir.Node], Rewrite | None]]
    """Looks at the model, and returns a way to find the rewrite for each node."""


def on_nodes(rewrites: Mapping[str, Rewrite]) -> Pass:
    """A rewrite for each of some standard operators. A node with a function's attribute in it is left alone."""

    def choose(node: ir.Node) -> Rewrite | None:
        applies = node.op_type in rewrites and is_op(node, node.op_type)
        return rewrites[node.op_type] if applies and not any(a.is_ref() for a in node.attributes.values()) else None

    return Pass(rewrites.keys(), lambda editor: choose)


def on_matches(kind: str, forms: Collection[str], rewrite: Callable[[Match, Draft], Replacement]) -> Pass:
    """A rewrite for a pattern of the catalog, in some of its forms or, with none named, in all."""

    def start(editor: Editor) -> Callable[[ir.Node], Rewrite | None]:
        ends = {match.nodes[-1]: match for match in editor.find(kind) if not forms or match.form in forms}

        def at_end(node: ir.Node, op: Draft) -> Replacement:
            values = ends[node].values  # An earlier match may have ended in one of them.
            values.update({name: editor.successors.get(value, value) for name, value in values.items()})
            return rewrite(ends[node], op)

        return lambda node: at_end if node in ends else None

    return Pass([anchor for anchor, (_, kinds) in catalog.ANCHORS.items() if kind in kinds], start)


def apply(workspace: Workspace, model: Model, passes: Sequence[tuple[str, Pass]]) -> Step:
    """Run each pass once, in order, and count its changes under its name."""
    if not passes:
        return Step(model)
    proto = graphs.read_proto(workspace, model.graph)
    present = {node.op_type for node in protos.nodes(proto)}
    if all(present.isdisjoint(each.op_types) for _, each in passes):
        return Step(model)
    editor, changes = Editor(graphs.to_ir(workspace, proto), present), Counter[str]()
    for name, each in passes:
        changes[name] += editor.run(each)
    return Step(graphs.keep(workspace, editor.finish()), dict(+changes)) if changes.total() else Step(model)


class Editor:
    def __init__(self, model: ir.Model, op_types: set[str]) -> None:
        self.model, self.read = model, Constants(model.ir_version)
        self.successors: dict[ir.Value, ir.Value] = {}
        self._inference, self._op_types = Inference(self.read, model.graph.inputs), op_types
        self._matches: dict[str, list[Match]] = {}
        self._order: list[tuple[ir.Node, dict[str, int]]] = []
        self._constants: list[ir.Node] = []
        self._suffixes = Counter[str]()
        self._names: set[str | None] = set()
        for graph in self._graphs():
            self._names.update(graph.initializers, (value.name for value in graph.inputs))
            for node in graph:
                self._names.update([node.name], (value.name for value in node.outputs))

    def find(self, kind: str) -> list[Match]:
        if kind not in self._matches:
            for node, imports in self._nodes():
                self._inference.visit(node, _opset(imports))
            self._matches[kind] = catalog.find(self.model, [kind])
        return self._matches[kind]

    def run(self, each: Pass) -> int:
        """Shapes are inferred in the same walk, so a node sees what the rewrites before it have made known."""
        if self._op_types.isdisjoint(each.op_types):
            return 0
        choose, count = each.start(self), 0
        made = defaultdict[ir.Graph, dict[Hashable, ir.Node]](dict)
        for node, imports in self._nodes():
            if (graph := node.graph) is None:
                continue
            self._inference.visit(node, _opset(imports))
            if (rewrite := choose(node)) is None:
                continue
            op = Draft(_opset(imports), self.read, self._inference, made[graph])
            try:
                result = rewrite(node, op)
            except Inapplicable:
                result = None
            if result is None:
                op.discard()
                continue
            self._replace(graph, node, op.nodes, [result] if isinstance(result, ir.Value) else result)
            for domain in sorted({new.domain for new in op.nodes if not is_op(new, new.op_type)}):
                imports.setdefault(domain, 1)
                self.model.opset_imports.setdefault(domain, 1)
            count += 1
        if count:
            self._matches, self._order = {}, []
        return count

    def finish(self) -> ir.Model:
        self._inference.restore()
        for node, _ in self._nodes():
            if is_op(node, "Range"):
                self._make_scalars(node)
        graph = self.model.graph
        for node in self._constants:
            # Before IR version 4 an initializer would have to be an input too.
            if node.graph is graph and self.model.ir_version >= 4:
                weight = ir.Value(name=node.outputs[0].name, const_value=node.attributes["value"].as_tensor())
                node.outputs[0].replace_all_uses_with(weight)
                graph.remove(node, safe=True)
                graph.register_initializer(weight)
        for value in (value for each in self._graphs() for value in each.initializers.values()):
            # A declaration that stays for its metadata needs its type too: a reader would take it for unknown.
            if not (value.is_graph_input() or value.is_graph_output() or value.metadata_props or value.doc_string):
                value.type = value.shape = None  # Or the file would state each weight's shape twice.
        return self.model

    def _make_scalars(self, node: ir.Node) -> None:
        """ONNX Runtime takes a list of one for a scalar, but not once it is a constant."""
        for place, value in enumerate(node.inputs):
            if node.graph and (array := self.read.array(value, 1)) is not None and array.shape == (1,):
                scalar = ir.node("Constant", [], {"value": ir.tensor(array.reshape(()))})
                scalar.name, scalar.outputs[0].name = self._fresh("scalar"), self._fresh("scalar_output")
                node.graph.insert_before(node, scalar)
                node.replace_input_with(place, scalar.outputs[0])

    def _graphs(self) -> list[ir.Graph]:
        outermost = [self.model.graph, *(function.graph for function in self.model.functions.values())]
        return [graph for outer in outermost for graph in (outer, *outer.subgraphs())]

    def _nodes(self) -> list[tuple[ir.Node, dict[str, int]]]:
        scopes: list[ir.Graph | ir.Function] = [self.model.graph, *self.model.functions.values()]
        self._order = self._order or [(node, scope.opset_imports) for scope in scopes for node in scope.all_nodes()]
        return self._order

    def _replace(self, graph: ir.Graph, node: ir.Node, new: list[ir.Node], results: Sequence[ir.Value | None]) -> None:
        heirs: dict[ir.Value, ir.Value] = {}
        pairs = []
        for old, value in zip(node.outputs, results, strict=False):
            if value is None:
                continue
            maker = value.producer()
            can_inherit = maker is not None and maker in new and maker.op_type != "Constant" and value not in heirs
            if not old.name and (value.uses() or not can_inherit):
                continue  # An optional output that was left out stays so, unless the new nodes need it.
            if old.is_graph_output() and not can_inherit:
                new.append(ir.node("Identity", [value]))
                value, can_inherit = new[-1].outputs[0], True
            if can_inherit:
                heirs[value] = old
            pairs.append((old, value))

        tags = {key: node.metadata_props[key] for key in MODULE_TAGS if key in node.metadata_props}
        for made in new:
            inherits = made.outputs[0] in heirs and heirs[made.outputs[0]] is node.outputs[0]
            made.name = node.name if inherits and node.name else self._fresh(f"{node.name or ''}/{made.op_type}")
            made.metadata_props.update(tags)
            for value in made.outputs:
                value.name = heirs[value].name if value in heirs else self._fresh(f"{made.name}_output")
            self._op_types.add(made.op_type)
        self._constants += [made for made in new if is_op(made, "Constant") and "value" in made.attributes]
        for value, old in heirs.items():
            self._inference.declared[value] = self._inference.declared.get(old, (old.type, old.shape))
            value.type, value.shape = value.type or old.type, old.shape if value.shape is None else value.shape
        graph.insert_before(node, new)
        for old, value in pairs:
            old.replace_all_uses_with(value, replace_graph_outputs=True)
            self.successors[old] = value
        _prune([*new, node])

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self._names:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem]}"
        self._names.add(name)
        return name


def _opset(imports: Mapping[str, int]) -> int:
    return imports.get("", imports.get("ai.onnx", 1))


def _prune(pending: list[ir.Node]) -> None:
    """Remove those of these nodes that nothing reads, and then whatever only they read."""
    while pending:
        node = pending.pop()
        if node.graph is None or any(value.uses() or value.is_graph_output() for value in node.outputs):
            continue
        bodies = [a.as_graph() for a in node.attributes.values() if a.type == a.type.GRAPH and not a.is_ref()]
        for doomed in (node, *(inner for body in bodies for inner in list(body.all_nodes()))):
            inputs = [value for value in doomed.inputs if value is not None]
            doomed.resize_inputs(0)
            if doomed.graph is not None:
                doomed.graph.remove(doomed)
            for value in inputs:
                if maker := value.producer():
                    pending.append(maker)
                elif value.is_initializer() and not (value.uses() or value.is_graph_input() or value.is_graph_output()):
                    assert value.graph is not None and value.name
                    del value.graph.initializers[value.name]
