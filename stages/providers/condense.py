"""Condense the observations of one subject into a short list of rules.

Refusals come first, each with as few conditions as will set it apart from everything that was taken. Then come
the wrong results, set apart from the right ones in the same way. The last rule takes a node only if each of its
features has a value that was seen in a right one. A node that matches no rule is UNKNOWN, so an untried
type, rank or attribute is never a pass.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..workspace import Workspace
from .boxes import boxes, in_order
from .records import BLOCKS, COMPILED, Answer, Features, Observation, Rule

Conditions = dict[str, set[str]]
UNINFORMATIVE = ("Failed to add node.",)
OPEN_ENDED = 8
DOUBT = Answer("unknown", "Probes of such nodes had different answers.")


def rules_of(workspace: Workspace, observations: list[Observation]) -> list[Rule]:
    return condense(observations)


def condense(observations: Sequence[Observation]) -> list[Rule]:
    """Weights in blocks have kernels of their own, so their rules come first and say nothing of other forms."""
    blocked = [seen for seen in observations if _has_blocks(seen)]
    only_blocked = {BLOCKS: in_order({seen.features[BLOCKS] for seen in blocked})}
    of_blocked = [replace(rule, when=only_blocked | rule.when) for rule in _condense(blocked)]
    return of_blocked + _condense([seen for seen in observations if not _has_blocks(seen)])


def _has_blocks(seen: Observation) -> bool:
    return "blocks" in seen.features.get(BLOCKS, "")


def _condense(observations: Sequence[Observation]) -> list[Rule]:
    names = list(dict.fromkeys(name for seen in observations for name in seen.features))
    names.sort(key=lambda name: name == "opset")  # Seldom the cause, so the last to be blamed.
    answers: dict[tuple[str, ...], Answer] = {}
    for seen in observations:
        values = tuple(seen.features.get(name, "none") for name in names)
        answers[values] = _merge_answers(answers.get(values, seen.answer), seen.answer)
    rows = [Observation(dict(zip(names, values, strict=True)), answer) for values, answer in answers.items()]
    right = [row.features for row in rows if row.answer.outcome == "takes"]
    wrong = [row for row in rows if row.answer.outcome == "miscomputes"]
    uncompiled = [row for row in rows if row.answer.outcome not in COMPILED]
    compiled = [*right, *(row.features for row in wrong)]
    rules = _rules_for_uncompiled(uncompiled, compiled, names)
    rules += boxes(wrong, right)
    if right:
        rules.append(Rule("takes", {name: in_order({row[name] for row in right}) for name in names}))
    return rules


def _merge_answers(first: Answer, second: Answer) -> Answer:
    """One answer for two nodes with the same features. If they differ, something decides that the rules cannot see."""
    outcomes = {first.outcome, second.outcome}
    if "miscomputes" in outcomes:
        return first if first.outcome == "miscomputes" else second
    if outcomes == {"takes", "fails"}:
        return Answer("miscomputes", "At some sizes it does not compile.")
    return DOUBT if "takes" in outcomes and len(outcomes) > 1 else first


def _rules_for_uncompiled(rows: list[Observation], taken: list[Features], names: list[str]) -> list[Rule]:
    """The rules for what does not compile."""
    refused = [row.features for row in rows if row.answer.outcome == "refuses"]

    # A failure is an error to the user, so it is claimed only where it stands clearly apart from mere refusals.
    failures = _cover([row for row in rows if row.answer.outcome == "fails"], taken + refused, names)
    rules = [rule for rule, support in failures if support >= 3 and len(rule.when) <= 2]
    left = [row for row in rows if not any(rule.matches(row.features) for rule in rules)]
    for rule, support in _cover(left, taken, names):
        if support == 1 and len(rule.when) >= 4:
            continue  # It takes this many features to set one probe apart, so its values were the cause.
        uncovered_refusals = (row for row in refused if not any(earlier.matches(row) for earlier in rules))
        if rule.outcome == "fails" and any(map(rule.matches, uncovered_refusals)):
            rule = replace(rule, outcome="refuses", reason="")
        rules.append(_invert_if_open_ended(rule, taken))
    # A node that is refused never reaches the compiler, so what is always refused goes before what fails.
    failed = [row.features for row in rows if row.answer.outcome == "fails"]
    return sorted(rules, key=lambda rule: any(map(rule.matches, failed)))


def _invert_if_open_ended(rule: Rule, taken: list[Features]) -> Rule:
    """Where a feature has endless values and nearly all that were tried are refused, list those that are not."""
    if len(rule.when) == 1:
        ((name, refused),) = rule.when.items()
        accepted = {row[name] for row in taken}
        if len(accepted) > 1 and len(refused) >= OPEN_ENDED * len(accepted):
            return replace(rule, when={}, unless={name: in_order(accepted)})
    return rule


def _cover(rows: list[Observation], others: list[Features], names: list[str]) -> list[tuple[Rule, int]]:
    """Rules that match all `rows` and no `others`, each with how many it was the first to match.

    Rows with the same reason from the vendor have the same cause, so each rule is fitted to one reason.
    """
    cover = []
    while rows:
        candidates = []
        for answer in dict.fromkeys(row.answer for row in rows):
            conditions = _separate([row.features for row in rows if row.answer == answer], others, names)
            when = {name: in_order(conditions[name]) for name in names if name in conditions}
            rule = Rule(answer.outcome, when, reason="" if answer.reason in UNINFORMATIVE else answer.reason)
            candidates.append((rule, sum(row.answer == answer and rule.matches(row.features) for row in rows)))
        rule, _ = max(candidates, key=lambda each: (-len(each[0].when), each[1]))
        rest = [row for row in rows if not rule.matches(row.features)]
        cover.append((rule, len(rows) - len(rest)))
        rows = rest
    return cover


def _separate(wanted: list[Features], others: list[Features], names: list[str]) -> Conditions:
    """Conditions that hold for many of `wanted` and for none of `others`."""
    conditions: Conditions = {}
    inside = wanted
    intruders = others
    while intruders:
        hits = Counter(item for row in inside for item in row.items() if item[0] not in conditions)
        misses = Counter(item for row in intruders for item in row.items())
        # The purest first, then the widest; among equals, the feature that is listed first.
        name, value = max(
            (item for item in hits if misses[item] < len(intruders)),
            key=lambda item: (not misses[item], hits[item] / (hits[item] + misses[item] + 1), -names.index(item[0])),
        )
        conditions[name] = {value}
        inside, intruders = _matching(inside, conditions), _matching(intruders, conditions)
    for name in reversed(list(conditions)):
        rest = _without(conditions, name)
        if not _matching(others, rest):
            conditions = rest
    # Widen each condition to the other values that act alike, unless something else in their rows is to blame.
    innocent = {item for row in others for item in row.items()}
    for name, values in conditions.items():
        rest = _without(conditions, name)
        harmless = {row[name] for row in _matching(others, rest)}
        for row in _matching(wanted, rest):
            if row[name] not in harmless and (not rest or innocent.issuperset(row.items())):
                values.add(row[name])
    return conditions


def _without(conditions: Conditions, name: str) -> Conditions:
    return {key: values for key, values in conditions.items() if key != name}


def _matching(rows: list[Features], conditions: Conditions) -> list[Features]:
    return [row for row in rows if all(row[name] in values for name, values in conditions.items())]
