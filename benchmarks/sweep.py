"""What a default sweep finds of the known faults, beside ONNX's node tests, and what it costs.

python -m benchmarks.sweep known [DEVICE ...] [--seed N] [--alone] [--saved FOLDER] [--no-node-tests]
python -m benchmarks.sweep time [DEVICE] [--whole]
python -m benchmarks.sweep scripts FILE ...

`known` runs only the operators that a fault concerns, with the cases that they have in a whole default sweep. With
--saved, it reads DEVICE.sweep from that folder where there is one. `scripts` runs the exported script of each fault in
saved sweeps. For `webgpu` with no GPU, WORKBENCH_TEST_VULKAN names the JSON file of a software driver.
WORKBENCH_TEST_QNN_PYTHON names a Python with onnxruntime-qnn 2.7.0: its fault is mended in 2.9.0.
"""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
from onnx.backend.test.case.node import collect_testcases

import workbench
from workbench._capture.compile_cache import CompileCache
from workbench._core.precision import FLOAT32
from workbench._core.values import as_value
from workbench._devices.session import Session
from workbench._model.layers import find_layers
from workbench._model.load import load_graph
from workbench._sweep.cases.operators import SUBJECTS
from workbench._sweep.cases.stream import cases_of
from workbench._sweep.plan import tasks_for
from workbench._sweep.search.trial import Tester

DEFAULT = {task.subject.name: task for task in tasks_for(SUBJECTS, None, None, None)}
OPTIONS = {"webgpu": {"driver": driver} if (driver := os.environ.get("WORKBENCH_TEST_VULKAN")) else {}}
OPTIONS["qnn"] = {"python": python} if (python := os.environ.get("WORKBENCH_TEST_QNN_PYTHON")) else {}


@dataclass(frozen=True)
class KnownFault:
    """A fault that was known before the sweep was written. A finding is this one if its text matches each pattern."""

    device: str
    name: str
    subject: str
    patterns: tuple[str, ...] = ()
    options: dict = field(default_factory=dict)


NORM, ACTIVATION = "norm, spelled out", "activation, spelled out"
ALONE = {"a node that changes nothing": "Dropout", "recurrent layer → Squeeze": "GRU"}  # for the node tests
KNOWN = [
    KnownFault("cpu", "a norm whose means drop the axis", NORM, ("keepdims=0",)),
    KnownFault("cpu", "quantized AveragePool with ceil_mode", "AveragePool", ("ceil_mode=1", "QuantizeLinear")),
    KnownFault("cpu", "two pairs of quantizers are merged", "two quantizers in a row"),
    KnownFault("cpu", "int4 weights and MatMul", "quantized weights → MatMul", ("rounds the inputs",)),
    KnownFault("cpu", "pools with dilations and auto_pad", "MaxPool", ("dilations=", "SAME")),
    KnownFault("cpu", "ties in a Cast to 4 bits", "Cast", ("int4",)),
    KnownFault("cpu", "Sigmoid loses its tail", "Sigmoid", ("absolute terms",)),
    KnownFault("openvino", "AveragePool's overhanging window", "AveragePool", ("ceil_mode=1", "count_include_pad=1")),
    KnownFault("openvino", "MaxPool keeps a last window", "MaxPool", ("ceil_mode=1", "the shape is")),
    KnownFault("openvino", "a norm whose means drop the axis", NORM, ("keepdims=0",)),
    KnownFault("openvino", "Resize ignores antialias", "Resize", ("antialias=1",)),
    KnownFault("openvino", "int32 Div through float32", "Div", ("beyond 24 bits",)),
    KnownFault("openvino", "Hardmax marks a later maximum", "Hardmax", ("ties|tied",)),
    KnownFault("openvino", "Min drops a NaN", "Min", ("for nan",)),
    KnownFault("openvino", "int8 Neg saturates", "Neg", ("overflows",)),
    KnownFault("openvino", "Softplus loses its tail", "Softplus", ("absolute terms|negative|all magnitudes",)),
    KnownFault("mnn", "Conv → Squeeze → Add", "chain after a kernel", ("= Conv", r"C\d: float\d+\[1, 1, 1(, 1)*\]")),
    KnownFault("mnn", "Round's ties", "Round", ("ties",)),
    KnownFault("mnn", "TopK's equal values", "TopK", ("ties|tied",)),
    KnownFault("mnn", "Dropout's mask", "a node that changes nothing", ("mask",)),
    KnownFault("mnn", "GRU with linear_before_reset=0", "recurrent layer → Squeeze", ("`linear_before_reset` is 0",)),
    KnownFault("mnn", "ReduceL2 with its axes as an input", "ReduceL2", (r"ReduceL2\(X, axes[,)]",)),
    KnownFault("mnn", "GELU becomes the tanh form", ACTIVATION, ("Erf", "^(?!.*Quantize)"), {"flags": []}),
    KnownFault(
        "ncnn", "folded weights become zero", "Conv → BatchNormalization", ("deviation",), {"precision": "float16"}
    ),
    KnownFault("ncnn", "GRU with linear_before_reset=0", "recurrent layer → Squeeze", ("`linear_before_reset` is 0",)),
    KnownFault("ncnn", "ReduceSum with its axis as an input", "ReduceSum", (r"ReduceSum\(X, axes[,)]",)),
    KnownFault("qnn", "a uint8 GELU and the MatMul after it", ACTIVATION, ("GELU", "= MatMul", "QuantizeLinear")),
    KnownFault("webgpu", "GroupQueryAttention ignores softcap", "GroupQueryAttention", ("softcap",)),
]


