"""What ran and what came from the cache: by stage."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ...execution.cached import TaskRecord


@dataclass(frozen=True)
class Stage:
    name: str
    ran: int
    cached: int
    seconds: float


@dataclass(frozen=True)
class Box:
    stage: Stage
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
    """Each stage is to the right of those that feed its first task. Later rounds would make circles."""
    stage_of, boxes, heights = {task.key: task.stage for task in tasks}, dict[str, Box](), Counter[int]()
    first = {task.stage: task for task in reversed(tasks)}
    for stage in by_stage(tasks):
        feeders = dict.fromkeys(stage_of.get(key) for key in first[stage.name].inputs)
        fed_by = [boxes[name] for name in feeders if name in boxes]
        column = max((box.column + 1 for box in fed_by), default=0)
        boxes[stage.name] = Box(stage, column, heights[column], fed_by)
        heights[column] += 1
    return list(boxes.values())
