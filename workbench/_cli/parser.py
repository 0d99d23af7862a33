"""The command's arguments. This module imports nothing that is slow to load."""

import argparse
import re

REPORT = "workbench-report.html"


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    return key, value


def _bound(text: str) -> tuple[str | None, float]:
    """Read NAME=NUMBER, or a NUMBER alone. That has the name None, and is for all results of --metric."""
    name, _, number = text.rpartition("=")
    try:
        return name or None, float(number)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected NUMBER or NAME=NUMBER, not {text!r}") from None


def _known_fault(text: str) -> tuple[str, str] | tuple[str, str, float]:
    """Read LAYER=CAUSE or LAYER=CAUSE:DB. A layer's name may hold an equals sign, and no cause does."""
    if not (found := re.fullmatch(r"(.*)=([^=:]*)(?::(-?\d+(?:\.\d+)?))?", text, re.S)):
        raise argparse.ArgumentTypeError(f"expected LAYER=CAUSE or LAYER=CAUSE:DB, not {text!r}")
    return (found[1], found[2], float(found[3])) if found[3] else (found[1], found[2])


def make_parser() -> argparse.ArgumentParser:
    """Return the parser. It gives the name of the chosen command as `command`."""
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
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, text: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text, parents=parents)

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
    comparing.add_argument("--details", action="store_true", help="print every finding and every note")
    comparing.add_argument("--html", metavar="FILE", help="write the report")
    comparing.add_argument("--json", metavar="FILE", help="write the result as JSON")
    comparing.add_argument("--csv", metavar="FILE", help="write the table of layers as CSV")
    comparing.add_argument("--save", metavar="FILE", help="write the result for workbench.load")
    add("compare", "judge each layer of a model on a device", comparing)
    text = "measure the accuracy on a whole data set, and judge the layers on its worst samples"
    add("evaluate", text, comparing)
    _add_sweep_arguments(add("sweep", "find the operators that a device computes wrongly", settings))
    _add_summary_arguments(add("summary", "set the results of a run side by side, and beside a baseline"))
    recording = add("record", "log each layer's output on a device", run)
    recording.add_argument("-o", "--output", required=True, metavar="FILE")
    tapping = add("tap", "write the model with its layers' outputs as graph outputs", model)
    tapping.add_argument(
        "-o", "--output", required=True, metavar="PATH", help="an .onnx file, or a folder for the model and its inputs"
    )
    add("diff", "set VSINPU's npu_res files against their expected_res twins").add_argument("folder")
    add("devices", "list the devices, and why some are not available", place)
    add("demo", f"find a planted bug in a small model, and write {REPORT}")
    return parser


def _add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("device", help="a name from 'workbench devices'")
    for flag, text in ("--ops", "only these operators, such as Conv"), ("--dtypes", "only these types, such as qdq"):
        parser.add_argument(flag, action="extend", nargs="+", metavar="NAME", help=text)
    parser.add_argument("--cases", type=int, metavar="N", help="the number of cases for each operator")
    parser.add_argument("--seed", type=int, metavar="N", help="the same seed gives the same cases")
    parser.add_argument("--like", metavar="MODEL", help="draw from this model's own layers")
    parser.add_argument("--inputs", action="extend", nargs="+", metavar="FILE", help="a real sample for --like")
    parser.add_argument(
        "--accept", type=lambda text: text.split("=", 1), action="append", metavar="OP[=CAUSE]", help="a known fault"
    )
    parser.add_argument("--max-probes", type=int, metavar="N", help="the further cases to spend on each finding")
    parser.add_argument("--beside", metavar="FILE", help="a saved sweep, to show what changed since")
    parser.add_argument("--export", metavar="FOLDER", help="write each fault's smallest case into a subfolder")
    parser.add_argument("--html", metavar="FILE", help="write the report")
    parser.add_argument("--save", metavar="FILE", help="write the sweep for workbench.load and --beside")


def _add_summary_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", metavar="PATH", help="saved results and sweeps, .error files, or folders")
    parser.add_argument(
        "--baseline", action="extend", nargs="+", metavar="PATH", help="an earlier run, to show what changed since"
    )
    parser.add_argument("--html", metavar="FILE", help="write a page, and beside it a folder of the reports")