def known(arguments):
    faults = [fault for fault in KNOWN if fault.device in (arguments.devices or [fault.device])]
    faults = [fault for fault in faults if re.search(arguments.only, fault.name)]
    with warnings.catch_warnings(action="ignore"):
        tests = [] if arguments.no_node_tests else [t for t in collect_testcases(None) if "_expanded" not in t.name]
    totals = np.zeros(2, int)
    for fault in faults:
        options = OPTIONS.get(fault.device, {}) | fault.options
        saved = Path(arguments.saved or "", f"{fault.device}.sweep")
        if arguments.saved and saved.exists() and not fault.options:
            result = workbench.load(saved)
        else:
            cases = None if arguments.alone else DEFAULT[fault.subject].cases
            result = workbench.sweep(fault.device, [fault.subject], cases=cases, seed=arguments.seed, **options)
        found = next((finding for finding in result.findings if _is_fault(finding, fault)), None)
        failed = _failing_node_tests(tests, fault, options)
        totals += [bool(found), bool(failed)]
        others = [f for f in result.findings if any(place.subject == fault.subject for place in f.places)]
        for finding in () if found or not arguments.misses else others:
            print("   ", finding, finding.smallest.replace("\n", "; ")[-250:])
        words = f"{found.severity}, {found.condition}" if found else "MISSED"
        print(f"{fault.device}: {fault.name}: {words}. Node tests that fail: {failed[:3]}", flush=True)
    print(f"Of {len(faults)} faults the sweep finds {totals[0]}. A node test of the operator fails for {totals[1]}.")


def _is_fault(finding, fault):
    places = [place for place in finding.places if place.subject == fault.subject]
    text = " ".join([*(place.condition for place in places), finding.evidence, finding.smallest])
    return bool(places) and all(re.search(pattern, text, re.S) for pattern in fault.patterns)


def _failing_node_tests(tests, fault, options):
    """Return the names of the operator's tests that run and give another result, for any reason."""
    op, failed = ALONE.get(fault.subject, fault.subject), []
    own = [test for test in tests if [node.op_type for node in test.model.graph.node] == [op]]
    with Session(workbench.device(fault.device, **options)) if own else nullcontext() as session:
        for test in own:
            inputs, outputs = test.data_sets[0]
            feed = {info.name: as_value(x) for info, x in zip(test.model.graph.input, inputs, strict=True)}
            try:
                session.begin_model()
                graph = load_graph(test.model)
                results, _ = CompileCache(session, find_layers(graph)).run(graph.program, feed)
                for info, expected in zip(test.model.graph.output, map(as_value, outputs), strict=True):
                    actual = np.asarray(results[info.name])
                    assert actual.shape == expected.shape
                    np.testing.assert_allclose(actual.astype(float), expected.astype(float), test.rtol, test.atol)
            except AssertionError:
                failed.append(test.name)
            except (workbench.WorkbenchError, KeyError, ValueError):
                continue  # not supported
    return failed


def _cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return np.array([usage.ru_utime + usage.ru_stime for usage in usages])


def timed(arguments):
    """The time for a passing case is measured in a second run of those cases alone."""
    device = workbench.device(arguments.device, timeout=60)
    if arguments.whole:
        start, before = time.perf_counter(), _cpu_seconds()
        result = workbench.sweep(arguments.device)
        own, child = _cpu_seconds() - before
        print(str(result).splitlines()[1])
        print(f"Whole sweep: {time.perf_counter() - start:.0f} s, with {own:.0f} s of CPU here and {child:.0f} s there")
    with Session(device) as session:
        drawn = (case for task in DEFAULT.values() for case in islice(cases_of(task.subject, 0), task.subject.weight))
        passes = [trial.outcome == "right" for trial in Tester(session, FLOAT32).run_all(drawn)]
    start, before = time.perf_counter(), _cpu_seconds()
    with Session(device) as session:
        session.launched.wait()
    opening, before = _cpu_seconds() - before, _cpu_seconds()
    with Session(device) as session:
        drawn = (case for task in DEFAULT.values() for case in islice(cases_of(task.subject, 0), task.subject.weight))
        right = (case for case, is_right in zip(drawn, passes, strict=True) if is_right)
        count = sum(1 for _ in Tester(session, FLOAT32).run_all(right))
    own, child = 1000 * (_cpu_seconds() - before - opening) / count
    print(f"{count} passing cases: {own:.1f} ms of CPU each in Workbench, and {child:.1f} ms in the device's process")


def scripts(arguments):
    for path in arguments.files:
        faults, shown = [finding for finding in workbench.load(path).findings if finding.fails], 0
        for finding in faults:
            with tempfile.TemporaryDirectory() as folder:
                code = subprocess.run([sys.executable, finding.export(folder) / "reproduce.py"], capture_output=True)
            is_shown = code.returncode not in (0, 1, 2) if finding.cause == "crash" else code.returncode == 1
            shown += is_shown
            if not is_shown:
                print(f"Exit code {code.returncode}: {str(finding).splitlines()[0]}", code.stderr.decode()[-200:])
        print(f"{path}: the script shows {shown} of {len(faults)} faults", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    (command := commands.add_parser("known")).set_defaults(run=known)
    command.add_argument("devices", nargs="*")
    command.add_argument("--seed", type=int, default=0)
    command.add_argument("--saved")
    command.add_argument("--alone", action="store_true", help="use the default cases of a sweep of that one operator")
    command.add_argument("--misses", action="store_true", help="print the other findings where one is missed")
    command.add_argument("--only", default="", help="a pattern for the faults' names")
    command.add_argument("--no-node-tests", action="store_true")
    (command := commands.add_parser("time")).set_defaults(run=timed)
    command.add_argument("device", nargs="?", default="openvino")
    command.add_argument("--whole", action="store_true")
    (command := commands.add_parser("scripts")).set_defaults(run=scripts)
    command.add_argument("files", nargs="+")
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
