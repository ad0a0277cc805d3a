"""The shipped fit of each chip. bench/times makes them."""

import functools
from pathlib import Path

import msgspec

from .records import TimeFit


class Fits(msgspec.Struct):
    source: str
    chips: dict[str, TimeFit]


def path_for(provider: str) -> Path:
    return Path(__file__).with_name(f"{provider}.json")


@functools.cache
def of_provider(provider: str) -> dict[str, TimeFit]:
    return msgspec.json.decode(path_for(provider).read_bytes(), type=Fits).chips
