"""The caller's side of the agent: it sends programs and feeds, and reads outputs and facts."""

import json
import re
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper

from ..._core.errors import WorkbenchError, choices, listing
from ..._core.precision import PRECISIONS
from ..._core.values import Value, Values, shape_of
from ..._logs.log import DeviceInfo
from ..._model.dtype_bridge import DtypeBridge
from ..._model.program import Program
from ..._model.protobuf_scan import field_start
from ..._model.taps import with_static_shapes
from ..base import Run, notes_on
from .child import Child
from .shared_folder import SharedFolder

PLACES = ("device", "cpu", "unknown")
# A warning in ONNX Runtime's log, other than those that only say that nodes went to the CPU.
WARNING = re.compile(r"\[[WE]:onnxruntime:(?![^\]]*VerifyEachNode)[^\]]*\]([^\n\x1b]+)")


class Connection:
    """An open runtime in a child process. `facts` are its optional attributes.

    With a `folder`, large outputs pass through it. So do models, if the runtime maps their files.
    """

    def __init__(self, name: str, child: Child, opening: Mapping[str, Any], folder: SharedFolder | None) -> None:
        self.name, self._child, self._folder = name, child, folder
        self.facts, _ = self.request("loading its runtime", "open", {**opening, "folder": folder and str(folder.path)})
        self._model_folder = folder if self.facts.get("maps_files") else None
        self._sent: set[str] = set()
        # A runtime that does not take precision= cannot know better than the user.
        stated = None if self.facts["took_precision"] else opening["options"].get("precision")
        self._stated = {} if stated is None else {"precision": stated}

    def request(self, doing: str, verb: str, facts: Any, values: Values | None = None) -> tuple[Any, dict[str, Any]]:
        text, reply = self._child.request(doing, verb, json.dumps(facts), values or {})
        try:
            return json.loads(text), reply
        except ValueError as error:
            raise WorkbenchError(f"{self.name!r} sent a garbled reply while {doing}: {error}.") from error

    def compile(self, program: Program) -> Run:
        """Return a function that runs the program. It compiles at its first call, when the shapes are known."""
        compiled: dict[Hashable, DtypeBridge] = {}
        origin: DeviceInfo | None = None

        def run(feed: Values) -> tuple[dict[str, Value], DeviceInfo]:
            nonlocal origin
            shapes = tuple(map(shape_of, feed.values())) if self.facts.get("static_shapes") else None
            if shapes not in compiled:
                compiled.clear()
                fixed = program if shapes is None else with_static_shapes(program, feed)
                origin, compiled[shapes] = None, self._compile(fixed)
            bridge, request = compiled[shapes], {"label": program.label, "describe": origin is None}
            facts, results = self.request(f"running the model {program.label}", "run", request, bridge.feed(feed))
            if self._folder and facts.get("places"):
                results |= self._folder.take_outputs(facts["places"])
            printed = self._child.printed()
            self._raise_logged_failure(printed)
            origin = origin or _with_warnings(self._describe(program, facts | self._stated), printed)
            return results if self.facts.get("dumps") else bridge.named_results(results), origin

        return run

    def forget(self) -> None:
        """Make the child drop its programs and weights."""
        self.request("dropping the last model", "forget", {})
        self._sent.clear()
        if self._folder:
            self._folder.remove_weights()

    def send_weights(self, program: Program) -> None:
        """Give the child those of the program's weights that it does not have yet."""
        if self._model_folder and not self._model_folder.add_weights(program.weights):
            self._model_folder = None
        if self._model_folder or self.facts.get("tflite") or (program.is_big and "big_models" not in self.facts):
            return
        new = {key: piece for key, piece in _pieces(program).items() if key not in self._sent}
        self.request("storing the model's weights", "store", {}, new)
        self._sent.update(new)

    def _compile(self, program: Program) -> DtypeBridge:
        if self.facts.get("tflite"):
            return self._compile_flatbuffer(program)
        self.send_weights(program)
        model = program.copy_skeleton() if self._model_folder else self._without_weights(program)
        doing, bridge = f"compiling the model {program.label}", DtypeBridge(model.graph)
        request: dict[str, Any] = {"label": program.label, "outputs": [info.name for info in model.graph.output]}
        if self._model_folder:
            request["path"] = str(self._model_folder.save_model(model, program.weights))
        else:
            self.request(doing, "store", {}, {"skeleton": np.frombuffer(model.SerializeToString(), np.uint8)})
            request["parts"] = ["skeleton", *(() if program.is_big else _pieces(program))]
            request["arrays"] = list(program.weights) if program.is_big else []
        self.request(doing, "compile", request)
        return bridge

    def _compile_flatbuffer(self, program: Program) -> DtypeBridge:
        if not isinstance(content := program.exported(), bytes):
            raise WorkbenchError(
                f"{self.name!r} runs .tflite models, and this is an ONNX model. Pass the .tflite file."
            )
        doing, graph = f"compiling the model {program.label}", program.skeleton.graph
        self.request(doing, "store", {}, {"flatbuffer": np.frombuffer(content, np.uint8)})
        outputs = [info.name for info in graph.output]
        request = {"label": program.label, "parts": ["flatbuffer"], "outputs": outputs}
        self.request(doing, "compile", request | {"stream": program.format.keeps_variables})
        return DtypeBridge(graph)  # a twin has no type that needs a cast, so it stays as it is

    def _without_weights(self, program: Program) -> ModelProto:
        if not program.is_big:
            return program.copy_skeleton()
        if (form := self.facts.get("big_models")) is None:
            raise WorkbenchError(
                f"The model is over 2 GB, too large for the one ModelProto that {self.name!r} takes. Cut it with "
                "onnx.utils.extract_model."
            )
        return program.with_weights_as_inputs() if form == "inputs" else program.with_placeholders()

    def _raise_logged_failure(self, printed: str) -> None:
        for logged, message in self.facts.get("failures", {}).items():
            if logged in printed:
                raise WorkbenchError(f"{self.name!r} {message}")

    def _describe(self, program: Program, facts: Mapping[str, Any]) -> DeviceInfo:
        """Check what the runtime says of a compiled program, and return it."""
        precision, where = facts.get("precision"), facts.get("placement", {})
        if precision is not None and str(precision) not in PRECISIONS:
            raise WorkbenchError(f"{self.name!r} has the precision {precision!r}. {choices(precision, PRECISIONS)}")
        names = {node.name for node in program.skeleton.graph.node}
        where = where if isinstance(where, dict) else dict.fromkeys(names, where)
        if odd := [place for place in where.values() if place not in PLACES]:
            raise WorkbenchError(f"{self.name!r} has the placement {odd[0]!r}. Choose from {listing(PLACES)}.")
        renamed = () if self.facts.get("tflite") else where.keys() - names
        placement = {_original(name, names): place for name, place in where.items() if name in renamed}
        placement |= {name: place for name, place in where.items() if name in names}
        origin = DeviceInfo(
            self.name, str(facts.get("version", "")), bool(facts.get("simulator")), precision, placement
        )
        notes = (str(facts["note"]),) if facts.get("note") else ()
        return replace(origin, notes=notes if self.facts.get("tflite") else (*notes, *notes_on(program)))


