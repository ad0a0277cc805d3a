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

Some operators have more, which are in `particulars`.
"""

from collections.abc import Mapping

import onnx
import onnx_ir as ir

from ..model import reading
from ..model.constants import constant
from ..model.qdq import QUANTIZERS, is_setting
from ..model.reading import is_static
from .particulars import flag, known_dims, particulars
from .records import Features
from .units import Unit, kind

# These say how much, not what, or they repeat what a type or a shape already says.
UNSEEN_ATTRIBUTES = {
    *("to", "dtype", "output_dtype", "perm", "axes", "split", "starts", "ends", "shape", "value", "seed", "k"),
    *("epsilon", "hidden_size", "num_outputs", "num_heads", "q_num_heads", "kv_num_heads", "K", "N"),
}


def features(unit: Unit, opsets: Mapping[str, int]) -> Features:
    values = [value for node in unit.nodes for value in (*node.inputs, *node.outputs) if value and value.name]
    seen = {"shapes": _shapes(values), "rank": max(map(_rank, values), default="none")}
    if unit.is_pattern:
        x = unit.core.outputs[0]
        is_quantized = any(node.op_type in QUANTIZERS for node in unit.nodes)
        seen["operators"] = " ".join(sorted({node.op_type for node in unit.nodes}.difference(QUANTIZERS)))
        seen |= {"form": unit.form, "quantized": flag(is_quantized), "type": _type(x), "core rank": _rank(x)}
        return seen | particulars(unit)

    node = unit.core
    schema = schema_of(node, opsets)
    inputs = node.inputs[: len(schema.inputs) + 1] if schema else node.inputs  # Two stand for a variadic list.
    for place, value in enumerate(inputs):
        if value is not None:
            quantizer = value.producer() if value.producer() in unit.nodes else None
            stored = (quantizer.inputs[0] if quantizer else None) or value
            seen[f"in{place}.type"] = (
                _quantized_type(quantizer, stored) if quantizer and not is_setting(node, place) else _type(value)
            )
            seen[f"in{place}.rank"] = _rank(value)
            seen[f"in{place}.kind"] = "raw integers" if quantizer and kind(stored) == "computed" else kind(stored)
    outputs = [value for value in node.outputs if value.name]
    last = unit.nodes[-1]
    seen["out.type"] = (
        _type(outputs[0] if outputs else None) if last is node else _quantized_type(last, last.outputs[0])
    )
    seen["out.rank"] = _rank(outputs[0]) if outputs else "none"
    seen["out.kind"] = "output" if any(value.is_graph_output() for value in last.outputs) else "inner"
    seen["outputs"] = str(len(outputs)) if len(outputs) < 3 else "many"
    defaults = reading.defaults(schema)
    for name in sorted({*defaults, *node.attributes} - UNSEEN_ATTRIBUTES):
        seen[name] = _describe_attribute(node, node.attributes.get(name) or defaults[name], defaults.get(name))
    seen["opset"] = str(schema.since_version) if schema else "none"
    if reading.opset(opsets) < 7:
        seen["model opset"] = "below 7"
    return seen | particulars(unit)


def schema_of(node: ir.Node, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    if node.domain and node.op_type in QUANTIZERS:  # ONNX Runtime's own, for the types that opset 21 brought.
        return reading.schema(node.op_type, 21)
    return reading.schema(node.op_type, opsets.get(node.domain, 1), node.domain)


def _shapes(values: list[ir.Value]) -> str:
    if not all(map(is_static, values)):
        return "dynamic"
    return "empty" if any(0 in known_dims(value) and constant(value) is None for value in values) else "static"


def _rank(value: ir.Value) -> str:
    return "?" if value.shape is None else str(min(len(value.shape), 7))


def _type(value: ir.Value | None) -> str:
    if value is None or value.type is None:
        return "unknown"
    if isinstance(value.type, ir.SequenceType | ir.OptionalType):
        return "sequence" if isinstance(value.type, ir.SequenceType) else "optional"
    return str(value.type.dtype).lower()


def _quantized_type(quantizer: ir.Node, stored: ir.Value) -> str:
    scale = known_dims(quantizer.inputs[1]) if len(quantizer.inputs) > 1 else []
    if len(scale) > 1:
        return f"quantized {_type(stored)} per block"
    if scale and scale != [1]:
        return f"quantized {_type(stored)} per channel"
    return f"quantized {_type(stored)}"


def _describe_attribute(node: ir.Node, attribute: ir.Attr, default: ir.Attr | None) -> str:
    value = attribute.value
    match attribute.type:
        case ir.AttributeType.INT if attribute.name == "axis":
            rank = len(known_dims(node.inputs[0])) if node.inputs else 0
            if value in (-1, rank - 1):
                return "last"
            return "first" if value in (0, -rank) else "inner"
        case ir.AttributeType.INT:
            if value < 0:
                return "negative"
            return str(value) if value < 2 else "more"
        case ir.AttributeType.FLOAT:
            return "default" if default and abs(default.value - value) < 1e-7 else "other"
        case ir.AttributeType.INTS:
            if not any(value):
                return "zeros"
            return "ones" if set(value) == {1} else "other"
        case ir.AttributeType.STRING:
            return str(value)
        case ir.AttributeType.STRINGS:
            return ",".join(dict.fromkeys(value))
    return "given"
