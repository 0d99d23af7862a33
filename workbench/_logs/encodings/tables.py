"""Reads the calibration tables of TensorRT, of ONNX Runtime and of Sophgo's TPU-MLIR. All are for 8 bits."""

import math
import re
import struct
from collections.abc import Iterator
from typing import Any

from .encoding import Encoding, Entry

NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf|nan)"
ORT_LINE = re.compile(rf"(.*\S)\s+({NUMBER})", re.IGNORECASE)
SOPHGO_LINE = re.compile(rf"(\S+)\s+({NUMBER})\s+({NUMBER})\s+({NUMBER})", re.IGNORECASE)
# Sophgo's table may end with sections for other types than symmetric int8.
SOPHGO_SECTION = re.compile(r"#(weight_scale|int4_|asym_op|.*-fp8)")


def read_tensorrt(text: str) -> Iterator[Entry]:
    """Read lines of a name and the bits of a float32 scale. A tensor that had no usable range has 0 or infinity."""
    for line in _lines(text)[1:]:
        if not (found := re.fullmatch(r"(.+): +([0-9a-fA-F]{8}|0)", line)):
            raise ValueError(f"{line[:80]!r} is not a name and eight hexadecimal digits")
        yield _int8(found[1], *struct.unpack(">f", bytes.fromhex(found[2].zfill(8))))


def is_table(text: str) -> bool:
    """Tell whether the first line that is no comment is a name and numbers."""
    first = next((line for line in _lines(text) if not line.startswith("#")), "")
    return ORT_LINE.fullmatch(first) is not None


def read_table(text: str) -> Iterator[Entry]:
    """Read Sophgo's lines of a name, a limit, a minimum and a maximum, or ONNX Runtime's of a name and a limit."""
    lines = _lines(text)
    if section := next(filter(SOPHGO_SECTION.match, lines), None):
        raise ValueError(f"its section {section[:40]!r} is not read: only plain 8-bit tables are")
    rows = [line for line in lines if not line.startswith("#")]
    is_sophgo = SOPHGO_LINE.fullmatch(rows[0]) is not None
    for line in rows:
        if not (found := (SOPHGO_LINE if is_sophgo else ORT_LINE).fullmatch(line)):
            raise ValueError(f"{line[:80]!r} is not a name and {'three numbers' if is_sophgo else 'a number'}")
        if is_sophgo and float(found[3]) >= 0:  # the tool gives such a tensor unsigned integers
            yield _entry(found[1], float(found[2]) / 255, 0, 0)
        else:
            yield _int8(found[1], float(found[2]) / 127)


def read_ort_flatbuffer(data: bytes) -> Iterator[Entry]:
    """Read the table that ONNX Runtime's TensorRT provider takes."""
    from onnxruntime.quantization.CalTableFlatBuffers.TrtTable import TrtTable

    table, size = TrtTable.GetRootAs(data, 0), 0
    for pair in map(table.Dict, range(table.DictLength())):
        name, limit = pair.Key(), pair.Value()
        if (size := size + 1 + len(name) + len(limit)) > len(data):
            raise ValueError("its entries overlap")
        yield _int8(name.decode(), float(limit) / 127)


def is_ort_json(content: dict[str, Any]) -> bool:
    """Tell whether the JSON holds the ranges of ONNX Runtime's calibrator. Old versions wrote plain pairs."""
    pairs = [isinstance(value, list) and len(value) == 2 for value in content.values()]
    return content.get("CLS") == "TensorsData" or (bool(pairs) and all(pairs))


def read_ort_json(content: dict[str, Any]) -> Iterator[Entry]:
    """Give the scales of the table that was written with these ranges, or those of `quantize_static` for its cache."""
    if "CLS" not in content:
        yield from (_int8(name, max(map(abs, ends)) / 127) for name, ends in content.items())
        return
    for name, item in content["data"].items():
        low, high = (_number(item[end]) for end in ("lowest", "highest"))
        if "smooth_quant" not in content:  # only the cache has this key
            yield _int8(name, high / 127)
        elif 0 < (scale := (max(high, 0) - min(low, 0)) / 255) < math.inf:
            yield _entry(name, scale, round(-128 - min(low, 0) / scale), -128)
        else:
            yield name, None


def _number(value: Any) -> float:
    """Return a number that may be stored as an array of one value."""
    value = value["data"] if isinstance(value, dict) else value
    [number] = value if isinstance(value, list) else [value]
    return float(number)


def _lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if line]


def _int8(name: str, scale: float) -> Entry:
    return _entry(name, scale, 0, -128)


def _entry(name: str, scale: float, zero: int, low: int) -> Entry:
    return name, Encoding((scale,), (zero,), low, low + 255, from_table=True) if 0 < scale < math.inf else None
