"""The bytes of one sample: values by name, where a value is an array, a sequence, a map or an absent optional.

A line of JSON describes them, and the arrays' own bytes follow it.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

Sample = dict[str, Any]
ALIGNMENT = 16


def encode(sample: Mapping[str, Any]) -> bytes:
    body = Body()
    head = json.dumps(body.describe(sample)).encode()
    return b"".join([head, b" " * (-(len(head) + 1) % ALIGNMENT), b"\n", *body.parts])


class Body:
    """The bytes of the arrays that it has described. A recursive closure would keep them until the next collection."""

    def __init__(self) -> None:
        self.parts: list[bytes | memoryview] = []
        self._size = 0

    def describe(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {"map": [[key, self.describe(item)] for key, item in value.items()]}
        if isinstance(value, list):
            return [self.describe(item) for item in value]
        if not isinstance(value, np.ndarray | np.generic):
            return value
        if value.dtype.kind in "OU":
            return {"strings": value.ravel().tolist(), "shape": value.shape}
        at = self._size
        padding = bytes(-value.nbytes % ALIGNMENT)
        self.parts += [np.ascontiguousarray(value).reshape(-1).view(np.uint8).data, padding]
        self._size += value.nbytes + len(padding)
        return {"dtype": value.dtype.str, "shape": value.shape, "at": at, "count": value.size}


def decode(encoded: bytes) -> Sample:
    start = encoded.index(b"\n") + 1

    def build(entry: dict[str, Any]) -> Any:
        if "map" in entry:
            return dict(entry["map"])
        if "strings" in entry:
            return np.array(entry["strings"], object).reshape(entry["shape"])
        return np.frombuffer(encoded, entry["dtype"], entry["count"], start + entry["at"]).reshape(entry["shape"])

    return dict(json.loads(encoded[:start], object_hook=build))
