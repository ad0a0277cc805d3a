"""Integers, computed as int32. An NPU has arithmetic only for those, and saturates where ONNX wraps.

It has no exact way to or from 16 bits.
"""

import numpy as np
import onnx_ir as ir

from ....model.draft import Draft, dtype, given, need
from ....model.editor import Replacement, Rewrite
from ....model.reading import attribute, producer
from ....model.signs import is_never_negative, is_power_of_two
from .axes import cast, truncated

Type = ir.DataType
NARROW = (Type.INT8, Type.UINT8)
WRAPPING = ("Abs", "Add", "Mul", "Neg", "Sub")
CHOOSING = ("Clip", "Max", "Min", "ReduceMax", "ReduceMin", "Relu", "Sign", "Where")
COMPARING = ("ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")


def widened(x: ir.Value, op: Draft) -> ir.Value:
    """Convert x to int32. There is no Cast from int8, so that goes through a DequantizeLinear."""
    if (known := op.known(x)) is not None:
        return op.constant(known, Type.INT32)
    if dtype(x) == Type.INT8 and x.const_value is None:
        x = op.DequantizeLinear(x, op.constant(1, Type.FLOAT), op.constant(0, dtype(x)))
    return op.Cast(x, to=Type.INT32)


def narrowed(x: ir.Value, to: ir.DataType, op: Draft, wraps: bool = False) -> ir.Value:
    if wraps:
        limits = np.iinfo(to.numpy())
        span = _int32(1 << to.bitwidth, op)
        x = op.Sub(x, op.Mul(quotient(x, span, op), span))
        x = op.Where(op.Less(x, _int32(limits.min, op)), op.Add(x, span), x)
        if limits.min:
            x = op.Where(op.Greater(x, _int32(limits.max, op)), op.Sub(x, span), x)
    if to == Type.UINT8:
        return op.Cast(x, to=to)
    return op.QuantizeLinear(op.Cast(x, to=Type.FLOAT), op.constant(1, Type.FLOAT), op.constant(0, to))


def quotient(x: ir.Value, divisor: ir.Value, op: Draft) -> ir.Value:
    """x / divisor, rounded towards 0. QNN divides by a power of two with a shift, which rounds down instead."""
    if not is_power_of_two(divisor) or is_never_negative(x):
        return op.Div(x, divisor)
    size = op.Div(op.Abs(x), divisor)
    zero = op.constant(0, dtype(x))
    return op.Where(op.Less(x, zero), op.Sub(zero, size), size)


def divided(node: ir.Node, op: Draft) -> Replacement:
    x, divisor = map(given, node.inputs)
    if dtype(x) in NARROW:
        return narrowed(quotient(widened(x, op), widened(divisor, op), op), dtype(x), op, wraps=True)
    return quotient(x, divisor, op) if dtype(x).is_integer() and is_power_of_two(divisor) else None


def _int32(value: int, op: Draft) -> ir.Value:
    return op.constant(value, Type.INT32)


def in_32_bits(node: ir.Node, op: Draft) -> Replacement:
    if node.inputs[0] and node.inputs[0].dtype == Type.UINT32:
        return _uint32_as_int32(node, op)
    if not any(value and value.dtype in NARROW for value in node.inputs):
        return None
    (result,) = op.like(node, *(widened(v, op) if v and v.dtype in NARROW else v for v in node.inputs))
    if node.op_type in COMPARING:
        return result
    return narrowed(result, dtype(node.outputs[0]), op, wraps=node.op_type in WRAPPING)


def _uint32_as_int32(node: ir.Node, op: Draft) -> Replacement:
    """Add, subtract or compare uint32 as int32. A sum has the same bits; a comparison flips if the signs differ."""
    if len(node.inputs) != 2 or node.op_type not in ("Add", "Sub", *COMPARING):
        return None
    a, b = (op.Cast(each, to=Type.INT32) for each in node.inputs)
    (result,) = op.like(node, a, b)
    zero = _int32(0, op)
    signs_differ = op.Xor(op.Less(a, zero), op.Less(b, zero))
    if node.op_type in COMPARING:
        return result if node.op_type == "Equal" else op.Xor(result, signs_differ)
    # Where int32 could overflow, and an NPU would saturate, it is done with the sign bit flipped.
    (flipped,) = op.like(node, _flip_sign_bit(a, op), b)
    unsaturated = _flip_sign_bit(flipped, op)
    choices = (result, unsaturated) if node.op_type == "Add" else (unsaturated, result)
    return op.Cast(op.Where(signs_differ, *choices), to=Type.UINT32)


