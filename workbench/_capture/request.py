"""Settles what the arguments of `compare` and `record` mean: which model runs, where, and on what."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from onnx import ModelProto

from .._core.errors import WorkbenchError, listing
from .._devices import registry
from .._devices.base import Device
from .._devices.function import FunctionDevice
from .._devices.simulators.devices import Simulator
from .._inputs.dataset import Dataset
from .._inputs.images import Preprocess
from .._inputs.steps import Advance, Steps, check_steps
from .._io.paths import as_path
from .._logs.dumps.read import FileMapping
from .._logs.encodings import Encoding
from .._logs.open import open_log
from .._model.graph import Graph, is_quantized
from .._model.load import Model, load_graph
from .._pytorch.module import TorchModule, is_module
from .dumping import DumpingTarget
from .stepping import on_cpu
from .targets import LiveTarget, LogTarget, Target

NO_CALIBRATION = (
    "is a float model, and must be calibrated before an NPU can run it. Made-up inputs would give wrong scales: pass "
    "real ones as inputs= or calibration=, such as a folder of pictures."
)
UNUSED_ENCODINGS = "encodings= was not used: it is for a float model whose log shows that the device quantized it."
NEEDS_ONNX = "This device's tool gets ONNX models. For a .tflite file, run its tool yourself and pass the dump."
NEEDLESS_CALIBRATION = "calibration= is for a float ONNX model on vsi-sim, dpu-sim or rknn-sim. Leave it out here."


@dataclass(frozen=True)
class Request:
    """`original` is the float model that `graph` came from. `quantized` is set if that was done here.

    `module` is what the float model was exported from. With `has_steps`, each sample follows from the one before it.
    """

    graph: Graph
    target: Target
    samples: Dataset | None
    reference: Target | None = None
    original: Graph | None = None
    quantized: ModelProto | None = None
    calibration: Dataset | None = None
    encodings: Mapping[str, Encoding] = field(default_factory=dict)  # until a recovered model has taken them in
    has_steps: bool = False
    module: TorchModule | None = None

    @property
    def sample_count(self) -> int | None:
        return self.target.sample_count(self.samples)

    @property
    def notes(self) -> list[str]:
        assumed = (note for samples in (self.calibration, self.samples) if samples for note in samples.notes)
        return [*dict.fromkeys(assumed), *([UNUSED_ENCODINGS] if self.encodings else [])]


def resolve_request(
    model: Model,
    device: Any,
    inputs: Any,
    options: Mapping[str, Any],
    calibration: Any = None,
    preprocess: Preprocess | None = None,
    golden: Any = None,
    reference: Any = None,
    mapping: FileMapping | None = None,
    steps: int | None = None,
    advance: Advance | None = None,
) -> Request:
    check_steps(steps, advance)
    graph = load_graph(model)
    given = None if inputs is None else Dataset(graph, inputs, preprocess)
    target = resolve(graph, device, options, given, mapping)
    if steps and target.device:
        given = Steps(graph, inputs, preprocess, int(steps), advance, on_cpu(graph))
    elif steps:
        _check_logged_steps(target, steps)
    request = Request(graph, target, given, has_steps=bool(steps))
    if reference is not None:
        request = replace(request, reference=resolve(graph, reference, {}, given))
    for part in golden if isinstance(golden, tuple | list) else [] if golden is None else [golden]:
        request = _with_golden(request, part)
    devices = [target.device for target in (request.target, request.reference) if target]
    simulator = next((found for found in devices if isinstance(found, Simulator) and request.target.device), None)
    if graph.program.tflite and isinstance(request.target, DumpingTarget):
        raise WorkbenchError(NEEDS_ONNX)
    if is_quantized(graph) or graph.program.tflite or not (simulator or request.target.quantizes):
        if calibration is not None:
            raise WorkbenchError(NEEDLESS_CALIBRATION)
        return request
    samples = given if calibration is None or calibration is inputs else Dataset(graph, calibration, preprocess)
    if samples is None or (inputs is None and calibration is None):
        raise WorkbenchError(f"{graph.name} {NO_CALIBRATION}")
    if given in (None, samples):  # one set serves twice
        samples.keep()
    request = replace(request, samples=given or samples, calibration=samples)
    if simulator is None:
        return replace(request, target=request.target.calibrated(samples))
    quantized = simulator.quantize(graph, samples)
    return replace(
        request,
        graph=replace(load_graph(quantized), name=graph.name),
        original=request.original or graph,
        quantized=quantized,
    )


def resolve(
    graph: Graph, device: Any, options: Mapping[str, Any], inputs: Dataset | None, mapping: FileMapping | None = None
) -> Target:
    """The device or log that a `device` argument stands for."""
    if mapping is not None and not (isinstance(device, str | os.PathLike) and os.path.exists(as_path(device))):
        raise WorkbenchError(
            f"mapping= is for a dump's path, and {device!r:.60} is none. Check it, or leave mapping= out."
        )
    if isinstance(device, str) and (registry.is_device_name(device) or not _looks_like_path(device)):
        return _live(registry.named(device, options))
    if options:
        raise WorkbenchError(
            f"Unknown option {listing(options)}. Only a device given by name takes options of its own here."
        )
    if isinstance(device, Device):
        return _live(device)
    if isinstance(device, str | os.PathLike | Mapping):
        return LogTarget(open_log(device, graph, inputs, mapping))
    if callable(device):
        return LiveTarget(FunctionDevice(getattr(device, "__name__", type(device).__name__), device))
    raise WorkbenchError(f"A device is a name, a function, a log, a dict or a path, not {type(device).__name__}.")


def _with_golden(request: Request, golden: Any) -> Request:
    if request.module if is_module(golden) else request.original:
        raise WorkbenchError("golden= is a float model, a PyTorch module, or a tuple with one of each.")
    return (
        replace(request, module=TorchModule(golden))
        if is_module(golden)
        else replace(request, original=load_graph(golden))
    )


def _check_logged_steps(target: Target, steps: int) -> None:
    if not isinstance(target, LogTarget):
        raise WorkbenchError("This device dumps its tensors, and cannot take steps=. Pass the feeds as a data set.")
    if (held := len(target.log.samples)) != steps:
        raise WorkbenchError(f"The log holds {held} step(s), and cannot run more or fewer. Pass steps={held}.")


def _live(device: Device) -> Target:
    return DumpingTarget(device) if device.dumps else LiveTarget(device)


def _looks_like_path(text: str) -> bool:
    return os.path.exists(text) or any(mark in text for mark in "./\\")
