"""How a chip differs from the usual one, by the same sample of the grid on both."""

from ..workspace import Workspace
from .condense import condense
from .records import Features, Observation, Rule


def differences(workspace: Workspace, observations: list[Observation], usual: list[Observation]) -> list[Rule]:
    """The rules to put first. A sample can show a kind of node to be refused, but only its own nodes to be taken."""
    faulty, usually_faulty = _not_taken(observations), _not_taken(usual)
    lost = condense([seen for seen in observations if seen.features not in usually_faulty])
    gained: list[Features] = []
    for features in (seen.features for seen in observations):
        if features in usually_faulty and features not in (*faulty, *gained):
            gained.append(features)
    names = list(dict.fromkeys(name for seen in observations for name in seen.features))
    exact = [Rule("takes", {name: [seen.get(name, "none")] for name in names}) for seen in gained]
    return [rule for rule in lost if rule.outcome != "takes"] + exact


def _not_taken(observations: list[Observation]) -> list[Features]:
    return [seen.features for seen in observations if seen.answer.outcome != "takes"]
