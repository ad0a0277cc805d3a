"""What ONNX Runtime's own basic optimizations get wrong, for every provider and before any is asked."""

from collections.abc import Iterator, Mapping

import onnx
import onnx_ir as ir

from ..model import protos
from ..model.constants import constant, scalar
from ..model.reading import all_nodes, is_op
from . import origins

NORMS = ("LayerNormalization", "SimplifiedLayerNormalization")


def suspects(resolved: onnx.ModelProto, traced: Mapping[str, tuple[int, ...]]) -> list[onnx.NodeProto]:
    """The resolved Divs and norms that were fused from several nodes."""
    return [node for node in protos.nodes(resolved) if node.op_type in ("Div", *NORMS) and len(traced[node.name]) > 1]


def misfused(
    nodes: list[onnx.NodeProto], traced: Mapping[str, tuple[int, ...]], model: ir.Model
) -> Iterator[tuple[str, str]]:
    """The name of each wrongly fused node, with what is wrong. The model's nodes are named after their places."""
    by_place = {place: node for node in all_nodes(model) for place in origins.places(node.name)}
    for fused in nodes:
        for part in (by_place[place] for place in traced[fused.name] if place in by_place):
            if is_op(part, "Pow") and fused.op_type in NORMS and scalar(part.inputs[1]) not in (2, None):
                yield (
                    fused.name,
                    f"ONNX Runtime takes the power of {scalar(part.inputs[1]):g} for a square when it loads the model.",
                )
            one = constant(part.inputs[0]) if is_op(part, "Div") else None
            if fused.op_type == "Div" and one is not None and one.dtype.is_integer() and scalar(part.inputs[0]) == 1:
                yield (
                    fused.name,
                    "ONNX Runtime makes x / d of (1 / d) · x when it loads the model, though they are integers.",
                )
