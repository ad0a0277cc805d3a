"""What the readers share: ONNX's names and versions, and short ways to write a rule."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence

import onnx

from ..records import Outcome, Rule

Rules = dict[str, list[Rule]]
Limits = Sequence[tuple[str, str, Sequence[Rule]]]
"""Operators, a cue, and rules. The rules hold where the operator's note has the cue, and always if the cue is empty."""

POOLS = "AveragePool MaxPool GlobalAveragePool GlobalMaxPool"
REDUCTIONS = (
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
)
DOMAINLESS = ("ImageScaler", "ParametricSoftplus", "ScaledTanh", "SimplifiedLayerNormalization")
"""ONNX Runtime keeps these in the standard domain, though ONNX does not define them."""
TYPED_BY_OUTPUT = "Constant ConstantOfShape If Loop OneHot RandomNormal RandomUniform Where"
TYPED_BY_OUTPUT += " BlackmanWindow HammingWindow HannWindow"
SPELLINGS = {"FP16": "float16", "BF16": "bfloat16", "FP32": "float", "FP64": "double", "FP4": "float4e2m1"}


@functools.cache
def history() -> Mapping[str, Sequence[onnx.defs.OpSchema]]:
    """The definitions of each subject, oldest first."""
    by_subject: dict[str, list[onnx.defs.OpSchema]] = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        by_subject.setdefault(f"{schema.domain}.{schema.name}".lstrip("."), []).append(schema)
    return by_subject


def subject(name: str) -> str:
    """An operator's subject, for tables that give no domain."""
    return name if name in history() or name in DOMAINLESS else f"com.microsoft.{name}"


def type_names(types: Iterable[str]) -> list[str]:
    """From `tensor(float)` and `seq(tensor(float))` to `float` and `sequence`."""
    pairs = (text.rstrip(")").partition("(") for text in types)
    return sorted({{"seq": "sequence", "optional": "optional"}.get(kind, inner) for kind, _, inner in pairs})


def listed_types(cell: str, fp8: str) -> list[str]:
    """From a cell such as `FP32, FP8, INT64`. Each vendor means its own format by FP8."""
    return sorted({(SPELLINGS | {"FP8": fp8}).get(word, word.lower()) for word in re.findall(r"\w+", cell)})


def data_features(name: str) -> list[str]:
    """The tensors that a table means when it gives one list of types for an operator."""
    if name in ("Cast", "CastLike"):
        return ["in0.type", "out.type"]
    return ["out.type" if name in TYPED_BY_OUTPUT.split() else "in0.type"]


def only(feature: str, values: str, reason: str, otherwise: Outcome = "refuses") -> Rule:
    """A rule against all but these `values`, which have spaces between them. A node that lacks the feature passes."""
    return Rule(otherwise, unless={feature: [*values.split(), "none"]}, reason=reason)


def never(feature: str, values: str, reason: str, outcome: Outcome = "refuses") -> Rule:
    return Rule(outcome, when={feature: values.split()}, reason=reason)


def typed(feature: str, types: Iterable[str], otherwise: Outcome = "refuses") -> Rule:
    """A rule against all but these types. One that could not be inferred passes here, and then matches no `takes`."""
    return Rule(otherwise, unless={feature: [*types, "none", "unknown"]}, reason=f"{feature} is not a listed type")


def takes(features: Iterable[str]) -> Rule:
    """The last rule, which needs these types to be known."""
    return Rule("takes", unless={feature: ["unknown"] for feature in features})


def constant(what: str, *places: int) -> list[Rule]:
    return [only(f"in{place}.kind", "constant", f"{what} must be constant") for place in places]


def foldable(what: str, *places: int) -> list[Rule]:
    """Rules that inputs be known at compile time, for a compiler that folds what follows from shapes and constants."""
    reason = f"{what} must be known when the model is compiled"
    cases: list[tuple[str, Outcome]] = [("input", "refuses"), ("computed quantized", "unknown")]
    return [never(f"in{place}.kind", kinds, reason, outcome) for kinds, outcome in cases for place in places]


def limited(name: str, notes: Iterable[str], limits: Limits) -> list[Rule]:
    """The rules for an operator's notes. A note with no known cue is an untranslated restriction, so it is no pass."""
    notes = [note.lower() for note in notes if note.strip()]
    entries = [(cue, rules) for names, cue, rules in limits if name in names.split()]
    checks: list[Rule] = []
    for cue, rules in entries:
        if not cue or any(cue in note for note in notes):
            checks += rules
    cues = [cue for cue, _ in entries if cue]
    if not all(any(cue in note for cue in cues) for note in notes):
        checks.append(Rule("unknown", reason="the vendor's table has a restriction that no rule expresses"))
    return checks


def decided(rules: Iterable[Rule]) -> list[Rule]:
    """Sort refusals first, so that no doubt hides one, and drop what follows a rule that matches every node."""
    rules = sorted(rules, key=lambda rule: ("refuses", "unknown", "takes").index(rule.outcome))
    for place, rule in enumerate(rules):
        if not rule.when and not rule.unless:
            return rules[: place + 1]
    return rules


def sentences(note: str) -> list[str]:
    return re.split(r"<br ?/?>|\. ", note)


def too_new(name: str, text: str, pattern: str) -> list[Rule]:
    """Doubts the definitions after the table's last opset, unless they only add types, which other rules check."""
    if not (stated := re.search(pattern, text)) or not (schemas := history().get(name)):
        return []
    last = max(int(stated[1]), schemas[0].since_version)
    forms = {s.since_version: (len(s.inputs), len(s.outputs), set(s.attributes)) for s in schemas}
    known = forms[max(version for version in forms if version <= last)]
    changed = " ".join(str(version) for version, form in forms.items() if version > last and form != known)
    reason = f"changed after opset {stated[1]}, where the table ends"
    return [never("opset", changed, reason, "unknown")] if changed else []


def cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip().removeprefix("|").removesuffix("|").split("|")]
