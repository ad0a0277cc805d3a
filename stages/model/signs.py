"""What is sure of a tensor's values before a model runs."""

import math

import onnx_ir as ir

from .constants import constant, scalar
from .reading import attribute, is_op, operand, producer
from .traits import PICK_FROM_FIRST_INPUT

NEVER = ("Abs", "ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Relu", "Shape", "Size", "TopK")
AS_FIRST = (*PICK_FROM_FIRST_INPUT, "Cast", "CumSum", "ReduceSum")
AS_ALL = ("Add", "Concat", "Div", "Min", "Mul", "Range")
UNSIGNED_RESULT = ("Abs", "Exp", "ReduceL2", "ReduceSumSquare", "Relu", "Sigmoid", "Softmax")
OF_OPERANDS = ("Add", "Clip", "Div", "Max", "Min", "Mul", "Pow")
ROUNDING = ("Ceil", "Floor", "Round")
MAX_DEPTH = 12


def is_never_negative(value: ir.Value | None, depth: int = MAX_DEPTH) -> bool:
    if (tensor := constant(value)) is not None:
        return not isinstance(tensor, ir.ExternalTensor) and bool((tensor.numpy() >= 0).all())
    if value is not None and value.dtype is not None and value.dtype.name.startswith(("BOOL", "UINT")):
        return True
    if value is None or (node := value.producer()) is None or not depth or not is_op(node, node.op_type):
        return False

    def holds(place: int) -> bool:
        return is_never_negative(operand(node, place), depth - 1)

    match node.op_type:
        case "TopK":
            return value is not node.outputs[0]
        case "Clip" | "Mod":
            return holds(1) and (node.op_type == "Clip" or not node.attributes.get_int("fmod", 0))
        case "Max":
            return any(map(holds, range(len(node.inputs))))
        case "Where":  # As in Where(i < 0, i + length, i), where i is a valid index.
            if holds(1) and holds(2):
                return True
            test = producer(node.inputs[0], "Less")
            return bool(test and test.inputs[0] is node.inputs[2] and _wraps_negative_index(node))
    if node.op_type in AS_ALL:
        return all(map(holds, range(len(node.inputs))))
    return node.op_type in NEVER or (node.op_type in AS_FIRST and holds(0))


def has_no_sign_bit(value: ir.Value | None, depth: int = MAX_DEPTH) -> bool:
    """Whether a float tensor is sure to hold no negative value and no -0."""
    if (number := scalar(value)) is not None:
        return math.copysign(1, number) > 0
    node = value.producer() if value is not None else None
    if node is None or not depth or not is_op(node, node.op_type):
        return False
    operands = [has_no_sign_bit(each, depth - 1) for each in node.inputs[:3]] if is_op(node, *OF_OPERANDS) else []
    match node.op_type:
        case "Mul" | "Add" | "Div" | "Min":
            is_square = node.op_type == "Mul" and node.inputs[0] is node.inputs[1]
            return is_square or (all(operands) and len(node.inputs) == 2)
        case "Pow":
            return operands[0] or (scalar(node.inputs[1]) or 1) % 2 == 0
        case "Max":
            return any(operands)
        case "Clip":
            return operands[1:2] == [True] or attribute(node, "min", -1) >= 0
    if node.op_type in (*AS_FIRST, "ReduceMean", "Sqrt"):
        return has_no_sign_bit(node.inputs[0], depth - 1)
    return node.op_type in UNSIGNED_RESULT


def is_whole(value: ir.Value | None) -> bool:
    """Whether a float tensor is sure to hold only whole numbers."""
    if choice := producer(value, "Where"):
        return all(producer(each, *ROUNDING) for each in choice.inputs[1:])
    return producer(value, *ROUNDING) is not None


def is_power_of_two(value: ir.Value | None) -> bool:
    number = int(scalar(value) or 0)
    return number > 1 and number.bit_count() == 1


def _wraps_negative_index(choice: ir.Node) -> bool:
    total = producer(choice.inputs[1], "Add")
    return bool(total and total.inputs[0] is choice.inputs[2] and is_never_negative(total.inputs[1], 1))
