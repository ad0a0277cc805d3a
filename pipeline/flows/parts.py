"""The models that one build makes: usually one, and of a decoder two."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, fields

from onnxfit.stages.errors import OnnxfitError
from onnxfit.stages.model.records import Model

from ..config.jobs import Job
from ..config.lock import Recipe
from ..report.records import Report
from .graphs import Variant

OF_THE_JOB = ("model", "overrides", "exit_code", "error", "files", "notes", "decoder", "usage", "name")


@dataclass(frozen=True)
class Part:
    job: Job
    """With this model's own name and path."""
    report: Report
    """The job's, unless there are several."""
    variant: Variant
    name: str = ""
    recipe: Recipe | None = None
    context: Model | None = None


async def for_each(step: Callable[[Part], Awaitable[Part]], parts: Sequence[Part], report: Report) -> list[Part]:
    """If one of several fails, the job's report is about that one."""
    done = []
    for part in parts:
        try:
            done.append(await step(part))
        except OnnxfitError as error:
            if not part.name:
                raise
            show(part, parts, report)
            raise type(error)(f"the {part.name} model: {error}") from error
    return done


def show(shown: Part, parts: Sequence[Part], report: Report) -> None:
    for name in (field.name for field in fields(Report) if field.name not in OF_THE_JOB):
        setattr(report, name, getattr(shown.report, name))
    report.notes = [*dict.fromkeys([*report.notes, *(note for part in parts for note in part.report.notes)])]
    report.files = [*dict.fromkeys([*report.files, *(file for part in parts for file in part.report.files)])]
