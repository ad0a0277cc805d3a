"""Which scheme each block gets. Rounding errors are all but independent, so their energies add up."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..workspace import Workspace
from .records import Option, Plan

LEAST_NOISE = 1e-12
Options = Mapping[str, Mapping[str, Option]]


class Change(NamedTuple):
    saving_per_noise: float
    block: str
    scheme: str


def plan(workspace: Workspace, options: dict[str, dict[str, Option]], budget: float) -> Plan:
    """A greedy knapsack. Each block starts with its most exact scheme, and the noise of all stays within the budget."""
    chosen = {block: min(schemes, key=lambda name: schemes[name].noise) for block, schemes in options.items()}
    while best := max(_affordable_changes(options, chosen, budget), key=_merit, default=None):
        chosen[best.block] = best.scheme
    return Plan(chosen, _noise(options, chosen))


def _merit(change: Change) -> tuple[float, str]:
    """Of two schemes that come to the same for a block, the first is taken."""
    return change.saving_per_noise, change.block


def _affordable_changes(options: Options, chosen: Mapping[str, str], budget: float) -> Iterator[Change]:
    noise = _noise(options, chosen)
    for block, current in chosen.items():
        for scheme, option in options[block].items():
            saving = options[block][current].cost - option.cost
            added_noise = option.noise - options[block][current].noise
            if saving > 0 and noise + added_noise <= budget:
                yield Change(saving / max(added_noise, LEAST_NOISE), block, scheme)


def _noise(options: Options, chosen: Mapping[str, str]) -> float:
    return sum(options[block][scheme].noise for block, scheme in chosen.items())
