"""What is sure of integers before a model runs."""

import onnx_ir as ir

from .constants import constant, scalar
from .reading import is_op, operand, producer

NEVER = ("Abs", "ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Relu", "Shape", "Size", "TopK")
AS_FIRST = "Cast CumSum Expand Flatten Gather GatherElements Identity ReduceMax ReduceMin ReduceSum Reshape Slice Split"
AS_FIRST += " Squeeze Tile Transpose Unsqueeze"
AS_ALL = ("Add", "Concat", "Div", "Min", "Mul", "Range")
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
            test = producer(node.inputs[0], "Less")
            return (holds(1) and holds(2)) or bool(test and test.inputs[0] is node.inputs[2] and _is_wrap(node))
    if node.op_type in AS_ALL:
        return all(map(holds, range(len(node.inputs))))
    return node.op_type in NEVER or (node.op_type in AS_FIRST.split() and holds(0))


def is_power_of_two(value: ir.Value | None) -> bool:
    return (number := int(scalar(value) or 0)) > 1 and number.bit_count() == 1


def _is_wrap(choice: ir.Node) -> bool:
    total = producer(choice.inputs[1], "Add")
    return bool(total and total.inputs[0] is choice.inputs[2] and is_never_negative(total.inputs[1], 1))
