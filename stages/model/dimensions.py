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
    nodes = list(ast.walk(formula)) if (formula := _parsed(name)) and not isinstance(formula, ast.Name) else []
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
        size = value(_parsed(name)) if parts(name) else -1
        return int(size) if 0 <= size < 2**63 and size == int(size) else None
    except (KeyError, ArithmeticError, TypeError):
        return None


def _parsed(name: str) -> ast.expr | None:
    try:
        return ast.parse(name.strip(), mode="eval").body if len(name) <= MAX_FORMULA else None
    except (SyntaxError, ValueError):
        return None


def misfits(model: ir.Model) -> dict[int, str]:
    """By place, the nodes of the main graph that cannot take their inputs. What the file declares is forgotten."""
    inference, found = Inference(model.graph.inputs), {}
    for place, node in enumerate(model.graph):
        for value in node.outputs:
            value.shape = None
        if not inference.visit(node, opset(model.opset_imports)) or _loses_elements(node):
            shapes = (sizes(value.shape) for value in node.inputs if value and value.shape is not None)
            given = " and ".join(f"[{','.join(str('?' if s is None else s) for s in each or ())}]" for each in shapes)
            wanted = f" for {static(node.outputs[0])}" if _loses_elements(node) else ""
            found[place] = f"the {node.op_type} that gives {node.outputs[0].name} would read {given}{wanted}"
    return found


def _loses_elements(node: ir.Node) -> bool:
    """ONNX's inference does not count them."""
    before, after = (static(node.inputs[0]), static(node.outputs[0])) if is_op(node, "Reshape") else (None, None)
    return before is not None and after is not None and math.prod(before) != math.prod(after)
