"""Asking the real compiler about the whole model."""

from dataclasses import replace

import onnx_ir as ir

from ..model.graphs import read_proto
from ..model.records import Model
from ..providers.probe import place
from ..providers.records import COMPILED, Installation, Placement
from ..runtime.client import readable
from ..workspace import Workspace
from . import origins
from .judge import Ruling, Rulings


def compile_whole(workspace: Workspace, model: Model, provider: Installation) -> Placement:
    """Open the model, real weights and all, as an application would. Its nodes are named as `resolve` names them."""
    return place(workspace, origins.as_loaded(read_proto(workspace, model.graph)), provider, "basic")


def overrule(rulings: Rulings, compiled: Placement) -> Rulings:
    """Replace the rulings by the compiler's, and keep the rules' explanation where the two agree."""
    if compiled.error:  # It does not say which node, so all are to blame unless the rules know.
        failure = Ruling("fails", "compiled", "The model", reason=readable(compiled.error))
        known = {node: replace(failure, current=r.current) for node, r in rulings.items() if r.outcome == "fails"}
        return rulings | (known or dict.fromkeys(rulings, failure))
    names = {str(node.name): node for node in rulings}
    left = {names[name] for name in compiled.left if name in names}
    if not names.keys() >= set(compiled.left):
        # ONNX Runtime expands and moves nodes after the provider's first answer, and those have new names or none.
        taken = {place for name in compiled.taken for place in origins.places(name)}
        vanished = {node for name, node in names.items() if taken.isdisjoint(origins.places(name))} - left
        refused = {node for name, node in names.items() if name in compiled.reasons} - left
        expected = {node for node, ruling in rulings.items() if ruling.outcome not in COMPILED} - left
        left |= (refused & vanished) or refused or expected or vanished or left or set(rulings)

    def rule(node: ir.Node) -> Ruling:
        known = rulings[node] if rulings[node].outcome == "refuses" else Ruling("refuses", "compiled", node.op_type)
        reason = readable(compiled.reasons.get(str(node.name), "")) or known.reason
        return replace(known, source="compiled", reason=reason)

    # Compiling runs nothing, so it cannot clear a node of giving wrong results.
    wrong = {node: ruling for node, ruling in rulings.items() if ruling.outcome == "miscomputes"}
    return {node: rule(node) if node in left else wrong.get(node, Ruling("takes", "compiled")) for node in rulings}
