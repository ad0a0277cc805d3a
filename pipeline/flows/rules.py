"""Making rule books: by probing a provider over the grid, or from a vendor's table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnxfit.stages.errors import BadInput
from onnxfit.stages.providers import books
from onnxfit.stages.providers.records import RULES_FORMAT, RuleBook

from ..config import fields, targets
from ..config.jobs import Job
from ..config.sources import small_file
from ..execution.tasks import compute, compute_all
from ..report.records import Report
from . import catalog
from .run import Run


async def generate(run: Run, job: Job, report: Report, only: Sequence[str], folder: Path, one_in: int | None) -> None:
    """One task for each subject, or for `only` some, so an interrupted run resumes where it was."""
    target = targets.only(job.config, run.executor)
    provider, known = targets.installation(target, job.config, run.executor), await compute(catalog.subjects())
    for subject in set(only) - set(known):
        raise BadInput(f"the grid has no {subject}; {fields.nearest(subject, known)}")
    if one_in is not None and (one_in < 1 or only or target.options == target.entry.options):
        raise BadInput("--sample N compares another chip with the usual one: it needs ep.chip, N above 0, and no OP")
    subjects, baseline = only or known, replace(provider, target=replace(target, options=dict(target.entry.options)))
    usual = books.find(baseline.target) if one_in else None
    surveys = await compute_all(catalog.survey(subject=s, provider=provider, one_in=one_in or 1) for s in subjects)
    condensed = await compute_all(
        catalog.differences(observations=seen, usual=catalog.survey(subject=subject, provider=baseline, one_in=one_in))
        if one_in
        else catalog.condense(observations=seen)
        for subject, seen in zip(subjects, surveys, strict=True)
    )
    basis = ", ".join(f"{package} {version}" for package, version in run.executor.versions(provider).items())
    rules = {subject: own for subject, own in zip(subjects, condensed, strict=True) if own}
    probes = sum(map(len, surveys))
    book = RuleBook(RULES_FORMAT, target.provider, [target.device], "measured", basis, rules, target.options, probes)
    if usual:
        book = replace(book, basis=f"{basis}, on a sample for this architecture", differs_from=usual.name)
    if only and (path := books.in_use(target, folder)):  # They update the book that is in use.
        old = books.read(path)
        book = (
            replace(books.updated(old, book), options=book.options)
            if old.source == book.source or path.parent == folder
            else book
        )
    _save(run, book, books.place_for(target, folder), report)


async def import_table(run: Run, job: Job, report: Report, table: Path, folder: Path) -> None:
    target = targets.only(job.config, run.executor)
    book = await compute(catalog.table(target=target, file=small_file(table), origin=table.name))
    _save(run, book, folder / (books.find(target) or books.place_for(target, folder)).name, report)


def _save(run: Run, book: RuleBook, path: Path, report: Report) -> None:
    if not run.cached.dry_run:
        report.files.append(run.outputs.write(path, books.dumps(book)))
        count = sum(map(len, book.rules.values()))
        report.notes.append(f"{count:,} rules for {len(book.rules)} subjects. analyze.rules={path.parent} uses them.")
