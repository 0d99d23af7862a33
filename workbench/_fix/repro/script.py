"""The script that goes with an exported fault. For a vendor's device, it needs only NumPy and that runtime."""

import inspect
import json
import os
import sys
from dataclasses import dataclass
from typing import Any

from ..._devices import registry
from ..._devices.base import Device
from ..._devices.c_backends.base import BackendDevice
from ..._devices.c_backends.native import NativeDevice
from ..._devices.cpu import CpuDevice
from ..._devices.cpu_fallback import SplitDevice
from ..._devices.process.python_host import HostedDevice
from ..._devices.runtimes import litert, ort_provider
from ..._devices.simulators.devices import Simulator
from ..._io.paths import as_path
from ..._logs.log import DeviceInfo
from .reduce import Repro

HEADING = "on inputs.npz. Exits with 1 if the result is nearer to actual.npz than to expected.npz."
SCRIPT = '''\
"""Runs {model} {heading}

Exits with 2 if it cannot run.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path


def crash(*error):
    sys.__excepthook__(*error)
    sys.exit(2)  # Python's own 1 would read as the fault


sys.excepthook = crash

import numpy as np

HERE = Path(__file__).parent
MODEL, TENSOR = str(HERE / "{model}"), {tensor!r}

{runtime}

def gap(a, b):
    if a.shape != b.shape:
        return np.inf
    if a.dtype.kind in "OU":
        return np.count_nonzero(a != b)
    with np.errstate(all="ignore"):
        differ = (a != b) & ((a == a) | (b == b))
        return np.nan_to_num(abs(a.astype(np.longdouble) - b)[differ], nan=np.inf).max(initial=0)


right, wrong = (np.load(HERE / name)[TENSOR] for name in ("expected.npz", "actual.npz"))
for _ in range({attempts}):
    for name in {sequence!r}:
        result = np.asarray(run(dict(np.load(HERE / name))))
    shows = gap(result, right) > gap(result, wrong) or gap(result, right) >= float("{too_far}")
    if shows:
        break
print("Largest difference from expected.npz:", gap(result, right))
print("Largest difference from actual.npz:  ", gap(result, wrong))
print("The fault shows." if shows else "The fault does not show.")
sys.exit(int(shows))
'''
ANY_PROVIDER = f"""\
# Name the execution provider on the command line, or put the device's own runner into run().
session = ort.InferenceSession(MODEL, providers=sys.argv[1:] or [{ort_provider.CPU!r}])"""
ANY_DELEGATE = "[litert.load_delegate(path) for path in sys.argv[1:]]"  # its path goes on the command line
WORKBENCH = """\
import json

import workbench

device, feeds = workbench.device({name!r}, **{options}), []


def run(feed):
    feeds.append(feed)  # each record starts the device anew, so it gets the earlier inputs too
    return workbench.record(MODEL, device, feeds[-{runs}:], layers=[]).samples[-1].tensors[TENSOR]
"""


PLUGIN = """\
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import json
from importlib.metadata import EntryPoint

import onnx

runtime = EntryPoint("device", {entry!r}, "workbench.devices").load()(**{options})
getattr(runtime, "open", lambda: None)()
model = onnx.load(MODEL)
names = [output.name for output in model.graph.output]
compiled = runtime.compile(model.SerializeToString() if getattr(runtime, "serialized", False) else model)


def run(feed):
    outputs = compiled(feed)
    return outputs[names.index(TENSOR) if isinstance(outputs, (list, tuple)) else TENSOR]
"""
STANDALONE = """\
import json
{source}

runtime = {factory}(**{options})
runtime.open()
compiled = runtime.compile({model})


def run(feed):
    return compiled(feed)[{position}]
"""


@dataclass(frozen=True)
class RunFacts:
    """What a built-in runtime needs to know to write its part of the script."""

    simulator: bool
    on_board: bool

    def path(self, path: str) -> str:
        """Return a path that means the same in any folder. A path on a board stays as it was given."""
        return path if self.on_board or not path else str(as_path(path).absolute())


def script(repro: Repro, device: Device | None, origin: DeviceInfo) -> str:
    """Return the text of reproduce.py. `device` is None for a log."""
    how = {
        "model": model_file(repro),
        "tensor": repro.tensor,
        "sequence": sequence_of(repro),
        "attempts": repro.attempts,
        "too_far": repro.too_far,
    }
    return SCRIPT.format(heading=HEADING, runtime=_runtime(repro, device, origin), **how)


