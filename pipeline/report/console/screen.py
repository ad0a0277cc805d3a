"""The console over the course of one command: progress, each job as it ends, and the summary."""

import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ...config.jobs import Job
from ...execution.cached import Cached, TaskRecord
from .. import files
from ..batches import Entry
from ..records import Report
from . import batch, tasks
from . import job as single
from .text import Printer

MAX_FILES = 8
"""Beyond this, the files of one kind share a line."""


@dataclass(frozen=True)
class Activity:
    """rich asks it anew for each frame."""

    cached: Cached

    def __rich__(self) -> str:
        stages = Counter(self.cached.running.copy().values())
        running = ", ".join(f"{name} × {count}" if count > 1 else name for name, count in stages.items())
        return f"{running} ({len(self.cached.records)} tasks done, at least {len(self.cached.awaited)} left)"


class Screen:
    def __init__(self, arguments: Namespace, total: int) -> None:
        self._arguments, self._total = arguments, total
        self._began = time.perf_counter()
        self._say = Printer()
        self._advance: Callable[[], None] = lambda: None

    @contextmanager
    def progress(self, cached: Cached) -> Iterator[None]:
        if not self._say.console.is_terminal or self._arguments.quiet:
            yield
            return
        from rich import progress

        counter = [progress.BarColumn(), progress.MofNCompleteColumn()] if self._total > 1 else []
        columns = [
            progress.SpinnerColumn(),
            *counter,
            progress.TimeElapsedColumn(),
            progress.RenderableColumn(Activity(cached)),
        ]
        with progress.Progress(*columns, console=self._say.console, transient=True) as bar:
            work = bar.add_task("", total=self._total)
            self._advance = lambda: bar.advance(work)
            yield

    def ended(self, job: Job, report: Report) -> None:
        self._advance()
        if self._total > 1:
            single.verdict(self._say, job, report)

    def finish(self, entries: Sequence[Entry], records: Sequence[TaskRecord], written: dict[str, str]) -> None:
        say, arguments = self._say, self._arguments
        job, report = entries[0]
        has_matrix = len(report.analysis) > 1 and arguments.command == "analyze" and not arguments.quiet
        if self._total == 1 and not has_matrix:
            single.verdict(say, job, report)
        if arguments.quiet or (self._total == 1 and report.exit_code > 1 and not arguments.explain):
            return
        if self._total == 1:
            if has_matrix:
                batch.matrix(say, entries)
            single.details(say, job, report, arguments.command, arguments.verbose)
        elif any(report.analysis or report.output for _, report in entries):
            say()
            (batch.matrix if arguments.command == "analyze" else batch.sweep)(say, entries)
            if job.among_others:
                batch.causes(say, entries, arguments.verbose)
        say()
        if arguments.dry_run or arguments.explain:
            tasks.graph(say, records)
            say()
        for note in dict.fromkeys(note for _, report in entries for note in report.notes):
            say(note)
        _written(say, {path: role for _, report in entries for path, role in files.roles(report).items()} | written)
        if not arguments.dry_run:
            tasks.tally(say, records, time.perf_counter() - self._began)
        if self._total == 1 and report.usage:
            say()
            say("To open it:")
            for line in report.usage.split("\n"):
                say((line, "cyan"))


def _written(say: Printer, roles: dict[str, str]) -> None:
    lines = list(roles.items())
    if len(lines) > MAX_FILES:
        by_role: dict[str, list[str]] = {}
        for path, role in lines:
            by_role.setdefault(role, []).append(path)
        lines = [
            (f"{first} and {len(rest):,} more" if rest else first, role) for role, (first, *rest) in by_role.items()
        ]
    for place, (paths, role) in enumerate(lines):
        say("      " if place else "Wrote ", (paths, "bold"), (f"  {role}", "dim"))
