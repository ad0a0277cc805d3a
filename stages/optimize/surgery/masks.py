"""Repairs to attention masks, in every scope."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ...model.constants import Array, constant, scalar
from ...model.draft import Declined, Draft, dims, dtype, given, need
from ...model.editor import Editor, Replacement, Rewrite
from ...model.reading import all_nodes, attribute, is_op, operand, producer, rank
from ...patterns.attention import BOUNDING, IN_MASKS, MOVING, mask_nodes, nan_guard
from ..passes import Choice

NEARLY_INFINITE = 1e9
"""From here on, a constant is taken to stand for infinity."""
MASKING = 1e4
"""exp(-MASKING) is 0 in every float type, yet several such masks add up within float16."""
FLOOR = -MASKING / 2
"""Every masked score is below this, and no other."""
LARGEST_MASK = 3e4
"""Two such masks add up within float16."""
MASKED_INPUT = {"Softmax": 0, "Attention": 3}
MAX_MASK_BYTES = 16 << 20
MAX_DEPTH = 12
UNBOUNDED = "its masks are not known to be finite"

CLAMPED_IN = ("Attention", *IN_MASKS)
SCORING = ("Einsum", "FusedMatMul", "Gemm", "MatMul", "Tanh")


def _floats(value: ir.Value | None) -> Array | None:
    """A float constant that could be a mask."""
    tensor = constant(value)
    is_mask = tensor is not None and tensor.dtype.is_floating_point() and 0 < tensor.nbytes <= MAX_MASK_BYTES
    return tensor.numpy() if tensor is not None and is_mask else None


def _clamped(array: Array | None, limit: float) -> Array | None:
    """The array with its huge values set to ±limit, or None if it has none. Infinity stays, as a guard may need it."""
    if array is None:
        return None
    wide = array.astype(np.float64)
    huge = np.isfinite(wide) & (np.abs(wide) >= NEARLY_INFINITE)
    return np.where(huge, np.copysign(limit, wide), wide).astype(array.dtype) if huge.any() else None


def clamp_inputs(node: ir.Node, op: Draft) -> Replacement:
    limit = float(ir.DataType.FLOAT16.max) if node.op_type in BOUNDING else MASKING
    arrays = [_clamped(_floats(value), limit) for value in node.inputs]
    if all(array is None for array in arrays):
        return None
    return op.like(node, *(old if new is None else new for old, new in zip(node.inputs, arrays, strict=True)))


def clamp_filler(node: ir.Node, op: Draft) -> Replacement:
    filler = attribute(node, "value")
    array = _clamped(filler.numpy(), MASKING) if filler is not None and filler.dtype.is_floating_point() else None
    return None if array is None else op.like(node, *node.inputs, value=ir.tensor(array))


@dataclass(frozen=True)
class Bounds:
    low: float
    high: float
    scores: int = 0
    """How many of its terms are taken on trust. One is the scores; a second would be a mask that can be anything."""


def _bounds(value: ir.Value, op: Draft, depth: int) -> Bounds:
    """Bounds that hold for all inputs whose attention scores are finite and moderate."""
    data_type = dtype(value)
    node = value.producer()
    if (array := _floats(value)) is not None:
        bounds = Bounds(float(array.min()), float(array.max()))
    elif not data_type.is_floating_point():
        return Bounds(0, 1) if data_type == ir.DataType.BOOL else Bounds(float(data_type.min), float(data_type.max))
    elif node is None or node.op_type in SCORING:
        bounds = Bounds(-math.sqrt(data_type.max), math.sqrt(data_type.max), 1)
    elif depth and is_op(node, "Cast", "Gather", *MOVING):
        bounds = _bounds(given(node.inputs[0]), op, depth - 1)
    elif depth and is_op(node, "Add", "Concat", "Div", "Mul", "Sub", "Where"):
        inputs = node.inputs[1:] if node.op_type == "Where" else node.inputs
        operands = [_bounds(given(each), op, depth - 1) for each in inputs]
        bounds = _combined(node.op_type, operands)
    else:
        raise Declined(UNBOUNDED)
    need(float(data_type.min) <= bounds.low and bounds.high <= float(data_type.max), UNBOUNDED)
    return bounds


def _combined(op_type: str, operands: list[Bounds]) -> Bounds:
    if op_type in ("Concat", "Where"):
        return Bounds(min(r.low for r in operands), max(r.high for r in operands), sum(r.scores for r in operands))
    a, b = operands
    need(op_type != "Div" or b.low * b.high > 0, UNBOUNDED)
    operation = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}[op_type]
    corners = operation.outer([a.low, a.high], [b.low, b.high])
    return Bounds(float(corners.min()), float(corners.max()), a.scores + b.scores)


def remove_guard(choice: ir.Node, op: Draft) -> Replacement:
    """Remove the NaN guard after a Softmax whose masks are finite. Only a row with an infinity gives NaN."""
    weights = given(choice.inputs[2])
    guard = nan_guard(weights)
    softmax = producer(weights, "Softmax")
    if guard is None or guard[1] is not choice or softmax is None:
        return None
    logits = given(softmax.inputs[0])
    filler = op.known(choice.inputs[1])
    need(
        filler is not None and filler.size == 1 and filler.ndim <= len(weights.shape or [None]),
        "its filler is no scalar",
    )
    source = logits
    while node := producer(source, "Cast", "Div", "Gather", "Mul", *MOVING):
        source = given(node.inputs[0])
    need(source.producer(), "its scores are an input, which the caller may have masked")
    need(_bounds(logits, op, MAX_DEPTH).scores <= 1, UNBOUNDED)
    return weights


CLAMPS: dict[str, Rewrite] = {**dict.fromkeys(CLAMPED_IN, clamp_inputs), "ConstantOfShape": clamp_filler}


def level_masked(softmax: ir.Node, op: Draft) -> Replacement:
    """Put a floor under the scores, so that a fully masked row stays uniform.

    A mask of -3.4e38 absorbs the scores, which makes such a row uniform. A smaller mask does not.
    """
    scores = given(softmax.inputs[0])
    lowest = _mask_values(scores)
    return op.like(softmax, op.Max(scores, FLOOR)) if lowest and -math.inf not in lowest else None


def zero_masked_attention(node: ir.Node, op: Draft) -> Replacement:
    """Zero the fully masked rows of an Attention explicitly, since an NPU has no infinity to detect them by."""
    mask = operand(node, 3)
    if mask is None or not dtype(mask).is_floating_point() or len(node.outputs) > 1:
        return None
    need(rank(node.inputs[0]) == 4, "its heads are packed")
    (result,) = op.like(node, *node.inputs[:3], op.Max(mask, -MASKING), *node.inputs[4:])
    return _zero_where_masked(mask, result, op)


def zero_masked_guard(choice: ir.Node, op: Draft) -> Replacement:
    """Zero the fully masked rows of a Softmax explicitly, in place of a NaN guard, since an NPU makes no NaN."""
    weights = given(choice.inputs[2])
    guard = nan_guard(weights)
    softmax = producer(weights, "Softmax")
    if not guard or guard[1] is not choice or not softmax or _mask_values(softmax.inputs[0]) != {-math.inf}:
        return None
    is_last_axis = attribute(softmax, "axis", -1) in (-1, len(dims(weights)) - 1)
    need(is_last_axis and scalar(choice.inputs[1]) == 0, "it is no usual guard")
    scores = given(softmax.inputs[0])
    (result,) = op.like(softmax, op.Max(scores, -MASKING))
    return _zero_where_masked(scores, result, op)


def _zero_where_masked(scores: ir.Value, result: ir.Value, op: Draft) -> ir.Value:
    return op.Where(op.Greater(op.reduce("ReduceMax", scores, [-1]), FLOOR), result, 0.0)


def bound_masks(editor: Editor) -> Choice:
    """Leave nothing in a mask that overflows, or whose sum with a score does: no -inf, and no -65,504 either."""
    readers = [node for node in all_nodes(editor.model) if is_op(node, *MASKED_INPUT)]
    makers = {node for reader in readers for node in mask_nodes(operand(reader, MASKED_INPUT[reader.op_type]))}

    def bounded(array: Array | None) -> Array | None:
        if array is None or (np.abs(array) <= LARGEST_MASK).all():
            return None
        return np.asarray(np.where(np.abs(array) > LARGEST_MASK, np.copysign(MASKING, array), array), array.dtype)

    def rewrite(node: ir.Node, op: Draft) -> Replacement:
        if is_op(node, "ConstantOfShape"):
            filler = attribute(node, "value")
            array = bounded(filler.numpy()) if filler is not None and filler.dtype.is_floating_point() else None
            return None if array is None else op.like(node, *node.inputs, value=ir.tensor(array))
        arrays = [bounded(_floats(value)) for value in node.inputs]
        if all(array is None for array in arrays):
            return None
        return op.like(node, *(old if new is None else new for old, new in zip(node.inputs, arrays, strict=True)))

    return lambda node: rewrite if node in makers else None


def _mask_values(scores: ir.Value | None) -> set[float]:
    """The lowest of each constant that stands for infinity in a mask of these scores."""
    nodes = mask_nodes(scores)
    fillers = (attribute(node, "value") for node in nodes if is_op(node, "ConstantOfShape"))
    arrays = [filler.numpy() for filler in fillers if filler is not None]
    given_to_nodes = (value for node in nodes for value in node.inputs)
    arrays += [array for array in map(_floats, (scores, *given_to_nodes)) if array is not None]
    minima = {float(array.min()) for array in arrays}
    return {lowest for lowest in minima if lowest <= -NEARLY_INFINITE}


ROWS: dict[str, Rewrite] = {"Softmax": level_masked, "Where": zero_masked_guard, "Attention": zero_masked_attention}
