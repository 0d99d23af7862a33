"""Reads the test values in the `.info` file that Espressif's ESP-PPQ writes beside a model."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..._core.errors import WorkbenchError
from ..._core.profile import ESP_PPQ
from ..._io.array_files import decoding, read_bytes, read_head
from ..._io.text_files import utf8
from ..encodings import Encoding
from . import text
from .entry import DumpArray

HEADER = re.compile(rb"(?m)^(\xef\xbb\xbf)?(model properties:|graph \S+ \()\s*$")
TEST_VALUES = re.compile(rb"(?m)^test (?:in|out)puts value:")
TENSOR = re.compile(
    rb"(?P<name>.+), shape: \[(?P<shape>[\d, ]*)\], exponents: \[(?P<exponent>-?\d+)\],.*\s*"
    rb"value: array\(\[(?P<values>[^\]]*)\](?:,\s*shape=\(\d+,\))?(?:,\s*dtype=(?P<type>\w+))?\)\s*"
)


def is_info(path: Path) -> bool:
    """Tell whether the file starts as ESP-PPQ's do."""
    return HEADER.search(read_head(path)) is not None


def read_info(path: Path, entry: DumpArray) -> Iterator[DumpArray]:
    """Yield each tensor, dequantized, and then an entry with the scales. Integers times 2^exponent are real values."""
    sections = TEST_VALUES.split(utf8(read_bytes(path), path))[1:]
    blocks = [block for section in sections for block in re.split(rb"(?m)^%", section)[1:]]
    if not blocks:
        way_out = "Export it with export_test_values=True, or with values_for_test= for the inner layers."
        yield replace(entry, problem=WorkbenchError(f"{path} has no test values, or is truncated. {way_out}"))
        return
    encodings = {}
    for block in blocks:
        with decoding(path, ".info file of ESP-PPQ"):
            name, values, scale = _tensor(block, path)
        if values.dtype.kind == "i" and values.itemsize <= 2:
            encodings[name] = Encoding((scale,), (0,), int(np.iinfo(values.dtype).min), int(np.iinfo(values.dtype).max))
            values = values * np.float32(scale)
        named = replace(entry, label=f"{entry.label}:{name}", name=name, verbatim=True)
        yield replace(named, values=values, shaped=True, profile=ESP_PPQ, simulated=True)
    yield replace(entry, encodings=encodings)


def _tensor(block: bytes, path: Path) -> tuple[str, np.ndarray, float]:
    """Return the name, the values and the scale. The file pads the values to a multiple of 16 bytes."""
    if not (found := TENSOR.fullmatch(block)):
        raise ValueError(f"the tensor that starts with {block[:60].decode(errors='replace')!r} cannot be read")
    name, shape = found["name"].decode(), [int(size) for size in found["shape"].replace(b",", b" ").split()]
    words = found["values"].replace(b",", b" ").replace(b"True", b"1").replace(b"False", b"0")
    numbers = np.asarray(text.with_numbers(DumpArray(name), words, f"{name!r} in {path}").values)
    if numbers.size < math.prod(shape):
        raise ValueError(f"{name!r} has {numbers.size:,} values, and the shape {shape}")
    dtype = np.dtype(found["type"].decode()) if found["type"] else numbers.dtype
    return name, numbers[: math.prod(shape)].astype(dtype).reshape(shape), 2.0 ** int(found["exponent"])
