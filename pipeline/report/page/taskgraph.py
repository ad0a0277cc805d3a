"""What ran and what came from the cache: by stage."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ...execution.cached import TaskRecord


@dataclass(frozen=True)
class Stage:
    name: str
    ran: int
    cached: int
    seconds: float
    fed_by: tuple[int, ...]
    """The places of the stages that feed its first task. Later rounds would make circles."""


def by_stage(tasks: Sequence[TaskRecord]) -> list[Stage]:
    """In the order in which they were first needed."""
    groups = defaultdict(list)
    for task in tasks:
        groups[task.stage].append(task)
    place_of_task = {task.key: place for place, group in enumerate(groups.values()) for task in group}
    return [
        Stage(
            name,
            ran=sum(not task.cached for task in group),
            cached=sum(bool(task.cached) for task in group),
            seconds=sum(task.seconds for task in group),
            fed_by=tuple(sorted({place_of_task.get(key, place) for key in group[0].inputs} & set(range(place)))),
        )
        for place, (name, group) in enumerate(groups.items())
    ]
