"""What ran and what was reused."""

from collections import Counter
from collections.abc import Sequence

from ...execution.cached import TaskRecord
from .text import Cell, Printer, count, table

STATES = {True: ("cached", "green"), False: ("ran", "yellow"), None: ("would run", "yellow")}


def tally(say: Printer, tasks: Sequence[TaskRecord], seconds: float) -> None:
    ran = sum(task.cached is False for task in tasks)
    reused = Counter(task.stage for task in tasks if task.cached)
    names = f" ({', '.join(reused)})" if reused and ran else ""
    say((f"{count(ran, 'task')} ran and {reused.total():,} came from the cache{names}, in {seconds:.1f} s.", "dim"))


def graph(say: Printer, tasks: Sequence[TaskRecord]) -> None:
    """Each task after those that feed it."""
    numbers = {task.key: number for number, task in enumerate(tasks, 1)}
    rows: list[list[Cell]] = [
        [
            *(numbers[task.key], task.stage, " ".join(str(numbers[key]) for key in task.inputs if key in numbers)),
            *(STATES[task.cached], f"{task.seconds:.2f} s" if task.cached is False else "", task.why or ""),
        ]
        for task in tasks
    ]
    say.show(table(["#", "task", "fed by", "", "time", "why"], rows))
