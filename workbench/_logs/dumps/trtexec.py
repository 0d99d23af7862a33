"""Reads what `trtexec --exportOutput` writes: JSON, except for its NaN, its infinity and its notes on shapes."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..._core import limits
from ..._core.errors import WorkbenchError
from ..._io.array_files import HEAD_BYTES, decoding
from . import text
from .entry import DumpArray

VALUES = re.compile(rb'"values"\s*:\s*\[([^\[\]]*+)\]')
# The values of an output whose shape depends on the data start with this. Its "dimensions" may then have a -1.
FINAL_SHAPE = re.compile(rb"\s*Final shape is (\S*) reported by the output allocator\.")
MSVC_NAN = re.compile(rb"nan\((ind|snan)\)")


def is_export(data: bytes) -> bool:
    """Tell whether the bytes start like trtexec's list of outputs."""
    head = data[:HEAD_BYTES]
    return head.lstrip().startswith(b"[") and re.search(rb'"dimensions"\s*:\s*"', head) is not None


def read_export(data: bytes, path: Path, entry: DumpArray) -> Iterator[DumpArray]:
    """Yield an entry for each output. The lists of values are cut out, and read as text and not as JSON."""
    parts = VALUES.split(data)
    limits.require(len(parts) // 2, limits.FILES, path, "arrays")
    with decoding(path, "JSON file of trtexec's"):
        items = json.loads(b'"values": 0'.join(parts[::2]))
        outputs = [(str(item["name"]), _shape(item["dimensions"])) for item in items]
        lists = list(zip(outputs, parts[1::2], strict=True))
    for (name, dims), values in lists:
        if final := FINAL_SHAPE.match(values):
            dims, values = _shape(final[1].decode("latin-1")), values[final.end() :]
        output = replace(entry, label=f"{entry.label}:{name}", name=name, verbatim=True, dims=dims)
        output = text.with_numbers(output, MSVC_NAN.sub(b"nan", values).replace(b",", b" "), f"{name!r} in {path}")
        if output.size != math.prod(dims):
            raise WorkbenchError(
                f"{name!r} in {path} holds {output.amount}, and its dimensions say {math.prod(dims):,}. Copy it again."
            )
        yield replace(output, decimals=0)  # C++ prints significant digits


def _shape(dimensions: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", dimensions)))
