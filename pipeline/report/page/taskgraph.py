"""What ran and what came from the cache: each task while they are few, and always the sums by stage."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ...execution.cached import TaskRecord

MAX_ROWS = 13
"""A taller graph is a thicket that nobody reads."""


@dataclass(frozen=True)
class Stage:
    name: str
    ran: int
    cached: int
    seconds: float


@dataclass(frozen=True)
class Box:
    task: TaskRecord
    column: int
    row: int
    fed_by: list["Box"]


def by_stage(tasks: Sequence[TaskRecord]) -> list[Stage]:
    stages = defaultdict(list)
    for task in tasks:
        stages[task.stage].append(task)
    return [
        Stage(name, sum(not t.cached for t in own), sum(bool(t.cached) for t in own), sum(t.seconds for t in own))
        for name, own in stages.items()
    ]


def drawn(tasks: Sequence[TaskRecord]) -> list[Box]:
    """Each task is to the right of those that feed it."""
    boxes: dict[str, Box] = {}
    heights = Counter[int]()
    for task in tasks:
        fed_by = [boxes[key] for key in task.inputs if key in boxes]
        column = max((box.column + 1 for box in fed_by), default=0)
        boxes[task.key] = Box(task, column, heights[column], fed_by)
        heights[column] += 1
        if heights[column] > MAX_ROWS:
            return []
    return list(boxes.values())
