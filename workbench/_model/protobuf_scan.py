"""Reads a model's file, and separates its large weights from the rest. Protobuf would copy each three times."""

import mmap
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

GRAPH, INITIALIZER, RAW_DATA = 7, 5, 9  # field numbers in ModelProto, GraphProto and TensorProto
VARINT, SIZED, FIXED_BYTES = 0, 2, {1: 8, 5: 4}
LARGE = 1 << 16
# A message with more fields is left to protobuf, which walks them faster.
MOST_FIELDS = 1 << 18


class Field(NamedTuple):
    """The place of one protobuf field in the file.

    `number` is 0 unless the field is length-delimited. Its content is from `body` to `end`.
    """

    number: int
    start: int
    body: int
    end: int


def read_apart(path: Path) -> tuple[bytes, dict[int, np.ndarray]]:
    """Return the model without its large initializers' raw data, and that data by the initializer's position."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _model(data)
    except (ValueError, IndexError, OSError):  # protobuf will parse the whole file, and report what is wrong
        return path.read_bytes(), {}


def _model(data: mmap.mmap) -> tuple[bytes, dict[int, np.ndarray]]:
    lifted: dict[int, np.ndarray] = {}
    positions = count()

    def initializer(tensor: Field) -> bytes:
        position = next(positions)
        inner = _fields(data, tensor.body, tensor.end) if tensor.end - tensor.body >= LARGE else ()
        if len(raw := [field for field in inner if field.number == RAW_DATA]) != 1:
            return data[tensor.start : tensor.end]
        _, start, body, end = raw[0]
        lifted[position] = np.frombuffer(data, np.uint8, end - body, body).copy()
        lifted[position].flags.writeable = False
        return _sized(INITIALIZER, data[tensor.body : start] + data[end : tensor.end])

    def graph(whole: Field) -> bytes:
        fields = _fields(data, whole.body, whole.end)
        parts = (initializer(f) if f.number == INITIALIZER else data[f.start : f.end] for f in fields)
        return _sized(GRAPH, b"".join(parts))

    parts = (graph(f) if f.number == GRAPH else data[f.start : f.end] for f in _fields(data, 0, len(data)))
    return b"".join(parts), lifted


def _fields(data: mmap.mmap, start: int, stop: int) -> Iterator[Field]:
    for _ in range(MOST_FIELDS):
        if start == stop:
            return
        key, body = _varint(data, start)
        if (kind := key & 7) in FIXED_BYTES:
            end = body + FIXED_BYTES[kind]
        elif kind == SIZED:
            size, body = _varint(data, body)
            end = body + size
        else:
            end = _varint(data, body)[1]
        if end > stop or kind not in (VARINT, SIZED, *FIXED_BYTES):
            break
        yield Field(key >> 3 if kind == SIZED else 0, start, body, end)
        start = end
    raise ValueError("no plain message")


def _varint(data: mmap.mmap, start: int) -> tuple[int, int]:
    """Return the varint at `start`, and the offset after it."""
    value = 0
    for place in range(10):
        value |= (data[start + place] & 0x7F) << 7 * place
        if data[start + place] < 0x80:
            return value, start + place + 1
    raise ValueError("no number")


def _sized(number: int, body: bytes) -> bytes:
    return field_start(number, len(body)) + body


def field_start(number: int, size: int) -> bytes:
    """Return the start of a protobuf field of `size` bytes. The size is written seven bits at a time."""
    head = [number << 3 | SIZED]
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size])
