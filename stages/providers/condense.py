"""Condense the observations of one subject into a short list of rules that gives every one of them back.

Refusals come first, each as few conditions as will set it apart from all that was taken. The last rule
takes a node only if each of its features has a value that was seen in a taken one. A node that matches no
rule is UNKNOWN, so an untried type, rank or attribute is never a pass.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from .records import Features, Observation, Outcome, Rule

Conditions = dict[str, set[str]]
UNINFORMATIVE = ("", "Failed to add node.")


def condense(observations: Sequence[Observation]) -> list[Rule]:
    names = list(dict.fromkeys(name for seen in observations for name in seen.features))
    outcomes: defaultdict[tuple[str, ...], list[Observation]] = defaultdict(list)
    for seen in observations:
        outcomes[tuple(seen.features.get(name, "none") for name in names)].append(seen)
    rows: defaultdict[Outcome, list[Features]] = defaultdict(list)
    for values, group in outcomes.items():
        verdicts = {seen.answer.outcome for seen in group}
        # Different answers for the same features: something that the rules cannot see decides.
        rows[verdicts.pop() if len(verdicts) == 1 else "unknown"].append(dict(zip(names, values, strict=True)))

    rules = []
    order: list[Outcome] = ["unknown", "refuses", "fails", "takes"]
    for place, outcome in enumerate(order[:-1]):
        others = [row for later in order[place + 1 :] for row in rows[later]]
        left = rows[outcome]
        while left:
            conditions = _separate(left, others, names)
            rule = Rule(outcome, {name: _sorted(conditions[name]) for name in names if name in conditions})
            left = [row for row in left if not rule.matches(row)]
            rules.append(Rule(outcome, rule.when, reason=_reason(rule, observations, rules)))
    if rows["takes"]:
        rules.append(Rule("takes", {name: _sorted({row[name] for row in rows["takes"]}) for name in names}))
    return rules


def _separate(wanted: list[Features], others: list[Features], names: list[str]) -> Conditions:
    """Conditions that hold for many of `wanted` and for none of `others`."""
    conditions: Conditions = {}
    inside, intruders = wanted, others
    while intruders:
        hits = Counter(item for row in inside for item in row.items() if item[0] not in conditions)
        misses = Counter(item for row in intruders for item in row.items())
        # The purest first, then the widest; among equals, the feature that is listed first.
        name, value = max(
            (item for item in hits if misses[item] < len(intruders)),
            key=lambda item: (hits[item] / (hits[item] + misses[item] + 1), not misses[item], -names.index(item[0])),
        )
        conditions[name] = {value}
        inside, intruders = _matching(inside, conditions), _matching(intruders, conditions)
    for name in reversed(list(conditions)):
        if not _matching(others, rest := {key: values for key, values in conditions.items() if key != name}):
            conditions = rest
    for name in conditions:
        rest = {key: values for key, values in conditions.items() if key != name}
        alike = {row[name] for row in _matching(wanted, rest)} - {row[name] for row in _matching(others, rest)}
        conditions[name] |= {value for value in alike if _is_to_blame(name, value, rest, wanted, others)}
    return conditions


def _is_to_blame(name: str, value: str, rest: Conditions, wanted: list[Features], others: list[Features]) -> bool:
    """Whether a row with this value has no feature that would explain its outcome all by itself."""
    innocent = {item for row in others for item in row.items()}
    rows = _matching(wanted, {**rest, name: {value}})
    return any(all(item in innocent for item in row.items() if item[0] != name) for row in rows) or not rest


def _matching(rows: list[Features], conditions: Conditions) -> list[Features]:
    return [row for row in rows if all(row[name] in values for name, values in conditions.items())]


def _reason(rule: Rule, observations: Sequence[Observation], earlier: list[Rule]) -> str:
    if rule.outcome == "unknown":
        return "probes of such nodes had different answers"
    own = (o for o in observations if rule.matches(o.features) and not any(r.matches(o.features) for r in earlier))
    reason = Counter(seen.answer.reason for seen in own).most_common(1)[0][0]
    return "" if reason in UNINFORMATIVE else reason


def _sorted(values: set[str]) -> list[str]:
    return sorted(values, key=lambda value: (not value.isdecimal(), value.zfill(3) if value.isdecimal() else value))
