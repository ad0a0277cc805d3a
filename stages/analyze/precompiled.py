"""The verdict on an EPContext node, which is a partition that was compiled ahead of time."""

import onnx_ir as ir

from ..model import binaries
from ..model.reading import attribute
from ..providers.records import Target
from .judge import Ruling

ARCHITECTURE = 4
"""Its place among the fields, parted by colons, of what QNN says it compiled for."""


def is_context(node: ir.Node) -> bool:
    return (node.domain, node.op_type) == binaries.OPERATOR


def of_context(node: ir.Node, model: ir.Model, target: Target) -> Ruling | None:
    if not is_context(node):
        return None
    maker, name = str(attribute(node, "source", "")), target.entry.runtime_name
    remedy = "the model that it was compiled from"
    if maker.lower() not in (name.lower(), target.provider):
        return Ruling(
            "fails", "documented", f"A context of {maker or 'no provider'}", remedy, "Only its maker runs it."
        )
    fields = model.metadata_props.get(binaries.COMPATIBILITY + name, "").split(":")
    if (wanted := target.options.get("htp_arch")) and fields[ARCHITECTURE:] and fields[ARCHITECTURE] != wanted:
        reason = f"This chip has htp_arch {wanted}. Only the device can tell whether it loads."
        return Ruling("unknown", "documented", f"A context for htp_arch {fields[ARCHITECTURE]}", remedy, reason)
    return Ruling("takes", "documented")
