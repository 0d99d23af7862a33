"""Settles what the arguments of `compare` and `record` mean: which model runs, where, and on what."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._core.errors import WorkbenchError
from .._core.values import Values
from .._devices import registry
from .._devices.base import Device
from .._devices.given import live_device, refuse_options
from .._devices.simulators.devices import Simulator
from .._golden.interpreter import Interpreter
from .._inputs.dataset import UNUSED_PREPROCESS, Dataset
from .._inputs.images import Preprocess
from .._inputs.seeded import SeededSample
from .._inputs.steps import Advance, Steps, check_steps
from .._inputs.texts import Vocabulary
from .._io.paths import PathLike, as_path
from .._lineage.narrowness import Narrowness
from .._logs.dumps.read import FileMapping
from .._logs.encodings import ScaleFile, read_scales
from .._logs.log import Log
from .._logs.open import open_log
from .._model.graph import Graph, is_quantized
from .._model.load import Model, load_graph, model_path, with_variables_as_inputs
from .._pytorch.module import TorchModule, is_module
from .case import Case
from .variables import frames, with_carried_variables

NO_CALIBRATION = (
    "is a float model, and must be calibrated before an NPU can run it. Made-up inputs would give wrong scales: pass "
    "real ones as inputs= or calibration=, such as a folder of pictures."
)
NEEDLESS_CALIBRATION = (
    "calibration= is for a float model on a device that quantizes it, such as vsi-sim, dpu-sim or rknn-sim. Leave it "
    "out here."
)
NEEDS_ONNX = "This device's tool gets ONNX models. For a .tflite file, run its tool yourself and pass the dump."
NO_SCALES = "encodings= was not used: the file has no scale for any tensor."
UNUSED_ADVANCE = "advance= was not used: the log holds the inputs of each step."


def make_case(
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
    encodings: PathLike | None = None,
    signature: str | None = None,
) -> Case:
    """Load the model, the logs and the scales. With no scales, a simulator quantizes here. No device is opened."""
    check_steps(steps, advance)
    scales = ScaleFile({}) if encodings is None else read_scales(encodings)
    if encodings is not None and not scales.encodings:
        scales = ScaleFile({}, (NO_SCALES,))
    graph, vocabulary = load_graph(model, signature), Vocabulary(model_path(model))
    logged = with_variables_as_inputs(graph) if steps else graph
    samples = None if inputs is None else Dataset(graph, inputs, preprocess, vocabulary)
    source, notes = _device_or_log(logged, device, options, samples, mapping), []
    if isinstance(source, Device) and source.profile and source.profile.dumps and graph.program.format.has_twin:
        raise WorkbenchError(NEEDS_ONNX)
    if isinstance(source, Log):
        held, is_one_stream = len(source.samples), logged is not graph  # else it may hold the steps of several prompts
        if steps and (held != steps if is_one_stream else held % steps) and not vocabulary.end_tokens:
            raise WorkbenchError(f"The log holds {held} step(s), and cannot run more or fewer. Pass steps={held}.")
        notes += [UNUSED_ADVANCE] * (advance is not None)
    elif steps and advance is None and logged is not graph:
        samples = frames(graph, inputs, preprocess, int(steps))
    elif steps:
        cpu = Interpreter(graph)

        def on_cpu(feed: Values) -> Values:
            return cpu.run(graph.nodes, feed, graph.outputs)

        samples = Steps(graph, inputs, preprocess, vocabulary, int(steps), advance, on_cpu)
    notes += [UNUSED_PREPROCESS] * (preprocess is not None and inputs is None and calibration is None)
    case = Case(
        graph, source, samples, encodings=scales.encodings, has_steps=bool(steps), notes=(*notes, *scales.notes)
    )
    if reference is not None:
        case = replace(case, reference=_device_or_log(logged, reference, {}, samples))
    case = _with_golden(case, golden)
    if calibration is not None:
        calibration = samples if calibration is inputs else Dataset(graph, calibration, preprocess, vocabulary)
    if isinstance(source, Device):
        case = replace(case, samples=samples or calibration or SeededSample(graph))
    case = with_carried_variables(replace(case, calibration=calibration))
    return case if case.can_take_scales else _quantized_by_simulator(case)


def calibration_samples(case: Case) -> Dataset:
    """Return the samples with which a device quantizes the case's float model, or raise if there are none."""
    samples = case.calibration or case.samples
    if samples is None or samples.is_seeded:
        raise WorkbenchError(f"{case.graph.name} {NO_CALIBRATION}")
    samples.keep()  # they may serve as the inputs too, or be sent again after a crash
    return samples


def _quantized_by_simulator(case: Case) -> Case:
    graph, devices = case.graph, (case.source, case.reference)
    simulator = next((device for device in devices if isinstance(device, Simulator)), None)
    if not simulator or isinstance(case.source, Log) or is_quantized(graph) or graph.program.format.has_twin:
        return case
    quantized = simulator.quantize(graph, samples := calibration_samples(case))
    return replace(
        case,
        graph=replace(load_graph(quantized), name=graph.name),
        original=case.original or graph,
        calibration=samples,
        quantized=quantized,
    )


def _device_or_log(
    graph: Graph, device: Any, options: Mapping[str, Any], inputs: Dataset | None, mapping: FileMapping | None = None
) -> Device | Log:
    """Return what a `device` or `reference=` argument stands for."""
    if mapping is not None and not (isinstance(device, str | os.PathLike) and os.path.exists(as_path(device))):
        raise WorkbenchError(
            f"mapping= is for a dump's path, and {device!r:.60} is none. Check it, or leave mapping= out."
        )
    is_path = isinstance(device, str) and _looks_like_path(device) and not registry.is_device_name(device)
    if is_path or isinstance(device, os.PathLike | Mapping):
        refuse_options(options)
        return open_log(device, graph, inputs, mapping)
    if live := live_device(device, options):
        return live
    if isinstance(device, list | tuple) and (call := _as_one_provider(device)):
        raise WorkbenchError(
            f"A device is one provider, and not a list of them. Pass {call}. What it refuses still runs on the CPU, "
            "and result.layers.placement says where each layer ran."
        )
    raise WorkbenchError(f"A device is a name, a function, a log, a dict or a path, not {type(device).__name__}.")


def _as_one_provider(providers: Sequence[Any]) -> str:
    """Return the arguments that stand for ONNX Runtime's list of providers, or "" if it is no such list."""
    match providers:
        case [str(name), Mapping() as options] | [[str(name), Mapping() as options], *_]:
            return f"{name!r}, options={dict(options)!r}"
        case [str(name), *_] if registry.is_device_name(name):
            return repr(name)
    return ""


def _with_golden(case: Case, golden: Any) -> Case:
    """Add what the model was made from. The last of that is its float model, if it has its format and more bits."""
    parts = list(golden) if isinstance(golden, tuple | list) else [] if golden is None else [golden]
    modules = [TorchModule.of(part) for part in parts if is_module(part)]
    if len(modules) > 1:
        raise WorkbenchError("golden= takes one PyTorch module at most, and then the models that were made from it.")
    graphs, graph = [load_graph(part) for part in parts if not is_module(part)], case.graph
    is_same_format = graphs and graphs[-1].program.format.name == graph.program.format.name
    original = graphs.pop() if is_same_format and Narrowness.of(graph) > Narrowness.of(graphs[-1]) else None
    return replace(case, original=original, ancestors=(*modules, *graphs))


def _looks_like_path(text: str) -> bool:
    return os.path.exists(text) or any(mark in text for mark in "./\\")
