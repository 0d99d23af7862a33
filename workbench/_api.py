"""The public functions."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from onnx import ModelProto

from ._capture.compile_cache import CompileCache
from ._capture.options import CompareOptions, Metric
from ._capture.request import resolve_request
from ._capture.tap_fallback import check_shipped, fewer_taps
from ._core.errors import WorkbenchError
from ._core.memory_budget import budget_bytes
from ._core.values import Values
from ._devices import registry
from ._diagnose.known_faults import Known, known_faults
from ._golden.interpreter import Interpreter
from ._inputs.dataset import Dataset
from ._inputs.images import Preprocess
from ._inputs.random_inputs import seeded_feed
from ._io.paths import PathLike
from ._logs.dumps.read import FileMapping
from ._logs.log import Log, Sample
from ._logs.open import open_log
from ._model.graph import Graph
from ._model.layers import Layer, Selection, find_layers, outputs_of, select
from ._model.load import Model, load_graph
from ._model.program import Program
from ._model.taps import tapped
from ._model.types import inferred_types, type_of
from ._pipeline.compare import run_comparison
from ._pipeline.dataset_loop import expected_samples
from ._pipeline.progress import progress
from ._pipeline.provenance import model_hash
from ._pipeline.workers import check_executor
from ._result.comparison import Comparison


def compare(
    model: Model,
    device: Any,
    inputs: Any = None,
    *,
    layers: Selection = None,
    precision: str | None = None,
    strict: bool = False,
    reference: Any = None,
    accept: Iterable[Known] | None = None,
    metric: Metric | None = None,
    executor: Any = None,
    memory: int | str | None = None,
    max_probes: int = 40,
    mapping: FileMapping | None = None,
    golden: Model | None = None,
    calibration: Any = None,
    preprocess: Preprocess | None = None,
    **options: Any,
) -> Comparison:
    """Find the layers of `model` that `device` computes wrongly.

    Args:
        model: a path, bytes, an `onnx.ModelProto`, or "digits" for the demo model.
        device: a name (see `devices()`), a device, a function `run(model, feed) -> dict`, a `Log`, a dict of tensor
            name → array, or the path of a log or of a vendor's dump.
        inputs: a dict of arrays, one array, an .npy or .npz file, or a data set: a list, an iterator or a folder.
            Without it, a device gets seeded inputs, and a log must hold its own.
        layers: the layers to tap, as names or positions; `[]` for the outputs alone. All by default.
        precision: what the device computes in, if it neither says so nor shows it.
        strict: demand equal bits.
        reference: a device or a log to stand in for the CPU.
        accept: known (layer, cause) pairs, which are shown but do not fail the run.
        metric: a function of the expected and the device's outputs, whose results go into `Comparison.samples`.
        executor: a `concurrent.futures.Executor` or a `dask.distributed.Client`, to spread a data set over.
        memory: the most to spend on layers' tensors, in bytes or as a text such as "4GB". The rest goes to disk.
            By default, half of the machine's memory.
        max_probes: the most compiles to spend on finding the region of a fault that taps hide.
        mapping: for a dump, file name → tensor or layer name, or None to leave the file out.
        golden: the float model that a quantized `model` came from, to measure quantization loss.
        calibration: the samples with which a simulator quantizes a float model, if not `inputs`.
        preprocess: turns a picture, a PIL image in RGB, into an array or a dict of arrays.
        options: those of a device given by name, as in `device()`.
    """
    if precision is not None and "precision" in registry.options_of(device):
        options["precision"], precision = precision, None  # a request: the device says what it made of it
    layers = list(layers) if isinstance(layers, Iterator) else layers
    compare_options = CompareOptions(layers, precision, strict, metric, max_probes, budget_bytes(memory))
    check_executor(executor)
    request = resolve_request(model, device, inputs, options, calibration, preprocess, golden, reference, mapping)
    known = known_faults(accept, request.graph)
    with ThreadPoolExecutor(1) as background:
        digest = background.submit(model_hash, model)
        return run_comparison(request, compare_options, executor, known, digest.result)


def assert_matches(model: Model, device: Any, inputs: Any = None, **options: Any) -> Comparison:
    """`compare`, for tests: raises AssertionError with the summary unless the result is ok and whole."""
    __tracebackhide__ = True
    result = compare(model, device, inputs, **options)
    if not result.ok or result.partial:
        raise AssertionError(str(result))
    return result


def record(
    model: Model,
    device: Any,
    inputs: Any = None,
    *,
    layers: Selection = None,
    calibration: Any = None,
    preprocess: Preprocess | None = None,
    **options: Any,
) -> Log:
    """Run `model` on a live device, and log its layers' outputs in order. The arguments are those of `compare`."""
    request = resolve_request(model, device, inputs, options, calibration, preprocess)
    graph, every = request.graph, find_layers(request.graph)
    chosen = select(every, layers)
    if isinstance(live := request.device, Log):
        raise WorkbenchError("record() needs a live device, and this is a log. Open it with read_log().")
    order = dict.fromkeys([name for layer in every for name in layer.outputs] + graph.outputs)
    program, notes, samples = None, list[str](), list[Sample]()
    with progress("Recording", expected_samples(request)) as advance, live.open() as compile:
        cache = CompileCache(live, compile, every)
        for feed in request.samples or [seeded_feed(graph)]:
            program = program or _with_taps(graph, outputs_of(chosen), feed)
            try:
                tensors, origin = cache.run(program, feed)
            except WorkbenchError as refusal:
                if samples or program is graph.program:
                    raise
                check_shipped(graph, cache, feed, refusal)
                program, notes = _with_fewer_taps(graph, chosen, cache, feed)
                tensors, origin = cache.run(program, feed)
            samples.append(Sample(feed, {name: tensors[name] for name in order if name in tensors}))
            advance()
    return Log(samples, replace(origin, notes=(*origin.notes, *notes)))


