"""The vocabulary of flows. Calling a `Stage` gives a `Task`, tasks can be each other's arguments, and
awaiting one runs the graph beneath it:

    resolved = resolve(structure=model.part("structure"))       # nothing has run yet
    findings = await check(resolved=resolved, rules=rules)
"""

import importlib
import itertools
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from types import UnionType
from typing import Any, Generic, TypeVar

from onnxfit.stages.providers.records import Target

T = TypeVar("T")
_numbers = itertools.count()


@dataclass(frozen=True)
class Stage(Generic[T]):
    name: str
    source: str
    """`module:function` under stages/. It is imported only if it has to run."""
    returns: type[T] | UnionType
    libraries: tuple[str, ...] = ()
    """Their versions are part of the key."""
    reads_user_files: bool = False
    """So it runs on the user's machine, whatever the executor."""
    cached: bool = True

    def __call__(self, **arguments: object) -> "Task[T]":
        return Task(self, arguments)

    def function(self) -> Callable[..., T]:
        module, name = self.source.split(":")
        function: Callable[..., T] = getattr(importlib.import_module(f"onnxfit.stages.{module}"), name)
        return function


@dataclass(frozen=True)
class Need:
    """The provider that a task calls, and the Python that has it."""

    target: Target
    python: str | None


@dataclass(eq=False)
class Task(Generic[T]):
    stage: Stage[T]
    arguments: dict[str, object]
    need: Need | None = None
    machine: str | None = None
    """What the result depends on besides the arguments, such as the CPU's features. It then runs here."""
    number: int = field(default_factory=_numbers.__next__)

    def part(self, name: str) -> "Part":
        return Part(self, name)

    def __await__(self) -> Generator[Sequence["Task[Any]"], list[T], T]:
        (result,) = yield [self]
        return result


@dataclass(frozen=True)
class Part:
    """A field of a task's result, as an argument of another task."""

    task: Task[Any]
    path: str

    def part(self, name: str) -> "Part":
        return Part(self.task, f"{self.path}.{name}")


class Together(Generic[T]):
    """Await several tasks as one graph."""

    def __init__(self, tasks: Iterable[Task[T]]) -> None:
        self._tasks = list(tasks)

    def __await__(self) -> Generator[Sequence[Task[T]], list[T], list[T]]:
        return (yield self._tasks) if self._tasks else []
