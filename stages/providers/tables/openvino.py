"""OpenVINO, from ONNX Runtime's data_ops.cc: the lists by which the provider decides which nodes to claim."""

import re

import onnx

from ..records import Rule, Target
from . import terms
from .terms import Limits, Rules, never, only

ALSO_CONTRIB = ("Attention", "DequantizeLinear", "Gelu", "GridSample", "QuantizeLinear", "Trilu")
"""The provider looks at names and not at domains, and com.microsoft has these names too."""
TAKE_EMPTY = ("Cast", "Concat", "Equal", "Expand", "Resize", "Shape", "Slice")
LIMITS: Limits = (
    ("ReduceMax", "reducemax", [never("in0.type", "int8 uint8", "no 8-bit integers")]),
    ("Reshape", "reshape", []),  # It refuses a reshape to a scalar, which no feature shows.
    ("Unsqueeze", "unsqueeze", []),  # It refuses an input that is named "axes".
    ("Upsample", "upsample", [terms.typed("in0.type", ["float", "float16", "int8"])]),
    (
        "Resize",
        "resize",
        [
            never(
                "coordinate_transformation_mode", "half_pixel_symmetric tf_crop_and_resize", "not this coordinate mode"
            ),
            Rule("refuses", {"antialias": ["1"], "mode": ["linear", "cubic"]}, reason="no antialiasing"),
            only("exclude_outside", "0", "cannot exclude samples outside"),
        ],
    ),
)


def read(target: Target, text: str) -> Rules:
    text = re.sub(r"//.*", "", text)
    device = "GPU" if target.device == "gpu" else "CPU"  # For the NPU, capability.cc asks with the CPU's lists.
    names = _listed_operators(text.partition("supported_op_mode = {")[2].partition("};")[0], "", device)
    take_scalars = _listed_operators(text, r"no_dimension_supported_\.push_back\(", device)
    types = re.findall(rf"supported_types_{device.lower()}_\.insert\([^;]*TensorProto_DataType_(\w+)", text)
    types = sorted({*map(str.lower, types), "int16", "uint16"})  # These two pass before any list is read.
    checked = re.findall(r'op_list_\.insert\(\{"(\w+)"', text)
    standard = {name.lower() for name in terms.history()}

    rules = {}
    for name in names:
        if name not in terms.history() and name.lower() in standard:
            continue  # A misspelling such as "HardMax" matches no node.
        subjects = [terms.subject(name)]
        if name in ALSO_CONTRIB:
            subjects.append(f"com.microsoft.{name}")
        for subject in subjects:
            schema = terms.history().get(subject, [None])[-1]
            notes = [name] if subject in checked else []
            checks = _type_rules(schema, types) + terms.limited(subject, notes, LIMITS)
            if name not in take_scalars:
                checks += _scalar_rules(name, len(schema.inputs) if schema else 1)
            if name not in TAKE_EMPTY:
                checks.append(never("shapes", "empty", "no empty tensors"))
            if target.device == "npu":
                checks.append(never("shapes", "dynamic", "the NPU compiles for fixed shapes", "unknown"))
            rules[subject] = terms.decided([*checks, terms.takes(["in0.type", "out.type"])])
    return rules


def _listed_operators(text: str, before: str, device: str) -> list[str]:
    entries = re.findall(before + r'\{"(\w+)", V_\w+, \{([^}]*)\}', text)
    return sorted({name for name, devices in entries if f'"{device}"' in devices or '"All"' in devices})


def _type_rules(schema: onnx.defs.OpSchema | None, types: list[str]) -> list[Rule]:
    """One list holds for every tensor. A rule names what the operator allows beyond it, once for each type variable."""
    if schema is None:
        return [terms.typed("in0.type", types)]
    places = [*((f"in{place}.type", each) for place, each in enumerate(schema.inputs)), ("out.type", schema.outputs[0])]
    first = {each.type_str: (feature, each) for feature, each in reversed(places)}
    beyond = {feature: sorted({*terms.type_names(each.types)} - {*types}) for feature, each in first.values()}
    return [
        never(name, " ".join(rest), f"{name} is not a listed type") for name, rest in sorted(beyond.items()) if rest
    ]


def _scalar_rules(name: str, inputs: int) -> list[Rule]:
    reason = "no scalars, except constants"
    if name == "Size":
        return [Rule("refuses", reason=reason)]
    places = range(min(inputs, 3) + (name in ("Mean", "Sum")))
    rules = [Rule("refuses", {f"in{i}.rank": ["0"]}, {f"in{i}.kind": ["constant"]}, reason) for i in places]
    if name.startswith(("Reduce", "Arg")):
        rules.append(Rule("refuses", {"in0.rank": ["1"], "keepdims": ["0"]}, reason=reason))
    if name.startswith("Reduce"):  # Without axes, it reduces them all. Features see that only where they are an input.
        opsets = [str(schema.since_version) for schema in terms.history()[name] if len(schema.inputs) > 1]
        rules.append(Rule("refuses", {"opset": opsets, "in1.kind": ["none"], "keepdims": ["0"]}, reason=reason))
    return rules