def _with_warnings(origin: DeviceInfo, printed: str) -> DeviceInfo:
    """Add ONNX Runtime's warnings as a note, if the provider took no node. They say why."""
    if set(origin.placement.values()) != {"cpu"}:
        return origin
    warnings = list(dict.fromkeys(line.strip() for line in WARNING.findall(printed.replace("\0", ""))))
    return (
        replace(origin, notes=(*origin.notes, f"Its last warnings were: {listing(warnings[::-1], 3)}."))
        if warnings
        else origin
    )


def _original(name: str, names: Collection[str]) -> str:
    """Return the node that a runtime made this one from. ONNX Runtime appends to names, as in n0_token_1."""
    stems = (name[: match.start()] for match in reversed(list(re.finditer("[_/]", name))))
    return next((stem for stem in stems if stem in names), "")


def _pieces(program: Program) -> dict[str, np.ndarray]:
    """Return what the agent stores of the weights, without copying them: a big model's arrays, or serialized parts."""
    if program.is_big:
        return {f"array/{name}": weight for name, weight in program.weights.items()}
    return {key: part for name, weight in program.weights.items() for key, part in _serialized(name, weight).items()}


def _serialized(name: str, weight: np.ndarray) -> dict[str, np.ndarray]:
    """Return two parts that together are a serialized model with this one initializer."""
    head = TensorProto(name=name, data_type=helper.np_dtype_to_tensor_dtype(weight.dtype), dims=weight.shape)
    start = head.SerializeToString() + field_start(TensorProto.RAW_DATA_FIELD_NUMBER, weight.nbytes)
    for number in GraphProto.INITIALIZER_FIELD_NUMBER, ModelProto.GRAPH_FIELD_NUMBER:
        start = field_start(number, len(start) + weight.nbytes) + start
    return {f"start/{name}": np.frombuffer(start, np.uint8), f"values/{name}": np.ravel(weight).view(np.uint8)}
