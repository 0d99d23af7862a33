"""The dump formats: how each one names its files, and the function that reads such a file."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ..._core.errors import WorkbenchError, log_ignored
from ..._core.profile import NNCASE, QUALCOMM, TENSORRT, VERISILICON, VITIS_DPU
from ..._core.values import checked_value
from ..._io import array_files
from ..._io.text_files import utf8
from . import esp, nncase, text, trtexec
from .entry import DumpArray

# It gets the file, an entry with the label, the sample and the file's stem as a name, and the match of its pattern.
Reader: TypeAlias = Callable[[Path, DumpArray, re.Match[str]], Iterator[DumpArray]]


def vsinpu(path: Path, entry: DumpArray, found: re.Match[str]) -> Iterator[DumpArray]:
    """Read an `npu_res` file of the VSINPU provider, with its `expected_res` file as the CPU's copy."""
    if found["side"].lower() == "expected":
        yield replace(entry, name="", is_reference=True)
        return
    entry = replace(entry, name="", complete=True, profile=VERISILICON)
    twin = {"npu": "expected", "NPU": "EXPECTED"}.get(found["side"], "Expected") + found["rest"]
    actual, cpu_path = text.numbers_or_bytes(path, entry), path.with_name(path.name.removesuffix(found[0]) + twin)
    cpu_copy = text.numbers_or_bytes(cpu_path, replace(entry, label=cpu_path.name)) if cpu_path.exists() else None
    if cpu_copy and actual.values is not None and cpu_copy.values is not None and actual.size != cpu_copy.size:
        short, long = (path, cpu_path) if actual.size < cpu_copy.size else (cpu_path, path)
        raise WorkbenchError(
            f"{short} is truncated, or from another run: it is shorter than {long.name}. Copy it again."
        )
    yield replace(actual, cpu_copy=cpu_copy)


def ovxlib(path: Path, entry: DumpArray, found: re.Match[str]) -> Iterator[DumpArray]:
    """Read an ovxlib text file, whose name gives the node's number and the shape in reverse order."""
    dims = tuple(int(size) for size in reversed(found["dims"].split("_")))
    entry = replace(entry, name="", dims=dims, order=int(found["uid"]), may_count_down=True, profile=VERISILICON)
    entry = text.numbers(path, entry)
    if entry.values is not None and entry.values.size != math.prod(dims):
        problem = "truncated or damaged" if entry.size < math.prod(dims) else "too long"
        raise WorkbenchError(
            f"{path} is {problem}: it holds {entry.amount}, and its name says {math.prod(dims):,}. Copy it again."
        )
    yield entry


def vsi_driver(path: Path, entry: DumpArray, found: re.Match[str]) -> Iterator[DumpArray]:
    """Read a text file of VeriSilicon's driver, whose name gives the node's number."""
    yield text.numbers(path, replace(entry, name="", order=int(found["node"]), profile=VERISILICON))


def plain_text(path: Path, entry: DumpArray, found: re.Match[str]) -> Iterator[DumpArray]:
    """Read a text file of numbers. Any other text gives an entry with a `problem`."""
    try:
        yield text.numbers(path, entry)
    except WorkbenchError as error:
        log_ignored(error, "A text file holds no tensor")
        yield replace(entry, problem=error)


def vitis(path: Path, entry: DumpArray, found: re.Match[str]) -> Iterator[DumpArray]:
    """Read a Vitis AI file: the raw bytes of one item of a batch."""
    entry = replace(entry, name=found["name"], sample=int(found["batch"]), batch_item=True, profile=VITIS_DPU)
    yield _raw(path, entry)


def qnn(path: Path, entry: DumpArray, found: re.Match[str]) -> Iterator[DumpArray]:
    """Read a `.raw` file. It is QNN's, unless its folder shows another tool."""
    own = replace(entry, name=re.sub("(?i)_native$", "", entry.name), profile=QUALCOMM)
    yield _raw(path, entry if entry.profile.name else own)


def esp_info(path: Path, entry: DumpArray, found: re.Match[str]) -> Iterator[DumpArray]:
    """Read the test values in an `.info` file of ESP-PPQ. Another file of that name gives an empty entry."""
    yield from esp.read_info(path, entry) if esp.is_info(path) else [entry]


def nncase_csv(path: Path, entry: DumpArray, found: re.Match[str]) -> Iterator[DumpArray]:
    """Read a CSV file of nncase, which its folder or its header shows. Any other gives an empty entry."""
    yield nncase.read_table(path, entry) if entry.profile == NNCASE or nncase.is_table(path) else entry


def plain_bytes(path: Path, entry: DumpArray, found: re.Match[str]) -> Iterator[DumpArray]:
    """Read a file of raw bytes."""
    yield _raw(path, entry)


