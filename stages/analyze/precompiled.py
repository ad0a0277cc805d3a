"""The verdict on an EPContext node, which is a partition that was compiled ahead of time."""

import onnx_ir as ir

from ..model import binaries
from ..model.reading import attribute
from ..providers.contexts import architecture_of
from ..providers.records import Target
from .judge import Ruling


def is_context(node: ir.Node) -> bool:
    return (node.domain, node.op_type) == binaries.OPERATOR


def of_context(node: ir.Node, model: ir.Model, target: Target) -> Ruling | None:
    if not is_context(node):
        return None
    maker = str(attribute(node, "source", ""))
    name = target.backend.runtime_name
    remedy = "the model that it was compiled from"
    if maker.lower() not in (name.lower(), target.provider):
        return Ruling(
            "fails", "documented", f"A context of {maker or 'no provider'}", remedy, "Only its maker runs it."
        )
    option = target.backend.architecture_option
    wanted = target.options.get(option or "")
    actual = architecture_of(model.metadata_props, target.backend)
    if wanted and actual is not None and actual != wanted:
        reason = f"This chip has {option} {wanted}. Only the device can tell whether it loads."
        return Ruling("unknown", "documented", f"A context for {option} {actual}", remedy, reason)
    return Ruling("takes", "documented")
