"""Reads the scales and zero points that a vendor's tool chose, from its parameter file."""

import json
import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from .._core import limits
from .._core.errors import WorkbenchError
from .._io.array_files import decoding, read_bytes, read_head
from .._io.paths import PathLike, as_path
from .._io.text_files import parse_yaml, utf8

SUFFIXES = (".encodings", ".quantize", ".quantization.cfg")
TENSORRT_HEADER = re.compile(rb"(\xef\xbb\xbf)?\s*TRT-\w+-\w*Calibration")
AIMET_SECTIONS = ("activation_encodings", "param_encodings", "encodings")
INTEGER_TYPE = re.compile(r"(?P<kind>u?int|[ui])(?P<bits>\d+)")
OTHER_TYPE = re.compile(r"b?(f|fp|float)\d+\w*|float|bool|e\dm\d")
QNN_SIGNED, QNN_UNSIGNED, QNN_STATIC = 3, 4, 4  # the high byte of a fixed-point `data_type`, and a weight's `type`


@dataclass(frozen=True)
class Encoding:
    """How a tool quantized one tensor: real = (q - zero) * scale, with its raw integers q from `low` to `high`.

    There is one scale and zero point, or one for each channel of a weight. With a `block`, there is one for each so
    many values along the weight's `axis`, in the order of ONNX's DequantizeLinear.
    """

    scale: tuple[float, ...]
    zero: tuple[int, ...]
    low: int
    high: int
    block: int = 0
    axis: int = 0


# A tensor's name, its scales and its zero points as the file spells them, its bits, and whether they are signed.
# Scales by block have their block and their axis after that.
Row: TypeAlias = tuple[str, Any, Any, Any, bool] | tuple[str, Any, Any, Any, bool, Any, Any]


def read_encodings(path: PathLike) -> dict[str, Encoding]:
    """Return the encodings of a parameter file, by its own names for the tensors. Those with no scale are skipped.

    The file is AIMET's or QNN's `.encodings`, QNN's `_net.json`, Acuity's `.quantize`, RKNN's `.quantization.cfg`
    or TensorRT's calibration cache. Its content tells which.
    """
    path = as_path(path)
    data = utf8(read_bytes(path, limits.HEADER_BYTES), path)
    with decoding(path, "file of quantization parameters", "Pass it as the tool wrote it, or leave it out"):
        try:
            return {row[0]: _encoding(*row) for row in _rows(data, path)}
        except KeyError as error:
            raise ValueError(f"an entry has no {error}") from error


def holds_encodings(path: Path) -> bool:
    """Tell whether a file among others is a parameter file, by its name or its first bytes."""
    name = path.name.lower()
    if name.endswith(SUFFIXES):
        return True
    head = read_head(path)
    if name.endswith("_net.json"):
        return not re.match(rb'\s*(\[|\{\s*"lst")', head)  # the outputs of a model that is called so
    aimet = name.endswith(".json") and re.search(rb'"(activation|param)_encodings"', head)
    return bool(aimet or TENSORRT_HEADER.match(head))


def _rows(data: bytes, path: Path) -> Iterator[Row]:
    text = data.decode()
    if TENSORRT_HEADER.match(data):
        return _tensorrt(text)
    if text.lstrip().startswith("{"):
        content = json.loads(text)
        if "graph" in content:
            return _qnn(content["graph"]["tensors"])
        if any(section in content for section in AIMET_SECTIONS):
            return _aimet(content, path)
    elif "quantize_parameters" in text:
        return _acuity_or_rknn(parse_yaml(text, path))
    raise WorkbenchError(
        f"{path} holds no quantization parameters in a known format. Pass AIMET's or QNN's .encodings, QNN's "
        "_net.json, Acuity's .quantize, RKNN's .quantization.cfg or TensorRT's calibration cache, or leave it out."
    )


def _tensorrt(text: str) -> Iterator[Row]:
    """Read lines of a name and the bits of a float32 scale. A tensor that had no usable range has 0 or infinity."""
    for line in text.strip().splitlines()[1:]:
        if found := re.fullmatch(r"(.+): +([0-9a-fA-F]{8}|0)", line.strip()):
            [scale] = struct.unpack(">f", bytes.fromhex(found[2].zfill(8)))
            if scale and math.isfinite(scale):
                yield found[1], scale, 0, 8, True
        elif line.strip():
            raise ValueError(f"{line[:80]!r} is not a name and eight hexadecimal digits")


