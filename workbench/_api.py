"""The public functions."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from onnx import ModelProto

from ._accuracy.bound import Limit, MetricBound
from ._accuracy.own_metric import Metric
from ._capture.arguments import make_case
from ._capture.case import MAX_PROBES, Known
from ._core.errors import WorkbenchError, naming_lack_of_memory
from ._core.interrupts import shortening_interrupts
from ._core.memory_budget import budget_bytes
from ._devices.given import split_precision
from ._diagnose.known_faults import known_faults
from ._golden.tap_types import with_inferred_taps
from ._inputs.dataset import Dataset
from ._inputs.images import Preprocess
from ._inputs.labels import Labels
from ._inputs.steps import Advance
from ._io.paths import PathLike
from ._logs.dumps.read import FileMapping
from ._logs.log import Log
from ._logs.open import open_log
from ._model.layers import Selection, find_layers, outputs_of, select
from ._model.load import Model, load_graph
from ._pipeline.compare import run_comparison
from ._pipeline.executor import check_executor
from ._pipeline.provenance import model_hash
from ._pipeline.record import record_log
from ._pipeline.stated_scales import with_stated_scales
from ._result.comparison import Comparison, is_known_usable

# The option with which `evaluate` calls `compare`. It is no identifier, so no device has it.
WORST_ONLY = "worst only"


@shortening_interrupts()
@naming_lack_of_memory()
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
    at_least: Limit = None,
    at_most: Limit = None,
    labels: Any = None,
    executor: Any = None,
    memory: int | str | None = None,
    max_probes: int = MAX_PROBES,
    mapping: FileMapping | None = None,
    encodings: PathLike | None = None,
    golden: Any = None,
    calibration: Any = None,
    preprocess: Preprocess | None = None,
    steps: int | None = None,
    advance: Advance | None = None,
    signature: str | None = None,
    **options: Any,
) -> Comparison:
    """Find the layers of `model` that `device` computes wrongly.

    Args:
        model: a path, bytes, an `onnx.ModelProto`, a folder of onnxruntime-genai, or "digits" for the demo model.
        device: a name (see `devices()`), a device, a function `run(model, feed) -> dict`, a `Log`, a dict of tensor
            name → array, or the path of a log or of a vendor's dump.
        inputs: a dict of arrays, one array, an .npy or .npz file, a text, or a data set: a list, an iterator or a
            folder. Without it, a device gets seeded inputs, and a log must hold its own.
        layers: the layers to tap, as names or positions; `[]` for the outputs alone. All by default.
        precision: what the device computes in, if it neither says so nor shows it.
        strict: demand equal bits.
        reference: a device or a log to stand in for the CPU.
        accept: known (layer, cause) pairs, which are shown but do not fail the run. A third item is the lowest
            `finding.sqnr_db` that is still accepted.
        metric: a function of the original's and the shipped outputs, whose results go into `Comparison.samples` and
            `Comparison.metrics`. It is also called with the original's outputs on both sides.
        at_least: the lowest mean of `metric` at which the model is `usable`, or a dict of such means by the names in
            `Comparison.metrics`.
        at_most: the same for metrics of which less is better, such as `{"kl": 0.1}`.
        labels: the right class of each sample, in order.
        executor: a `concurrent.futures.Executor` or a `dask.distributed.Client`, to spread a data set over.
        memory: the most to spend on layers' tensors, in bytes or as a text such as "4GB". The rest goes to disk.
            By default, half of the machine's memory.
        max_probes: the most compiles to spend on finding the region of a fault that taps hide.
        mapping: for a dump, file name → tensor or layer name, or None to leave the file out.
        encodings: the file in which a vendor's tool wrote the scales that it chose for a float `model`. With no
            log, the model is quantized with them, and the device runs that.
        golden: what `model` was made from: the float model of a quantized one, to measure quantization loss; an ONNX
            or TFLite model or a `torch.nn.Module`, to check the conversion or the export; or a tuple, oldest first.
        calibration: the samples with which a simulator quantizes a float model, if not `inputs`.
        preprocess: returns an array or a dict of arrays for a picture, which it gets as a PIL image in RGB; for a text;
            and for the path of any file that holds no arrays, such as a .wav file.
        steps: for a model with state, the number of steps to run from each of `inputs`. Each step is a sample.
        advance: a function of a step's feed and the device's outputs, which returns the next feed. Without it, a
            language model decodes greedily.
        signature: the entry point to compare, of a TFLite model that has several.
        options: those of a device given by name, as in `device()`.
    """
    precision, options = split_precision(device, precision, options)
    layers = list(layers) if isinstance(layers, Iterator) else layers
    bound, labels = MetricBound.of(metric is not None, at_least, at_most), None if labels is None else Labels(labels)
    judges_worst_only = options.pop(WORST_ONLY, False)
    memory = budget_bytes(memory)
    check_executor(executor)
    if steps is not None and executor is not None:
        raise WorkbenchError("Each of steps= needs the one before it, so workers cannot help. Leave executor= out.")
    case = make_case(
        model,
        device,
        inputs,
        options,
        calibration,
        preprocess,
        golden,
        reference,
        mapping,
        steps,
        advance,
        encodings,
        signature,
    )
    case = replace(case, selection=layers, precision=precision, strict=strict, metric=metric, bound=bound)
    case = with_stated_scales(replace(case, max_probes=max_probes, memory=memory))
    case = replace(case, labels=labels, judges_worst_only=judges_worst_only)
    case = replace(case, accepted=known_faults(accept, case.graph))
    with ThreadPoolExecutor(1) as background:
        return run_comparison(case, executor, background.submit(model_hash, model).result)


def evaluate(
    model: Model, device: Any, inputs: Any, *, golden: Any = None, labels: Any = None, **options: Any
) -> Comparison:
    """Measure the accuracy of `model` on a whole data set, at the speed of the runtimes.

    The outputs of every sample are set against the original's. The layers are then judged on the first sample, and on
    up to four of the worst. It takes the arguments of `compare`, except `steps=`.
    """
    if options.get("steps") is not None:
        raise WorkbenchError("evaluate() scores every position of a text in one run. For steps=, use compare().")
    options[WORST_ONLY] = True
    return compare(model, device, inputs, golden=golden, labels=labels, **options)


def assert_matches(
    model: Model, device: Any, inputs: Any = None, *, usable: bool = False, **options: Any
) -> Comparison:
    """`compare`, for tests: raises AssertionError with the summary unless the result is ok and whole.

    With `usable=True`, `at_least=` or `at_most=`, the model must be known to be usable too.
    """
    __tracebackhide__ = True
    result = compare(model, device, inputs, **options)
    demands_usable = usable or options.get("at_least") is not None or options.get("at_most") is not None
    if not result.ok or result.partial or (demands_usable and not is_known_usable(result)):
        raise AssertionError(str(result))
    return result


@shortening_interrupts()
@naming_lack_of_memory()
def record(
    model: Model,
    device: Any,
    inputs: Any = None,
    *,
    layers: Selection = None,
    calibration: Any = None,
    preprocess: Preprocess | None = None,
    steps: int | None = None,
    advance: Advance | None = None,
    signature: str | None = None,
    **options: Any,
) -> Log:
    """Run `model` on a live device, and log its layers' outputs in order. The arguments are those of `compare`."""
    case = make_case(
        model, device, inputs, options, calibration, preprocess, steps=steps, advance=advance, signature=signature
    )
    return record_log(replace(case, selection=layers))


def quantize(model: Model, device: Any, inputs: Any, *, preprocess: Preprocess | None = None) -> ModelProto:
    """The float `model` in the scheme of the simulator `device`, calibrated on `inputs`: what `compare` would run."""
    case = make_case(model, device, inputs, {}, preprocess=preprocess)
    if not isinstance(case.quantized, ModelProto):
        raise WorkbenchError("quantize() takes an ONNX model that is not quantized yet, and 'vsi-sim' or 'dpu-sim'.")
    return case.quantized


def read_log(path: PathLike, model: Model, inputs: Any = None, mapping: FileMapping | None = None) -> Log:
    """Open what `Log.save` wrote, or a vendor's dump. Its `inputs` help to match a dump's files, as in `compare`."""
    graph = load_graph(model)
    return open_log(path, graph, None if inputs is None else Dataset(graph, inputs, None), mapping)


def tap(model: Model, layers: Selection = None, *, signature: str | None = None) -> Any:
    """A copy of `model` whose layers' outputs follow its own: a `ModelProto` or, for a TFLite model, its bytes."""
    graph = load_graph(model, signature)
    program = with_inferred_taps(graph, outputs_of(select(find_layers(graph), layers)), None)
    return program.exported()
