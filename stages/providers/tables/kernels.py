"""CUDA and DirectML, from ONNX Runtime's docs/OperatorKernels.md: a row for each operator and range of opsets."""

import re
from collections import defaultdict

from ..records import Rule, Target
from .terms import Rules, cells, history, takes, type_names, typed

DOMAINS = {"ai.onnx": "", "ai.onnx.ml": "ai.onnx.ml.", "com.microsoft": "com.microsoft."}
"""The others hold what ONNX Runtime makes for itself after it has placed the nodes."""

Kernel = dict[str, set[str]]
"""The types that it takes, by feature."""
Parameter = tuple[str, str, str]
"""Its feature, its name and its type variable."""


def read(target: Target, text: str) -> Rules:
    section = text.partition(f"implemented by {target.backend.runtime_name}")[2].partition("\n## ")[0]
    kernels: dict[str, dict[str, Kernel]] = defaultdict(dict)
    prefix = None
    name = signatures = ""
    for line in section.splitlines():
        if domain := re.search(r"Operator Domain:\*\* \*([\w.]+)", line):
            prefix = DOMAINS.get(domain[1])
            continue
        row = cells(line)
        if prefix is not None and len(row) == 4 and re.search(r"\d", row[2]):
            if row[0]:
                name = prefix + row[0]
                signatures = row[1]
            listed = re.findall(r"\*\*(\w+)\*\* = ([^<]*)", row[3])
            constraints = {variable: type_names(types.strip().split(", ")) for variable, types in listed}
            for opset, parameters in _definitions(name, row[2], signatures, set(constraints)).items():
                kernel = kernels[name].setdefault(opset, {})
                for variable, types in constraints.items():
                    # Like ONNX Runtime, check a constraint on the first parameter that it names, by type or by name.
                    if feature := next((each[0] for each in parameters if variable in each[1:]), None):
                        kernel.setdefault(feature, set()).update(types)
    return {name: _rules(name, by_opset) for name, by_opset in kernels.items()}


def _definitions(name: str, versions: str, signatures: str, variables: set[str]) -> dict[str, list[Parameter]]:
    """The parameters of each definition that a row covers. `13+` covers the one of opset 13 and no later one."""
    bounds = [int(number) for number in re.findall(r"\d+", versions)]
    schemas = history().get(name, ())
    by_opset = {}
    if not schemas or bounds[0] < schemas[0].since_version:  # ONNX Runtime's own, such as LayerNormalization-1
        forms = [_parameters(signature) for signature in signatures.split("<br>or<br>")]
        by_opset["none"] = max(forms, key=lambda form: len(variables & {variable for *_, variable in form}))
    for schema in schemas:
        if bounds[0] <= schema.since_version <= bounds[-1]:
            inputs = [(f"in{place}.type", each.name, each.type_str) for place, each in enumerate(schema.inputs)]
            by_opset[str(schema.since_version)] = [
                *inputs,
                ("out.type", schema.outputs[0].name, schema.outputs[0].type_str),
            ]
    return by_opset


def _parameters(signature: str) -> list[Parameter]:
    inputs, outputs = (re.findall(rf"\*{side}\* ([^:]+):\*\*([^*]+)", signature) for side in ("in", "out"))
    parameters = [(f"in{place}.type", name, variable) for place, (name, variable) in enumerate(inputs)]
    return parameters + [("out.type", name, variable) for name, variable in outputs[:1]]


def _rules(name: str, kernels: dict[str, Kernel]) -> list[Rule]:
    opsets = sorted(kernels, key=lambda opset: int(opset) if opset.isdigit() else 0)
    alike: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for opset in opsets:
        for feature, types in kernels[opset].items():
            alike[feature, tuple(sorted(types))].append(opset)
    version = Rule("refuses", unless={"opset": opsets}, reason="no kernel for this version of the operator")
    rules = [version] if name in history() else []
    for (feature, names), some in sorted(alike.items(), key=lambda item: item[0][0]):
        rule = typed(feature, names)
        rules.append(Rule("refuses", {} if some == opsets else {"opset": some}, rule.unless, rule.reason))
    return [*rules, takes(sorted({feature for feature, _ in alike}))]
