"""EPContext nodes, each of which stands for a partition that a provider has compiled."""

import onnx

from . import protos

OPERATOR = ("com.microsoft", "EPContext")
COMPATIBILITY = "ep_compatibility_info."
"""How the metadata begins in which a provider says what it compiled for."""


def is_compiled(model: onnx.ModelProto) -> bool:
    return any((node.domain, node.op_type) == OPERATOR for node in protos.nodes(model))


def references(model: onnx.ModelProto) -> list[onnx.AttributeProto]:
    """The attributes that name a binary beside the model. Others hold theirs, or rely on another node's."""
    if all(entry.domain != OPERATOR[0] for entry in model.opset_import):
        return []
    nodes = (node for node in protos.nodes(model) if (node.domain, node.op_type) == OPERATOR)
    attributes = ({each.name: each for each in node.attribute} for node in nodes)
    named = (own.get("ep_cache_context") for own in attributes if "embed_mode" in own and not own["embed_mode"].i)
    return [each for each in named if each and each.s]


def location(reference: onnx.AttributeProto) -> str:
    return reference.s.decode(errors="surrogateescape")
