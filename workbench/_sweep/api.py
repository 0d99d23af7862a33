"""The public function `sweep`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .._core.errors import WorkbenchError, naming_lack_of_memory
from .._core.interrupts import counting_presses, shortening_interrupts
from .._core.precision import precision_named
from .._devices import registry
from .._devices.base import Device
from .._devices.cpu import CpuDevice
from .._devices.function import FunctionDevice
from .._devices.given import live_device, split_precision
from .._devices.session import Session
from .._logs.log import DeviceInfo
from .._model.load import Model, load_graph
from .._pipeline.executor import check_executor
from .._pipeline.progress import progress
from .._pipeline.provenance import now, versions
from .cases.like import subjects_like
from .cases.specimen import QDQ
from .grouping import grouped, known_findings, with_accepted
from .plan import known_names, names_in, tasks_for, whole_number
from .precision import precision_of
from .result import Sweep
from .run import Progress, Settings, run_tasks
from .schema import SweepData

MAX_PROBES = 80
TIMEOUT = 60  # seconds. The cases are small, and each hang costs this much
ONLY_QDQ = "The device quantizes float models itself, so it got only cases that are quantized already."


@shortening_interrupts()
@naming_lack_of_memory()
def sweep(
    device: Any,
    ops: Iterable[str] | None = None,
    dtypes: Iterable[str] | None = None,
    cases: int | None = None,
    seed: int = 0,
    *,
    like: Model | None = None,
    inputs: Any = None,
    precision: str | None = None,
    accept: Iterable[Any] | None = None,
    executor: Any = None,
    max_probes: int = MAX_PROBES,
    **options: Any,
) -> Sweep:
    """Find the operators that `device` computes wrongly, with no model at hand.

    Args:
        device: a name (see `devices()`), a device, or a function `run(model, feed) -> dict`.
        ops: the operators and patterns to try, such as "Conv". All by default.
        dtypes: the types to try, such as "float32", "int8" or "qdq".
        cases: the number of cases for each operator. By default, one with more attributes gets more.
        seed: the same seed gives the same cases.
        like: a model whose own layers, and pairs of them, are tried with nearby values, shapes and attributes.
        inputs: with `like`, a real sample. It gives each layer's shapes and the range of its values.
        precision: what the device computes in, as in `compare`.
        accept: known faults, which are shown but do not fail the sweep: operators, (operator, cause) pairs, or the
            findings of an earlier sweep.
        executor: a `concurrent.futures.Executor` or a `dask.distributed.Client`, to spread the operators over.
        max_probes: about the most further cases to spend on shrinking one finding and learning its condition.
        options: those of a device given by name, as in `device()`. A function takes `timeout`: it then runs in a
            child process, so that a crash or a hang is a finding.
    """
    from .cases import catalogue  # it builds all subjects, which `import workbench` need not wait for

    ops, dtypes = names_in(ops, "ops"), names_in(dtypes, "dtypes")
    cases = None if cases is None else whole_number(cases, "cases", 1)
    seed, max_probes = whole_number(seed, "seed", 0), whole_number(max_probes, "max_probes", 0)
    check_executor(executor)
    if inputs is not None and like is None:
        raise WorkbenchError("inputs= is a sample for the model in like=. Pass that model too, or leave inputs= out.")
    precision, options = split_precision(device, precision, options)
    stated = precision_named(precision)
    device, graph = _device(device, options), None if like is None else load_graph(like)
    with counting_presses(), Session(device) as session:
        is_tflite = session.launched.takes_tflite() or bool(graph and graph.program.format.has_twin)
        if graph and is_tflite and not graph.program.format.has_twin:
            raise WorkbenchError(
                f"{device.name!r} runs .tflite models, and like= is an ONNX model. Pass the .tflite file."
            )
        subjects, notes = subjects_like(graph, inputs) if graph else (catalogue.subjects(is_tflite), [])
        if session.profile.quantizes:
            dtypes, notes = [QDQ], [*notes, ONLY_QDQ]
        tasks = tasks_for(subjects, ops, dtypes, cases)
        known = known_findings(accept, known_names([*subjects, *catalogue.subjects(is_tflite)]))
        judged_at, note = (stated, "") if stated else precision_of(session, catalogue.samples(is_tflite))
        settings = Settings(device, judged_at, seed, max_probes)
        with progress("Sweeping", sum(task.cases for task in tasks), "cases") as advance:
            done = run_tasks(settings, tasks, session, executor, advance)
    result = Sweep(_data(settings, done, len(tasks), known, graph.name if graph else "", [*notes, note]))
    if isinstance(done.stop, WorkbenchError):
        error = WorkbenchError(f"{done.stop}\nWhat was found before it is kept in this error's .partial.")
        error.partial = result
        raise error from done.stop
    return result


def _device(device: Any, options: dict[str, Any]) -> Device:
    """Return the device. One that can run in a child process does, so that a crash is a finding."""
    device = "cpu" if isinstance(device, CpuDevice) and not options else device
    if isinstance(device, str) and (not (row := registry.built_in(device)) or "timeout" in row.options):
        options = {"timeout": TIMEOUT, **options}
    timeout = options.pop("timeout", None) if callable(device) else None
    if live := live_device(device, options):
        return replace(live, timeout=timeout) if isinstance(live, FunctionDevice) and timeout is not None else live
    raise WorkbenchError(f"A sweep needs a live device: a name or a function, not {type(device).__name__}.")


def _data(
    settings: Settings, done: Progress, total: int, known: Sequence[tuple[str, str, str]], like: str, notes: list[str]
) -> SweepData:
    results, origin = list(done.results.values()), done.origin or DeviceInfo(settings.device.name)
    findings, unused = with_accepted(grouped(results), known)
    why = f"Stopped after {len(results)} of {total} operators and patterns. {str(done.stop) or 'It was interrupted.'}"
    return SweepData(
        origin.device,
        origin.runtime,
        origin.simulator,
        settings.precision.name,
        settings.seed,
        tuple(cell for result in results for cell in result.cells),
        tuple(findings),
        like,
        tuple(filter(None, [*notes, *(result.note for result in results), *unused])),
        why if done.stop else "",
        now(),
        versions(),
    )
