"""Choosing a few of many samples, which may be sorted or may alternate."""

import random


def spread(count: int, wanted: int) -> list[int]:
    """A stratified sample: one from each of `wanted` equal runs, in order, and the same ones every time."""
    if count <= wanted:
        return list(range(count))
    seeded = random.Random(0)
    starts = [count * run // wanted for run in range(wanted + 1)]
    return [starts[run] + int(seeded.random() * (starts[run + 1] - starts[run])) for run in range(wanted)]
