"""How a chip differs from the usual one, by a sample of the grid."""

from ..model.records import File
from ..workspace import Workspace
from . import books
from .condense import condense
from .records import Answer, Observation, Rule


def differences(workspace: Workspace, subject: str, observations: list[Observation], usual: File) -> list[Rule]:
    """The rules to put first. A sample can show a kind of node to be refused, but only its own nodes to be taken."""
    book, rows, gained = books.read(usual.path), [], []
    for seen in observations:
        if book.takes(subject, seen.features):
            rows.append(seen)
        elif all(each.answer == Answer("takes") for each in observations if each.features == seen.features):
            gained += [seen.features] * (seen.features not in gained)
    names = list(dict.fromkeys(name for seen in observations for name in seen.features))
    exact = [Rule("takes", {name: [seen.get(name, "none")] for name in names}) for seen in gained]
    return [rule for rule in condense(rows) if rule.outcome != "takes"] + exact
