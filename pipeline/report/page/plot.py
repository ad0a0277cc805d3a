"""The trade-off as a scatter plot, in the coordinates of its SVG. Less is better on both axes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, floor, log1p, log10

from onnxfit.stages.analyze.records import SupportLevel, worst

WIDTH, HEIGHT = 520, 300
LEFT, RIGHT, TOP, BOTTOM = 80, WIDTH - 30, 24, HEIGHT - 56
LETTER, LINE = 7, 14
"""The room that a label's text takes."""
FAR_LIMIT = 10
"""A limit that is so many times above every dot would flatten them all, and is left out."""


@dataclass(frozen=True)
class Sample:
    label: str
    level: SupportLevel
    x: float
    y: float


@dataclass(frozen=True)
class Axis:
    name: str
    ticks: list[float]
    place: Callable[[float], float]


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    level: SupportLevel
    titles: list[str]
    label: str
    """Empty where it would cover another."""
    is_label_left: bool


@dataclass(frozen=True)
class Plot:
    x: Axis
    y: Axis
    dots: list[Dot]
    front: list[Dot]
    """Those that no other beats on both axes, from left to right."""
    limit: float | None
    """On the upward axis."""
    width: int = WIDTH
    height: int = HEIGHT


def drawn(
    samples: Sequence[Sample], across: str, upward: str, limit: float | None = None, with_front: bool = False
) -> Plot | None:
    spots = defaultdict(list)
    for sample in samples:
        spots[sample.x, sample.y].append(sample)
    if not spots:
        return None
    x = _axis(across, [spot[0] for spot in spots], LEFT, RIGHT)
    heights = [spot[1] for spot in spots]
    if limit is not None and limit > FAR_LIMIT * max(heights):
        limit = None
    y = _axis(upward, heights if limit is None else [*heights, limit], BOTTOM, TOP)

    dots = []
    taken = [(x.place(right) - 4, x.place(right) + 4, y.place(up)) for right, up in spots]
    for (right, up), together in spots.items():
        at, height = x.place(right), y.place(up)
        label = together[0].label + (f" +{len(together) - 1}" if len(together) > 1 else "")
        length = LETTER * len(label)
        free = [
            (start, start + length, height)
            for start in (at + 11, at - 11 - length)
            if LEFT <= start <= WIDTH - length
            and not any(start < end and begin < start + length and abs(height - h) < LINE for begin, end, h in taken)
        ]
        taken += free[:1]
        titles = [f"{across}: {right:.3g}; {upward}: {up:.3g}", *(sample.label for sample in together)]
        is_left = bool(free) and free[0][0] < at
        dots.append(Dot(at, height, worst(sample.level for sample in together), titles, label if free else "", is_left))

    front: list[Dot] = []
    for dot in sorted(dots, key=lambda dot: (dot.x, -dot.y)) if with_front else ():
        if not front or dot.y > front[-1].y:
            front.append(dot)
    return Plot(x, y, dots, front, limit)


def _axis(name: str, values: Sequence[float], start: int, end: int) -> Axis:
    low, high = min(values), max(values)
    scale: Callable[[float], float] = float
    ticks: list[float]
    if low >= 0 and high > 50 * max(low, 1):  # One large value would push all the others into a corner.
        name, scale, ticks = f"{name} (log scale)", log1p, [0, *(10**power for power in range(ceil(log10(high)) + 1))]
    else:
        rough = (high - low or abs(high) or 1) / 5
        step = next(s for factor in (1, 2, 5, 10) if (s := factor * 10.0 ** floor(log10(rough))) >= rough)
        step = max(step, 1) if all(isinstance(value, int) for value in values) else step
        first = floor(low / step)
        ticks = [number * step for number in range(first, max(ceil(high / step), first + 1) + 1)]
    least, span = scale(ticks[0]), scale(ticks[-1]) - scale(ticks[0])
    return Axis(name, ticks, lambda value: round(start + (scale(value) - least) / span * (end - start), 1))
