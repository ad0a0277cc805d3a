"""Targets for normalizations, linear layers and shuffles of axes."""

import numpy as np
import onnx_ir as ir

from ...model.draft import Draft, dims, dtype, need
from ...model.editor import Replacement
from ...model.reading import attribute, rank, static
from ...patterns.match import Match
from .fit.ranks import transposed


def single_norm(op_type: str, match: Match, op: Draft) -> Replacement:
    x = match.values["x"]
    axis = int(match.numbers["axis"])
    need(x.dtype != ir.DataType.DOUBLE, "the operator keeps its statistics in float, not double")
    if (scale := match.values.get("scale")) is None:
        need(x.shape is not None and ir.Shape(x.shape[axis:]).is_static(), "its width is not fixed")
        scale = op.constant(np.ones(ir.Shape((x.shape or ())[axis:]).numpy()), dtype(x))
    bias = [match.values["bias"]] if "bias" in match.values else []
    return op.emit(op_type, [x, scale, *bias], {"axis": axis, "epsilon": match.numbers["epsilon"]})


def reshape_gemm(match: Match, op: Draft) -> Replacement:
    x, weight, bias = (match.values[name] for name in ("x", "weight", "bias"))
    need(dtype(x).is_floating_point(), "it is not of floats")
    inner, width = dims(weight)
    y = op.Gemm(x if rank(x) == 2 else op.Reshape(x, [-1, inner]), weight, op.reshape(bias, [width]))
    return y if rank(x) == 2 else _from_rows(y, match, op)


def _from_rows(y: ir.Value, match: Match, op: Draft) -> ir.Value:
    """The result of a linear layer in its own shape. A dynamic size may be 0, which Reshape reads in its own way."""
    if (shape := static(match.output)) is not None and 0 not in shape:
        return op.reshape(y, shape)
    x = match.values["x"]
    width = dims(match.values["weight"])[1]
    wanted = op.Concat(op.Slice(op.Shape(x), [0], [-1]), [width], axis=0)
    return op.Reshape(y, wanted, allowzero=1) if _may_be_empty(x) else op.Reshape(y, wanted)


def _may_be_empty(x: ir.Value) -> bool:
    """Whether an axis other than the first and the last may have size 0."""
    return x.shape is None or not all(isinstance(size, int) and size for size in x.shape[1:-1])


def conv(dimensions: int, match: Match, op: Draft) -> Replacement:
    """A linear layer as a 1×1 Conv. A node transposes the weight, so it is neither read nor stored again."""
    x, weight, bias = (match.values[name] for name in ("x", "weight", "bias"))
    if rank(x) != dimensions:
        return None
    need(dtype(x) in (ir.DataType.FLOAT, ir.DataType.FLOAT16), "it is not of float or float16")
    inner, width = dims(weight)
    kernel = op.Reshape(op.Transpose(weight, perm=[1, 0]), [width, inner, 1, 1])
    if _may_be_empty(x):  # Conv allows that only of its batch.
        return _from_rows(op.Conv(op.Reshape(x, [-1, inner, 1, 1]), kernel, op.reshape(bias, [width])), match, op)
    if dimensions > 2:
        x = op.Transpose(x, perm=[0, dimensions - 1, *range(1, dimensions - 1)])
    # In a Reshape, 0 keeps a dimension, fixed or not.
    image = op.Reshape(x, [0] * dimensions + [1] * (4 - dimensions)) if dimensions < 4 else x
    y = op.Conv(image, kernel, op.reshape(bias, [width]), kernel_shape=[1, 1])
    y = op.Reshape(y, [0] * dimensions) if dimensions < 4 else y
    return op.Transpose(y, perm=[0, *range(2, dimensions), 1]) if dimensions > 2 else y


def low_rank_shuffle(match: Match, op: Draft) -> Replacement:
    transpose = match.nodes[1]
    return op.reshape(transposed(transpose.inputs[0], attribute(transpose, "perm"), op), dims(match.output))
