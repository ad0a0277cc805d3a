"""`executor=distributed`: stages run on Dask workers, which need not share a disk with the user or each other.

A worker that lacks a task's blobs says so, and gets each from a worker that has it. The user's process sends only
what no worker has. It keeps a copy of each result, so a worker can die at any moment and take nothing with it.
"""

import itertools
import logging
import re
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

from onnxfit.cache.blobs import Blob
from onnxfit.cache.store import Store
from onnxfit.conf.schema import Config
from onnxfit.stages.errors import BadInput, OnnxfitError, one_line
from onnxfit.stages.providers.records import Installation

from .. import credentials
from . import remote, worker
from .executors import Executor
from .local_cluster import local_cluster
from .tasks import Task

T = TypeVar("T")
Versions = dict[str, str]

ATTEMPTS = 8
SCHEDULER_PATIENCE = 5
"""Seconds to wait for a scheduler."""
WORKER_PATIENCE = 30
"""Seconds to wait for a worker."""
REMOTE_THREADS = 32


class Cluster(Executor):
    def __init__(self, store: Store, config: Config) -> None:
        super().__init__(store, config)
        self._address = config.executor.address
        if self._address:
            _check_address(self._address)
        self._cache = None if self._address else str(store.root)  # Each machine of a cluster has its own.
        self._client: Any = None
        self._failure: OnnxfitError | None = None
        self._opened = ExitStack()
        self._lock = threading.RLock()
        self._answers: defaultdict[tuple[object, ...], dict[str, Versions]] = defaultdict(dict)
        self._platforms: dict[tuple[str, str], str] = {}
        self._sending: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._holders: dict[str, str] = {}
        """By digest, a worker that has the blob."""
        if self._address:  # These threads only wait for workers.
            self.threads = ThreadPoolExecutor(config.executor.workers or REMOTE_THREADS)

    def dispatch(self, task: Task, arguments: dict[str, object]) -> Any:
        from distributed import KilledWorker

        request = worker.request(task, arguments, self.config.timeout)
        if self._address:
            request["blobs"] += [
                self.store.blobs.put(Path(path).read_bytes()).digest for path in request["files"].values()
            ]
        supplied = ""
        trouble = "workers kept losing its inputs"
        for _ in range(ATTEMPTS):
            try:
                systems = self._able_workers(task)
                able = {address for address, system in systems.items() if system == self.platform(task)}
                workers = [supplied] if supplied in able else able
                address, reply = self._call(workers, remote.execute, request, self._cache, name=task.stage.name)
                if "missing" in reply:
                    supplied = address
                    self._send(reply["missing"], address)
                else:
                    self._fetch(reply.get("blobs", []), address)
                    self._holders |= dict.fromkeys([*request["blobs"], *reply.get("blobs", [])], address)
                    return worker.result(task, reply)
            except (OSError, KilledWorker, CancelledError) as error:
                trouble = one_line(error)
        raise OnnxfitError(f"the cluster could not run {task.stage.name}: {trouble}")

    def platform(self, task: Task) -> str:
        """The platform to run a task on: ours, if a worker has it. A stage keeps its first one for the whole run."""
        ours = super().platform(task)
        if not self._address:
            return ours
        key = (task.stage.name, str(task.provider))
        if key not in self._platforms:
            systems = self._able_workers(task).values()
            chosen = ours if ours in systems else min(systems, default=ours)
            self._platforms.setdefault(key, chosen)
        return self._platforms[key]

    def find_versions(self, provider: Installation) -> Versions:
        return min(filter(None, self._providers(provider).values()), key=str, default={})

    def find_hardware(self, provider: Installation) -> Versions:
        """Of several kinds of machine, the one with the most devices."""
        notes = sorted(self._hardware_by_worker(provider).values(), key=str)
        return max(notes, key=lambda note: len(worker.devices_in(note)))

    def prune(self) -> None:
        super().prune()
        if self._address and self._client and not self._failure:
            self._client.run(remote.prune, self.config.cache.size_limit_gb, on_error="ignore")

    def close(self) -> None:
        super().close()
        with suppress(OSError):
            self._opened.close()

    def _connect(self) -> Any:
        import distributed

        for name in ("distributed", "distributed.client"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        cluster = self._address or self._opened.enter_context(
            local_cluster(self.workers, self.store.blobs.lease.scratch())
        )
        patience = SCHEDULER_PATIENCE if self._address else WORKER_PATIENCE
        client = distributed.Client(cluster, timeout=patience, set_as_default=False)  # type: ignore[no-untyped-call]
        self._opened.callback(client.close)
        return client

    def _live(self) -> list[str]:
        """The workers' addresses. A cluster that has none is waited for once, not by every task."""
        with self._lock:
            if not self._failure:
                try:
                    self._client = self._client or self._connect()
                    if not (live := self._client.nthreads()):
                        self._client.wait_for_workers(1, timeout=WORKER_PATIENCE)
                    return list(live or self._client.nthreads())
                except Exception as error:  # Dask has no one class for a connection that is refused or lost.
                    silent = "worker" if isinstance(error, TimeoutError) and self._client else "scheduler"
                    where = self._address or "loopback"
                    self._failure = OnnxfitError(f"no Dask {silent} answers at {where}: {one_line(error)}")
            raise self._failure

    def _ask_all(self, function: Callable[..., Versions], *arguments: object) -> dict[str, Versions]:
        """Each live worker's answer, which is empty if it fails. A worker is asked once."""
        with self._lock:
            live = self._live()
            answers = self._answers[function, *arguments]
            if new := [address for address in live if address not in answers]:
                given = self._client.run(function, *arguments, workers=new, on_error="ignore")
                answers |= {address: given.get(address, {}) for address in new}
            return {address: answers[address] for address in live}

    def _providers(self, provider: Installation) -> dict[str, Versions]:
        return self._ask_all(worker.provider_versions, provider.target.provider, provider.python)

    def _hardware_by_worker(self, provider: Installation) -> dict[str, Versions]:
        """For those that have our versions of the provider."""
        installed = self._providers(provider)
        found = self._ask_all(worker.provider_hardware, provider.target.provider, provider.python)
        return {address: found[address] for address in found if installed.get(address) == self.versions(provider)}

    def _able_workers(self, task: Task) -> dict[str, str]:
        """The workers that have the software which the task's key stands for, each with its platform."""
        software = (task.stage.module, task.stage.needs.libraries)
        ours = worker.software(*software)
        theirs = self._ask_all(worker.software, *software)
        able = {address for address, versions in theirs.items() if versions == ours}
        if not able:
            other = next(filter(None, theirs.values()), {})
            different = ", ".join(name for name in ours if name != "code" and other and ours[name] != other.get(name))
            raise OnnxfitError(f"no worker has our version of {different or 'onnxfit'}")
        if provider := task.provider:
            devices = self._hardware_by_worker(provider)
            wanted = self.hardware(provider)
            able &= {address for address in devices if worker.device_in(devices[address], provider) == wanted}
            if not able:
                raise provider.target.unavailable("is on no worker")
        systems = self._ask_all(remote.system)
        return {address: systems[address]["platform"] for address in able if systems.get(address)}

    def _submit(
        self, workers: Collection[str], function: Callable[..., object], *arguments: object, name: str = ""
    ) -> Any:
        """Submit a call. One without a name is a transfer, and has priority over the stages that wait."""
        key = f"{name or 'transfer'}-{uuid.uuid4().hex}"
        return self._client.submit(function, *arguments, key=key, workers=list(workers), priority=int(not name))

    def _call(
        self, workers: Collection[str], function: Callable[..., T], *arguments: object, name: str = "", peer: str = ""
    ) -> T:
        """Call a function on one of the workers, and wait. An argument may be a future on the worker `peer`."""
        future = self._submit(workers, function, *arguments, name=name)
        while True:
            with suppress(TimeoutError):
                answer: T = future.result(timeout=1)
                return answer
            # Dask would wait for ever for one of the named workers to come back.
            if self.is_closed:
                raise OSError("its worker left")
            live = self._live()
            if set(workers).isdisjoint(live) or (peer and peer not in live):
                raise OSError("its worker left")

    def _send(self, digests: list[str], address: str) -> None:
        with self._sending[address]:  # Many tasks find the same weights missing at the same moment.
            for digest in self._call([address], remote.lacking, digests):
                # A peer is tried once. If it has lost the blob, the next attempt sends ours.
                peer = self._holders.pop(digest, "")
                self._copy(digest, peer if peer != address and peer in self._live() else "", address)
                self._holders[digest] = address

    def _copy(self, digest: str, peer: str, address: str) -> None:
        path = self.store.blobs.path(Blob(digest))
        size = path.stat().st_size
        is_small = size <= remote.PIECE
        pieces = []
        with path.open("rb") as file:
            for offset in range(0, size or 1, remote.PIECE):
                data = self._submit([peer], remote.read_piece, digest, offset) if peer else file.read(remote.PIECE)
                receive: Callable[[bytes], Blob] = remote.receive if is_small else remote.receive_piece
                pieces.append(self._call([address], receive, data, peer=peer))
        if not is_small:
            self._call([address], remote.join, pieces)

    def _fetch(self, digests: list[str], address: str) -> None:
        def pieces(digest: str) -> Iterator[bytes]:
            for offset in itertools.count(0, remote.PIECE):
                piece = self._call([address], remote.read_piece, digest, offset)
                yield piece
                if len(piece) < remote.PIECE:
                    return

        for digest in worker.lacking(self.store, digests):
            if self.store.blobs.put_chunks(pieces(digest)).digest != digest:
                raise OSError("a blob arrived damaged")


def _check_address(address: str) -> None:
    shown = credentials.mask(address, credentials.in_address(address))
    if not re.fullmatch(r"((tcp|tls|wss?)://)?[^/]+:\d{1,5}", address):
        raise BadInput(f"executor.address={shown}: an address is written tcp://HOST:PORT")
    if shown != address and not address.startswith(("ws://", "wss://")):  # It would be looked up as a host's name.
        raise BadInput(f"executor.address={shown}: Dask takes no user or password in such an address")
