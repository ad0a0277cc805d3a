"""A model that ONNX Runtime cannot open on the CPU must not pass. Find the nodes that are to blame."""

from collections.abc import Iterator
from dataclasses import replace

import onnx_ir as ir

from ..providers.probe import lacks_kernel
from . import origins
from .dynamism import Dynamism
from .judge import Judge, Ruling, Rulings, alone
from .precompiled import is_context


def blame(
    error: str, is_sure: bool, rulings: Rulings, cpu: Judge, dynamism: Dynamism
) -> Iterator[tuple[ir.Node, Ruling]]:
    """The rulings that the error changes. Unless `is_sure`, the stand-in weights may have caused it."""
    unknown_ops = {
        node for node in rulings if node.domain and not is_context(node) and alone(node).subject not in cpu.book.rules
    }
    mentioned = set(origins.places(error))
    named = {node for node in rulings if not mentioned.isdisjoint(origins.places(node.name))}
    named = named or {node for node in rulings if cpu.rule(alone(node)).outcome == "fails"}
    refusal = f"ONNX Runtime cannot open the model: {error}"
    for node, ruling in rulings.items():
        root = dynamism.roots.get(node)
        is_taken = ruling.outcome == "takes"
        if is_context(node):
            continue
        if node in unknown_ops:
            yield node, ruling if is_taken or ruling.source == "probe" else replace(ruling, outcome="unknown")
        elif root and root.node in unknown_ops:
            reason = "Its input has no known type or shape."
            yield node, Ruling("unknown", ruling.source, "What follows an unknown operator", reason=reason)
        elif lacks_kernel(error):  # That is no matter for a node which the provider takes.
            if not is_taken and (node in named or cpu.rule(alone(node)).outcome in ("refuses", "fails")):
                reason = f"{ruling.reason} The CPU has no kernel for it.".strip()
                yield node, replace(ruling, outcome="fails", reason=reason)
        elif node in named:
            yield node, Ruling("fails", ruling.source, node.op_type, reason=refusal)
        elif not named and not unknown_ops:
            yield node, Ruling("fails" if is_sure else "unknown", ruling.source, "The model", reason=refusal)
