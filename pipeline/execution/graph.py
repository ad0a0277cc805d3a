"""Drive many flows at once through Dask.

A flow is a coroutine that awaits tasks. What it asks for next can depend on results (the loop stops early, a
bisection turns left or right), so flows advance in waves. In each wave, all that every flow awaits becomes one
Dask graph, in which equal tasks are one node and each flow's own next step is the node on top of its tasks:

    weights ── pin ─┬─ ort_graph(a) ── resolve ── check ── … ── resume(point a)
                    └─ ort_graph(b) ── resolve ── check ── … ── resume(point b)

A wave is waited for only briefly. Then the flows that are ready go on in the next, so a slow task holds up no other.
Tasks given to `start_ahead` form a wave of their own, which resumes no flow.
An error is a value that travels up the graph and is raised inside the flows that awaited it, so it fails no other.
"""

from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future, wait
from itertools import islice
from typing import Any, Generic, TypeVar

from dask.task_spec import Task as Node
from dask.task_spec import TaskRef

from onnxfit.cache.files import digest

from . import codec
from .cached import Cached, TaskRecord, WouldRun
from .tasks import Ahead, Result, Task

T = TypeVar("T")
Flow = Coroutine[Sequence[Task], Any, T]

WINDOW = 64
"""The most flows under way at once, which bounds memory however many there are."""
PATIENCE = 1.0
"""Seconds that the flows which are ready wait for the rest of their wave."""


class Graph(Generic[T]):
    def __init__(self, cached: Cached, on_result: Callable[[T], None]) -> None:
        self._cached = cached
        self._on_result = on_result
        self._under_way: set[Flow[T]] = set()
        self._ready: deque[tuple[Flow[T], Sequence[Task]]] = deque()
        self._ahead: deque[Ahead] = deque()

    def run(self, flows: Iterable[Flow[T]]) -> None:
        flows = iter(flows)
        waves: list[Future[object]] = []
        ahead: list[Future[object]] = []
        while True:
            for wave in [wave for wave in waves if wave.done()]:
                wave.result()
                waves.remove(wave)
            for flow in islice(flows, WINDOW - len(self._under_way)):
                self._under_way.add(flow)
                self._ready.append((flow, ()))
            if self._ready:
                waves.append(self._launch())
            while self._ahead:
                ahead.append(self._launch_ahead(self._ahead.popleft()))
            if not waves:
                wait(ahead)
                return
            wait(waves[-1:], PATIENCE)

    def _launch(self) -> Future[object]:
        wave = Wave(self._cached)
        tops = []
        for place in range(len(self._ready)):
            flow, tasks = self._ready.popleft()
            name = f"resume-{place:04}"
            tops.append(name)
            wave.nodes[name] = Node(name, self._resume, flow, *(TaskRef(wave.add(task)) for task in tasks))
        return self._cached.executor.schedule(wave.nodes, tops)

    def _launch_ahead(self, tasks: Ahead) -> Future[object]:
        wave = Wave(self._cached)
        return self._cached.executor.schedule_ahead(wave.nodes, [wave.add(task) for task in tasks])

    def _resume(self, flow: Flow[T], *results: Result) -> None:
        error = next((result.error for result in results if result.error), None)
        try:
            awaited = flow.throw(error) if error else flow.send(None)
            while isinstance(awaited, Ahead):
                if self._has_spare_worker():
                    self._ahead.append(awaited)
                awaited = flow.send(None)
            self._ready.append((flow, awaited))
        except StopIteration as end:
            self._on_result(end.value)
            self._under_way.remove(flow)

    def _has_spare_worker(self) -> bool:
        """Only a flow that runs alone has one. Otherwise a task of its that hangs could starve the other flows."""
        return len(self._under_way) == 1 and self._cached.executor.workers > 1


class Wave:
    def __init__(self, cached: Cached) -> None:
        self._cached = cached
        self.nodes: dict[str, Node] = {}
        self._names: dict[Task, str] = {}
        self._equal: dict[str, list[Task]] = {}

    def add(self, task: Task) -> str:
        """Put a task and all beneath it into the graph, named by its stage and arguments."""
        if task not in self._names:
            feeds = {name: self.add(feed.of_task) for name, feed in task.feeds.items() if not task.result}
            token = task.result.key if task.result else _token(task, feeds)
            name = f"{task.stage.name}-{token}"
            self._names[task] = name
            self._equal.setdefault(name, []).append(task)
            if name not in self.nodes:
                self._cached.awaited.add(name)
                self.nodes[name] = Node(name, self._result, self._equal[name], *map(TaskRef, feeds.values()))
        return self._names[task]

    def _result(self, tasks: list[Task], *feeds: Result) -> Result:
        """The result of some equal tasks. Each keeps it, so that a later wave does not even look it up."""
        result = tasks[0].result or self._compute(tasks[0], feeds)
        for task in tasks:
            task.result = result
        self._cached.awaited.discard(self._names[tasks[0]])
        return result

    def _compute(self, task: Task, feeds: Sequence[Result]) -> Result:
        key = self._names[task]
        inputs = tuple(dict.fromkeys(feed.key for feed in feeds))
        if failed := next((feed for feed in feeds if feed.error), None):
            if isinstance(failed.error, WouldRun):
                self._cached.records[key] = TaskRecord(task.stage.name, key, None, 0.0, inputs, "if its input changes")
            return Result(key, error=failed.error)
        arguments = dict(task.arguments)
        for (name, placeholder), feed in zip(task.feeds.items(), feeds, strict=True):
            arguments[name] = placeholder.value_in(feed)
        try:
            key, parts = self._cached.key(task, arguments)
            return Result(key, self._cached.result(task, arguments, key, parts, inputs))
        except Exception as error:
            return Result(key, error=error)


def _token(task: Task, feeds: dict[str, str]) -> str:
    arguments = task.arguments | {name: (feeds[name], each.of_path) for name, each in task.feeds.items()}
    json, _, files = codec.encode(arguments)
    return digest([json, *(bytes(file.path) for file in files)])
