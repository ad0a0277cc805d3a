"""What many rewrites do along one axis, in the forms that an NPU gets right and at a rank that it takes.

A table is written as arithmetic on a Range, which is folded afterwards or at load, so a large one never fills the file.
"""

import math

import onnx_ir as ir

from ....model.draft import Draft, dims, dtype, given

MAX_RANK = 4


def view(x: ir.Value | None, axis: int, op: Draft, last: int | None = None) -> ir.Value:
    """Reshape x to [before, axis, after]. With `last`, the axes from `axis` to `last` are merged in the middle."""
    shape = dims(x)
    start = axis % len(shape)
    stop = (start if last is None else last) + 1
    after = [math.prod(shape[stop:])] if shape[stop:] else []
    return op.reshape(x, [math.prod(shape[:start]), math.prod(shape[start:stop]), *after])


def with_size(shape: list[int], axis: int, size: int) -> list[int]:
    return [size if at == axis % len(shape) else each for at, each in enumerate(shape)]


def _at_low_rank(x: ir.Value | None, axis: int, op: Draft) -> tuple[ir.Value, int]:
    """x, reshaped if its rank is above `MAX_RANK`, and the position of `axis` in it."""
    if len(dims(x)) <= MAX_RANK:
        return given(x), axis
    return view(x, axis, op), 1


def sliced(x: ir.Value | None, axis: int, start: int, count: int, op: Draft, step: int = 1) -> ir.Value:
    shape = dims(x)
    if (start, count) == (0, shape[axis]):
        return given(x)
    low, at = _at_low_rank(x, axis, op)
    end = start + (count - 1) * step + 1
    if op.opset >= 10:
        part = op.Slice(low, [start], [end], [at], [step])
    else:
        part = op.Gather(low, [*range(start, end, step)], axis=at)
    return op.reshape(part, with_size(shape, axis, count))


def gathered(x: ir.Value | None, axis: int, places: object, op: Draft) -> ir.Value:
    """Gather along one axis. `places` is one-dimensional."""
    low, at = _at_low_rank(x, axis, op)
    result = op.Gather(low, places, axis=at)
    return op.reshape(result, with_size(dims(x), axis, dims(result)[at]))


def padded(x: ir.Value | None, axis: int, before: int, after: int, filler: ir.Value | float, op: Draft) -> ir.Value:
    """Pad one axis, or crop it by a negative amount. It uses Concat, since ONNX Runtime fuses a Pad into a pool."""
    x = sliced(x, axis, max(-before, 0), dims(x)[axis] + min(before, 0) + min(after, 0), op)
    if before <= 0 and after <= 0:
        return x
    low, at = _at_low_rank(x, axis, op)
    one = op.reshape(filler if isinstance(filler, ir.Value) else op.constant(filler, dtype(x)), [1])
    parts = [low]
    if before > 0:
        parts.insert(0, op.Expand(one, with_size(dims(low), at, before)))
    if after > 0:
        parts.append(op.Expand(one, with_size(dims(low), at, after)))
    result = op.Concat(*parts, axis=at)
    return op.reshape(result, with_size(dims(x), axis, dims(result)[at]))


def counting(count: int, op: Draft, ones: int = 0) -> ir.Value:
    """The integers 0 to count - 1, with `ones` trailing axes of size 1."""
    numbers = op.Range(0, count, 1) if op.opset >= 11 else op.constant([*range(count)], ir.DataType.INT64)
    return op.reshape(numbers, [count, *[1] * ones])


def identity(size: int, op: Draft) -> ir.Value:
    """The identity matrix, in float. Applying a linear operator to it gives that operator's matrix."""
    return op.Cast(op.Equal(counting(size, op, 1), counting(size, op)), to=ir.DataType.FLOAT)


def multiplied(x: ir.Value, axis: int, matrix: ir.Value, op: Draft) -> ir.Value:
    """Multiply each vector along the axis by a matrix of floats."""
    shape = dims(x)
    matrix = cast(matrix, dtype(x), op)
    rank = len(shape)
    if axis % rank == rank - 1:
        product = op.MatMul(x if 1 < rank <= MAX_RANK else view(x, axis, op), matrix)
    else:
        is_in_place = axis % rank == rank - 2 and rank <= MAX_RANK
        product = op.MatMul(op.Transpose(matrix), x if is_in_place else view(x, axis, op))
    return op.reshape(product, with_size(shape, axis, dims(matrix)[1]))


def cast(x: ir.Value | None, to: ir.DataType, op: Draft) -> ir.Value:
    return given(x) if dtype(x) == to else op.Cast(x, to=to)


def truncated(x: ir.Value, op: Draft) -> ir.Value:
    """Rounded towards 0, as a Cast to integers does it."""
    return op.Where(op.Less(x, 0.0), op.Ceil(x), op.Floor(x))
