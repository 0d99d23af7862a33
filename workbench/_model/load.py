"""Loads a model from a path, bytes or a ModelProto, without changing the original."""

import os
import re
from collections import Counter
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto
from onnx.numpy_helper import from_array

from .._core import limits
from .._core.errors import WorkbenchError, listing
from .._io.paths import as_path
from . import ops
from .genai_folder import model_in
from .graph import Graph
from .other_formats import refuse_other_format
from .program import PROTOBUF_LIMIT, Program
from .protobuf_scan import read_apart
from .size_limits import check_sizes, check_structure
from .tflite.edit import of_signature
from .tflite.flatbuffer import TfliteModel, is_tflite, read_tflite
from .tflite.format import TfliteFormat
from .tflite.twin import twin_of
from .toposort import put_in_order
from .weights import Reader, dense, external_locations, is_weight

Model: TypeAlias = str | os.PathLike[str] | bytes | ModelProto

DEMO_MODELS = ("digits",)


def bundled(filename: str) -> Path:
    """Return the path of a data file that is shipped with the package."""
    return Path(str(resources.files("workbench._data") / filename))


def model_path(model: Model) -> Path | None:
    """Return the path of the model's file, or None if the model is in memory. A demo model's name also works."""
    if not isinstance(model, str | os.PathLike):
        return None
    path = as_path(model)
    return bundled(f"{model}.onnx") if model in DEMO_MODELS and not path.is_file() else model_in(path)


def model_files(model: Model) -> list[Path]:
    """Return the paths of the model's own file and of its external data."""
    if _tflite_content(model) is not None:
        return list(filter(None, [model_path(model)]))
    proto, _, path = _parse(model)
    return [path, *(path.parent / location for location in external_locations(proto))] if path else []


def load_graph(model: Model, signature: str | None = None) -> Graph:
    """Read and check a model, and return its graph with the nodes named and sorted.

    `signature` chooses among the entry points of a TFLite model.
    """
    if (content := _tflite_content(model)) is not None:
        subject = (path := model_path(model)) or "The model"
        tflite = read_tflite(content, subject)
        tflite = tflite if signature is None else read_tflite(of_signature(tflite, signature), subject)
        return _twin_graph(tflite, subject, _shown_name(path) if path else "model")
    if signature is not None:
        raise WorkbenchError("signature= chooses among the entry points of a .tflite file. Leave it out here.")
    proto, lifted, path = _parse(model)
    if not proto.graph.output or not proto.opset_import:
        _refuse_other_format(model)
        raise WorkbenchError(
            f"{path or 'The model'} is not a whole ONNX model: it has no outputs or no opset. Export or copy it again."
        )
    check_structure(proto)
    for body in (proto.graph, *(GraphProto(node=function.node) for function in proto.functions)):
        _check_names(body)
    skeleton = ModelProto(**_fields(proto, but="graph"), graph=GraphProto(**_fields(proto.graph, but="initializer")))
    skeleton.ClearField("training_info")
    reader, weights = Reader(path), {}
    reader.embed_all(skeleton)
    for position, tensor in enumerate(proto.graph.initializer):
        if is_weight(array := reader.array(tensor, lifted.get(position))):
            weights[tensor.name] = array
        else:
            skeleton.graph.initializer.append(reader.embedded(array, tensor.name))
    graph = graph_of(Program(skeleton, weights), _shown_name(path) if path else skeleton.graph.name or "model")
    made = {name for node in skeleton.graph.node if node.op_type == "Constant" for name in node.output}
    given = (
        {v.name for v in skeleton.graph.input}
        | {t.name for t in proto.graph.initializer}
        | (graph.initializers.keys() - made)
    )
    put_in_order(skeleton.graph, given)
    check_sizes(skeleton.graph.node, graph.initializers)
    names = Counter(node.name for node in proto.graph.node)
    return replace(graph, unnamed=frozenset(node.name for node in skeleton.graph.node if names[node.name] != 1))


def with_variables_as_inputs(graph: Graph) -> Graph:
    """Return the graph of one step of a model: it takes the variables that the last step left as further inputs."""
    own = graph.program.format
    if isinstance(own, TfliteFormat) and own.has_variables and not own.variables:
        return _twin_graph(own.model, graph.name, graph.name, in_steps=True)
    return graph


def graph_of(program: Program, name: str = "model") -> Graph:
    """Return the graph of a program. Its nodes must be named and sorted before the graph is used."""
    skeleton, array = program.skeleton.graph, Reader(None).array
    initializers = {**program.weights, **{tensor.name: array(tensor) for tensor in skeleton.initializer}}
    initializers |= {sparse.values.name: dense(sparse) for sparse in skeleton.sparse_initializer}
    for node in skeleton.node:
        if node.op_type == "Constant" and node.output and node.attribute and node.attribute[0].HasField("t"):
            initializers[node.output[0]] = array(node.attribute[0].t)
    return Graph(name, program, initializers)


