"""Writes an exported fault's folder."""

import io
import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from ..._core.errors import WorkbenchError, listing
from ..._core.thresholds import EARLIER_SAMPLES
from ..._core.values import Values, is_exotic
from ..._devices.base import Device
from ..._io.paths import PathLike, as_path, write_file
from ..._logs.log import DeviceInfo
from ..._model.program import Program
from ..._model.tags import OPERATOR, tag
from ..._model.taps import redirect
from ..._report.schema import FindingData
from .reduce import Repro
from .script import HEADING, model_file, script, sequence_of

SCRIPT = "reproduce.py"
FILES: tuple[str, ...] = (
    SCRIPT,
    "model.onnx",
    "model.tflite",
    "inputs.npz",
    "expected.npz",
    "actual.npz",
    "README.txt",
)
FILES += tuple(f"earlier{index}.npz" for index in range(EARLIER_SAMPLES))


def writable(folder: PathLike) -> Path:
    """Return the folder's path, or raise if an export would replace other files than those of an earlier export."""
    path = as_path(folder)
    if (taken := [name for name in FILES if os.path.exists(path / name)]) and not _is_export(path):
        raise WorkbenchError(f"{path} holds {listing(taken)}, which the export would replace. Choose a new folder.")
    return path


def _is_export(folder: Path) -> bool:
    with suppress(OSError):
        return HEADING.encode() in (folder / SCRIPT).read_bytes()
    return False


def write(folder: Path, repro: Repro, finding: FindingData, device: Device | None, origin: DeviceInfo) -> Path:
    return write_files(folder, files_of(repro, finding, device, origin))


def files_of(repro: Repro, finding: FindingData, device: Device | None, origin: DeviceInfo) -> dict[str, bytes]:
    """Return the content of each file of an export, by its name."""
    readme = _readme(repro, finding, origin, confirmed=device is not None)
    files = {
        SCRIPT: script(repro, device, origin).encode(),
        model_file(repro): _model_bytes(repro.program),
        "inputs.npz": _archive(repro.feed),
        "expected.npz": _archive(repro.expected),
        "actual.npz": _archive(repro.actual),
        "README.txt": readme.encode(errors="backslashreplace"),
    }
    return files | {name: _archive(feed) for name, feed in zip(sequence_of(repro), repro.earlier, strict=False)}


def write_files(folder: Path, files: Mapping[str, bytes]) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WorkbenchError(f"Cannot make the folder {folder}: {error.strerror}. Choose another.") from error
    for name, content in files.items():
        write_file(folder / name, [content])
    return folder


def _model_bytes(program: Program) -> bytes:
    model = program.exported()
    return model if isinstance(model, bytes) else _with_plain_types(model).SerializeToString()


def _with_plain_types(model: ModelProto) -> ModelProto:
    """Let bfloat16, float8 and int4 enter and leave as float32: NumPy's files and runtimes' bindings lack them."""
    graph = model.graph
    inputs, outputs = ([info for info in infos if _is_exotic(info)] for infos in (graph.input, graph.output))
    inner = {info.name: f"{info.name}/narrow" for info in (*inputs, *outputs)}
    redirect(graph, inner)
    for node in graph.node:
        node.output[:] = [inner.get(name, name) for name in node.output]
    for info in inputs:
        kind = info.type.tensor_type.elem_type
        graph.node.insert(0, helper.make_node("Cast", [info.name], [inner[info.name]], to=kind))
    graph.node.extend(helper.make_node("Cast", [inner[v.name]], [v.name], to=TensorProto.FLOAT) for v in outputs)
    for info in (*inputs, *outputs):
        info.type.tensor_type.elem_type = TensorProto.FLOAT
    return model


def _is_exotic(info: ValueInfoProto) -> bool:
    kind = info.type.tensor_type.elem_type
    return bool(kind) and is_exotic(helper.tensor_dtype_to_np_dtype(kind))


def _readme(repro: Repro, finding: FindingData, origin: DeviceInfo, confirmed: bool) -> str:
    device = " ".join(filter(None, [origin.device, "(simulator)" if origin.simulator else "", origin.runtime]))
    how = "It was run on the device, and shows the fault." if confirmed else "It was cut from a log, and was never run."
    how += f" It needs these inputs in this order: {', '.join(sequence_of(repro))}." if repro.earlier else ""
    nodes = repro.program.skeleton.graph.node
    operators = sum(bool(tag(node, OPERATOR)) for node in nodes)
    size = f"{operators} layer(s)" if repro.program.format.has_twin else f"{len(nodes)} node(s)"
    return (
        f"Device: {device}\nCause: {finding.cause}\n\n{finding.evidence}\n\n"
        f"{model_file(repro)} has {size}. {how}\n"
        f"For inputs.npz, output {repro.tensor!r} should be as in expected.npz, and the device gave actual.npz.\n"
        f"To see it again: python {SCRIPT}\n"
    )


def _archive(values: Values) -> bytes:
    """Return the bytes of an .npz file. `numpy.savez` would take a tensor named "file" for its own argument."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, value in values.items():
            if isinstance(value, list):
                raise WorkbenchError(f"{name!r} is a sequence, which an .npz file cannot hold. Use result.save().")
            plain = value.astype(
                str if value.dtype == object else np.float32 if is_exotic(value.dtype) else value.dtype
            )
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, plain, allow_pickle=False)
    return buffer.getvalue()
