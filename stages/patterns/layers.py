"""Short chains that exporters write for one layer."""

import onnx_ir as ir

from ..model.constants import constant, shape_of
from ..model.reading import attribute, consumer, operand, other, producer, rank
from .match import Match

HIGH_RANK = 6


def matmul_add(product: ir.Node) -> Match | None:
    """x · weight + bias, with a matrix and a row. Forms: `constant` if both are, else `variable`."""
    x, weight = operand(product, 0), operand(product, 1)
    add = consumer(product.outputs[0], "Add")
    if add is None or x is None or weight is None or (bias := other(add, product.outputs[0])) is None:
        return None
    matrix, row = shape_of(weight), shape_of(bias)
    if matrix is None or row is None or len(matrix) != 2 or not 1 <= len(row) <= (rank(x) or 1):
        return None
    if list(row) != [1] * (len(row) - 1) + [matrix[1]] or producer(weight, "DequantizeLinear"):
        return None
    form = "variable" if constant(weight) is None or constant(bias) is None else "constant"
    return Match("matmul_add", form, (product, add), {"x": x, "weight": weight, "bias": bias})


def conv_bn(norm: ir.Node) -> Match | None:
    """A Conv and a BatchNormalization with fixed statistics. Values: x and weight."""
    conv = producer(operand(norm, 0), "Conv")
    if conv is None or (x := operand(conv, 0)) is None or (weight := operand(conv, 1)) is None:
        return None
    is_training = attribute(norm, "training_mode", 0) != 0 or any(output.name for output in norm.outputs[1:])
    reason = "the BatchNormalization is in training mode" if is_training else None
    return Match("conv_bn", "inference", (conv, norm), {"x": x, "weight": weight}, reason=reason)


def reshape_transpose_reshape(transpose: ir.Node) -> Match | None:
    """Windowing, pixel shuffles and the like, through a rank of `HIGH_RANK` or more. Values: x. Numbers: rank."""
    before, after = producer(operand(transpose, 0), "Reshape"), consumer(transpose.outputs[0], "Reshape")
    dimensions = len(attribute(transpose, "perm") or ())
    if before is None or after is None or dimensions < HIGH_RANK or (x := operand(before, 0)) is None:
        return None
    return Match("reshape_transpose_reshape", "high_rank", (before, transpose, after), {"x": x}, {"rank": dimensions})
