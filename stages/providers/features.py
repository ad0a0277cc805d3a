"""What the rules can see of a unit: a few named features, each with few values, so that a grid can cover them.

opset                   the version in which the operator last changed
shapes                  static, dynamic or empty
rank                    the highest among all its tensors
in0.type, in1.rank, …   of each input; a quantized one reads `quantized uint8`
in1.kind, …             constant, input (of the model), quantized (by a QuantizeLinear) or computed;
                        what is computed and then dequantized is `raw integers`
out.type, out.rank      of its first output
out.kind                output (of the model) or inner
outputs                 how many it has
any attribute           by its own name
"""

import string
from collections.abc import Callable, Mapping

import onnx
import onnx_ir as ir

from ..model import reading
from ..model.constants import constant
from ..model.qdq import QUANTIZERS, is_setting
from ..model.reading import captures, is_static
from .records import Features
from .units import Unit, kind

# These say how much, not what, or they repeat what a type or a shape already says.
UNSEEN_ATTRIBUTES = {
    *("to", "dtype", "output_dtype", "perm", "axes", "split", "starts", "ends", "shape", "value", "seed", "k"),
    *("epsilon", "hidden_size", "num_outputs", "num_heads", "q_num_heads", "kv_num_heads", "K", "N"),
}


def features(unit: Unit, opsets: Mapping[str, int]) -> Features:
    values = [value for node in unit.nodes for value in (*node.inputs, *node.outputs) if value and value.name]
    found = {"shapes": _shapes(values), "rank": max(map(_rank, values), default="none")}
    if unit.is_pattern:
        x = unit.core.outputs[0]
        is_quantized = any(node.op_type in QUANTIZERS for node in unit.nodes)
        found["operators"] = " ".join(sorted({node.op_type for node in unit.nodes}.difference(QUANTIZERS)))
        found |= {"form": unit.form, "quantized": _flag(is_quantized), "type": _type(x), "core rank": _rank(x)}
        return found | PATTERN_PARTICULARS.get(unit.subject, lambda unit: {})(unit)

    node, schema = unit.core, schema_of(unit.core, opsets)
    inputs = node.inputs[: len(schema.inputs) + 1] if schema else node.inputs  # Two stand for a variadic list.
    for place, value in enumerate(inputs):
        if value is not None:
            quantizer = value.producer() if value.producer() in unit.nodes else None
            stored = (quantizer.inputs[0] if quantizer else None) or value
            found[f"in{place}.type"] = (
                _quantized(quantizer, stored) if quantizer and not is_setting(node, place) else _type(value)
            )
            found[f"in{place}.rank"] = _rank(value)
            found[f"in{place}.kind"] = "raw integers" if quantizer and kind(stored) == "computed" else kind(stored)
    outputs = [value for value in node.outputs if value.name]
    last = unit.nodes[-1]
    found["out.type"] = _type(outputs[0] if outputs else None) if last is node else _quantized(last, last.outputs[0])
    found["out.rank"] = _rank(outputs[0]) if outputs else "none"
    found["out.kind"] = "output" if any(value.is_graph_output() for value in last.outputs) else "inner"
    found["outputs"] = str(len(outputs)) if len(outputs) < 3 else "many"
    defaults = reading.defaults(schema)
    for name in sorted({*defaults, *node.attributes} - UNSEEN_ATTRIBUTES):
        found[name] = _attribute(node, node.attributes.get(name) or defaults[name], defaults.get(name))
    found["opset"] = str(schema.since_version) if schema else "none"
    return found | PARTICULARS.get(node.op_type, lambda node: {})(node)


