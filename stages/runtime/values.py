"""The bytes of one trial: values by name, where a value is an array, a sequence, a map or an absent optional."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import msgpack

Trial = dict[str, Any]


def encode(trial: Mapping[str, Any]) -> bytes:
    return msgpack.encode(trial, enc_hook=_pack)


def decode(data: bytes) -> Trial:
    return dict(msgpack.decode(data, ext_hook=_unpack))


def _pack(value: Any) -> msgpack.Ext:
    array = np.asarray(value)
    if array.dtype.kind in "OU":
        return msgpack.Ext(0, msgpack.encode(("object", array.shape, array.ravel().tolist())))
    return msgpack.Ext(0, msgpack.encode((array.dtype.name, array.shape, array.tobytes())))


def _unpack(code: int, data: memoryview) -> Any:
    dtype, shape, content = msgpack.decode(data)
    return (np.array(content, object) if dtype == "object" else np.frombuffer(content, dtype)).reshape(shape)
