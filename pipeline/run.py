"""One run: a store, an executor, and any number of jobs driven through one graph."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from onnxfit.cache.store import Store
from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput, OnnxfitError, explain

from .execution import executors
from .execution.cached import Cached, WouldRun
from .execution.graph import Flow, Graph
from .execution.worker import cache_folder
from .jobs import Job
from .outputs import Outputs
from .reports import Report


@dataclass(frozen=True)
class Run:
    cached: Cached
    outputs: Outputs
    warnings: list[str] = field(default_factory=list)

    @property
    def executor(self) -> executors.Executor:
        return self.cached.executor

    def drive(self, recipe: "Recipe", jobs: Iterable[Job], on_report: "Listener") -> None:
        """`on_report` is called as each job ends, from any thread. A job's failure is in its report."""

        async def guarded(job: Job) -> tuple[Job, Report, OnnxfitError | None]:
            report, failure = Report(job.model, job.point.overrides), None
            try:
                await recipe(self, job, report)
            except WouldRun:
                report.notes.append("What comes after these tasks depends on their results.")
            except Exception as error:
                failure = explain(error)
                report.exit_code, report.error = failure.exit_code, str(failure)
            return job, report, failure

        Graph[tuple[Job, Report, OnnxfitError | None]](self.cached, lambda end: on_report(*end)).run(map(guarded, jobs))


Recipe = Callable[[Run, Job, Report], Flow[None]]
"""A flow fills in the job's report as it goes, so that what it found survives a later failure."""
Listener = Callable[[Job, Report, OnnxfitError | None], None]


@contextmanager
def start(config: Config, dry_run: bool = False) -> Iterator[Run]:
    folder, warnings = cache_folder(config.cache.dir), []
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"the cache folder {folder} is a file")
    with ExitStack() as stack:
        try:
            store = stack.enter_context(Store(folder))
            store.index.set("writable", True)
        except OSError as error:
            warnings.append(
                f"The cache {folder} cannot be written ({error.strerror or error}), so this run keeps nothing."
            )
            spare = stack.enter_context(tempfile.TemporaryDirectory(prefix="onnxfit-", ignore_cleanup_errors=True))
            store = stack.enter_context(Store(Path(spare)))
        executor = executors.create(store, config)
        stack.callback(executor.close)
        run = Run(Cached(store, executor, config.cache.rebuild, dry_run), Outputs(store), warnings)
        yield run
        if any(record.cached is False for record in run.cached.records.values()):
            store.prune(int(config.cache.size_limit_gb * 1e9))
