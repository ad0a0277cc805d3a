"""Ryzen AI, from its docs/ops_support.rst: a mark for each operator and scheme. Float models run as BF16."""

from collections import defaultdict

from ..records import Outcome, Rule, Target
from . import terms
from .terms import Rules, never

AS_BF16 = ["bfloat16", "bool", "float", "int32", "int64"]
WIDTHS = {16: ("A16W8",), 8: ("A8W8", "XINT8")}
"""The schemes by the bits of an activation. Only their scales tell the 8-bit ones apart, and no feature shows those."""
ON_INTEGERS = {"QuantizeLinear": "out", "DequantizeLinear": "in0", "QLinearConv": "in0", "QLinearMatMul": "in0"}
EIGHT_BITS = [f"quantized {name}{grain}" for name in ("int8", "uint8") for grain in ("", " per channel")]
PARTS = {
    "Clip": "Max Min",
    "Gelu": "Add Div Erf Mul Pow Tanh",
    "HardSigmoid": "Add Max Min Mul",
    "LayerNormalization": "Add Div Mul ReduceMean Sqrt Sub",
    "LeakyRelu": "Less Mul Where",
    "Relu": "Max",
    "Softmax": "Div Exp ReduceMax ReduceSum Sub",
}
"""The BF16 column marks primitives and not what is made of them, though AMD's BF16 examples are ResNet and DistilBERT.
These count as marked if their parts are, also at the opsets in which ONNX has no function for them."""


def read(target: Target, text: str) -> Rules:
    marks: dict[str, set[str]] = defaultdict(set)
    schemes: list[str] = []
    for name, *row in map(terms.cells, text.splitlines()):
        if "BF16" in row:
            schemes = row
        elif schemes and (name := name.partition(" ")[0]) in terms.history():
            marks[name].update(scheme for scheme, mark in zip(schemes, row, strict=False) if mark == "Y")
    for name, parts in PARTS.items():
        if all("BF16" in marks.get(part, ()) for part in parts.split()):
            marks[name].add("BF16")
    return {name: terms.decided(_rules(name, marked)) for name, marked in marks.items()}


def _rules(name: str, marked: set[str]) -> list[Rule]:
    rules = [never("shapes", "dynamic", "the NPU compiles for fixed shapes", "unknown")]
    schema = terms.history()[name][-1]
    # The output shows the scheme best, since the first input may be an 8-bit weight.
    keeps_type = name == "Where" or not schema.inputs or schema.inputs[0].type_str == schema.outputs[0].type_str
    feature = ON_INTEGERS.get(name, "out" if keeps_type else "in0") + ".type"
    for bits, schemes in WIDTHS.items():
        types = [f"{'' if name in ON_INTEGERS else 'quantized '}{sign}int{bits}" for sign in ("", "u")]
        missing = [scheme for scheme in schemes if scheme not in marked]
        outcome: Outcome = "takes"
        reason = ""
        if missing:
            outcome = "refuses" if len(missing) == len(schemes) else "unknown"
            reason = f"not listed for {' or '.join(missing)}"
        rules.append(Rule(outcome, {feature: types}, reason=reason))
    if name in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
        weights = {"in1.type": [*EIGHT_BITS, "bfloat16", "float"]}
        rules.append(Rule("unknown", {"in1.kind": ["constant"]}, weights, "no scheme has weights of this type"))
    if name not in ON_INTEGERS:
        reason = "" if "BF16" in marked else "not listed for BF16, which a float model runs as"
        rules.append(Rule("refuses" if reason else "takes", {feature: AS_BF16}, reason=reason))
    return rules
