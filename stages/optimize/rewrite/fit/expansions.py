"""Operators that an NPU lacks, or lacks for some type or attribute, written with ones that it has."""

import functools
import math
from collections.abc import Callable

import onnx_ir as ir

from ....model.constants import constant
from ....model.draft import Draft, dims, dtype, given, need
from ....model.editor import Editor, Replacement, Rewrite
from ....model.reading import attribute, operand
from ...passes import matches, on_nodes
from ...records import LEAST_EXPONENT
from .losses import log_of_sum
from .ranks import transposed
from .selections import bounded, one_hot

BOOL = ir.DataType.BOOL
INT32 = ir.DataType.INT32
INT64 = ir.DataType.INT64
MAX_FACTORS = 16
NEAR = 0.25

# erf(x) = tanh(x · p(x²)) on [-4, 4], where it reaches ±1. The coefficients of p, highest first, are a
# least-squares fit whose error is below float32's rounding, as that of any kernel for Erf is.
ERF_LIMIT = 4.0
ERF_COEFFICIENTS = (0.000588247584, -0.00585105205, 0.0225366145, -0.0397594803, -0.00303280055, 0.4110709, 1.12837947)


def erf(node: ir.Node, op: Draft) -> Replacement:
    need(dtype(node.inputs[0]) != ir.DataType.DOUBLE, "the polynomial is too coarse for double")
    x = op.Clip(node.inputs[0], -ERF_LIMIT, ERF_LIMIT)
    # In terms of (x/2)², no coefficient is too small for float16.
    square = op.Mul(op.Mul(x, x), 0.25)
    total: ir.Value | float = ERF_COEFFICIENTS[0]
    for coefficient in ERF_COEFFICIENTS[1:]:
        total = op.Add(op.Mul(square, total), coefficient)
    return op.Tanh(op.Mul(x, total))


def lone_erfs(editor: Editor) -> Callable[[ir.Node], Rewrite | None]:
    """Expand each Erf that is not part of a GELU, for which the NPU has its own operator."""
    in_gelu = {node for match in matches(editor, "gelu") for node in match.nodes}
    choose = on_nodes({"Erf": erf}).start(editor)
    return lambda node: None if node in in_gelu else choose(node)


def _of_floats(formula: Callable[[ir.Value, Draft], ir.Value]) -> Rewrite:
    def rewrite(node: ir.Node, op: Draft) -> Replacement:
        need(dtype(node.inputs[0]) in (ir.DataType.FLOAT, ir.DataType.FLOAT16), "it is not of float or float16")
        return formula(given(node.inputs[0]), op)

    return rewrite


def _asin(x: ir.Value, op: Draft) -> ir.Value:
    cosine = op.Sqrt(op.Mul(op.Sub(1.0, x), op.Add(x, 1.0)))
    return op.Mul(op.Atan(op.Div(x, op.Add(cosine, 1.0))), 2.0)


def _odd_function(series: list[float], formula: Callable[[ir.Value, Draft], ir.Value]) -> Rewrite:
    """An odd function, from a formula for |x|. Near 0, where that would cancel, it is the series x + c₀x³ + …"""

    def function(x: ir.Value, op: Draft) -> ir.Value:
        near = op.Min(op.Max(x, -NEAR), NEAR)
        size = op.Abs(x)
        total: ir.Value | float = series[-1]
        for coefficient in (*series[-2::-1], 1.0):
            total = op.Add(op.Mul(op.Mul(near, near), total), coefficient)
        return op.Where(op.Less(size, NEAR), op.Mul(near, total), op.Mul(formula(size, op), op.Sign(x)))

    return _of_floats(function)


def _hyperbolic(size: ir.Value, sign: float, op: Draft) -> ir.Value:
    """(eˣ ± e⁻ˣ) / 2 from the root of eˣ, which fits where eˣ does not."""
    root = op.Exp(op.Mul(size, 0.5))
    half_exp = op.Mul(op.Mul(root, 0.5), root)
    inverse_exp = op.Exp(op.Max(op.Neg(size), LEAST_EXPONENT))
    return op.Add(half_exp, op.Mul(inverse_exp, sign / 2))


def _asinh(size: ir.Value, op: Draft) -> ir.Value:
    """log(|x| + √(x² + 1)), with the larger of |x| and 1 taken out of the root so that no square overflows."""
    large, small = op.Max(size, 1.0), op.Min(size, 1.0)
    inverse = op.Div(1.0, large)
    log_of_large = op.Log(large)
    root = op.Sqrt(op.Add(op.Mul(small, small), op.Mul(inverse, inverse)))
    return op.Add(log_of_large, op.Log(op.Add(small, root)))


def _acosh(x: ir.Value, op: Draft) -> ir.Value:
    near = op.Min(x, 8192.0)  # Beyond, the root is 1.
    minus_one = op.Sub(near, 1.0)
    size = op.Max(near, 1.0)
    root = op.Sqrt(op.Mul(op.Div(minus_one, size), op.Div(op.Add(near, 1.0), size)))
    return op.Add(op.Log(x), op.Log(op.Add(root, 1.0)))


