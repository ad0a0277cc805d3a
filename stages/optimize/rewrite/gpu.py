"""Fusions that ONNX Runtime performs only for GPU providers. Its CPU provider cannot run what they make."""

import onnx_ir as ir

from ...model.draft import Declined, Draft, dtype, given, need
from ...model.editor import Replacement
from ...model.reading import attribute, operand, producer, rank

MICROSOFT = "com.microsoft"
NO_KERNEL = "the kernel does not take these shapes and types"


def _require_fusible(node: ir.Node, source: ir.Node, op: Draft) -> None:
    is_shared = any(value.is_graph_output() or set(value.consumers()) - {node} for value in source.outputs)
    need(source.graph is node.graph and not is_shared, f"something else reads the {source.op_type}")
    if node.op_type == "Softmax":
        axis = attribute(node, "axis", -1 if op.opset >= 13 else 1)
        last = (rank(node.inputs[0]) or 0) - 1
        need(axis in (-1, last), "it is not over the last axis")


def _shape(value: ir.Value | None) -> list[int | str]:
    """A shape that can be compared with ==. An unnamed dynamic dimension declines the rewrite."""
    shape = given(value).shape
    if shape is None or shape.has_unknown_dim():
        raise Declined("a dimension is unknown")
    return [size if isinstance(size, int) else str(size) for size in shape]


def bias_softmax(softmax: ir.Node, op: Draft) -> Replacement:
    """Fuse Add and Softmax. The kernel repeats the bias along the leading axes or those before the last, not both."""
    if (add := producer(softmax.inputs[0], "Add")) is None:
        return None
    _require_fusible(softmax, add, op)
    whole = _shape(add.outputs[0])
    x, bias = add.inputs if _shape(add.inputs[0]) == whole else add.inputs[::-1]
    bias_shape = [1] * (len(whole) - len(_shape(bias))) + _shape(bias)
    need(whole and _shape(x) == whole and bias_shape[-1] == whole[-1] and dtype(x) != ir.DataType.BFLOAT16, NO_KERNEL)
    repeated = [size == 1 for size, full in zip(bias_shape[:-1], whole, strict=False) if full != 1]
    is_inner = repeated == sorted(repeated) and not all(repeated)
    need(is_inner or repeated == sorted(repeated, reverse=True), NO_KERNEL)
    return op.emit(
        "BiasSoftmax", [x, bias], {"axis": len(whole) - 1, "is_inner_broadcast": int(is_inner)}, 1, MICROSOFT
    )


def bias_dropout(dropout: ir.Node, op: Draft) -> Replacement:
    if (add := producer(dropout.inputs[0], "Add")) is None:
        return None
    _require_fusible(dropout, add, op)
    whole = _shape(add.outputs[0])
    x, bias = add.inputs if _shape(add.inputs[0]) == whole else add.inputs[::-1]
    need(op.opset >= 12 and whole and _shape(x) == whole and _shape(bias) in (whole, whole[-1:]), NO_KERNEL)
    inputs = [x, bias, None, operand(dropout, 1), operand(dropout, 2)]
    while inputs[-1] is None:
        inputs.pop()
    return op.emit("BiasDropout", inputs, dict(dropout.attributes), len(dropout.outputs), MICROSOFT)


def matmul_activation(softmax: ir.Node, op: Draft) -> Replacement:
    """Fuse MatMul and Softmax, which is the one activation that DirectML fuses into a MatMul."""
    product = given(softmax.inputs[0]).producer()
    if not product or (product.domain, product.op_type) not in (("", "MatMul"), (MICROSOFT, "FusedMatMul")):
        return None
    _require_fusible(softmax, product, op)
    attributes = {**product.attributes, "activation": "Softmax", "activation_axis": -1}
    return op.emit("FusedMatMulActivation", product.inputs, attributes, 1, MICROSOFT)
