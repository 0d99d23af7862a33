"""The `workbench` command. It exits with 0 when all is well, 1 on a fault and 2 on bad input."""

import argparse
import io
import re
import sys
import traceback
from collections.abc import Iterable, Sequence
from typing import Any

from .._api import compare, evaluate, record, tap
from .._capture.case import Known
from .._core.errors import WorkbenchError, naming_lack_of_memory
from .._devices.discover import devices
from .._devices.registry import is_device_name
from .._fix.repro import export
from .._inputs.dataset import Dataset
from .._inputs.random_inputs import seeded_feed
from .._io.paths import PathLike, as_path, write_file
from .._logs.dumps.runner_files import replaced_by_kit, write_kit
from .._logs.dumps.vsinpu_diff import diff
from .._model.load import load_graph
from .._report.text import count
from .._result.comparison import is_known_usable
from . import summary, sweep
from .demo import BUGGY_LAYER, demo
from .functions import imported, torch_module
from .overwrite_guard import refuse_overwriting

REPORT = "workbench-report.html"
OK, FAULT, ERROR = 0, 1, 2


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # layer names come in any script
    try:
        return arguments.command(arguments)
    except WorkbenchError as error:
        print(f"workbench: {error}", file=sys.stderr)
    except Exception:  # Python's own exit code would read as a fault of the device
        traceback.print_exc()
    return ERROR


def _compare(arguments: argparse.Namespace) -> int:
    repro = [export.writable(arguments.export) / name for name in export.FILES] if arguments.export else []
    _protect(arguments, [arguments.html, arguments.json, arguments.csv, arguments.save, arguments.quantized, *repro])
    arguments.mapping = {file: tensor or None for file, tensor in arguments.map} or None
    arguments.metric = imported(arguments.metric, "--metric") if arguments.metric else None
    if arguments.torch:
        arguments.golden = [torch_module(arguments.torch), *(arguments.golden or ())]
    for name in ("at_least", "at_most"):
        setattr(arguments, name, (bounds := dict(getattr(arguments, name))).get("", bounds or None))
    result = arguments.function(
        arguments.model,
        arguments.device,
        arguments.inputs,
        **_options(
            arguments,
            *("strict", "golden", "reference", "accept", "max_probes", "mapping", "memory", "encodings"),
            *("metric", "at_least", "at_most", "labels"),
        ),
    )
    print(result)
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
    for name, kind, available, reason in devices(via=arguments.via, python=arguments.python).itertuples(index=False):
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


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    return key, value


