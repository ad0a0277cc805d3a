"""The vocabulary of flows. As with `dask.delayed`, calling a `Stage` runs nothing, and gives a `Pending` result.

    resolved = resolve(structure=model.later.structure)
    findings = await compute(check(resolved=resolved.later, rules=rules))

`compute` runs the graph beneath it. Its `later`, or a field of that, can be an argument of another call. That has the
type of the result, so mypy checks every call against the stage's own signature.
"""

import importlib
import operator
import types
from collections.abc import Callable, Coroutine, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, TypeVar, cast

from onnxfit.stages.providers.records import Installation
from onnxfit.stages.workspace import Workspace

P = ParamSpec("P")
T = TypeVar("T")
Arguments = Mapping[str, Any]


class Unimported:
    """Stands for a module, and for what is in it, by name. So a cached run imports no stage."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> "Unimported":
        return Unimported(f"{self.__name__}.{name}")


@dataclass(frozen=True)
class Needs:
    """What a result depends on besides the arguments and the code. It is in the key, and says where a task runs."""

    libraries: tuple[str, ...] = ()
    """These have native code, so with them the platform counts too."""
    provider: bool = False
    """Whether it needs the provider that its argument `provider` names."""
    this_cpu: Callable[[Arguments], bool] = lambda arguments: False
    """Whether, with these arguments, it depends on the instruction sets of the user's CPU."""
    user_files: bool = False


@dataclass(frozen=True)
class Pending(Generic[T]):
    """A result that may not have been computed yet. A value that is known can be wrapped in one too."""

    later: T
    """A `Placeholder` for the result. Give it to a stage, or wrap one of its fields in a `Pending`."""


@dataclass(frozen=True)
class Stage(Generic[P, T]):
    name: str
    function: Callable[Concatenate[Workspace, P], T]
    """The stage's function, as an `Unimported`."""
    returns: type[T] | types.UnionType
    needs: Needs = Needs()
    cached: bool = True
    in_dry_run: bool = False
    """Even a dry run has to run it, to know anything."""
    precedes_runtime: bool = False
    """If it has to run, ONNX Runtime will be wanted next."""
    is_timed: bool = False
    """It measures a time, so nothing else runs beside it."""
    is_shared: bool = True
    """Its key means the same on any machine."""

    def __call__(self, *positional: P.args, **arguments: P.kwargs) -> Pending[T]:
        assert not positional, "a key names each argument"
        return Pending(cast(T, Placeholder(Task(self, arguments))))

    @property
    def module(self) -> str:
        return self.function.__name__.rpartition(".")[0]


def imported(name: str) -> Any:
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(module), function)


@dataclass(frozen=True)
class Result:
    key: str
    value: Any = None
    error: Exception | None = None


@dataclass(eq=False)
class Task:
    stage: Stage[..., Any]
    arguments: dict[str, Any]
    result: Result | None = None

    @property
    def feeds(self) -> dict[str, "Placeholder"]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, Placeholder)}

    @property
    def provider(self) -> Installation | None:
        return self.arguments["provider"] if self.stage.needs.provider else None

    def is_local(self, arguments: Arguments) -> bool:
        """Whether, with these values of its arguments, it runs on the user's machine whatever the executor."""
        return self.stage.needs.user_files or self.stage.needs.this_cpu(arguments)


@dataclass(frozen=True, eq=False)
class Placeholder:
    """A task's result, or a field of it. Its own names have a prefix so that they hide none of the result's."""

    of_task: Task
    of_path: tuple[str, ...] = ()

    def __getattr__(self, name: str) -> "Placeholder":
        if name.startswith("_"):
            raise AttributeError(name)
        return Placeholder(self.of_task, (*self.of_path, name))

    def __bool__(self) -> NoReturn:
        raise TypeError(f"the result of {self.of_task.stage.name} is not there before `await compute(…)`")

    def value_in(self, result: Result) -> Any:
        return operator.attrgetter(".".join(self.of_path))(result.value) if self.of_path else result.value


@types.coroutine
def compute_all(results: Iterable[Pending[T]]) -> Generator[Sequence[Task], None, list[T]]:
    """Compute the results as one graph. The first error among them is raised."""
    wanted = [each.later for each in results]
    tasks = [each.of_task for each in wanted if isinstance(each, Placeholder)]
    if not all(task.result and not task.result.error for task in tasks):
        yield tasks
    return [_value_of(each) for each in wanted]


async def compute(result: Pending[T]) -> T:
    return (await compute_all([result]))[0]


async def compute_together(*results: Pending[Any]) -> None:
    """Run the tasks of unlike results side by side. A later `compute` of each then returns at once."""
    await compute_all(results)


class Ahead(list[Task]):
    """Tasks that a flow starts and does not wait for."""


@types.coroutine
def start_ahead(*results: Pending[Any]) -> Generator[Sequence[Task], None, None]:
    """Begin what will be wanted later, so that a child process works while this one does. An error shows then."""
    tasks = Ahead(each.later.of_task for each in results if isinstance(each.later, Placeholder))
    if not all(task.result for task in tasks):
        yield tasks


@types.coroutine
def side_by_side(flows: Sequence[Coroutine[Any, Any, T]]) -> Generator[Sequence[Task], None, list[T]]:
    """Advance several flows in step, so that the tasks which they await are one graph."""
    awaited: dict[Coroutine[Any, Any, T], Sequence[Task]] = dict.fromkeys(flows, ())
    results = {}
    while awaited:
        for flow, tasks in list(awaited.items()):
            error = next((task.result.error for task in tasks if task.result and task.result.error), None)
            try:
                awaited[flow] = flow.throw(error) if error else flow.send(None)
                while isinstance(awaited[flow], Ahead):
                    yield awaited[flow]
                    awaited[flow] = flow.send(None)
            except StopIteration as end:
                results[flow] = end.value
                del awaited[flow]
        if awaited:
            with suppress(Exception):  # A task's error is raised in the flow that awaited that task.
                yield [task for tasks in awaited.values() for task in tasks]
    return [results[flow] for flow in flows]


def _value_of(later: T) -> T:
    if isinstance(later, Placeholder):
        return cast(T, later.value_in(cast(Result, later.of_task.result)))
    return later
