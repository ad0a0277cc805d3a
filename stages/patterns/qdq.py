"""Quantization. Values: x, the first node's input.

Forms: `group`, an operator between DequantizeLinear and QuantizeLinear nodes, which providers run in integers;
`pair`, a QuantizeLinear that ends no group, and its DequantizeLinear; `weight`, a DequantizeLinear of a constant
that feeds no group. Neighbouring matches can share a DequantizeLinear.
"""

import onnx_ir as ir

from ..model.constants import constant
from ..model.qdq import group
from ..model.reading import consumer, operand
from .match import Match


def quantized(quantize: ir.Node) -> Match | None:
    last = _source(quantize)
    before = _source(last) if last and last.op_type in ("Relu", "Clip") else None
    for core in (last, before):
        nodes = group(core) if core else None
        if nodes and quantize in nodes:
            return _match("group", *nodes) if nodes[-1] is quantize else None
    back = consumer(quantize.outputs[0], "DequantizeLinear")
    return _match("pair", quantize, back) if back else None


def weight(dequantize: ir.Node) -> Match | None:
    is_alone = constant(operand(dequantize, 0)) is not None and not any(map(group, dequantize.outputs[0].consumers()))
    return _match("weight", dequantize) if is_alone else None


def _source(node: ir.Node) -> ir.Node | None:
    """The node that produces the first input."""
    x = operand(node, 0)
    return x.producer() if x else None


def _match(form: str, *nodes: ir.Node) -> Match | None:
    x = operand(nodes[0], 0)
    return None if x is None else Match("qdq", form, nodes, {"x": x})
