"""Lists the devices that start, here or on a board, and says why the others do not."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from onnx import parser

from .._core.errors import Unavailable, WorkbenchError, ignoring_errors
from .._model.program import Program
from .process.agent import installed_plugins
from .process.python_host import HostedDevice
from .process.remote_shell import Via
from .registry import ALIASES, CHILD_OPTIONS, DEVICES, built_in, named
from .runtimes.ort_provider import CPU

if TYPE_CHECKING:
    import pandas as pd

# A provider can be listed and still lack its libraries, which only a session shows.
PROBE = '<ir_version: 7, opset_import: ["": 13]> probe (float[1,4] x) => (float[1,4] y) { y = Relu(x) }'
AT_ONCE = 4  # an ssh server turns away many logins at a time
LISTED_PROVIDERS = {*ALIASES, *(row.fixed.get("provider") for row in DEVICES.values()), "AzureExecutionProvider"}


class DeviceRow(NamedTuple):
    name: str
    kind: str
    available: bool
    reason: str


def devices(*, via: Via | None = None, python: str | None = None, timeout: float | None = None) -> "pd.DataFrame":
    """Return a row for each device: its kind, whether it starts and, if not, why. With `via`, those of a board."""
    from .._report.whole_table import WholeTable

    return WholeTable(device_rows(via=via, python=python, timeout=timeout))


def device_rows(**options: Any) -> list[DeviceRow]:
    """Return the rows of `devices()`. The options are those of a child process."""
    given = {key: value for key, value in options.items() if value is not None}
    probe = partial(_probe, given)
    listed = [name for name, row in DEVICES.items() if "via" not in given or "via" in row.options]
    providers = [name for name in listed if DEVICES[name].kind == "provider" and name != "cpu"]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        asked = pool.submit(_ask_interpreter, providers, given)
        started = {name: pool.submit(probe, name) for name in listed if name not in providers}
        others, missing = asked.result()
        names = list(dict.fromkeys([*listed, *others, *installed_plugins()]))
        started |= {name: pool.submit(probe, name) for name in names if name not in started and name not in missing}
        return [missing.get(name) or started[name].result() for name in names]


def _probe(given: dict[str, Any], name: str) -> DeviceRow:
    """Start the device in a process of its own."""
    row = built_in(name)
    kind, taken = (row.kind, row.options) if row else ("plugin", CHILD_OPTIONS)
    try:
        with (device := named(name, {key: given[key] for key in given if key in taken})).open() as compile:
            if isinstance(device, HostedDevice) and kind == "provider":
                compile(Program(parser.parse_model(PROBE), {}))({"x": np.ones((1, 4), np.float32)})
    except WorkbenchError as error:
        return DeviceRow(name, kind, False, str(error))
    return DeviceRow(name, kind, True, "")


def _ask_interpreter(providers: list[str], given: dict[str, Any]) -> tuple[list[str], dict[str, DeviceRow]]:
    """Return the interpreter's other providers and its plugins, and the rows of the `providers` that it lacks.

    One process answers all this, so ONNX Runtime is loaded once.
    """

    def hosted(name: str) -> HostedDevice:
        device = named(name, given)
        assert isinstance(device, HostedDevice)
        return device

    names, missing, cpu = list[str](), dict[str, DeviceRow](), hosted(CPU)
    with ignoring_errors("The interpreter's devices cannot all be listed"), cpu.start_agent() as agent:
        names += json.loads(agent.request("listing its plugins", "plugins", "{}", {})[0])
        names[:0] = [name for name in cpu.open_in(agent).facts["providers"] if name not in LISTED_PROVIDERS]
        for name in providers:
            try:
                hosted(name).open_in(agent)
            except Unavailable as error:
                if "\n" not in str(error):  # or it quotes the process's output, which may be another provider's
                    missing[name] = DeviceRow(name, "provider", False, str(error))
    return names, missing
