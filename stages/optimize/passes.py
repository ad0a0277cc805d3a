"""A pass is a rewrite and the places where it applies. The rewrite and surgery pipes are lists of them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ..model import graphs, protos
from ..model.draft import Draft
from ..model.editor import Editor, Replacement, Rewrite
from ..model.qdq import group
from ..model.reading import has_references, is_op, varying
from ..model.records import NO_LIMITS, Limits, Model
from ..patterns import catalog
from ..patterns.match import Match
from ..providers.features import features
from ..providers.records import RuleBook
from ..providers.units import Unit, subject_of
from ..workspace import Workspace
from .records import Decline, Step

Choice = Callable[[ir.Node], Rewrite | None]


@dataclass(frozen=True)
class Pass:
    op_types: Collection[str]
    """A model with none of these is not even opened."""
    start: Callable[[Editor], Choice]
    """Looks at the model, and returns a way to find the rewrite for each node."""
    where_needed: bool = False
    """It leaves alone what the provider's rules pass, and what is folded at load."""
    where_faulty: bool = False
    """It takes only the QDQ groups that, by the provider's rules, fail or give wrong results."""


def on_nodes(rewrites: Mapping[str, Rewrite], where_needed: bool = False) -> Pass:
    """A rewrite for each of some standard operators. A node with a function's attribute in it is left alone."""

    def choose(node: ir.Node) -> Rewrite | None:
        applies = node.op_type in rewrites and is_op(node, node.op_type) and not has_references(node)
        return rewrites[node.op_type] if applies else None

    return Pass(rewrites.keys(), lambda editor: choose, where_needed)


def on_matches(kind: str, forms: Collection[str], rewrite: Callable[[Match, Draft], Replacement]) -> Pass:
    """A rewrite for a pattern of the catalog, in some of its forms or, with none named, in all."""

    def start(editor: Editor) -> Choice:
        ends = {match.nodes[-1]: match for match in matches(editor, kind) if not forms or match.form in forms}

        def at_end(node: ir.Node, op: Draft) -> Replacement:
            values = ends[node].values  # An earlier match may have ended in one of them.
            values.update({name: editor.successors.get(value, value) for name, value in values.items()})
            return rewrite(ends[node], op)

        return lambda node: at_end if node in ends else None

    return Pass([anchor for anchor, (_, kinds) in catalog.ANCHORS.items() if kind in kinds], start)


def matches(editor: Editor, kind: str) -> list[Match]:
    key = (matches, kind)
    if key not in editor.memo:
        editor.infer()
        editor.memo[key] = catalog.find(editor.model, [kind])
    return list(editor.memo[key])


def apply(
    workspace: Workspace,
    model: Model,
    passes: Sequence[tuple[str, Pass]],
    limits: Limits = NO_LIMITS,
    book: RuleBook | None = None,
    inlines_functions: bool = False,
) -> Step:
    """Run each pass once, in order, and count its changes under its name.

    Types and shapes are unknown inside a local function. With `inlines_functions`, a model that changes has none left.
    """
    proto = graphs.read_proto(workspace, model.graph)
    present = {node.op_type for node in protos.nodes(proto)}
    if all(present.isdisjoint(each.op_types) for _, each in passes):
        return Step(model)
    opened = graphs.to_ir(workspace, proto)
    if inlines_functions and opened.functions:
        InlinePass()(opened)
    editor = Editor(opened, limits)
    changes = Counter[str]()
    declines = []
    for name, graph_pass in passes:
        if not editor.op_types.isdisjoint(graph_pass.op_types):
            choose = graph_pass.start(editor)
            if graph_pass.where_needed and book:
                choose = _only_where_needed(choose, editor, book)
            if graph_pass.where_faulty:
                choose = _only_in_faulty_groups(choose, editor, book)
            count, declined = editor.rewrite(choose)
            changes[name] += count
            first = {reason: node.name or node.op_type for node, reason in reversed(declined.items())}
            declines += [Decline(name, why, nodes, first[why]) for why, nodes in Counter(declined.values()).items()]
    result = graphs.store(workspace, editor.finish()) if changes.total() else model
    return Step(result, dict(+changes), declined=tuple(declines))


def _only_where_needed(choose: Choice, editor: Editor, book: RuleBook) -> Choice:
    """Skip nodes that the provider takes or that fold at load. Skip QDQ groups, whose rewrite would be in floats."""
    moving = varying(editor.model.graph)

    def spared(node: ir.Node) -> Rewrite | None:
        is_fixed = node.graph is editor.model.graph and moving.isdisjoint(node.outputs)
        if (rewrite := choose(node)) is None or is_fixed or group(node):
            return None
        seen = features(Unit(node.op_type, node, (node,)), editor.model.opset_imports)
        return None if book.takes(node.op_type, seen) else rewrite

    return spared


def _only_in_faulty_groups(choose: Choice, editor: Editor, book: RuleBook | None) -> Choice:
    editor.infer()

    def in_faulty_group(node: ir.Node) -> Rewrite | None:
        if book is None or (members := group(node)) is None:
            return None
        unit = Unit(subject_of(node), node, members)
        rule = book.rule_for(unit.subject, features(unit, editor.model.opset_imports))
        return choose(node) if rule and rule.outcome in ("fails", "miscomputes") else None

    return in_faulty_group
