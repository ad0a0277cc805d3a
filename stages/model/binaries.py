"""EPContext nodes, each of which stands for a partition that a provider has compiled."""

import onnx

from . import protos

OPERATOR = ("com.microsoft", "EPContext")
COMPATIBILITY = "ep_compatibility_info."
"""The prefix of the metadata keys in which a provider records what it compiled for."""


def is_compiled(model: onnx.ModelProto) -> bool:
    return any((node.domain, node.op_type) == OPERATOR for node in protos.nodes(model))


def references(model: onnx.ModelProto) -> list[onnx.AttributeProto]:
    """The attributes that name a binary beside the model. Others hold theirs, or rely on another node's."""
    if all(entry.domain != OPERATOR[0] for entry in model.opset_import):
        return []
    naming_a_file = []
    for node in protos.nodes(model):
        if (node.domain, node.op_type) != OPERATOR:
            continue
        attributes = {attribute.name: attribute for attribute in node.attribute}
        is_external = "embed_mode" in attributes and not attributes["embed_mode"].i
        context = attributes.get("ep_cache_context")
        if is_external and context and context.s:
            naming_a_file.append(context)
    return naming_a_file


def location(reference: onnx.AttributeProto) -> str:
    return reference.s.decode(errors="surrogateescape")
