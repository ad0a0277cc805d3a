"""`executor=distributed`: stages run on Dask workers, which need not share a disk with the user or each other.

The user's cache is the hub. A worker that lacks a task's blobs says so and is sent them, and the blobs of a
result are fetched before the task counts as done. So a worker can die at any moment and take nothing with it.
"""

import itertools
import logging
import math
import threading
import uuid
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxfit.cache.blobs import Blob
from onnxfit.cache.files import read_chunks
from onnxfit.cache.store import Store
from onnxfit.conf.schema import Config
from onnxfit.stages.errors import OnnxfitError, one_line
from onnxfit.stages.runtime import installed

from ..catalog import LIBRARIES
from . import worker
from .cached import code_digest
from .executors import Executor
from .tasks import Need, Task

if TYPE_CHECKING:
    from distributed import Client

PIECE = 32 << 20
"""Blobs travel in pieces of this size, so that memory does not follow theirs."""
ATTEMPTS = 8
PATIENCE = 30
"""Seconds to wait for a scheduler, and then for a worker."""
REMOTE_THREADS = 32


class Cluster(Executor):
    def __init__(self, store: Store, config: Config) -> None:
        super().__init__(store, config)
        self._address = config.executor.address
        self._cache = None if self._address else str(store.root)  # Each machine of a cluster has its own.
        self._client: Any = None
        self._lock = threading.Lock()
        self._surveys: dict[tuple[object, ...], dict[str, dict[str, str]]] = {}
        if self._address:  # These threads only wait for workers.
            self.threads = ThreadPoolExecutor(config.executor.workers or REMOTE_THREADS)

    def dispatch(self, task: Task[Any], arguments: dict[str, object]) -> Any:
        from distributed import KilledWorker

        request = worker.request(task, arguments, self.config.timeout)
        for path in request["files"].values():
            request["blobs"].append(self.store.blobs.put_chunks(read_chunks(Path(path))).digest)
        request["files"] = {}
        client, supplied, trouble = self._connect(), "", "workers kept losing its inputs"
        for _ in range(ATTEMPTS):
            try:
                able = self._able(task.need)
                address, reply = self._attempt(task, request, [supplied] if supplied in able else list(able))
                for digest in reply.get("missing", ()):
                    self._send(client, Blob(digest), supplied := address)
                if "missing" not in reply:
                    for blob in map(Blob, reply.get("blobs", ())):
                        if not self.store.blobs.claim(blob):
                            self._fetch(client, blob, address)
                    return worker.result(task, reply)
            except (OSError, KilledWorker, CancelledError) as error:
                trouble = one_line(error)
        raise OnnxfitError(f"the cluster could not run {task.stage.name}: {trouble}")

    def find_versions(self, need: Need) -> dict[str, str]:
        return min(self._providers(need).values(), key=str, default={})

    def close(self) -> None:
        super().close()
        if (client := self._client) and not isinstance(client, OnnxfitError):
            with suppress(OSError):
                client.run(_prune, self._cache, self.config.cache.size_limit_gb, on_error="ignore")
            cluster = client.cluster
            client.close()
            if cluster:
                cluster.close()

    def _connect(self) -> "Client":
        with self._lock:
            if self._client is None:
                from distributed import Client, LocalCluster

                logging.getLogger("distributed").setLevel(logging.CRITICAL)
                # By default a local cluster serves its dashboards on every interface.
                local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
                try:
                    cluster = self._address or LocalCluster(  # type: ignore[no-untyped-call]
                        n_workers=self.workers,
                        threads_per_worker=1,
                        memory_limit=0,
                        silence_logs=logging.CRITICAL,
                        **local,
                    )
                    self._client = Client(cluster, timeout=PATIENCE, set_as_default=False)  # type: ignore[no-untyped-call]
                    self._client.wait_for_workers(1, timeout=PATIENCE)
                except (OSError, ValueError) as error:
                    self._client = OnnxfitError(
                        f"no Dask worker answers at {self._address or 'loopback'}: {one_line(error)}"
                    )
            if isinstance(self._client, OnnxfitError):
                raise self._client
            client: Client = self._client
            return client

    def _ask_all(self, function: Any, *arguments: object) -> dict[str, dict[str, str]]:
        """Each live worker's answer. A worker is asked once."""
        client = self._connect()
        live = client.nthreads()  # type: ignore[no-untyped-call]
        with self._lock:
            answers = self._surveys.setdefault((function, *arguments), {})
            if new := [address for address in live if address not in answers]:
                answers |= client.run(function, *arguments, workers=new, on_error="ignore")
            return {address: answer for address, answer in answers.items() if address in live}

    def _providers(self, need: Need) -> dict[str, dict[str, str]]:
        answers = self._ask_all(worker.provider_versions, need.target.provider, need.python)
        return {address: versions for address, versions in answers.items() if versions}

    def _able(self, need: Need | None) -> set[str]:
        """The workers that would give the result which the task's key stands for."""
        ours, theirs = _software(), self._ask_all(_software)
        if not (able := {address for address, software in theirs.items() if software == ours}):
            other = next(iter(theirs.values()), {})
            different = ", ".join(name for name in ours if ours[name] != other.get(name))
            raise OnnxfitError(
                f"no worker has our version of {different}" if other else "no worker with onnxfit is left"
            )
        if need:
            able &= {address for address, found in self._providers(need).items() if found == self.versions(need)}
            if not able:
                raise OnnxfitError(f"no worker has {need.target}. {need.target.install_hint}")
        return able

    def _attempt(self, task: Task[Any], request: worker.Request, workers: list[str]) -> tuple[str, worker.Reply]:
        client = self._connect()
        name = f"{task.stage.name}-{uuid.uuid4().hex}"
        future = client.submit(_execute, request, self._cache, key=name, workers=workers)
        while not self.is_closed:
            with suppress(TimeoutError):
                answer: tuple[str, worker.Reply] = future.result(timeout=1)
                return answer
            # Dask would wait for ever for one of the named workers to come back.
            if set(workers).isdisjoint(client.nthreads()):  # type: ignore[no-untyped-call]
                break
        future.cancel()  # type: ignore[no-untyped-call]
        raise OSError("its worker left")

    def _send(self, client: "Client", blob: Blob, address: str) -> None:
        path = self.store.blobs.path(blob)
        pieces = [
            _at(client, address, _receive, self._cache, b"".join(read_chunks(path, offset, PIECE)))
            for offset in range(0, path.stat().st_size or 1, PIECE)
        ]
        if len(pieces) > 1:
            _at(client, address, _join, self._cache, pieces)

    def _fetch(self, client: "Client", blob: Blob, address: str) -> None:
        pieces = (_at(client, address, _read, self._cache, blob.digest, offset) for offset in itertools.count(0, PIECE))
        if self.store.blobs.put_chunks(itertools.takewhile(bool, pieces)) != blob:
            raise OSError("a blob arrived damaged")


