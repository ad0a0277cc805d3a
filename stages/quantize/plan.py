"""Which scheme each block gets. Rounding errors are all but independent, so their energies add up."""

from ..workspace import Workspace
from .records import FLOAT, SCHEMES, Option, Plan

LEAST_NOISE = 1e-12


def plan(workspace: Workspace, options: dict[str, dict[str, Option]], budget: float) -> Plan:
    """From each block's most exact option, take the steps that save most for their noise, while the budget lasts."""

    def cost(block: str, name: str) -> int:
        """The bits of the activations count only where the weights are of a size."""
        return options[block][name].weight_bytes + (32 if name == FLOAT else SCHEMES[name].activations)

    chosen = {block: min(own, key=lambda name: own[name].noise) for block, own in options.items()}
    while True:
        noise = sum(options[block][name].noise for block, name in chosen.items())
        steps = [
            (saved / max(added, LEAST_NOISE), block, name)
            for block, now in chosen.items()
            for name, option in options[block].items()
            if (saved := cost(block, now) - cost(block, name)) > 0
            and noise + (added := option.noise - options[block][now].noise) <= budget
        ]
        if not steps:
            return Plan(chosen, noise)
        _, block, chosen[block] = max(steps)
