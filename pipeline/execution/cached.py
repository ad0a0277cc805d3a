"""The one wrapper that makes a stage a cached task.

A key hashes what the stage can read and nothing else: its function, the code that this can run, what it `Needs`,
and the content of its arguments. So a step that changes nothing leaves all later tasks as hits.
"""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from onnxfit.cache.files import digest, stamp
from onnxfit.cache.store import Store
from onnxfit.stages.errors import BadInput, OnnxfitError

from . import codec, history, machine, worker
from .executors import Executor
from .mishaps import LOST
from .quiet import Turns
from .tasks import Task

SHOWN = 200
"""An argument up to this long stands in a key's parts as it is, so that `--explain` can show it."""


@dataclass(frozen=True)
class TaskRecord:
    stage: str
    key: str
    cached: bool | None
    """None in a dry run, for a task that would run."""
    seconds: float
    inputs: tuple[str, ...] = ()
    """The keys of the tasks that feed it."""
    why: str | None = None


class WouldRun(Exception):
    """A dry run has come to a task that is not in the cache."""


class Absent(OnnxfitError):
    """A task needs a provider that only the machines which filled the shared cache have."""


class Cached:
    def __init__(self, store: Store, executor: Executor, rebuild: bool = False, dry_run: bool = False) -> None:
        self.store = store
        self.executor = executor
        self.rebuild = rebuild
        self.dry_run = dry_run
        self.records: dict[str, TaskRecord] = {}
        self.running: dict[str, str] = {}
        """The stage of each key that is being computed."""
        self.awaited: set[str] = set()
        """The tasks that flows have asked for, and that have no result yet."""
        # Sweep points can arrive at one key by different ways, and at the same moment.
        self._in_flight: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._turns = Turns()
        # A hang is never cached, but one run waits for it only once.
        self.failures: dict[str, str] = {}

    def key(self, task: Task, arguments: dict[str, object]) -> tuple[str, dict[str, str]]:
        """The key, and the parts that it is the digest of."""
        stage = task.stage
        parts = {"function": stage.function.__name__, **worker.software(stage.module, stage.needs.libraries)}
        if stage.needs.libraries:
            parts["platform"] = machine.system() if task.is_local(arguments) else self.executor.platform(task)
        if stage.needs.this_cpu(arguments):
            parts["machine"] = digest([machine.features().encode()])
        if provider := task.provider:
            versions = self.executor.versions(provider)
            parts |= {f"{name} of the provider": version for name, version in versions.items()}
            arguments = {**arguments, "provider": provider.target, "hardware": provider.hardware}
        assert parts.keys().isdisjoint(arguments), f"an argument of {stage.name} would hide a part of its key"
        for name, value in arguments.items():
            json, blobs, files = codec.encode(value)
            parts[name] = digest([json]) if blobs or files or len(json) > SHOWN else json.decode()
        return digest([codec.encode([task.stage.name, sorted(parts.items())]).json]), parts

    def result(
        self, task: Task, arguments: dict[str, object], key: str, parts: dict[str, str], inputs: tuple[str, ...]
    ) -> Any:
        stage = task.stage
        began = time.perf_counter()

        def record(cached: bool | None, why: str | None = None) -> None:
            if key not in self.records or cached is False:
                seconds = round(time.perf_counter() - began, 4)
                self.records[key] = TaskRecord(stage.name, key, cached, seconds, inputs, why)

        with self._in_flight[key]:
            if key in self.failures:
                raise OnnxfitError(self.failures[key])
            is_trusted = stage.cached and (not self.rebuild or key in self.records)
            if is_trusted and (stored := self.store.get(key, stage.is_shared)) is not None:
                record(True)
                result = codec.decode(stored, stage.returns)
                if self.store.remote:  # A local entry serves without the remote, once all its blobs have been fetched.
                    self.store.put(key, stored, codec.encode(result).blobs)
                return result
            why = history.why(self.store.index, stage, parts, self.rebuild)
            if self.dry_run and not stage.in_dry_run:
                record(None, why)
                raise WouldRun
            if task.provider and not self.executor.has(task.provider):
                raise Absent(task.provider.target.unavailable("is not installed, and the shared cache lacks this"))
            self.store.fetch(*codec.encode(arguments).blobs)
            self.running[key] = stage.name
            try:
                with self._turns.alone() if stage.is_timed else self._turns.together():
                    began = time.perf_counter()
                    result = self.executor.run(task, arguments)
            except Exception as error:
                self._require_undisturbed(arguments)
                # Bad input may name a path, which is no part of the key.
                if isinstance(error, OnnxfitError) and not isinstance(error, BadInput):
                    self.failures[key] = str(error)
                raise
            finally:
                del self.running[key]
                record(False, why)
            if not stage.cached:
                return result
            self._require_undisturbed(arguments)
            json, blobs, _ = codec.encode(result)
            self.store.put(key, json, blobs, stage.is_shared)
            history.remember(self.store.index, stage, parts)
            # As a later run will read it. A 0 that comes back as 0.0 would give the next tasks other keys.
            return codec.decode(json, stage.returns)

    def _require_undisturbed(self, arguments: dict[str, object]) -> None:
        """Raise if a file or a blob that a stage read has changed or gone. Its model would look merely invalid."""
        _, blobs, files = codec.encode(arguments)
        for file in files:
            if stamp(file.path) != file.stamp:
                raise BadInput(f"{file.path.name} changed while it was being read")
        if self.executor.is_closed or not self.store.blobs.claim(*blobs):
            raise OnnxfitError(LOST)
