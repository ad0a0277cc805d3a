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
    "miscomputes": SupportLevel.UNSUPPORTED,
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
    symptom: str = ""
    """What a capability's `cures` would name, beside the operator."""
    overrides: tuple[str, ...] = ()
    """The arguments with which the provider would take it."""


Rulings = dict[ir.Node, Ruling]


class Judge:
    def __init__(self, book: RuleBook, opsets: Mapping[str, int], any_rank: bool = False) -> None:
        """With `any_rank`, a rank that is not known counts as one that is taken."""
        self.book = book
        self.opsets = opsets
        self._any_rank = any_rank
        self._rulings: dict[tuple[str, ...], Ruling] = {}

    def rule(self, unit: Unit, **supposing: str) -> Ruling:
        seen = features(unit, self.opsets) | supposing
        if self._any_rank and "?" in seen.values():
            guesses = [{name: rank if value == "?" else value for name, value in seen.items()} for rank in "4321"]
            seen = next((each for each in guesses if self.book.takes(unit.subject, each)), guesses[0])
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

    def _look_up(self, unit: Unit, seen: Features) -> Ruling:
        source = self.book.source
        subject = unit.subject
        words = Wording(unit, self.opsets)
        if subject not in self.book.rules and self.book.is_probed and unit.core.op_type in QUANTIZERS:
            subject = unit.core.op_type
        if not (rules := self.book.rules.get(subject, [])):
            is_standard = "." not in unit.subject and not unit.is_pattern
            outcome = self.book.unlisted if is_standard else "unknown"
            reason = "The vendor's table does not list it." if outcome == "refuses" else "No rule covers this operator."
            return Ruling(outcome, source, words.describe({}), "", reason)
        taken = next((rule.when for rule in reversed(rules) if rule.outcome == "takes"), {})
        if (rule := self.book.rule_for(subject, seen)) is None:
            untried = [name for name in seen if taken and self.book.is_probed and name not in taken]
            novel = [name for name in taken if not Rule("takes", {name: taken[name]}).matches(seen)] + untried
            current = words.describe({name: [seen.get(name, "none")] for name in novel})
            return Ruling("unknown", source, current, "", "No rule covers this form.")
        if rule.outcome == "takes":
            return Ruling("takes", source)
        current = words.describe({name: [seen.get(name, "none")] for name in (*rule.when, *rule.unless)})
        remedy = self._remedy(subject, seen, rule, taken)
        return Ruling(rule.outcome, source, current, words.describe(remedy) if remedy else "", rule.reason)

    def _remedy(
        self, subject: str, seen: Features, refusal: Rule, taken: Mapping[str, list[str]]
    ) -> Mapping[str, list[str]]:
        """The nearest form that is taken: the same operator, with another value for one of the deciding features."""
        options = {
            name: [v for v in taken.get(name, ()) if v not in refused and v != "none"]
            for name, refused in refusal.when.items()
        }
        # Prefer a value that is enough by itself. Failing that, any value that lifts this refusal.
        for must_suffice in (True, False):
            for name, values in options.items():
                is_quantized = seen.get(name, "").startswith("quantized ")
                candidates = [value for value in values if value.startswith("quantized ") == is_quantized]
                if must_suffice:
                    candidates = [value for value in candidates if self.book.takes(subject, seen | {name: value})]
                if candidates:
                    return {name: candidates}
        return refusal.unless

    def _takes_expansion(self, unit: Unit) -> bool:
        """Whether the provider takes all parts of an operator that ONNX Runtime expands as a function."""
        node = unit.core
        schema = schema_of(node, self.opsets)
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
        match = re.fullmatch(r"(?:in(\d+)|out)\.(\w+)", feature)
        if not match:
            return feature
        index, aspect = match.groups()
        if index is None:
            tensor = "a result"
        elif int(index) < len(self._inputs):
            tensor = self._inputs[int(index)]
        else:
            tensor = f"input {int(index)}"
        return f"{tensor} of {aspect}"