def schema_of(node: ir.Node, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    if node.domain and node.op_type in QUANTIZERS:  # ONNX Runtime's own, for the types that opset 21 brought.
        return reading.schema(node.op_type, 21)
    return reading.schema(node.op_type, opsets.get(node.domain, 1), node.domain)


def _shapes(values: list[ir.Value]) -> str:
    if not all(map(is_static, values)):
        return "dynamic"
    return "empty" if any(0 in _dims(value) and constant(value) is None for value in values) else "static"


def _dims(value: ir.Value | None) -> list[int]:
    """Unknown sizes are -1."""
    return [size if isinstance(size, int) else -1 for size in value.shape] if value and value.shape else []


def _rank(value: ir.Value) -> str:
    return "?" if value.shape is None else str(min(len(value.shape), 7))


def _type(value: ir.Value | None) -> str:
    if value is None or value.type is None:
        return "unknown"
    if isinstance(value.type, ir.SequenceType | ir.OptionalType):
        return "sequence" if isinstance(value.type, ir.SequenceType) else "optional"
    return str(value.type.dtype).lower()


def _quantized(quantizer: ir.Node, stored: ir.Value) -> str:
    scale = _dims(quantizer.inputs[1]) if len(quantizer.inputs) > 1 else []
    grain = " per block" if len(scale) > 1 else " per channel" if scale and scale != [1] else ""
    return f"quantized {_type(stored)}{grain}"


def _flag(condition: object) -> str:
    return "yes" if condition else "no"


def _attribute(node: ir.Node, attribute: ir.Attr, default: ir.Attr | None) -> str:
    value = attribute.value
    match attribute.type:
        case ir.AttributeType.INT if attribute.name == "axis":
            rank = len(_dims(node.inputs[0])) if node.inputs else 0
            return "last" if value in (-1, rank - 1) else "first" if value in (0, -rank) else "inner"
        case ir.AttributeType.INT:
            return "negative" if value < 0 else str(value) if value < 2 else "more"
        case ir.AttributeType.FLOAT:
            return "default" if default and abs(default.value - value) < 1e-7 else "other"
        case ir.AttributeType.INTS:
            return "zeros" if not any(value) else "ones" if set(value) == {1} else "other"
        case ir.AttributeType.STRING:
            return str(value)
        case ir.AttributeType.STRINGS:
            return ",".join(dict.fromkeys(value))
    return "given"


def _setting(node: ir.Node, name: str, place: int) -> list[float]:
    """The numbers of an attribute, or of the constant input that took its place."""
    tensor = constant(reading.operand(node, place))
    given = [] if tensor is None or isinstance(tensor, ir.ExternalTensor) else [*tensor.numpy().flat]
    return list(reading.attribute(node, name, given))


def _equation(node: ir.Node) -> Features:
    """Letters are renamed in order of appearance."""
    text = "".join(node.attributes.get_string("equation", "").split())
    letters = "".join(dict.fromkeys(filter(str.isalpha, text)))
    return {"equation": text.translate(str.maketrans(letters, string.ascii_letters[: len(letters)]))}


def _resized(node: ir.Node) -> Features:
    before, after = _dims(node.inputs[0]), _dims(node.outputs[0])
    whole = all(old > 0 and new % old == 0 for old, new in zip(before, after, strict=False))
    return {"resizes": "space" if before[:2] == after[:2] else "batch or channels", "whole factor": _flag(whole)}


def _padded(node: ir.Node) -> Features:
    pads, dims = _setting(node, "pads", 1), _dims(node.inputs[0])
    reach = any(pad >= size for pad, size in zip(pads, dims * 2, strict=False))
    return {"pads": "negative" if min(pads, default=0) < 0 else "beyond the size" if reach else "positive"}


def _between_quantizers(node: ir.Node) -> Features:
    is_between = (x := node.inputs[0]) is not None and kind(x) == "quantized"
    return dict.fromkeys(("in0.type", "out.type"), f"quantized {_type(x)}") if is_between else {}


def _stepped(node: ir.Node) -> Features:
    steps = set(_setting(node, "steps", 4)) - {1}
    return {"steps": "ones" if not steps else "backward" if min(steps) < 0 else "strided"}


def _captured(node: ir.Node) -> Features:
    kinds = set(map(kind, captures(node)))
    return {f"captures {each}": _flag(each in kinds) for each in ("constant", "input", "computed")}


def _scaled(unit: Unit) -> Features:
    kinds = [kind(value) for value in unit.nodes[-1].inputs if value]
    return {"weight": "none" if "constant" not in kinds else "left" if kinds[0] == "constant" else "right"}


def _transposed(unit: Unit) -> Features:
    perm, dims = list(unit.core.attributes.get_ints("perm", ())), _dims(unit.core.inputs[0])
    moves_blocks = perm in ([0, 3, 5, 1, 2, 4], [0, 1, 3, 5, 2, 4])  # SpaceToDepth's two orders
    keeps_unit = any(size == 1 and perm[axis] == axis for axis, size in enumerate(dims[: len(perm)]))
    is_space_to_depth = moves_blocks and len(dims) == 6 and dims[3] == dims[5]
    return {"keeps a unit axis": _flag(keeps_unit), "space to depth": _flag(is_space_to_depth)}


PARTICULARS: Mapping[str, Callable[[ir.Node], Features]] = {
    "Einsum": _equation,
    "If": _captured,
    "Pad": _padded,
    "Resize": _resized,
    "Transpose": _between_quantizers,
    "Upsample": _resized,
    "Slice": _stepped,
    "Gather": lambda node: {"indices": "negative" if min(_setting(node, "indices", 1), default=0) < 0 else "other"},
}
"""What matters for one subject alone."""
PATTERN_PARTICULARS: Mapping[str, Callable[[Unit], Features]] = {
    "pattern:reshape_transpose_reshape": _transposed,
    "pattern:rms_norm": _scaled,
}
