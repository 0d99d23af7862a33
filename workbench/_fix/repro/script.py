"""The script that goes with an exported fault. For a vendor's device, it needs only NumPy and that runtime."""

from typing import Any

from ..._devices import registry
from ..._devices.base import Device
from ..._devices.c_backends.base import BackendDevice
from ..._devices.c_backends.native import NativeDevice
from ..._devices.cpu_fallback import SplitDevice
from ..._devices.process.agent import CPU
from ..._devices.process.python_host import HostedDevice
from ..._devices.simulators.devices import Simulator
from ..._io.paths import as_path
from ..._logs.log import DeviceInfo
from .reduce import Repro

HEADING = "Runs model.onnx on inputs.npz. Exits with 1 if the result is nearer to actual.npz than to expected.npz."
SCRIPT = '''\
"""{heading}

Exits with 2 if it cannot run.
"""

import os
import sys
from pathlib import Path


def crash(*error):
    sys.__excepthook__(*error)
    sys.exit(2)  # Python's own 1 would read as the fault


sys.excepthook = crash

import numpy as np

HERE = Path(__file__).parent
MODEL, TENSOR = str(HERE / "model.onnx"), {tensor!r}

{runtime}

def gap(a, b):
    if a.shape != b.shape:
        return np.inf
    if a.dtype.kind in "OU":
        return np.count_nonzero(a != b)
    with np.errstate(all="ignore"):
        differ = (a != b) & ((a == a) | (b == b))
        return np.nan_to_num(abs(a.astype(np.longdouble) - b)[differ], nan=np.inf).max(initial=0)


for _ in range({runs}):
    result = np.asarray(run(dict(np.load(HERE / "inputs.npz"))))
right, wrong = (np.load(HERE / name)[TENSOR] for name in ("expected.npz", "actual.npz"))
print("Largest difference from expected.npz:", gap(result, right))
print("Largest difference from actual.npz:  ", gap(result, wrong))
shows = gap(result, right) > gap(result, wrong) or gap(result, right) == np.inf
print("The fault shows." if shows else "The fault does not show.")
sys.exit(int(shows))
'''
ONNX_RUNTIME = """\
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort

ort.disable_telemetry_events()
{session}


def run(feed):
    return session.run([TENSOR], feed)[0]
"""
BUILT_IN = "session = ort.InferenceSession(MODEL, providers=[({provider!r}, {options!r})])"
ANY_PROVIDER = f"""\
# Name the execution provider on the command line, or put the device's own runner into run().
session = ort.InferenceSession(MODEL, providers=sys.argv[1:] or [{CPU!r}])"""
PLUGIN = """\
provider, settings = {provider!r}, ort.SessionOptions()
options = {{key: os.path.expanduser(value) for key, value in {options!r}.items()}}
library, providers = os.path.expanduser({library!r}), [(provider, options)]
if library or provider not in ort.get_available_providers():
    plugin = None if library else __import__({plugin!r})
    ort.register_execution_provider_library(provider, library or plugin.get_library_path())
    if options.get("backend_type") == "htp" and plugin:
        del options["backend_type"]
        options["backend_path"] = plugin.get_qnn_htp_path()
    settings.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == provider][:1], options)
    providers = None
session = ort.InferenceSession(MODEL, settings, providers)"""
OPENVINO = """\
sys.modules["openvino.tools.ovc"] = None  # importing it sends telemetry
import openvino

compiled = openvino.Core().compile_model(MODEL, {target!r}, {config!r})


def run(feed):
    return compiled(list(feed.values()))[TENSOR]  # by position: OpenVINO renames some inputs
"""
WORKBENCH = """\
import workbench

device = workbench.device({name!r}, **{options!r})


def run(feed):
    return workbench.record(MODEL, device, [feed] * {runs}, layers=[]).samples[-1].tensors[TENSOR]
"""


def script(repro: Repro, device: Device | None, origin: DeviceInfo) -> str:
    return SCRIPT.format(heading=HEADING, tensor=repro.tensor, runs=repro.runs, runtime=_runtime(repro, device, origin))


def _runtime(repro: Repro, device: Device | None, origin: DeviceInfo) -> str:
    if isinstance(device, SplitDevice):
        return _runtime(repro, device.inner, origin)
    if isinstance(device, HostedDevice):
        return _vendors(device, origin)
    if isinstance(device, Simulator | BackendDevice):
        return WORKBENCH.format(name=device.name, options=_options(device), runs=repro.runs)
    return ONNX_RUNTIME.format(session=ANY_PROVIDER)


def _vendors(device: HostedDevice, origin: DeviceInfo) -> str:
    def absolute(path: str) -> str:
        """The script may run in any folder. A path on a board stays as it was given."""
        return path if device.via or not path else str(as_path(path).absolute())

    settings, files = device.settings(), device.files()
    if settings["runtime"] == "openvino":
        return OPENVINO.format(**settings)
    options = {
        key: absolute(value) if key in files else value for key, value in device.portable_options(origin).items()
    }
    settings |= {"options": options, "library": absolute(settings["library"] or "")}
    return ONNX_RUNTIME.format(session=(BUILT_IN if settings["provider"] == CPU else PLUGIN).format(**settings))


def _options(device: Simulator | BackendDevice) -> dict[str, Any]:
    """As literals that mean the same in any folder."""
    options = {key: getattr(device, key) for key in registry.options_of(device.name)}
    if isinstance(device, BackendDevice):
        options["options"] = {key: str(value) for key, value in device.options.items()}
    if isinstance(device, NativeDevice):
        options["library"] = [str(file.absolute()) for file in device.library_files]
    return options
