"""Fusions that ONNX Runtime performs only for GPU providers. Its CPU provider cannot run what they make."""

import onnx_ir as ir

from ...model.draft import Draft, Inapplicable, dtype, given, need
from ...model.reading import attribute, operand, producer
from ..passes import Replacement, on_nodes

MICROSOFT = "com.microsoft"


def _only_for(node: ir.Node, source: ir.Node | None) -> ir.Node:
    """`source`, if nothing but `node` needs what it computes."""
    if source is None or source.graph is not node.graph:
        raise Inapplicable
    need(not any(value.is_graph_output() or set(value.consumers()) - {node} for value in source.outputs))
    return source


def _shape(value: ir.Value | None) -> list[int | str]:
    """Equal lists are equal shapes, so an unnamed dynamic dimension will not do."""
    shape = given(value).shape
    if shape is None or shape.has_unknown_dim():
        raise Inapplicable
    return [size if isinstance(size, int) else str(size) for size in shape]


def _require_last_axis(softmax: ir.Node, op: Draft) -> None:
    shape = given(softmax.inputs[0]).shape
    need(attribute(softmax, "axis", -1 if op.opset >= 13 else 1) in (-1, len(shape or ()) - 1))


def bias_softmax(softmax: ir.Node, op: Draft) -> Replacement:
    """The kernel repeats the bias along the leading axes, or along those just before the last, but not both."""
    _require_last_axis(softmax, op)
    add = _only_for(softmax, producer(softmax.inputs[0], "Add"))
    whole = _shape(add.outputs[0])
    x, bias = add.inputs if _shape(add.inputs[0]) == whole else add.inputs[::-1]
    own = [1] * (len(whole) - len(_shape(bias))) + _shape(bias)
    need(whole and _shape(x) == whole and own[-1] == whole[-1] and dtype(x) != ir.DataType.BFLOAT16)
    repeated = [size == 1 for size, full in zip(own[:-1], whole, strict=False) if full != 1]
    is_inner = repeated == sorted(repeated) and not all(repeated)
    need(is_inner or repeated == sorted(repeated, reverse=True))
    return op.emit(
        "BiasSoftmax", [x, bias], {"axis": len(whole) - 1, "is_inner_broadcast": int(is_inner)}, 1, MICROSOFT
    )


def bias_dropout(dropout: ir.Node, op: Draft) -> Replacement:
    add = _only_for(dropout, producer(dropout.inputs[0], "Add"))
    whole = _shape(add.outputs[0])
    x, bias = add.inputs if _shape(add.inputs[0]) == whole else add.inputs[::-1]
    need(op.opset >= 12 and whole and _shape(x) == whole and _shape(bias) in (whole, whole[-1:]))
    inputs = [x, bias, None, operand(dropout, 1), operand(dropout, 2)]
    while inputs[-1] is None:
        inputs.pop()
    return op.emit("BiasDropout", inputs, dict(dropout.attributes), len(dropout.outputs), MICROSOFT)


def matmul_activation(softmax: ir.Node, op: Draft) -> Replacement:
    """Softmax is the one activation that DirectML fuses into a MatMul."""
    _require_last_axis(softmax, op)
    product = _only_for(softmax, given(softmax.inputs[0]).producer())
    need((product.domain, product.op_type) in (("", "MatMul"), (MICROSOFT, "FusedMatMul")))
    attributes = {**product.attributes, "activation": "Softmax", "activation_axis": -1}
    return op.emit("FusedMatMulActivation", product.inputs, attributes, 1, MICROSOFT)


BIAS_SOFTMAX = on_nodes({"Softmax": bias_softmax})
BIAS_DROPOUT = on_nodes({"Dropout": bias_dropout})
MATMUL_ACTIVATION = on_nodes({"Softmax": matmul_activation})