def _bound(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        return name, float(number)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected NUMBER or NAME=NUMBER, not {text!r}") from None


def _known_fault(text: str) -> Known:
    """Read LAYER=CAUSE or LAYER=CAUSE:DB. A layer's name may hold an equals sign, and no cause does."""
    if not (found := re.fullmatch(r"(.*)=([^=:]*)(?::(-?\d+(?:\.\d+)?))?", text, re.S)):
        raise argparse.ArgumentTypeError(f"expected LAYER=CAUSE or LAYER=CAUSE:DB, not {text!r}")
    return (found[1], found[2], float(found[3])) if found[3] else (found[1], found[2])


def _parser() -> argparse.ArgumentParser:
    model = argparse.ArgumentParser(add_help=False)
    model.add_argument("model", help="an .onnx or .tflite file, or 'digits' for the demo model")
    model.add_argument(
        "--layers", action="extend", nargs="*", metavar="NAME", help="tap only these layers; with no name, only outputs"
    )
    model.add_argument(
        "--inputs", action="extend", nargs="+", metavar="FILE", help="array files, pictures, texts, folders"
    )
    model.add_argument("--signature", metavar="NAME", help="the entry point, of a .tflite file that has several")

    place = argparse.ArgumentParser(add_help=False)
    place.add_argument("--via", metavar="COMMAND", help="how to reach a board, such as 'ssh board'")
    place.add_argument("--python", metavar="PATH", help="the interpreter that has the device's runtime")

    settings = argparse.ArgumentParser(add_help=False, parents=[place])
    settings.add_argument("--precision", help="float32, tf32, float16 or bfloat16")
    settings.add_argument("--timeout", type=float, metavar="SECONDS", help="the limit for each compile and run")
    for flag, text in (
        ("--option", "a device's option, such as target=GPU"),
        ("--provider-option", "a provider's or a backend's own"),
    ):
        settings.add_argument(flag, type=_pair, action="append", default=[], metavar="KEY=VALUE", help=text)

    run = argparse.ArgumentParser(add_help=False, parents=[model, settings])
    run.add_argument("device", help="a name from 'workbench devices' or, for compare, the path of a log or a dump")
    run.add_argument(
        "--calibration", action="extend", nargs="+", metavar="FILE", help="the samples that a simulator quantizes with"
    )
    run.add_argument("--steps", type=int, metavar="N", help="run a model with state for this many steps")
    run.add_argument("--advance", metavar="MODULE:FUNCTION", help="gives the next step's feed; greedy by default")
    run.add_argument("--preprocess", metavar="MODULE:FUNCTION", help="makes a sample of a picture, a text or a file")

    parser = argparse.ArgumentParser("workbench", description="Find the layer that a device computes wrongly.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: Any, text: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text, parents=parents)
        added.set_defaults(command=command)
        return added

    comparing = argparse.ArgumentParser(add_help=False, parents=[run])
    comparing.add_argument("--strict", action="store_true", help="demand equal bits")
    comparing.add_argument(
        "--golden", metavar="FILE", action="append", help="a model that this one was made from; repeat it, oldest first"
    )
    comparing.add_argument(
        "--torch", metavar="MODULE:NAME", help="the exported PyTorch module, or a function that builds it"
    )
    comparing.add_argument("--usable", action="store_true", help="also exit with 1 unless the model is usable")
    comparing.add_argument("--metric", metavar="MODULE:FUNCTION", help="your own measure of the outputs")
    for flag, side in ("--at-least", "below"), ("--at-most", "above"):
        text = f"exit with 1 {side} this mean"
        comparing.add_argument(flag, type=_bound, action="append", default=[], metavar="[NAME=]X", help=text)
    comparing.add_argument("--labels", metavar="FILE", help="each sample's class: an .npy file, or a line for each")
    comparing.add_argument("--reference", metavar="DEVICE", help="a device or a log to stand in for the CPU")
    comparing.add_argument(
        "--map", type=_pair, action="append", default=[], metavar="FILE=TENSOR", help="what a dump's file holds"
    )
    comparing.add_argument(
        "--encodings", metavar="FILE", help="the scales that a vendor's tool chose, as it wrote them"
    )
    comparing.add_argument(
        "--accept", type=_known_fault, action="append", metavar="LAYER=CAUSE[:DB]", help="a known fault"
    )
    comparing.add_argument("--max-probes", type=int, metavar="N", help="the most compiles to spend on a bad fusion")
    comparing.add_argument("--export", metavar="FOLDER", help="write the smallest model that shows the worst fault")
    comparing.add_argument("--memory", metavar="SIZE", help="the most to spend on layers' tensors, such as 4GB")
    comparing.add_argument("--quantized", metavar="FILE", help="write the model as the device quantized it")
    comparing.add_argument("--html", metavar="FILE", help="write the report")
    comparing.add_argument("--json", metavar="FILE", help="write the result as JSON")
    comparing.add_argument("--csv", metavar="FILE", help="write the table of layers as CSV")
    comparing.add_argument("--save", metavar="FILE", help="write the result for workbench.load")
    add("compare", _compare, "judge each layer of a model on a device", comparing).set_defaults(function=compare)
    text = "measure the accuracy on a whole data set, and judge the layers on its worst samples"
    add("evaluate", _compare, text, comparing).set_defaults(function=evaluate)
    sweep.add_arguments(add("sweep", _sweep, "find the operators that a device computes wrongly", settings))
    summary.add_arguments(add("summary", _summary, "set the results of a run side by side, and beside a baseline"))
    recording = add("record", _record, "log each layer's output on a device", run)
    recording.add_argument("-o", "--output", required=True, metavar="FILE")
    tapping = add("tap", _tap, "write the model with its layers' outputs as graph outputs", model)
    tapping.add_argument(
        "-o", "--output", required=True, metavar="PATH", help="an .onnx file, or a folder for the model and its inputs"
    )
    add("diff", _diff, "set VSINPU's npu_res files against their expected_res twins").add_argument("folder")
    add("devices", _devices, "list the devices, and why some are not available", place)
    add("demo", _demo, f"find a planted bug in a small model, and write {REPORT}")
    return parser
