"""The figures that a report gives of a model's file."""

from collections import Counter

import onnx

from ..workspace import Workspace
from . import protos
from .graphs import read_proto
from .reading import STANDARD
from .records import Model, Summary


def summarize(workspace: Workspace, model: Model) -> Summary:
    proto = read_proto(workspace, model.graph)
    nodes = list(protos.nodes(proto))
    local = {(function.domain, function.name) for function in proto.functions}
    domains = {_domain(*operator) for operator in {(node.domain, node.op_type) for node in nodes} - local}
    weights = sum(protos.byte_count(tensor) for _, tensor in protos.constants(proto) if protos.is_external(tensor))
    operators = dict(sorted(Counter(node.op_type for node in nodes).items()))
    return Summary(len(nodes), operators, tuple(sorted(domains)), proto.ByteSize() + weights, len(proto.graph.node))


def _domain(domain: str, op_type: str) -> str:
    """ONNX Runtime files a few operators of its own, such as SimplifiedLayerNormalization, under ONNX's domain."""
    if domain not in STANDARD:
        return domain
    return "" if onnx.defs.has(op_type) else "com.microsoft"
