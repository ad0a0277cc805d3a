"""Making rule books: by probing a provider over the grid, or from a vendor's table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnxfit.stages.errors import BadInput
from onnxfit.stages.providers import books
from onnxfit.stages.providers.records import RULES_FORMAT, Installation, Observation, Rule, RuleBook

from ..config import fields, targets
from ..config.jobs import Job
from ..config.sources import small_file
from ..execution.tasks import Pending, compute, compute_all
from ..report.records import Report
from . import catalog
from .results import Outcome
from .run import Run


async def generate(run: Run, job: Job, only: Sequence[str], folder: Path, one_in: int | None) -> Outcome:
    """Probe each subject, or `only` some. Each is a task, so an interrupted run resumes where it was."""
    target = targets.only(job.config, run.executor)
    provider = targets.installation(target, job.config, run.executor)
    known = await compute(catalog.subjects())
    if unknown := sorted(set(only) - set(known)):
        raise BadInput(f"the grid has no {unknown[0]}; {fields.nearest(unknown[0], known)}")
    if one_in is not None and (one_in < 1 or only or target.options == target.backend.usual_options(target.device)):
        raise BadInput("--sample N compares another chip with the usual one: it needs ep.chip, N above 0, and no OP")

    book = await _measure(run, provider, only or known, one_in)
    if only and (path := books.in_use(target, folder)):  # They update the book that is in use.
        earlier = books.read(path)
        if earlier.is_probed or path.parent == folder:
            book = replace(books.updated(earlier, book), options=book.options)
    return _save(run, job, book, books.place_for(target, folder))


async def _measure(run: Run, provider: Installation, subjects: Sequence[str], one_in: int | None) -> RuleBook:
    """With `one_in`, only a sample is probed, and the book has what differs from the usual chip."""
    target = provider.target
    usual_chip = replace(provider, target=replace(target, options=target.backend.usual_options(target.device)))

    def rules_of(subject: str, observations: list[Observation]) -> Pending[list[Rule]]:
        if one_in is None:
            return catalog.condense(observations=observations)
        usual = catalog.survey(subject=subject, provider=usual_chip, one_in=one_in)
        return catalog.differences(observations=observations, usual=usual.later)

    surveys = await compute_all(
        catalog.survey(subject=each, provider=provider, one_in=one_in or 1) for each in subjects
    )
    condensed = await compute_all(map(rules_of, subjects, surveys))
    book = RuleBook(
        format=RULES_FORMAT,
        provider=target.provider,
        devices=[target.device],
        source="measured",
        basis=", ".join(f"{package} {version}" for package, version in run.executor.versions(provider).items()),
        rules={subject: rules for subject, rules in zip(subjects, condensed, strict=True) if rules},
        options=target.options,
        probes=sum(map(len, surveys)),
    )
    if one_in and (usual_file := books.find(usual_chip.target)):
        return replace(book, source="sampled", differs_from=usual_file.name)
    return book


async def import_table(run: Run, job: Job, table: Path, folder: Path) -> Outcome:
    target = targets.only(job.config, run.executor)
    book = await compute(catalog.table(target=target, file=small_file(table), origin=table.name))
    return _save(run, job, book, folder / (books.find(target) or books.place_for(target, folder)).name)


def _save(run: Run, job: Job, book: RuleBook, path: Path) -> Outcome:
    if run.cached.dry_run:
        return Outcome(Report(job.model, job.point.overrides))
    file = run.outputs.write(path, books.dumps(book))
    count = sum(map(len, book.rules.values()))
    note = f"{count:,} rules for {len(book.rules)} subjects. analyze.rules={path.parent} uses them."
    return Outcome(Report(job.model, job.point.overrides, files=[file], notes=[note]))