def _mish(x: ir.Value, op: Draft) -> ir.Value:
    bounded_x = op.Max(x, LEAST_EXPONENT)
    return op.Mul(bounded_x, op.Tanh(op.Softplus(bounded_x)))


def celu(node: ir.Node, op: Draft) -> Replacement:
    alpha = attribute(node, "alpha", 1.0)
    return op.Mul(op.Elu(op.Div(node.inputs[0], alpha)), alpha) if alpha > 0 else None


def shrink(node: ir.Node, op: Draft) -> Replacement:
    x = node.inputs[0]
    limit = attribute(node, "lambd", 0.5)
    need(limit >= 0, "its lambd is negative")
    return op.Where(op.Greater(op.Abs(x), limit), op.Sub(x, op.Mul(op.Sign(x), attribute(node, "bias", 0.0))), 0.0)


def is_inf(node: ir.Node, op: Draft) -> Replacement:
    """IsInf by comparisons. On an NPU, an infinity is neither more nor less than anything, and half of it is finite."""
    x = node.inputs[0]
    half = op.Mul(x, 0.5)
    tests = []
    if attribute(node, "detect_positive", 1):
        tests.append(op.Greater(op.Where(op.Less(x, math.inf), 0.0, half), 0.0))
    if attribute(node, "detect_negative", 1):
        tests.append(op.Less(op.Where(op.Greater(x, -math.inf), 0.0, half), 0.0))
    return functools.reduce(op.Or, tests) if tests else None


def dropout(node: ir.Node, op: Draft) -> Replacement:
    is_training = operand(node, 2) and op.numbers(node.inputs[2])[0]
    need((op.opset >= 7 and not is_training) or op.numbers(operand(node, 1)) == [0], "it may be training")
    if not any(mask.uses() or mask.is_graph_output() for mask in node.outputs[1:]):
        return node.inputs[0]
    need(op.opset >= 12, "its mask is read")
    return node.inputs[0], op.Expand(op.constant(True), dims(node.inputs[0]))


def clip(node: ir.Node, op: Draft) -> Replacement:
    """A Clip whose bounds are computed at run time, as Max and Min."""
    return bounded(node, op) if any(bound and op.known(bound) is None for bound in node.inputs[1:]) else None


def gemm(node: ir.Node, op: Draft) -> Replacement:
    """A Gemm whose alpha or beta is not 1, with those factors as Muls."""
    alpha, beta = attribute(node, "alpha", 1.0), attribute(node, "beta", 1.0)
    bias = operand(node, 2)
    if alpha == beta == 1:
        return None
    (y,) = op.like(node, *node.inputs[:2], alpha=1.0, beta=1.0)
    y = y if alpha == 1 else op.Mul(y, alpha)
    return op.Add(y, op.Mul(bias, beta)) if bias and beta else y


def _sum_of(before: Callable[[ir.Value, Draft], ir.Value]) -> Rewrite:
    def rewrite(node: ir.Node, op: Draft) -> Replacement:
        terms = before(given(node.inputs[0]), op)
        return op.reduce("ReduceSum", terms, op.axes(node), attribute(node, "keepdims", 1))

    return rewrite


def reduce_prod(node: ir.Node, op: Draft) -> Replacement:
    x = given(node.inputs[0])
    if op.known(x) is not None:
        return None
    for axis in op.axes(node):
        need(dims(x)[axis] <= MAX_FACTORS, f"it has more than {MAX_FACTORS} factors")
        x = functools.reduce(op.Mul, [op.Slice(x, [at], [at + 1], [axis]) for at in range(dims(x)[axis])])
    return op.reshape(x, dims(node.outputs[0]))


def cumsum(node: ir.Node, op: Draft) -> Replacement:
    """An exclusive or reversed CumSum, as a plain one."""
    x = given(node.inputs[0])
    axis = op.numbers(node.inputs[1])[0]
    is_exclusive, is_reversed = attribute(node, "exclusive", 0), attribute(node, "reverse", 0)
    if not (is_exclusive or is_reversed):
        return None
    shape = dims(x)
    length = shape[axis]
    shape[axis] = 1

    def flipped(value: ir.Value) -> ir.Value:
        return op.Slice(value, [-1], [-length - 1], [axis], [-1]) if is_reversed else value

    x = flipped(x)
    if is_exclusive:
        zeros = op.Expand(op.constant(0, dtype(x)), shape)
        x = op.Slice(op.Concat(zeros, x, axis=axis), [0], [length], [axis])
    return flipped(op.CumSum(x, axis))


def _of_type(data_types: tuple[ir.DataType, ...], rewrite: Rewrite, at_edge: bool = False) -> Rewrite:
    """Limit a rewrite to these input types, and to nodes that do not fold. With `at_edge`, to graph outputs too."""

    def guarded(node: ir.Node, op: Draft) -> Replacement:
        is_meant = given(node.inputs[0]).dtype in data_types and (not at_edge or node.outputs[0].is_graph_output())
        return rewrite(node, op) if is_meant and op.known(node.outputs[0]) is None else None

    return guarded