def _aimet(content: dict[str, Any], path: Path) -> Iterator[Row]:
    """Read any version. Before 2.0.0 the integers are unsigned, and real = (q + offset) * scale."""
    for section in (content.get(key, ()) for key in AIMET_SECTIONS):
        items = (_joined_channels(*pair) for pair in section.items()) if isinstance(section, dict) else section
        for item in items:
            name = item["name"]
            if OTHER_TYPE.fullmatch(item.get("output_dtype", item.get("dtype", "int")).lower()):
                continue
            block = item.get("block_size") or 0
            if (block and "y_scale" not in item) or any(_flat(item.get("zero_point_shift", 0))):
                raise WorkbenchError(
                    f"{path} quantizes {name!r} off zero, or in blocks that have no y_scale, which is not read. "
                    "Export version 2.0.0 with plain blocks, or leave it out."
                )
            if "output_dtype" in item:
                (bits, signed), axis = _integer_type(item["output_dtype"]), item.get("axis", 1) if block else 0
                yield name, item["y_scale"], item.get("y_zero_point", 0), bits, signed, block, axis
            elif "scale" in item:  # an override may give only the bits
                zero = [-offset for offset in _flat(item["offset"])]
                signed = not any(zero) and min(_flat(item.get("min", 0))) < 0
                yield name, item["scale"], zero, item["bw"], signed


def _joined_channels(name: str, channels: Any) -> dict[str, Any]:
    """Return an entry of version 0.6.1, which has a dict for each channel, in the form of version 1.0.0."""
    if not isinstance(channels, list) or not channels:
        raise ValueError(f"{name!r} has no list of encodings")
    lists = {key: [channel[key] for channel in channels] for key in ("scale", "offset", "min") if key in channels[0]}
    return {**channels[0], **lists, "name": name, "bw": channels[0]["bitwidth"]}


def _qnn(tensors: dict[str, Any]) -> Iterator[Row]:
    """Read the converter's tensors. A signed symmetric one has a zero point of 0, whatever offset is listed."""
    for name, tensor in tensors.items():
        kind, width = divmod(tensor["data_type"], 256)
        if kind not in (QNN_SIGNED, QNN_UNSIGNED):
            continue
        params = tensor["quant_params"]
        axis = params.get("axis_scale_offset") or params.get("bw_axis_scale_offset")
        channels = axis["scale_offsets"] if axis else [params.get("bw_scale_offset") or params["scale_offset"]]
        bits = channels[0].get("bitwidth") or (axis or {}).get("bitwidth") or f"{width:x}"  # 0x16 stands for 16
        centred = kind == QNN_SIGNED and (tensor.get("type") == QNN_STATIC or channels[0].get("is_symmetric"))
        zero = 0 if centred else [-channel["offset"] for channel in channels]
        yield name, [channel["scale"] for channel in channels], zero, bits, kind == QNN_SIGNED


def _acuity_or_rknn(content: dict[str, Any]) -> Iterator[Row]:
    """Read either tool's YAML. Acuity's type is the `qtype`, and RKNN's the `dtype`, unless the user changed it."""
    changed = content.get("custom_quantize_layers") or {}
    for name, item in content["quantize_parameters"].items():
        kind = item["qtype"] if name.startswith("@") else item["dtype"]
        if OTHER_TYPE.fullmatch(kind) or changed.get(name, kind) != kind or item.get("scale") in ("", []):
            continue
        if "fl" in item:
            yield name, [2.0 ** -int(places) for places in _flat(item["fl"])], 0, *_integer_type(kind)
        else:
            symmetric = re.search("(?<!a)symmetric", item.get("quantizer", item.get("dtype", "")))
            zero = item.get("zero_point", 0) if symmetric else item["zero_point"]
            yield name, item["scale"], zero, *_integer_type(kind)


def _integer_type(name: str) -> tuple[int, bool]:
    if not (found := INTEGER_TYPE.fullmatch(name)):
        raise ValueError(f"{name!r} is no known type")
    return int(found["bits"]), found["kind"].startswith("i")


def _flat(value: Any) -> list[Any]:
    return [item for part in value for item in _flat(part)] if isinstance(value, list) else [value]


def _encoding(name: str, scales: Any, zeros: Any, bits: Any, signed: bool, block: Any = 0, axis: Any = 0) -> Encoding:
    if not isinstance(name, str) or not 1 < int(bits) <= 64:
        raise ValueError(f"{name!r} is no tensor of 2 to 64 bits")
    low = -(1 << int(bits) - 1) if signed else 0
    high = low + (1 << int(bits)) - 1
    scale, zero = tuple(map(float, _flat(scales))), tuple(map(float, _flat(zeros)))
    if not scale or not all(0 < value < math.inf for value in scale):
        raise ValueError(f"{name!r} has a scale that is not a positive number")
    if len(zero) not in (1, len(scale)) or not all(value.is_integer() and low <= value <= high for value in zero):
        raise ValueError(f"{name!r} lacks a zero point from {low} to {high} for each scale")
    if int(block) < 0:
        raise ValueError(f"{name!r} has a negative block size")
    return Encoding(scale, tuple(map(int, zero)) * (len(scale) // len(zero)), low, high, int(block), int(axis))
