"""What the rules, or a probe, say of one unit."""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx
import onnx.inliner
import onnx_ir as ir

from ..model.graphs import deserialize
from ..providers import books
from ..providers.excerpt import excerpt, runnable
from ..providers.features import features
from ..providers.records import Features, Outcome, Rule, RuleBook
from ..providers.units import Unit, lift_constants, subject_of, units
from .records import Source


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
            ruling = self._look_up(unit.subject, seen)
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

    def _look_up(self, subject: str, seen: Features) -> Ruling:
        source, rules = self.book.source, self.book.rules.get(subject, [])
        taken = [rule for rule in rules if rule.outcome == "takes"]
        # A measured pass lists every feature that the grid had, so any other is an attribute or input never tried.
        untried = [
            name for rule in taken[-1:] if rule.when and source == "measured" for name in seen if name not in rule.when
        ]
        rule = next((rule for rule in rules if rule.matches(seen)), None)
        if rule and not (untried and rule.outcome == "takes"):
            deciding = [name for name in (*rule.when, *rule.unless) if rule.outcome != "takes"]
            return Ruling(
                rule.outcome, source, _describe(subject, seen, deciding), _remedy(subject, rule, taken), rule.reason
            )
        if not rules:
            is_standard = "." not in subject and ":" not in subject
            outcome = self.book.unlisted if is_standard else "unknown"
            reason = "The vendor's table does not list it." if outcome == "refuses" else "No rule covers this operator."
            return Ruling(outcome, source, subject, "", reason)
        novel = [
            name for rule in taken[-1:] for name, values in rule.when.items() if seen.get(name, "none") not in values
        ]
        return Ruling("unknown", source, _describe(subject, seen, novel + untried), "", "No rule covers this form.")

    def _takes_expansion(self, unit: Unit) -> bool:
        """ONNX Runtime expands an operator that is defined as a function, and offers the provider its parts."""
        node = unit.core
        if node.domain or not onnx.defs.has(node.op_type, self.opsets[""], ""):
            return False
        schema = onnx.defs.get_schema(node.op_type, self.opsets[""], "")
        if not (schema.has_function or schema.has_context_dependent_function):  # type: ignore[attr-defined]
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


def _describe(subject: str, seen: Features, names: list[str]) -> str:
    subject = f"The pattern {subject.removeprefix('pattern:')}" if subject.startswith("pattern:") else subject
    terms = [f"{name} {seen.get(name, 'none')}" for name in dict.fromkeys(names)]
    return f"{subject} with {', '.join(terms)}" if terms else subject


def _remedy(subject: str, refusal: Rule, taken: list[Rule]) -> str:
    """The nearest form that is taken: the same operator, with another value for one of the deciding features."""
    for name, refused in refusal.when.items():
        if others := [v for rule in taken[-1:] for v in rule.when.get(name, ()) if v not in refused and v != "none"]:
            plain = [value for value in others if not value.startswith("quantized ")] or others
            return f"{subject} where {name} is {' or '.join(plain)}"
    return f"{subject} where {' or '.join(books.conditions(Rule('takes', refusal.unless)))}" if refusal.unless else ""
