"""The shipped fit of each chip. bench/times makes them."""

import functools
from pathlib import Path

import msgspec

from .records import TimeFit


class Fits(msgspec.Struct):
    source: str
    chips: dict[str, TimeFit]


@functools.cache
def of_provider(provider: str) -> dict[str, TimeFit]:
    path = Path(__file__).with_name(f"{provider}.json")
    return msgspec.json.decode(path.read_bytes(), type=Fits).chips