def power(node: ir.Node, op: Draft) -> Replacement:
    """A Pow of integers as a product, or a Pow of floats with its integer exponent cast to float."""
    x, exponent = node.inputs
    if not dtype(x).is_floating_point():
        return _integer(integer_power)(node, op)
    return op.Pow(x, op.Cast(exponent, to=dtype(x))) if dtype(exponent) in (INT32, INT64) else None


def integer_power(node: ir.Node, op: Draft) -> Replacement:
    exponent, *others = op.numbers(node.inputs[1])
    need(not others and exponent in range(1, MAX_FACTORS), f"its exponent is not one of 1 to {MAX_FACTORS - 1}")
    need(dims(node.inputs[0]) == dims(node.outputs[0]), "its exponent adds dimensions")
    return functools.reduce(op.Mul, [given(node.inputs[0])] * int(exponent))


def integer_transpose(node: ir.Node, op: Draft) -> Replacement:
    """An int64 Transpose as a Gather, which loses no large numbers. The Transpose is refused only as an output."""
    shape = dims(node.inputs[0])
    need(constant(node.inputs[0]) is None, "it is folded at load")
    positions = op.reshape(op.Range(0, math.prod(shape), 1), shape)
    order = op.reshape(transposed(positions, attribute(node, "perm") or range(len(shape))[::-1], op), [-1])
    return op.reshape(op.Gather(op.reshape(node.inputs[0], [math.prod(shape)]), order), dims(node.outputs[0]))


def integer_gather(node: ir.Node, op: Draft) -> Replacement:
    """A Gather with a scalar index, which is refused as an output, as one with a list of one index."""
    if dims(node.inputs[1]):
        return None
    return op.reshape(op.like(node, node.inputs[0], op.reshape(node.inputs[1], [1]))[0], dims(node.outputs[0]))


def integer_sign(node: ir.Node, op: Draft) -> Replacement:
    x = node.inputs[0]
    return op.Clip(x, op.constant(-1, dtype(x)), op.constant(1, dtype(x)))


def boolean_cast(node: ir.Node, op: Draft) -> Replacement:
    """A Cast from bool to int64, which is refused as an output, by way of int32."""
    return op.Cast(op.Cast(node.inputs[0], to=INT32), to=INT64) if attribute(node, "to") == INT64 else None


def boolean_reduction(node: ir.Node, op: Draft) -> Replacement:
    return op.Cast(op.like(node, op.Cast(node.inputs[0], to=INT32), *node.inputs[1:])[0], to=BOOL)


ELEMENTWISE: dict[str, Rewrite] = {
    "Acos": _of_floats(lambda x, op: op.Sub(math.pi / 2, _asin(x, op))),
    "Acosh": _of_floats(_acosh),
    "Asin": _of_floats(_asin),
    "Asinh": _odd_function([-1 / 6, 3 / 40, -15 / 336, 105 / 3456], _asinh),
    "Atanh": _odd_function(
        [1 / 3, 1 / 5, 1 / 7, 1 / 9, 1 / 11], lambda x, op: op.Mul(op.Log(op.Div(op.Add(x, 1.0), op.Sub(1.0, x))), 0.5)
    ),
    "Celu": celu,
    "Clip": clip,
    "Cosh": _of_floats(lambda x, op: _hyperbolic(op.Abs(x), 1, op)),
    "Dropout": dropout,
    "Gemm": gemm,
    "IsInf": is_inf,
    "Mish": _of_floats(_mish),
    "Shrink": shrink,
    "Sinh": _odd_function([1 / 6, 1 / 120, 1 / 5040], lambda x, op: _hyperbolic(x, -1, op)),
    "Softsign": _of_floats(lambda x, op: op.Div(x, op.Add(op.Abs(x), 1.0))),
}
REDUCTIONS: dict[str, Rewrite] = {
    "CumSum": cumsum,
    "ReduceL1": _sum_of(lambda x, op: op.Abs(x)),
    "ReduceLogSum": lambda node, op: op.reshape(
        log_of_sum(given(node.inputs[0]), op.axes(node), op), dims(node.outputs[0])
    ),
    "ReduceProd": reduce_prod,
    "ReduceSumSquare": _sum_of(lambda x, op: op.Mul(x, x)),
}
_integer = functools.partial(_of_type, (INT32, INT64))
_boolean = functools.partial(_of_type, (BOOL,))
INTEGER_OPERATORS: dict[str, Rewrite] = {
    "Cast": _boolean(boolean_cast, at_edge=True),
    "Equal": _boolean(lambda node, op: op.Not(op.Xor(*node.inputs))),
    "Gather": _of_type((INT64,), integer_gather, at_edge=True),
    "Neg": _integer(lambda node, op: op.Mul(node.inputs[0], op.constant(-1, dtype(node.inputs[0])))),
    "OneHot": lambda node, op: one_hot(node, op) if dtype(node.inputs[2]) in (INT32, INT64) else None,
    "Pow": power,
    "ReduceMax": _boolean(boolean_reduction),
    "ReduceMin": _boolean(boolean_reduction),
    "Sign": _integer(integer_sign),
    "Transpose": _of_type((INT64,), integer_transpose, at_edge=True),
}