def _flip_sign_bit(x: ir.Value, op: Draft) -> ir.Value:
    half = _int32(1 << 30, op)
    return op.Where(op.Less(x, _int32(0, op)), op.Add(op.Add(x, half), half), op.Sub(op.Sub(x, half), half))


def modulo(node: ir.Node, op: Draft) -> Replacement:
    """Mod by a division. The NPU's own Mod goes by way of half precision, and so is wrong above 2,048."""
    to = dtype(node.inputs[0])
    need(to in (*NARROW, Type.INT32, Type.INT64), "it is not of such integers")
    x, divisor = (widened(given(each), op) if to in NARROW else given(each) for each in node.inputs)
    rest = op.Sub(x, op.Mul(quotient(x, divisor, op), divisor))
    zero = op.constant(0, dtype(x))
    if not attribute(node, "fmod", 0) and to.is_signed():  # It then has the divisor's sign.
        below, above = op.Less(rest, zero), op.Greater(rest, zero)
        differs = op.Or(op.And(below, op.Greater(divisor, zero)), op.And(above, op.Less(divisor, zero)))
        rest = op.Where(differs, op.Add(rest, divisor), rest)
    return narrowed(rest, to, op) if to in NARROW else rest


def shift(node: ir.Node, op: Draft) -> Replacement:
    to = dtype(node.inputs[0])
    need(to == Type.UINT8, "it is not of uint8")
    x, places = (widened(given(each), op) for each in node.inputs)
    powers = op.Gather(op.constant(1 << np.arange(9), Type.INT32), op.Min(places, _int32(8, op)))
    is_left = attribute(node, "direction") == "LEFT"
    return narrowed(op.Mul(x, powers) if is_left else op.Div(x, powers), to, op, wraps=is_left)


def _floats_from_bytes(x: ir.Value, op: Draft) -> ir.Value:
    """An image is transposed only afterwards. Without the Abs, ONNX Runtime may join the two Casts again."""
    if transpose := producer(x, "Transpose"):
        return op.like(transpose, _floats_from_bytes(given(transpose.inputs[0]), op))[0]
    return op.Cast(op.Abs(widened(x, op)), to=Type.FLOAT)


def converted(node: ir.Node, op: Draft) -> Replacement:
    """A Cast from or to 8 bits, by way of int32. QNN reads a uint8 that is cast to float as a boolean."""
    x = given(node.inputs[0])
    to = Type(attribute(node, "to"))
    if dtype(x) not in NARROW and to not in NARROW:
        return None
    source = producer(x, "Cast")
    floats = source.inputs[0] if source else None
    if dtype(x) == Type.UINT8 and to.is_floating_point() and floats and dtype(floats) == to:
        whole = truncated(floats, op)  # QNN would drop Casts to integers and back.
        return op.Sub(whole, op.Mul(op.Floor(op.Mul(whole, 1 / 256)), 256.0))
    if dtype(x) == Type.UINT8 and to == Type.FLOAT and not node.outputs[0].is_graph_output():
        return _floats_from_bytes(x, op)
    need(to in (*NARROW, Type.FLOAT, Type.FLOAT16, Type.INT32, Type.INT64), "the NPU has no such type")
    wide = widened(x, op) if dtype(x) in NARROW else cast(x, Type.INT32, op)
    return narrowed(wide, to, op, wraps=dtype(x).is_integer()) if to in NARROW else cast(wide, to, op)


NARROW_INTEGERS: dict[str, Rewrite] = {
    **dict.fromkeys((*WRAPPING, *CHOOSING, *COMPARING), in_32_bits),
    "BitShift": shift,
    "Cast": converted,
    "Div": divided,
    "Mod": modulo,
}
