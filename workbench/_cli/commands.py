"""What each command does. Each returns its exit code."""

import argparse
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from .._core.errors import WorkbenchError, naming_lack_of_memory
from .._devices.discover import device_rows
from .._devices.registry import is_device_name
from .._fix.repro import export
from .._inputs.dataset import Dataset
from .._inputs.random_inputs import seeded_feed
from .._io.paths import PathLike, as_path, write_file
from .._logs.dumps.runner_files import replaced_by_kit, write_kit
from .._model.load import load_graph
from .._public import Comparison, compare, diff, evaluate, record, tap
from .._report.text import count
from .._result.comparison import is_known_usable
from . import summary, sweep
from .demo import BUGGY_LAYER, demo
from .functions import imported, torch_module
from .overwrite_guard import refuse_overwriting
from .parser import REPORT

OK, FAULT, ERROR = 0, 1, 2


def _compare(function: Callable[..., Comparison], arguments: argparse.Namespace) -> int:
    repro = [export.writable(arguments.export) / name for name in export.FILES] if arguments.export else []
    _protect(arguments, [arguments.html, arguments.json, arguments.csv, arguments.save, arguments.quantized, *repro])
    arguments.mapping = {file: tensor or None for file, tensor in arguments.map} or None
    arguments.metric = imported(arguments.metric, "--metric") if arguments.metric else None
    if arguments.torch:
        arguments.golden = [torch_module(arguments.torch), *(arguments.golden or ())]
    arguments.at_least, arguments.at_most = dict(arguments.at_least) or None, dict(arguments.at_most) or None
    result = function(
        arguments.model,
        arguments.device,
        arguments.inputs,
        **_options(
            arguments,
            *("strict", "golden", "reference", "accept", "max_probes", "mapping", "memory", "encodings"),
            *("metric", "at_least", "at_most", "labels"),
        ),
    )
    print(result.details if arguments.details else result)
    for path, write in (
        (arguments.html, result.to_html),
        (arguments.json, result.to_json),
        (arguments.csv, result.to_csv),
        (arguments.save, result.save),
    ):
        if path:
            write(path)
    if arguments.quantized:
        if result.quantized_model is None:
            raise WorkbenchError(
                "--quantized needs a float model and a device that quantizes it: nothing was quantized here."
            )
        write_file(arguments.quantized, [result.quantized_model.SerializeToString()])
    if arguments.export and not result.ok:
        print(f"The worst finding's repro is in {result.findings[0].export(arguments.export)}")
    is_gate = arguments.usable or arguments.at_least is not None or arguments.at_most is not None
    is_unusable = is_gate and not is_known_usable(result)
    return FAULT if not result.ok or is_unusable else ERROR if result.partial else OK


def _sweep(arguments: argparse.Namespace) -> int:
    _protect(arguments, [arguments.html, arguments.save])
    result = sweep.run(arguments, _device_options(arguments))
    return OK if result.ok else FAULT if any(finding.fails for finding in result.findings) else ERROR


def _summary(arguments: argparse.Namespace) -> int:
    refuse_overwriting(filter(None, [arguments.html]), [], [], [*arguments.results, *(arguments.baseline or ())])
    has_fault, is_unfinished = summary.run(arguments)
    return FAULT if has_fault else ERROR if is_unfinished else OK


def _record(arguments: argparse.Namespace) -> int:
    _protect(arguments, [arguments.output])
    try:
        log = record(arguments.model, arguments.device, arguments.inputs, **_options(arguments))
    except WorkbenchError as error:
        if (log := error.partial) is None:
            raise
        print(f"workbench: {error.__cause__}", file=sys.stderr)
    part = f" of the first {count(len(log.samples), 'sample')}" * log.partial
    print(f"Wrote {count(len(log), 'tensor')}{part} to {log.save(arguments.output)}")
    return ERROR if log.partial else OK


@naming_lack_of_memory()
def _tap(arguments: argparse.Namespace) -> int:
    path = as_path(arguments.output)
    is_file = path.suffix in (".onnx", ".tflite")
    _protect(arguments, [path] if is_file else replaced_by_kit(path))
    model = tap(arguments.model, arguments.layers, signature=arguments.signature)
    graph, suffix = load_graph(model), ".tflite" if isinstance(model, bytes) else ".onnx"
    if is_file and path.suffix != suffix:
        raise WorkbenchError(f"The tapped model is a {suffix} file too. Give --output that suffix, not {path.suffix}.")
    if not is_file:
        write_kit(path, model, Dataset(graph, arguments.inputs, None) if arguments.inputs else [seeded_feed(graph)])
    elif arguments.inputs:
        raise WorkbenchError(f"Inputs are written beside the model. Pass a folder as --output, not {path}.")
    else:
        write_file(path, [model if isinstance(model, bytes) else model.SerializeToString()])
    print(f"Wrote a model with {count(len(graph.outputs), 'output')} to {path}")
    return OK


def _diff(arguments: argparse.Namespace) -> int:
    print(diff(arguments.folder).to_string(index=False))
    return OK


def _devices(arguments: argparse.Namespace) -> int:
    for name, kind, available, reason in device_rows(via=arguments.via, python=arguments.python):
        print(f"{name:10} {kind:10} {'available' if available else reason}")
    return OK


def _demo(_: argparse.Namespace) -> int:
    healthy, buggy = demo()
    print(f"A small digit classifier on the CPU:\n\n{healthy}\n")
    print(f"The same on a simulated device, with a padding bug planted in {BUGGY_LAYER}:\n\n{buggy}\n")
    print(f"The report is in {buggy.to_html(REPORT)}")
    return OK


def _protect(arguments: argparse.Namespace, outputs: Iterable[PathLike | None]) -> None:
    """Refuses, before any work, an output that is one of the command's inputs."""

    def given(*names: str) -> list[Any]:
        values = filter(None, map(vars(arguments).get, names))
        return [item for value in values for item in (value if isinstance(value, list) else [value])]

    logs = [name for name in given("device", "reference") if not is_device_name(name)]
    settings = [value for _, value in given("option", "provider_option")]
    refuse_overwriting(
        filter(None, outputs),
        given("model", "golden", "like"),
        given("inputs", "calibration", "encodings", "labels") + logs,
        settings,
    )


def _device_options(arguments: argparse.Namespace) -> dict[str, Any]:
    if own := [key for key, _ in arguments.option if key in (*vars(arguments), "options")]:
        raise WorkbenchError(f"{own[0]!r} is not for --option: it has an argument of its own. See --help.")
    return dict(arguments.option) | ({"options": dict(arguments.provider_option)} if arguments.provider_option else {})


def _options(arguments: argparse.Namespace, *more: str) -> dict[str, Any]:
    options = {
        name: getattr(arguments, name)
        for name in ("layers", "precision", "python", "via", "timeout", "calibration", "steps", "signature", *more)
    }
    options |= {n: imported(given, f"--{n}") for n in ("advance", "preprocess") if (given := getattr(arguments, n))}
    options |= _device_options(arguments)
    return {name: value for name, value in options.items() if value is not None}


COMMANDS: dict[str, Callable[[argparse.Namespace], int]] = {
    "compare": partial(_compare, compare),
    "evaluate": partial(_compare, evaluate),
    "sweep": _sweep,
    "summary": _summary,
    "record": _record,
    "tap": _tap,
    "diff": _diff,
    "devices": _devices,
    "demo": _demo,
}
