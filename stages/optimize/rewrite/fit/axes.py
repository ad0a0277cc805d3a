"""What many rewrites do along one axis, in the forms that an NPU gets right and at a rank that it takes.

A table is written as arithmetic on a Range, which is folded afterwards or at load, so a large one never fills the file.
"""

import math

import onnx_ir as ir

from ....model.draft import Draft, dims, dtype, given

MAX_RANK = 4


def view(x: ir.Value | None, axis: int, op: Draft, last: int | None = None) -> ir.Value:
    """As [before, the axis, after]; or, with `last`, a run of axes in the middle."""
    shape = dims(x)
    start = axis % len(shape)
    stop = (start if last is None else last) + 1
    after = [math.prod(shape[stop:])] if shape[stop:] else []
    return op.reshape(x, [math.prod(shape[:start]), math.prod(shape[start:stop]), *after])


def with_size(shape: list[int], axis: int, size: int) -> list[int]:
    return [size if at == axis % len(shape) else each for at, each in enumerate(shape)]


def sliced(x: ir.Value | None, axis: int, start: int, count: int, op: Draft, step: int = 1) -> ir.Value:
    if (start, count) == (0, (shape := dims(x))[axis]):
        return given(x)
    low, at = (given(x), axis) if len(shape) <= MAX_RANK else (view(x, axis, op), 1)
    end = start + (count - 1) * step + 1
    part = op.Slice(low, [start], [end], [at], [step]) if op.opset >= 10 else None
    return op.reshape(part or op.Gather(low, [*range(start, end, step)], axis=at), with_size(shape, axis, count))


def gathered(x: ir.Value | None, axis: int, places: object, op: Draft) -> ir.Value:
    """`places` is a list."""
    low, at = (given(x), axis) if len(dims(x)) <= MAX_RANK else (view(x, axis, op), 1)
    result = op.Gather(low, places, axis=at)
    return op.reshape(result, with_size(dims(x), axis, dims(result)[at]))


def padded(x: ir.Value | None, axis: int, before: int, after: int, filler: ir.Value | float, op: Draft) -> ir.Value:
    """A negative amount crops. It is a Concat, since ONNX Runtime would fuse a Pad back into a pool."""
    x = sliced(x, axis, max(-before, 0), dims(x)[axis] + min(before, 0) + min(after, 0), op)
    if before <= 0 and after <= 0:
        return x
    low, at = (x, axis) if len(dims(x)) <= MAX_RANK else (view(x, axis, op), 1)
    one = op.reshape(filler if isinstance(filler, ir.Value) else op.constant(filler, dtype(x)), [1])
    ends = [[op.Expand(one, with_size(dims(low), at, n))] if n > 0 else [] for n in (before, after)]
    result = op.Concat(*ends[0], low, *ends[1], axis=at)
    return op.reshape(result, with_size(dims(x), axis, dims(result)[at]))


def counting(count: int, op: Draft, ones: int = 0) -> ir.Value:
    """0, 1, 2, … along an axis that has so many axes of size 1 after it."""
    numbers = op.Range(0, count, 1) if op.opset >= 11 else op.constant([*range(count)], ir.DataType.INT64)
    return op.reshape(numbers, [count, *[1] * ones])


def identity(size: int, op: Draft) -> ir.Value:
    """The matrix, in float. What a linear operator makes of it is that operator's own matrix."""
    return op.Cast(op.Equal(counting(size, op, 1), counting(size, op)), to=ir.DataType.FLOAT)


def multiplied(x: ir.Value, axis: int, matrix: ir.Value, op: Draft) -> ir.Value:
    """Each line along the axis, times a matrix of floats."""
    shape, matrix = dims(x), cast(matrix, dtype(x), op)
    if axis % len(shape) == len(shape) - 1:
        product = op.MatMul(x if 1 < len(shape) <= MAX_RANK else view(x, axis, op), matrix)
    else:
        product = op.MatMul(op.Transpose(matrix), x if axis % len(shape) == len(shape) - 2 <= 2 else view(x, axis, op))
    return op.reshape(product, with_size(shape, axis, dims(matrix)[1]))


def cast(x: ir.Value | None, to: ir.DataType, op: Draft) -> ir.Value:
    return given(x) if dtype(x) == to else op.Cast(x, to=to)


def truncated(x: ir.Value, op: Draft) -> ir.Value:
    """Rounded towards 0, as a Cast to integers does it."""
    return op.Where(op.Less(x, 0.0), op.Ceil(x), op.Floor(x))
