"""Take tensor data out of a serialized model, and put it back, without decoding or copying it.

Protobuf is a sequence of (field number, wire type, payload). Only the messages on the way from a model to
its tensors are opened; every other field is passed on as it is.
"""

import mmap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from onnxfit.cache.files import read_chunks

Buffer = bytes | mmap.mmap

# For each message, the fields that can lead to a tensor (see onnx.proto).
ROUTES: Mapping[str, Mapping[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
}
# Field numbers of TensorProto.
DATA_TYPE = 2
FLOAT_DATA = 4
RAW_DATA = 9
EXTERNAL_DATA = 13
DATA_LOCATION = 14
IS_FLOAT = bytes([DATA_TYPE << 3, 1])
IS_EXTERNAL = bytes([DATA_LOCATION << 3, 1])
# Protobuf's wire types.
VARINT = 0
FIXED64 = 1
DELIMITED = 2
FIXED32 = 5
MAX_DEPTH = 100  # Protobuf's own parsers stop there.

LARGE = 1024
"""A tensor of this many bytes or more may be kept apart from the graph."""
THIS_FILE = "\0"
"""The location of data that `cut` found in the model's own file. No real file has this name."""


class Malformed(ValueError):
    pass


class Field(NamedTuple):
    number: int
    wire_type: int
    start: int
    payload: int
    end: int


@dataclass(frozen=True)
class Span:
    path: Path
    offset: int
    length: int

    def __len__(self) -> int:
        return self.length


Parts = list[bytes | Span]


def cut(buffer: Buffer, on_node: Callable[[], None] = lambda: None) -> bytes:
    """The model, with the data of each large tensor replaced by a reference to where it lies in `buffer`.

    `on_node` is called for the nodes that are passed, so that the caller can stop before any of them is decoded.
    """

    def is_large(message: str, field: Field) -> bool:
        if message == "node":
            on_node()
        return field.end - field.payload >= LARGE

    def refer(start: int, end: int) -> Parts:
        kept: Parts = []
        data = None
        for field in _fields(buffer, start, end):
            if field.number not in (RAW_DATA, FLOAT_DATA):
                kept.append(buffer[field.start : field.end])
            elif data is None and field.end - field.payload >= LARGE:
                data = field
            else:
                return [buffer[start:end]]
        # Packed float_data has the same bytes as raw_data.
        if data is None or IS_EXTERNAL in kept or (data.number == FLOAT_DATA and IS_FLOAT not in kept):
            return [buffer[start:end]]
        return [*kept, *reference(THIS_FILE, data.payload, data.end - data.payload)]

    return b"".join(chunks(_edit(buffer, 0, len(buffer), "model", is_large, refer)))


def splice(graph: bytes, data_for: Callable[[str], Parts]) -> Parts:
    """The model with each external reference replaced by what `data_for` gives for its location."""

    def replace(start: int, end: int) -> Parts:
        fields = {field: graph[field.start : field.end] for field in _fields(graph, start, end)}
        if IS_EXTERNAL not in fields.values():
            return [graph[start:end]]
        entry = next(field for field in fields if field.number == EXTERNAL_DATA)
        _, location = _fields(graph, entry.payload, entry.end)  # `protos.set_reference` puts it first.
        kept: Parts = [data for field, data in fields.items() if field.number not in (EXTERNAL_DATA, DATA_LOCATION)]
        return [*kept, *data_for(graph[location.payload : location.end].decode())]

    def mentions_a_location(message: str, field: Field) -> bool:
        return graph.find(b"location", field.payload, field.end) >= 0

    return _edit(graph, 0, len(graph), "model", mentions_a_location, replace)


def inline(span: Span) -> Parts:
    return _delimited(RAW_DATA, [span])


def reference(location: str, offset: int, length: int) -> Parts:
    parts: Parts = []
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        parts += _delimited(EXTERNAL_DATA, [*_delimited(1, [key.encode()]), *_delimited(2, [str(value).encode()])])
    return [*parts, IS_EXTERNAL]


def chunks(parts: Parts) -> Iterator[bytes]:
    for part in parts:
        yield from read_chunks(part.path, part.offset, part.length) if isinstance(part, Span) else [part]


def _edit(
    buffer: Buffer,
    start: int,
    end: int,
    message: str,
    worth_opening: Callable[[str, Field], bool],
    edit_tensor: Callable[[int, int], Parts],
    depth: int = 0,
) -> Parts:
    if depth > MAX_DEPTH:
        raise Malformed("its graphs are nested more deeply than protobuf allows")
    if message == "tensor":
        return edit_tensor(start, end)
    parts: Parts = []
    copied = start
    for field in _fields(buffer, start, end):
        inner = ROUTES[message].get(field.number)
        if inner and field.wire_type == DELIMITED and worth_opening(inner, field):
            body = _edit(buffer, field.payload, field.end, inner, worth_opening, edit_tensor, depth + 1)
            parts += [buffer[copied : field.start], *_delimited(field.number, body)]
            copied = field.end
    return [*parts, buffer[copied:end]]


def _fields(buffer: Buffer, position: int, end: int) -> Iterator[Field]:
    while position < end:
        start = position
        tag, payload = _read_varint(buffer, position)
        number, wire_type = tag >> 3, tag & 7
        if wire_type == VARINT:
            position = _read_varint(buffer, payload)[1]
        elif wire_type == DELIMITED:
            length, payload = _read_varint(buffer, payload)
            position = payload + length
        elif wire_type in (FIXED32, FIXED64):
            position = payload + (4 if wire_type == FIXED32 else 8)
        else:
            number = 0
        if number == 0:
            raise Malformed("it is not in ONNX's binary format")
        if position > end:
            raise Malformed(
                f"it is cut off or damaged: a field at byte {start:,} ends {position - end:,} bytes too late"
            )
        yield Field(number, wire_type, start, payload, position)


def _read_varint(buffer: Buffer, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(buffer[position : position + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, position + count + 1
    raise Malformed(f"it is cut off or damaged at byte {position:,}")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _delimited(number: int, body: Parts) -> Parts:
    return [_varint(number << 3 | DELIMITED) + _varint(sum(map(len, body))), *body]
