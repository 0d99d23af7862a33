"""Tells the format of a file of scales, and reads it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..._core import limits
from ..._core.errors import WorkbenchError, listing
from ..._io.array_files import decoding, read_bytes, read_head
from ..._io.paths import PathLike, as_path
from ..._io.text_files import parse_yaml, utf8
from . import tables
from .acuity import read_acuity_or_rknn
from .encoding import Encoding, Entry
from .qualcomm import AIMET_SECTIONS, read_aimet, read_qnn

SUFFIXES = (".encodings", ".quantize", ".quantization.cfg", "calibration.cache", "calibration.flatbuffers")
TENSORRT_HEADER = re.compile(rb"(\xef\xbb\xbf)?\s*TRT-\w+-\w*Calibration")
SOPHGO_HEADER = re.compile(rb"^# *(op_name\s+threshold|mlir version:.*cali version)", re.MULTILINE)
JSON_KEYS = re.compile(rb'"(activation|param)_encodings"|"CLS": *"TensorsData"')


class ScaleFile(NamedTuple):
    """The encodings of a file, by its own names for the tensors, and a note on the entries that have no scale."""

    encodings: dict[str, Encoding]
    notes: tuple[str, ...] = ()


def read_scales(path: PathLike) -> ScaleFile:
    """Read a file of scales in any known format. Its content tells which. Tensors that stay in float are left out."""
    path = as_path(path)
    data = read_bytes(path, limits.HEADER_BYTES)
    with decoding(path, "file of quantization parameters", "Pass it as the tool wrote it, or leave it out"):
        try:
            entries = dict(_entries(data, path))
        except KeyError as error:
            raise ValueError(f"an entry has no {error}") from error
    blank = [name for name, encoding in entries.items() if not encoding]
    notes = (f"{path.name} has no usable scale for {listing(blank, 3)}.",) if blank else ()
    return ScaleFile({name: encoding for name, encoding in entries.items() if encoding}, notes)


def read_encodings(path: PathLike) -> dict[str, Encoding]:
    """Return only the encodings of a file of scales."""
    return read_scales(path).encodings


def holds_encodings(path: Path) -> bool:
    """Tell whether a file among others is a file of scales, by its name or its first bytes."""
    name = path.name.lower()
    if name.endswith(SUFFIXES):
        return True
    head = read_head(path)
    if name.endswith("_net.json"):
        return not re.match(rb'\s*(\[|\{\s*"lst")', head)  # the outputs of a model that is called so
    is_json = name.endswith(".json") and JSON_KEYS.search(head)
    return bool(is_json or TENSORRT_HEADER.match(head) or SOPHGO_HEADER.search(head))


def _entries(data: bytes, path: Path) -> Iterator[Entry]:
    if data[1:4] == bytes(3):  # a flatbuffer starts with a small offset
        return tables.read_ort_flatbuffer(data)
    text = utf8(data, path).decode()
    if TENSORRT_HEADER.match(data):
        return tables.read_tensorrt(text)
    if text.lstrip().startswith("{"):
        content = json.loads(text)
        if any(section in content for section in AIMET_SECTIONS):
            return read_aimet(content, path)
        if tables.is_ort_json(content):
            return tables.read_ort_json(content)
        if "graph" in content:
            return read_qnn(content["graph"]["tensors"])
    elif "quantize_parameters" in text:
        return read_acuity_or_rknn(parse_yaml(text, path))
    elif "activation_encodings:" in text:
        return read_aimet(parse_yaml(text, path), path)
    elif tables.is_table(text):
        return tables.read_table(text)
    raise WorkbenchError(
        f"{path} holds no quantization parameters in a known format. Pass AIMET's or QNN's .encodings, QNN's "
        "_net.json, Acuity's .quantize, RKNN's .quantization.cfg, or a calibration table of TensorRT, ONNX Runtime or "
        "TPU-MLIR, or leave it out."
    )