def _shown_name(path: Path) -> str:
    """Return the file's name. One that exporters give to every model, such as model.onnx, comes with its folder's."""
    folder = path.absolute().parent.name
    return f"{folder}/{path.name}" if folder and re.match(r"model[._-]", path.name) else path.name


def _tflite_content(model: Model) -> bytes | None:
    """Return the bytes of a TFLite model, or None for any other."""
    if isinstance(model, bytes):
        return model if is_tflite(model) else None
    if not (path := model_path(model)) or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        if is_tflite(file.read(8)):
            limits.require(path.stat().st_size, PROTOBUF_LIMIT, path, "bytes")
            return path.read_bytes()
    if path.suffix.lower() in (".tflite", ".lite"):
        raise WorkbenchError(
            f"{path} does not start as a TFLite model does. It may be damaged, an archive, or a pointer of Git LFS. "
            "Copy it again."
        )
    return None


def _twin_graph(tflite: TfliteModel, subject: object, name: str, in_steps: bool = False) -> Graph:
    skeleton, initializers, variables = twin_of(tflite, subject, in_steps)
    weights = {name: value for name, value in initializers.items() if is_weight(value)}
    skeleton.graph.initializer.extend(from_array(x, name) for name, x in initializers.items() if name not in weights)
    put_in_order(skeleton.graph, {*initializers, *(info.name for info in skeleton.graph.input)})
    check_sizes(skeleton.graph.node, initializers)
    return Graph(name, Program(skeleton, weights, format=TfliteFormat(tflite, variables)), initializers)


def _parse(model: Model) -> tuple[ModelProto, dict[int, np.ndarray], Path | None]:
    if isinstance(model, ModelProto):
        return model, {}, None
    if not isinstance(model, str | os.PathLike | bytes):
        raise WorkbenchError(f"A model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}.")
    path = model_path(model)
    try:
        data, lifted = _read(path) if path else (bytes(model), {})  # type: ignore[arg-type]
        return ModelProto.FromString(data), lifted, path
    except OSError as error:
        raise WorkbenchError(
            f"Cannot read the model {path}: {error.strerror}. Pass an .onnx or .tflite file, or the demo "
            f"{listing(DEMO_MODELS)}."
        ) from error
    except DecodeError as error:
        _refuse_other_format(model)
        if "MaxDepth" in str(error):
            limits.require(limits.NESTING + 1, limits.NESTING, path or "The model", "levels of nesting")
        raise WorkbenchError(
            f"{path or 'The model'} is not an ONNX model, or is truncated. Export it to ONNX, or copy it again."
        ) from error


def _refuse_other_format(model: Model) -> None:
    if not isinstance(model, ModelProto):
        refuse_other_format(model_path(model) or bytes(model))  # type: ignore[arg-type]


def _read(path: Path) -> tuple[bytes, dict[int, np.ndarray]]:
    size = path.stat().st_size
    if not path.is_file() or size > PROTOBUF_LIMIT:
        refuse_other_format(path)
    if not path.is_file():
        raise WorkbenchError(f"Cannot read the model {path}: it is not a regular file. Pass an .onnx or .tflite file.")
    if size > PROTOBUF_LIMIT:
        raise WorkbenchError(f"{path} has over 2 GiB, which is ONNX's limit. Save the model with external data.")
    return read_apart(path)


def _fields(message: Any, but: str) -> dict[str, Any]:
    """Return the message's fields by name, except the one named `but`.

    Text that is not UTF-8 is left out too: protobuf returns it as bytes, and refuses to take it back.
    """
    return {f.name: value for f, value in message.ListFields() if f.name != but and not isinstance(value, bytes)}


def _check_names(graph: GraphProto) -> None:
    infos = [*graph.input, *graph.output]
    names = [v.name for v in infos]
    names += [text for n in graph.node for text in (n.name, n.domain, n.op_type, *n.input, *n.output)]
    if garbled := [name for name in names if isinstance(name, bytes)]:
        raise WorkbenchError(f"The model is invalid: the name {garbled[0]!r} is not UTF-8. Export or copy it again.")
    if odd := [v.name for v in infos if v.type.tensor_type.elem_type not in TensorProto.DataType.values()]:
        raise WorkbenchError(f"The type of {listing(odd)} is unknown. Upgrade onnx, or copy the model again.")
    for node in graph.node:
        for body in ops.subgraphs(node):
            _check_names(body)