def model_file(repro: Repro) -> str:
    """Return the name of the repro's model."""
    return f"model{repro.program.format.suffix}"


def sequence_of(repro: Repro) -> list[str]:
    """Return the names of the files of inputs, in the order in which they are run."""
    return [f"earlier{index}.npz" for index in range(len(repro.earlier))] + ["inputs.npz"] * repro.runs


def _runtime(repro: Repro, device: Device | None, origin: DeviceInfo) -> str:
    """Return the code that defines `run(feed)` on the device."""
    if isinstance(device, SplitDevice):
        return _runtime(repro, device.inner, origin)
    is_tflite = repro.program.format.has_twin  # for a runtime of ONNX models, Workbench must translate it
    runtime = device.built_in if isinstance(device, HostedDevice) else None
    if isinstance(device, HostedDevice) and hasattr(runtime, "script") and is_tflite == hasattr(runtime, "tflite"):
        return str(device.built_in.script(RunFacts(origin.simulator, device.via is not None)))
    if isinstance(device, HostedDevice) and hasattr(runtime, "standalone") and not is_tflite:
        return _standalone(repro, device)
    if isinstance(device, HostedDevice) and _needs_only_the_plugin(device) and not is_tflite:
        return PLUGIN.format(entry=device.entry, options=_literal(_hosted_options(device)))
    if isinstance(device, HostedDevice):
        child = {"python": device.python and _interpreter(device), "via": device.via, "timeout": device.timeout}
        return WORKBENCH.format(
            name=device.name, options=_literal(_hosted_options(device) | child), runs=len(sequence_of(repro))
        )
    if isinstance(device, Simulator | BackendDevice):
        return WORKBENCH.format(name=device.name, options=_literal(_options(device)), runs=len(sequence_of(repro)))
    if is_tflite and isinstance(device, CpuDevice):
        return WORKBENCH.format(name="cpu", options="{}", runs=len(sequence_of(repro)))
    if is_tflite:
        return litert.SCRIPT.format(delegates=ANY_DELEGATE, resolver="AUTO", threads=None)
    return ort_provider.SCRIPT.format(session=ANY_PROVIDER)


def _standalone(repro: Repro, device: HostedDevice) -> str:
    """Return the runtime's own source, and the lines that call it."""
    factory, outputs = type(device.built_in), [info.name for info in repro.program.skeleton.graph.output]
    return STANDALONE.format(
        source=inspect.getsource(sys.modules[factory.__module__]).partition("import annotations\n\n")[2],
        factory=factory.__name__,
        options=_literal(dict(device.options)),
        model="Path(MODEL).read_bytes()" if hasattr(factory, "serialized") else '__import__("onnx").load(MODEL)',
        position=outputs.index(repro.tensor),
    )


def _needs_only_the_plugin(device: HostedDevice) -> bool:
    """Tell whether the script can call the plugin itself. Only the agent knows whether it takes `precision`."""
    return device.built_in is None and device.is_in_this_python and "precision" not in device.options


def _hosted_options(device: HostedDevice) -> dict[str, Any]:
    """Return the runtime's options, with the full path for each that names a local file."""

    def is_file(value: object) -> bool:
        return device.via is None and isinstance(value, str) and os.path.isfile(value)

    return {key: os.path.abspath(value) if is_file(value) else value for key, value in device.options.items()}


def _interpreter(device: HostedDevice) -> str:
    python = os.fspath(device.python or "")
    return RunFacts(False, device.via is not None).path(python) if os.path.dirname(python) else python


def _literal(options: dict[str, Any]) -> str:
    """Return code for the options. `repr` would write an infinity as a name that Python does not know."""
    return f"json.loads({json.dumps(options, default=str)!r})"


def _options(device: Simulator | BackendDevice) -> dict[str, Any]:
    """Return the device's options, as literals that mean the same in any folder."""
    options = {key: getattr(device, key) for key in registry.DEVICES[device.name].options}
    if isinstance(device, BackendDevice):
        options["options"] = {key: str(value) for key, value in device.options.items()}
    if isinstance(device, NativeDevice):
        options["library"] = [str(file.absolute()) for file in device.library_files]
    return options