def quantize(model: Model, device: Any, inputs: Any, *, preprocess: Preprocess | None = None) -> ModelProto:
    """The float `model` in the scheme of the simulator `device`, calibrated on `inputs`: what `compare` would run."""
    request = resolve_request(model, device, inputs, {}, preprocess=preprocess)
    if request.quantized is None:
        raise WorkbenchError("quantize() takes a model that is not quantized yet, and 'vsi-sim' or 'dpu-sim'.")
    return request.quantized


def read_log(path: PathLike, model: Model, inputs: Any = None, mapping: FileMapping | None = None) -> Log:
    """Open what `Log.save` wrote, or a vendor's dump. Its `inputs` help to match a dump's files, as in `compare`."""
    graph = load_graph(model)
    return open_log(path, graph, None if inputs is None else Dataset(graph, inputs, None), mapping)


def tap(model: Model, layers: Selection = None) -> ModelProto:
    """A copy of `model` whose layers' outputs follow its own as graph outputs."""
    graph = load_graph(model)
    return _with_taps(graph, outputs_of(select(find_layers(graph), layers)), None).complete()


def _with_fewer_taps(
    graph: Graph, layers: Sequence[Layer], cache: CompileCache, feed: Values
) -> tuple[Program, list[str]]:
    taken, notes = fewer_taps(graph, layers, lambda taps: cache.run(_with_taps(graph, taps, feed), feed))
    return _with_taps(graph, outputs_of(taken), feed), notes


def _with_taps(graph: Graph, names: Sequence[str], feed: Values | None) -> Program:
    """Taps need a type and a rank. A run on the CPU finds those that ONNX cannot infer."""
    types = inferred_types(graph.program)
    if unknown := [name for name in names if name not in types and name not in graph.outputs]:
        values = Interpreter(graph).run(graph.nodes, seeded_feed(graph) if feed is None else feed, unknown)
        types |= {name: type_of(value) for name, value in values.items()}
    return tapped(graph, names, types)
