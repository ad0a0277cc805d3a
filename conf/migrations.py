"""What earlier releases stored, brought up to today's formats as it is read. No other code knows an older format."""

from collections.abc import Mapping
from typing import Any

Tree = dict[str, Any]
ANY_VALUE = "any"
"""In a rule, it matches every value of a feature."""
CALIBRATION_KEYS_SINCE_LOCK_3 = {"shifts": "smoothing_exponents", "balanced": "smoothed_peaks"}
SETTINGS_BEFORE_LOCK_3: Tree = {"build": {"objective": "size"}, "quantize": {"block_size": 0, "int32_norm_bias": False}}
"""What a build did before it had these keys."""
FEATURES_SINCE_RULES_2 = {
    "AveragePool LpPool MaxPool": ("kernel", "stride", "channels", "pads before", "pads after", "overhang"),
    "Clip": ("crossed bounds",),
    "Concat": ("an empty input before another",),
    "Conv Gemm MatMul": ("scales along",),
    "ConvTranspose": ("stride", "beyond the last tap", "scales along"),
    "Div": ("by a power of two", "negative dividend"),
    "Gather RMSNormalization": ("batch",),
    "GatherElements GatherND OneHot ScatterElements ScatterND": ("negative indices",),
    "LogSoftmax Softmax": ("classes",),
    "NonMaxSuppression": ("sized for the limit",),
    "ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum": ("no axes", "terms"),
    "Resize Upsample": (
        "exact scale",
        "to one",
        "picks as asymmetric",
        "picks as half_pixel",
        "picks as align_corners",
    ),
}
"""By the operators that have them."""


def lock(tree: Tree) -> Tree:
    """Format 1 is a subset of format 2, which had a decoder's decode model at the top level beside its `prefill`."""
    tree = _with_calibration_renamed(_with_earlier_defaults(tree))
    if isinstance(tree.get("prefill"), dict):
        return tree | {"components": {"prefill": _with_calibration_renamed(tree["prefill"]), "decode": tree}}
    return tree


def _with_earlier_defaults(lock: Tree) -> Tree:
    match lock:
        case {"lock_version": 1 | 2, "config": dict(config)}:
            for group, settings in SETTINGS_BEFORE_LOCK_3.items():
                if isinstance(given := config.get(group) or {}, dict):
                    config = config | {group: given | settings}
            return lock | {"config": config}
    return lock


def _with_calibration_renamed(component: Tree) -> Tree:
    match component:
        case {"quantization": {"calibration": dict(calibration)} as quantization}:
            renamed = {CALIBRATION_KEYS_SINCE_LOCK_3.get(key, key): value for key, value in calibration.items()}
            return component | {"quantization": {**quantization, "calibration": renamed}}
    return component


def config(tree: Mapping[str, Any]) -> Tree:
    """`verify.inputs` was another name for `data.path`, and every saved config has it, if only as null."""
    tree = dict(tree)
    path = tree.pop("verify.inputs", None)
    verify = tree.get("verify")
    if isinstance(verify, Mapping) and "inputs" in verify:
        tree["verify"] = {key: value for key, value in verify.items() if key != "inputs"}
        path = verify["inputs"]
    data = tree.get("data") or {}
    if path and isinstance(data, Mapping) and not data.get("path"):
        tree["data"] = {**data, "path": path}
    if isinstance(tree.get("models"), list):
        tree["models"] = [config(entry) if isinstance(entry, Mapping) else entry for entry in tree["models"]]
    return tree


def rules(tree: Tree) -> Tree:
    """A measured rule passes only the features that it lists, so those that format 1 lacked are given any value.

    A file of format 2 could list under `older` the subjects whose rules were still of format 1.
    """
    subjects = tree["rules"] if tree["format"] == 1 else tree.get("older", {})
    if tree["source"] == "measured":
        for subject in subjects:
            for rule in tree["rules"].get(subject, ()):
                if rule["outcome"] == "takes" and rule.get("when"):
                    rule["when"] |= {feature: [ANY_VALUE] for feature in _features_since_rules_2(subject)}
    return tree | {"format": max(tree["format"], 2)}


def _features_since_rules_2(subject: str) -> list[str]:
    if subject.startswith("pattern:"):
        return ["neighbours"]
    of_subject = (features for op_types, features in FEATURES_SINCE_RULES_2.items() if subject in op_types.split())
    return ["model opset", *next(of_subject, ())]
