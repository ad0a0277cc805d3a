"""Quantization. Values: x, the first node's input.

Forms: `group`, an operator between DequantizeLinear and QuantizeLinear nodes, which providers run in integers;
`pair`, a QuantizeLinear that ends no group, and its DequantizeLinear; `weight`, a DequantizeLinear of a constant
that feeds no group. Neighbouring matches can share a DequantizeLinear.
"""

import onnx_ir as ir

from ..model.reading import Constants, consumer, operand, producer
from .match import Match


def quantized(quantize: ir.Node, read: Constants) -> Match | None:
    x = operand(quantize, 0)
    operator = x.producer() if x is not None else None
    if operator is not None and (sources := _sources(operator, read)):
        return _match("group", *sources, operator, quantize)
    back = consumer(quantize.outputs[0], "DequantizeLinear")
    return _match("pair", quantize, back) if back else None


def weight(dequantize: ir.Node, read: Constants) -> Match | None:
    if read.tensor(operand(dequantize, 0)) is None or any(_sources(n, read) for n in dequantize.outputs[0].consumers()):
        return None
    return _match("weight", dequantize)


def _sources(operator: ir.Node, read: Constants) -> list[ir.Node]:
    """The DequantizeLinear nodes of this operator's group, if it has one."""
    if not operator.outputs or consumer(operator.outputs[0], "QuantizeLinear") is None:
        return []
    sources = [producer(v, "DequantizeLinear") for v in operator.inputs if v is not None and read.tensor(v) is None]
    return [source for source in sources if source] if all(sources) else []


def _match(form: str, *nodes: ir.Node) -> Match | None:
    x = operand(nodes[0], 0)
    return None if x is None else Match("qdq", form, nodes, {"x": x})
