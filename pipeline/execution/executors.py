"""Where a task runs once it has missed the cache.

The graph itself is always scheduled in the user's process, beside the cache. So a run that finds everything
there starts no process and no cluster, and every executor gives the same answers.
"""

import os
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import dask.local
import dask.threaded

from onnxfit.cache.store import Store
from onnxfit.conf.schema import Config
from onnxfit.stages.errors import OnnxfitError
from onnxfit.stages.providers.records import Hardware, Installation
from onnxfit.stages.runtime import children
from onnxfit.stages.workspace import Workspace

from . import machine, worker
from .tasks import Task, imported

MAX_DEFAULT_WORKERS = 8
"""Each may hold a model in ONNX Runtime, so memory is the limit before cores are."""
MAX_GRAPHS = 64
"""The most graphs that are scheduled at once, each by a thread that only waits for its tasks."""


class Executor:
    """`sync` and `threads`: stages run in this process."""

    def __init__(self, store: Store, config: Config) -> None:
        self.store = store
        self.config = config
        self.workers = config.executor.workers or min(os.cpu_count() or 1, MAX_DEFAULT_WORKERS)
        self.threads = ThreadPoolExecutor(self.workers)
        self._schedulers = ThreadPoolExecutor(MAX_GRAPHS)
        self._ahead = ThreadPoolExecutor(1)
        self.is_closed = False
        self._versions: dict[tuple[str, str | None], tuple[bool, dict[str, str]]] = {}
        self._hardware: dict[tuple[str, str | None], object] = {}
        self._listing = threading.Lock()

    def schedule(self, graph: Mapping[str, Any], keys: list[str]) -> Future[object]:
        if self.config.executor.name != "sync":
            return self._schedulers.submit(dask.threaded.get, graph, keys, pool=self.threads)
        done = Future[object]()
        done.set_result(dask.local.get_sync(graph, keys))
        return done

    def schedule_ahead(self, graph: Mapping[str, Any], keys: list[str]) -> Future[object]:
        """For what nobody awaits yet. All such graphs take turns on one of the threads, and leave the others free."""
        if self.config.executor.name == "sync":
            return self.schedule({}, [])
        return self._ahead.submit(lambda: self.threads.submit(dask.local.get_sync, graph, keys).result())

    def run(self, task: Task, arguments: dict[str, object]) -> Any:
        if self.is_closed:
            raise OnnxfitError("interrupted")
        if task.is_local(arguments):
            return self._run_here(task, arguments)
        return self.dispatch(task, arguments)

    def dispatch(self, task: Task, arguments: dict[str, object]) -> Any:
        return self._run_here(task, arguments)

    def platform(self, task: Task) -> str:
        """The platform of the machine that the task will run on."""
        return machine.system()

    def has(self, provider: Installation) -> bool:
        is_installed, _ = self._look_up(provider)
        return is_installed

    def versions(self, provider: Installation) -> dict[str, str]:
        """The versions of the provider's packages where its tasks run, or else where the shared cache was filled."""
        _, versions = self._look_up(provider)
        return versions

    def _look_up(self, provider: Installation) -> tuple[bool, dict[str, str]]:
        key = (provider.target.provider, provider.python)
        if key not in self._versions:
            installed = self.find_versions(provider)
            remote = self.store.remote
            known = remote.note(f"provider-{provider.target.provider}", installed) if remote else installed
            versions = {str(name): str(version) for name, version in known.items()} if isinstance(known, dict) else {}
            self._versions[key] = bool(installed), versions
        return self._versions[key]

    def find_versions(self, provider: Installation) -> dict[str, str]:
        return worker.provider_versions(provider.target.provider, provider.python)

    def hardware(self, provider: Installation) -> Hardware | None:
        """The target's real device where its tasks run, or else where the shared cache was filled."""
        key = (provider.target.provider, provider.python)
        with self._listing:
            if key not in self._hardware:
                here = self.find_hardware(provider) if self.has(provider) else {}
                remote = self.store.remote
                self._hardware[key] = remote.note(f"hardware-{provider.target.provider}", here) if remote else here
        return worker.device_in(self._hardware[key], provider)

    def find_hardware(self, provider: Installation) -> dict[str, str]:
        return worker.provider_hardware(provider.target.provider, provider.python)

    def prune(self) -> None:
        """Bring each cache of this run down to the size limit."""
        limit = int(self.config.cache.size_limit_gb * 1e9)
        if self.store.may_exceed(limit):
            self.store.prune(limit)

    def close(self) -> None:
        self.is_closed = True
        for pool in (self._schedulers, self._ahead, self.threads):
            pool.shutdown(wait=False, cancel_futures=True)

    def _run_here(self, task: Task, arguments: dict[str, object]) -> Any:
        if task.stage.precedes_runtime and type(self) is Executor:
            children.warm_up(sys.executable, "runtime.sessions")
        return imported(task.stage.function.__name__)(Workspace(self.store.blobs, self.config.timeout), **arguments)


class Processes(Executor):
    """Stages run in reusable child processes, which share the cache folder."""

    def dispatch(self, task: Task, arguments: dict[str, object]) -> Any:
        request = worker.request(task, arguments, self.config.timeout)
        call = {"request": request, "cache": self.store.root}
        # A stage may make a few calls to its own children, each with the whole time limit.
        reply = children.call(sys.executable, f"{worker.__name__}:execute", call, 10 * self.config.timeout)
        return worker.result(task, reply)