def numpy(path: Path, entry: DumpArray, found: re.Match[str]) -> Iterator[DumpArray]:
    """Read a `.npy` or `.npz` file."""
    content = array_files.read_numpy(path)
    if isinstance(content, np.ndarray):
        yield _typed(entry, content)
    elif list(content) == ["arr_0"]:
        yield _typed(entry, content["arr_0"])
    else:
        yield from _members(entry, content)


def safetensors(path: Path, entry: DumpArray, found: re.Match[str]) -> Iterator[DumpArray]:
    """Read each array of a `.safetensors` file."""
    return _members(entry, array_files.read_safetensors(path))


def tensorproto(path: Path, entry: DumpArray, found: re.Match[str]) -> Iterator[DumpArray]:
    """Read a serialized ONNX TensorProto."""
    name, array = array_files.read_tensorproto(path)
    yield _typed(replace(entry, name=name or entry.name, verbatim=bool(name)), array)


def onnx_test_data(path: Path, entry: DumpArray, found: re.Match[str]) -> Iterator[DumpArray]:
    """Read an `input_N.pb` or `output_N.pb` file, which is matched by its position."""
    return tensorproto(path, replace(entry, name="", port=(found["side"].lower(), int(found["index"]))), found)


def nvidia_json(path: Path, entry: DumpArray, found: re.Match[str]) -> Iterator[DumpArray]:
    """Read the JSON of trtexec or of Polygraphy. Any other gives an entry with a `problem`."""
    data = array_files.read_bytes(path)
    try:
        data = utf8(data, path)
    except WorkbenchError as error:
        log_ignored(error, "A JSON file holds no tensor")
        yield replace(entry, problem=error)
        return
    if trtexec.is_export(data):
        yield from trtexec.read_export(data, path, replace(entry, profile=TENSORRT))
    elif not data or re.search(rb'"polygraphy_class"|"lst"|"array"', data):
        yield from _polygraphy(path, entry)
    else:
        way_out = "Pass what --save-outputs or --exportOutput wrote."
        yield replace(entry, problem=WorkbenchError(f"{path} is not JSON that Polygraphy or trtexec saved. {way_out}"))


def _polygraphy(path: Path, entry: DumpArray) -> Iterator[DumpArray]:
    """Read the JSON that Polygraphy saves. An ONNX Runtime run beside another one is the tool's own reference."""
    runners = array_files.read_polygraphy(path)
    for runner, samples in runners.items():
        label = f"{entry.label}:{runner}" if len(runners) > 1 else entry.label
        is_reference = "onnxrt" in runner and not all("onnxrt" in other for other in runners)
        for index, arrays in enumerate(samples):
            yield from _members(replace(entry, label=label, sample=index, is_reference=is_reference), arrays)


def _raw(path: Path, entry: DumpArray) -> DumpArray:
    return replace(entry, raw=np.frombuffer(array_files.read_bytes(path), np.uint8))


def _typed(entry: DumpArray, array: np.ndarray) -> DumpArray:
    if array.dtype.type is np.void:  # what numpy.save makes of bfloat16
        return replace(entry, raw=np.frombuffer(array.tobytes(), np.uint8))
    return replace(entry, values=np.asarray(checked_value(entry.label, array)), shaped=True)


def _members(entry: DumpArray, arrays: Mapping[str, np.ndarray]) -> Iterator[DumpArray]:
    for key, array in arrays.items():
        yield _typed(replace(entry, label=f"{entry.label}:{key}", name=key, verbatim=True), array)


# The first pattern that ends a file's path picks its reader. Upper and lower case are alike.
FORMATS: dict[str, Reader] = {
    r"(?P<side>npu|expected)(?P<rest>_res\d+\.txt)": vsinpu,
    r"_uid_(?P<uid>-?\d+)[^/]*_t_\d+_s_(?P<dims>\d+(_\d+)*)\.txt": ovxlib,
    r"_NodeID_(?P<node>\d+)[^/]*\.txt": vsi_driver,
    r"/(?P<node>\d+)_\w+_operation_\d+\.txt": vsi_driver,
    r"\.txt": plain_text,
    r"/(input|internal|output)/(?P<batch>\d+)\.(?P<name>.+)\.bin": vitis,
    r"\.raw": qnn,
    r"\.bin": plain_bytes,
    r"\.np[yz]": numpy,
    r"\.safetensors": safetensors,
    r"/(?P<side>input|output)_(?P<index>\d+)\.pb": onnx_test_data,
    r"\.(tensorproto|pb)": tensorproto,
    r"\.json": nvidia_json,
    r"\.info": esp_info,
    r"\.csv": nncase_csv,
}
SUFFIXES = (".npy", ".npz", ".safetensors", ".pb", ".tensorproto", ".txt", ".bin", ".raw", ".json", ".info", ".csv")
