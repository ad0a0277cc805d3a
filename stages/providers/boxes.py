"""Rules for wrong results. These are few and scattered, so a rule starts narrow and is widened.

A box lists values for every feature. It starts as one wrong observation, and takes in others for as long as no right
one comes with them. Then the features that say least are dropped, under the same condition.
"""

import functools
import operator
from collections import Counter, defaultdict

from .records import Features, Observation, Rule

Box = dict[str, set[str]]


def boxes(wrong: list[Observation], right: list[Features]) -> list[Rule]:
    """Rules that match all that are `wrong`, and none that is `right`. All have the same features."""
    having = defaultdict[tuple[str, str], int](int)  # By feature and value: a bit mask of the right rows that have it.
    for place, row in enumerate(right):
        for item in row.items():
            having[item] |= 1 << place

    def intruders(box: Box) -> int:
        """A bit mask of the right rows that lie inside a box."""
        masks = (functools.reduce(operator.or_, (having[name, v] for v in values)) for name, values in box.items())
        return functools.reduce(operator.and_, masks, (1 << len(right)) - 1)

    rules = []
    while wrong:
        box = {name: {value} for name, value in wrong[0].features.items()}
        for other in sorted(wrong, key=lambda row: len(row.features.items() - wrong[0].features.items())):
            wider = {name: values | {other.features[name]} for name, values in box.items()}
            if not intruders(wider):
                box = wider
        for name in sorted(box, key=lambda name: (name != "opset", -intruders({name: box[name]}).bit_count())):
            rest = {other: values for other, values in box.items() if other != name}
            if not intruders(rest):
                box = rest
        rule = Rule("miscomputes", {name: in_order(values) for name, values in box.items()})
        reasons = Counter(row.answer.reason for row in wrong if rule.matches(row.features))
        rules.append(Rule(rule.outcome, rule.when, reason=reasons.most_common()[0][0]))
        wrong = [row for row in wrong if not rule.matches(row.features)]
    return rules


def in_order(values: set[str]) -> list[str]:
    return sorted(values, key=lambda value: (not value.isdecimal(), value.zfill(3) if value.isdecimal() else value))