def _at(client: "Client", address: str, function: Any, *arguments: object) -> Any:
    return client.run(function, *arguments, workers=[address])[address]


# What follows runs on the workers.


def _software() -> dict[str, str]:
    return {"onnxfit": code_digest(), **installed.versions(LIBRARIES)}


def _execute(request: worker.Request, cache: str | None) -> tuple[str, worker.Reply]:
    from distributed import get_worker

    return get_worker().address, worker.execute(request, cache)


def _receive(cache: str | None, data: bytes) -> str:
    with Store(worker.cache_folder(cache)) as store:
        return store.blobs.put(data).digest


def _join(cache: str | None, pieces: list[str]) -> None:
    with Store(worker.cache_folder(cache)) as store:
        store.blobs.put_chunks(chunk for piece in pieces for chunk in read_chunks(store.blobs.path(Blob(piece))))
        for piece in pieces:
            store.blobs.evict(Blob(piece), unless_claimed_since=math.inf)


def _read(cache: str | None, digest: str, offset: int) -> bytes:
    with Store(worker.cache_folder(cache)) as store:
        return b"".join(read_chunks(store.blobs.path(Blob(digest)), offset, PIECE))


def _prune(cache: str | None, limit_gb: float) -> None:
    with Store(worker.cache_folder(cache)) as store:
        store.prune(int(limit_gb * 1e9))
