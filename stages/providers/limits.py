"""What a provider's rules say that a rewrite must know."""

from ..model.records import NO_LIMITS, File, Limits
from ..workspace import Workspace
from . import books
from .records import BLOCKS, COMPILED, Rule

RANKS = range(8)
"""As the features count them: the last stands for all higher ones too."""
ANY_RANK = 64


def limits(workspace: Workspace, candidates: tuple[File, ...]) -> Limits:
    """The limits of the first rule file that has any. Else a rewrite that is named for a GPU would do nothing."""
    for file in candidates:
        ranks = {
            op_type: (_highest_rank(rules, is_float=True), _highest_rank(rules, is_float=False))
            for op_type, rules in books.read(file.path).rules.items()
            if any(rule.outcome == "takes" for rule in rules)
        }
        file_limits = Limits(ranks)
        if 0 < file_limits.rank("Reshape", is_float=True) < ANY_RANK:
            return file_limits
    return NO_LIMITS


def _highest_rank(rules: list[Rule], is_float: bool) -> int:
    """The highest rank that is taken, and at which no rule for this kind of type refuses anything."""
    rules = [rule for rule in rules if not any("blocks" in value for value in rule.when.get(BLOCKS, ()))]
    taken = {int(rank) for rule in rules if rule.outcome == "takes" for rank in _ranks(rule, "rank") or RANKS}
    for rule in rules:
        types = [name for feature, names in rule.when.items() if feature.endswith("type") for name in names]
        if rule.outcome not in COMPILED and (not types or any(name.startswith("float") == is_float for name in types)):
            taken -= set(max((_ranks(rule, feature) for feature in rule.when if feature.endswith("rank")), default=()))
    return ANY_RANK if RANKS[-1] in taken else max(taken, default=0)


def _ranks(rule: Rule, feature: str) -> list[int]:
    return [int(rank) for rank in rule.when.get(feature, ()) if rank.isdecimal()]
