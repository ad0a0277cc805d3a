"""One run: a store, an executor, and any number of jobs driven through one graph."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnxfit.cache.files import partial_file
from onnxfit.cache.remote import Lost, Remote
from onnxfit.cache.store import Store
from onnxfit.conf.schema import Config
from onnxfit.stages.analyze.records import SupportLevel
from onnxfit.stages.errors import BadInput, OnnxfitError, one_line
from onnxfit.stages.providers.records import Target

from .. import credentials
from ..config import masking
from ..config.inputs import Inputs, weights_of_unreadable
from ..config.jobs import Job
from ..execution import executors, mishaps, signals
from ..execution.cached import Cached, WouldRun
from ..execution.graph import Flow, Graph
from ..execution.worker import cache_folder
from ..report.masking import without_credentials
from ..report.outputs import Outputs, real
from ..report.records import Report
from .load import Source, open_source
from .results import Outcome

TRIES = 3
"""Of a job whose cache is deleted or full."""


@dataclass(frozen=True)
class Saving:
    """What `--save-node` asks for."""

    levels: tuple[SupportLevel, ...] = ()
    folder: Path = Path()

    def folder_for(self, job: Job, target: Target) -> Path:
        return self.folder / f"{job.name}.{target.provider}-{target.device}.nodes"


@dataclass(frozen=True)
class Run:
    cached: Cached
    outputs: Outputs
    warnings: list[str]
    shows_blocks: bool = False
    """The report will be a page with a picture of the model."""
    saving: Saving = field(default_factory=Saving)

    @property
    def executor(self) -> executors.Executor:
        return self.cached.executor

    async def open(self, model: str, out: Path | None = None) -> Source:
        """Open a model, keep all outputs off its files, and check that `out` may be written."""
        source = await open_source(model)
        self.outputs.protect(file.path for file in source.files.values())
        if out:
            self.outputs.permit(out)
        return source

    def drive(self, flow: "JobFlow", jobs: Sequence[Job], on_report: "Listener") -> None:
        """Run the flow for each job. `on_report` is called as each one ends, from any thread."""
        graph = Graph[Ending](self.cached, lambda ending: on_report(*ending))
        graph.run(self._to_its_end(flow, job) for job in jobs)

    async def _to_its_end(self, flow: "JobFlow", job: Job, tries: int = TRIES) -> "Ending":
        """Run one job, and again if the cache was to blame for its failure."""
        try:
            outcome = await flow(self, job)
        except Lost:  # What was built on it is now a miss.
            return await self._to_its_end(flow, job, tries)
        except WouldRun:
            note = "What comes after these tasks depends on their results."
            outcome = Outcome(Report(job.model, job.point.overrides, name=job.name, notes=[note]))
        except Exception as error:
            outcome = Outcome(Report(job.model, job.point.overrides, name=job.name), error)

        report, failure = outcome.report, None
        if outcome.error:
            failure = mishaps.explain(self.cached.store, outcome.error)
            may_retry = tries > 1 and not self.executor.is_closed
            if may_retry and isinstance(failure, mishaps.Mishap) and failure.mend(self.cached.store):
                self.cached.failures.clear()
                return await self._to_its_end(flow, job, tries - 1)
            credentials.mask_error(failure, masking.secrets_of(job.config))
            report = replace(report, exit_code=failure.exit_code, error=str(failure))
        report = replace(report, notes=[*report.notes, *_remote_notes(self.cached.store.remote)])
        return job, without_credentials(report, job.config), failure

    def protect(self, inputs: Inputs, jobs: Sequence[Job], summaries: Sequence[Path] = ()) -> None:
        """Keep all outputs off the inputs. Call it before `drive`, with the files that are written after the jobs.

        A job protects its weights when it opens its model, but it may come late or fail before that. So the models
        near which something will be written are opened first.
        """

        async def protect_weights(model: str) -> None:
            try:
                self.outputs.protect(file.path for file in (await open_source(model)).files.values())
            except Exception:  # Its own job will report that.
                self.outputs.protect(weights_of_unreadable(Path(model)))

        self.outputs.protect(inputs.files)
        written = [path for path in summaries if real(path).exists()]
        if len(inputs.models) > 1:
            written += [job.out for job in jobs if job.out]
        folders = {folder for path in written for folder in real(path).parents}
        near = [model for model in inputs.models if {real(Path(model).parent), real(Path(model)).parent} & folders]
        Graph[None](self.cached, lambda _: None).run(map(protect_weights, near))


JobFlow = Callable[[Run, Job], Flow[Outcome]]
"""What a command does for one job."""
Ending = tuple[Job, Report, OnnxfitError | None]
Listener = Callable[[Job, Report, OnnxfitError | None], None]


@contextmanager
def start(config: Config, dry_run: bool = False) -> Iterator[Run]:
    folder, warnings = cache_folder(config.cache.dir), []
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"the cache folder {folder} is a file")
    with signals.finishing_saves(), ExitStack() as stack:
        try:
            store = stack.enter_context(Store(folder))
            store.index.set("writable", True)
        except OSError as error:
            warnings.append(
                f"The cache {folder} cannot be written ({error.strerror or error}), so this run keeps nothing."
            )
            spare = stack.enter_context(partial_file(Path(tempfile.gettempdir(), "onnxfit")))
            spare.mkdir(mode=0o700)
            store = stack.enter_context(Store(spare))
        store.remote = _remote(store, config)
        executor = _executor(store, config)
        stack.callback(executor.close)
        run = Run(Cached(store, executor, config.cache.rebuild, dry_run), Outputs(store), warnings)
        yield run
        with suppress(OSError):  # The jobs are done, and their reports matter more.
            if not dry_run:
                executor.prune()


def _remote(store: Store, config: Config) -> Remote | None:
    if not (url := config.cache.remote):
        return None
    if "://" not in url and (shown := masking.masked("cache.remote", url)) != url:  # It would be a folder's name.
        raise BadInput(f"cache.remote={shown}: a URL begins with its scheme, as ftp:// or s3:// do")
    try:
        return Remote(url, store.blobs, config.cache.push)
    except ValueError as error:
        cause = credentials.mask_text(str(error), masking.secrets_of(config))
        raise BadInput(f"cache.remote: {one_line(cause)}") from None


def _remote_notes(remote: Remote | None) -> list[str]:
    if remote and remote.trouble:
        return [f"The shared cache {one_line(remote.trouble, 200)}, so more was computed here."]
    if remote and remote.push_trouble:
        return [f"The shared cache {one_line(remote.push_trouble, 200)}, so results were not pushed."]
    return []


def _executor(store: Store, config: Config) -> executors.Executor:
    if config.executor.name == "distributed" or config.executor.address:
        from ..execution.cluster import Cluster

        return Cluster(store, config)
    return (executors.Processes if config.executor.name == "processes" else executors.Executor)(store, config)
