"""Drive many flows at once through Dask.

A flow is a coroutine that awaits tasks. What it asks for next can depend on results (the loop stops early, a
bisection turns left or right), so flows advance in waves. In each wave, all that every flow awaits becomes one
Dask graph, in which equal tasks are one node and each flow's own next step is the node on top of its tasks:

    weights ── pin ─┬─ ort_graph(a) ── resolve ── check ── … ── resume(point a)
                    └─ ort_graph(b) ── resolve ── check ── … ── resume(point b)

An error is a value that travels up the graph and is raised inside the flows that awaited it, so it fails no other.
"""

import operator
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

from dask.task_spec import Task as Node
from dask.task_spec import TaskRef

from onnxfit.cache.files import digest

from . import codec
from .cached import Cached, TaskRecord, WouldRun
from .tasks import Part, Task

T = TypeVar("T")
Flow = Coroutine[Sequence[Task[Any]], Any, T]

WINDOW = 64
"""The most flows under way at once, which bounds memory however many there are."""


@dataclass(frozen=True)
class Outcome:
    key: str
    value: Any = None
    error: Exception | None = None


class Graph(Generic[T]):
    def __init__(self, cached: Cached, on_result: Callable[[T], None]) -> None:
        self._cached, self._on_result = cached, on_result
        self._waiting: dict[Flow[T], Sequence[Task[Any]]] = {}
        self._nodes: dict[str, Node] = {}
        self._names: dict[int, str] = {}

    def run(self, flows: Iterable[Flow[T]]) -> None:
        flows = iter(flows)
        while (fresh := list(islice(flows, WINDOW - len(self._waiting)))) or self._waiting:
            wave, self._waiting = {**self._waiting, **dict.fromkeys(fresh, ())}, {}
            self._nodes, self._names = {}, {}
            tops = []
            for place, (flow, tasks) in enumerate(wave.items()):
                tops.append(name := f"resume-{place:04}")
                self._nodes[name] = Node(name, self._resume, flow, *(TaskRef(self._add(task)) for task in tasks))
            self._cached.executor.schedule(self._nodes, tops)

    def _add(self, task: Task[Any]) -> str:
        """Put a task and all beneath it into the graph, named by its stage and arguments."""
        if task.number not in self._names:
            feeds = {name: self._add(feed) for name, feed in _feeds(task).items()}
            arguments = [
                (name, feeds[name], getattr(value, "path", "")) if name in feeds else (name, value)
                for name, value in task.arguments.items()
            ]
            json, _, files = codec.encode([arguments, task.need, task.machine])
            name = f"{task.stage.name}-{digest([json, *(bytes(file.path) for file in files)])}"
            self._names[task.number] = name
            self._nodes.setdefault(name, Node(name, self._compute, task, *map(TaskRef, feeds.values())))
        return self._names[task.number]

    def _compute(self, task: Task[Any], *feeds: Outcome) -> Outcome:
        key, inputs = self._names[task.number], tuple(dict.fromkeys(feed.key for feed in feeds))
        if failed := next((feed for feed in feeds if feed.error), None):
            if isinstance(failed.error, WouldRun):
                self._cached.records[key] = TaskRecord(task.stage.name, key, None, 0.0, inputs, "if its input changes")
            return Outcome(key, error=failed.error)
        arguments = dict(task.arguments)
        for name, feed in zip(_feeds(task), feeds, strict=True):
            given = arguments[name]
            arguments[name] = operator.attrgetter(given.path)(feed.value) if isinstance(given, Part) else feed.value
        try:
            key, parts = self._cached.key(task, arguments)
            return Outcome(key, self._cached.result(task, arguments, key, parts, inputs))
        except Exception as error:
            return Outcome(key, error=error)

    def _resume(self, flow: Flow[T], *outcomes: Outcome) -> None:
        error = next((outcome.error for outcome in outcomes if outcome.error), None)
        try:
            self._waiting[flow] = flow.throw(error) if error else flow.send([each.value for each in outcomes] or None)
        except StopIteration as end:
            self._on_result(end.value)


def _feeds(task: Task[Any]) -> dict[str, Task[Any]]:
    given = task.arguments.items()
    return {
        name: value.task if isinstance(value, Part) else value
        for name, value in given
        if isinstance(value, Task | Part)
    }
