"""What each file that a job has written is for."""

from pathlib import PurePath

from .records import Report

SUFFIXES = {
    ".lock.json": "the lock, to rebuild it",
    ".bin": "the context's binary",
    ".data": "weights",
    ".npz": "the inputs of a saved node",
}


def roles(report: Report) -> dict[str, str]:
    """By path, in the order of the report."""
    known: dict[str | None, str] = {path: _model_called(name, report) for name, path in report.components.items()}
    if report.output:
        known.setdefault(report.output.path, "the model")
    for context in filter(None, [report.context, *(each.context for each in report.by_component.values())]):
        known[context.path] = f"the context for {context.chip or 'this chip'}"
    if report.partition:
        known[report.partition.path] = "the blocks, for Quark"
    return {path: known.get(path) or _by_name(path, report) for path in report.files}


def _model_called(name: str, report: Report) -> str:
    return f"the {name} model" if len(report.components) > 1 else "the model"


def _by_name(path: str, report: Report) -> str:
    if role := next((role for suffix, role in SUFFIXES.items() if path.endswith(suffix)), None):
        return role
    if PurePath(path).suffix == ".json":
        return "the rules"
    return "a saved node" if report.analysis or report.verification else "a model"
