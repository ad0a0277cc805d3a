"""What the rules, or a probe, say of one unit."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import onnx
import onnx.inliner
import onnx_ir as ir

from ..model.graphs import deserialize
from ..model.qdq import QUANTIZERS
from ..providers.excerpt import excerpt, runnable
from ..providers.features import features, schema_of
from ..providers.records import Features, Outcome, Rule, RuleBook
from ..providers.units import Unit, lift_constants, subject_of, units
from .records import Source, SupportLevel

LEVELS = {
    "takes": SupportLevel.SUPPORTED,
    "refuses": SupportLevel.PARTIAL,
    "fails": SupportLevel.UNSUPPORTED,
    "unknown": SupportLevel.UNKNOWN,
}


@dataclass(frozen=True)
class Ruling:
    outcome: Outcome
    source: Source
    current: str = ""
    """The operator and the features that decided."""
    target: str = ""
    reason: str = ""


Rulings = dict[ir.Node, Ruling]


class Judge:
    def __init__(self, book: RuleBook, opsets: Mapping[str, int]) -> None:
        self.book, self.opsets = book, opsets
        self._rulings: dict[tuple[str, ...], Ruling] = {}

    def rule(self, unit: Unit, **supposing: str) -> Ruling:
        seen = features(unit, self.opsets) | supposing
        key = (unit.subject, *seen, *seen.values())
        if key not in self._rulings:
            ruling = self._look_up(unit, seen)
            if (
                self.book.source == "documented"
                and ruling.outcome == "refuses"
                and len(unit.nodes) == 1
                and self._takes_expansion(unit)
            ):
                ruling = Ruling("takes", "documented")
            self._rulings[key] = ruling
        return self._rulings[key]

    def knows_quantized(self, unit: Unit) -> bool:
        """Most vendors' tables list operators one by one, and say nothing of QDQ groups."""
        rules = self.book.rules.get(unit.subject, [])
        return any(
            value.startswith("quantized ") for rule in rules for values in rule.when.values() for value in values
        )

    def _look_up(self, unit: Unit, seen: Features) -> Ruling:
        source, rules = self.book.source, self.book.rules.get(unit.subject, [])
        if not rules and source == "measured" and unit.core.op_type in QUANTIZERS:
            rules = self.book.rules.get(unit.core.op_type, [])
        words = Wording(unit, self.opsets)
        if not rules:
            is_standard = "." not in unit.subject and not unit.is_pattern
            outcome = self.book.unlisted if is_standard else "unknown"
            reason = "The vendor's table does not list it." if outcome == "refuses" else "No rule covers this operator."
            return Ruling(outcome, source, words.describe({}), "", reason)
        taken = next((rule.when for rule in reversed(rules) if rule.outcome == "takes"), {})
        # A measured pass lists every feature that the grid had, so any other is an attribute or input never tried.
        untried = [name for name in seen if taken and source == "measured" and name not in taken]
        rule = next((rule for rule in rules if rule.matches(seen)), None)
        if rule is None or (rule.outcome == "takes" and untried):
            novel = [name for name, values in taken.items() if seen.get(name, "none") not in values] + untried
            current = words.describe({name: [seen.get(name, "none")] for name in novel})
            return Ruling("unknown", source, current, "", "No rule covers this form.")
        if rule.outcome == "takes":
            return Ruling("takes", source)
        current = words.describe({name: [seen.get(name, "none")] for name in (*rule.when, *rule.unless)})
        remedy = _remedy(rule, taken)
        return Ruling(rule.outcome, source, current, words.describe(remedy) if remedy else "", rule.reason)

    def _takes_expansion(self, unit: Unit) -> bool:
        """ONNX Runtime expands an operator that is defined as a function, and offers the provider its parts."""
        node, schema = unit.core, schema_of(unit.core, self.opsets)
        if not schema or not (schema.has_function or schema.has_context_dependent_function):  # type: ignore[attr-defined]
            return False
        model = runnable(excerpt([node], self.opsets, in_context=False))
        try:
            model = onnx.inliner.inline_selected_functions(model, [("", node.op_type)], inline_schema_functions=True)
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        except (RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            return False
        parts = list(units(lift_constants(deserialize(model)).graph))
        return all(part.subject != unit.subject and self.rule(part).outcome == "takes" for part in parts)


def alone(node: ir.Node) -> Unit:
    return Unit(subject_of(node), node, (node,))


def _remedy(refusal: Rule, taken: Mapping[str, list[str]]) -> Mapping[str, list[str]]:
    """The nearest form that is taken: the same operator, with another value for one of the deciding features."""
    for name, refused in refusal.when.items():
        if others := [value for value in taken.get(name, ()) if value not in refused and value != "none"]:
            return {name: [value for value in others if not value.startswith("quantized ")] or others}
    return refusal.unless


class Wording:
    """Features in a person's words: `in3.type` of an Attention is `attn_mask of type …`."""

    def __init__(self, unit: Unit, opsets: Mapping[str, int]) -> None:
        schema = None if unit.is_pattern else schema_of(unit.core, opsets)
        self._inputs = [formal.name for formal in schema.inputs] if schema else []
        self._subject = unit.subject.replace("pattern:", "The pattern ")

    def describe(self, values: Mapping[str, list[str]]) -> str:
        terms = [f"{self._name(name)} {' or '.join(listed)}" for name, listed in values.items()]
        return f"{self._subject} with {', '.join(terms)}" if terms else self._subject

    def _name(self, feature: str) -> str:
        if not (found := re.fullmatch(r"(?:in(\d+)|out)\.(\w+)", feature)):
            return feature
        place = int(found[1] or -1)
        tensor = "a result" if place < 0 else self._inputs[place] if place < len(self._inputs) else f"input {place}"
        return f"{tensor} of {found[2]}"
