"""How the graph makes an output, as far as that tells what the output means."""

import re
from dataclasses import dataclass

import onnx_ir as ir

from ..model.constants import constant
from ..model.qdq import QUANTIZERS
from ..model.reading import attribute, is_op, producer
from ..model.traits import RESHAPES

KEEP_AXES = ("Cast", "Identity", "Dropout", *QUANTIZERS)
NORMS = ("LayerNormalization", "RMSNormalization", "LpNormalization")
LAST_STEPS = 8


@dataclass(frozen=True)
class Origin:
    words: frozenset[str]
    """Of its name."""
    op_type: str
    """Of the last node that computes something."""
    softmax_axis: int | None
    """If it is a Softmax or a LogSoftmax, and nothing has moved the axes since."""
    layer: str | None
    """"linear", "convolution" or "norm", if it is the result of one, perhaps with a bias or resized."""


def origin_of(output: ir.Value) -> Origin:
    words = frozenset(re.split("[^a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", str(output.name)).lower()))
    node, last = _past(output, KEEP_AXES), _past(output, (*KEEP_AXES, *RESHAPES, "Transpose"))
    axis = attribute(node, "axis", -1) if node and is_op(node, "Softmax", "LogSoftmax") else None
    return Origin(words, last.op_type if last else "", axis, _layer(last))


def _past(value: ir.Value | None, op_types: tuple[str, ...]) -> ir.Node | None:
    node = value.producer() if value else None
    while node and node.op_type in op_types and node.inputs[0]:
        node = node.inputs[0].producer()
    return node


def _layer(node: ir.Node | None) -> str | None:
    for _ in range(LAST_STEPS):
        if node is None:
            return None
        if is_op(node, "Gemm", "MatMul"):
            return "linear"
        if is_op(node, "Conv", "ConvTranspose"):
            return "convolution"
        if is_op(node, *NORMS) or _divides_by_a_root(node):
            return "norm"
        computed = [each for each in node.inputs if each and not _is_weight(each)]
        if not is_op(node, "Resize") and not (is_op(node, "Add", "Mul") and len(computed) == 1):
            return None
        node = _past(computed[0], (*KEEP_AXES, *RESHAPES)) if computed else None
    return None


def _is_weight(value: ir.Value) -> bool:
    dequantize = producer(value, "DequantizeLinear")
    return constant(dequantize.inputs[0] if dequantize else value) is not None


def _divides_by_a_root(node: ir.Node) -> bool:
    if not is_op(node, "Div", "Mul"):
        return False
    divisor = _past(node.inputs[1], (*KEEP_AXES, "Expand", "Clip", "Reciprocal"))
    if divisor and is_op(divisor, "Div") and constant(divisor.inputs[0]) is not None:
        divisor = _past(divisor.inputs[1], KEEP_AXES)
    return divisor is not None and is_op(divisor, "Sqrt", "ReduceL2")
