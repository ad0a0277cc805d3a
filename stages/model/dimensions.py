"""Dimensions that follow from others, and sizes that a graph cannot have."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import onnx_ir as ir

from .inference import Inference
from .reading import is_op, opset, sizes, static

MAX_FORMULA = 200
OPERATORS: dict[type, Callable[[float, float], float]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
}
FUNCTIONS: dict[str, Callable[..., Any]] = {"floor": math.floor, "ceiling": math.ceil, "max": max, "min": min}


def parts(name: str) -> list[str]:
    """The names in a formula such as `past + seq`. A plain name has none."""
    formula = _parse_formula(name)
    if not formula or isinstance(formula, ast.Name):
        return []
    nodes = list(ast.walk(formula))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return list(dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name) and node not in called))


def derived(name: str, known: Mapping[str, int]) -> int | None:
    """The size that a formula gives, if all its parts are known."""

    def value(node: ast.expr | None) -> float:
        match node:
            case ast.Name(part):
                return known[part]
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, kind, right):
                return OPERATORS[type(kind)](value(left), value(right))
            case ast.Call(ast.Name(function), arguments):
                return float(FUNCTIONS[function.lower()](*map(value, arguments)))
        raise KeyError(node)

    try:
        size = value(_parse_formula(name)) if parts(name) else -1
        return int(size) if 0 <= size < 2**63 and size == int(size) else None
    except (KeyError, ArithmeticError, TypeError):
        return None


def _parse_formula(name: str) -> ast.expr | None:
    try:
        return ast.parse(name.strip(), mode="eval").body if len(name) <= MAX_FORMULA else None
    except (SyntaxError, ValueError):
        return None


def misfits(model: ir.Model) -> dict[int, str]:
    """The main graph's nodes whose input shapes do not fit, as messages by node index. Declared shapes are cleared."""
    inference = Inference(model.graph.inputs)
    messages = {}
    for place, node in enumerate(model.graph):
        for value in node.outputs:
            value.shape = None
        if not inference.visit(node, opset(model.opset_imports)) or _loses_elements(node):
            shapes = (sizes(value.shape) for value in node.inputs if value and value.shape is not None)
            given = " and ".join(_format_shape(shape or ()) for shape in shapes)
            wanted = f" for {static(node.outputs[0])}" if _loses_elements(node) else ""
            messages[place] = f"the {node.op_type} that gives {node.outputs[0].name} would read {given}{wanted}"
    return messages


def _format_shape(shape: tuple[int | str | None, ...]) -> str:
    return "[" + ",".join("?" if size is None else str(size) for size in shape) + "]"


def _loses_elements(node: ir.Node) -> bool:
    """Whether it is a Reshape that changes the number of elements, which ONNX's inference does not check."""
    if not is_op(node, "Reshape"):
        return False
    before, after = static(node.inputs[0]), static(node.outputs[0])
    return before is not None and after is not None and math.prod(before) != math.prod(after)
