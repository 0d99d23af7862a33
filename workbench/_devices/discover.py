"""Lists the devices that start, here or on a board, and says why the others do not."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import parser

from .._core.errors import WorkbenchError, ignoring_errors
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


def devices(*, via: Via | None = None, python: str | None = None, timeout: float | None = None) -> "pd.DataFrame":
    """Return a row for each device: its kind, whether it starts and, if not, why. With `via`, those of a board."""
    from .table import DeviceTable

    given = {key: value for key, value in (("via", via), ("python", python), ("timeout", timeout)) if value is not None}

    def probe(name: str) -> tuple[str, str, bool, str]:
        row = built_in(name)
        kind, taken = (row.kind, row.options) if row else ("plugin", CHILD_OPTIONS)
        try:
            with (device := named(name, {key: given[key] for key in given if key in taken})).open() as compile:
                if isinstance(device, HostedDevice) and kind in ("provider", "runtime") and name != "litert":
                    compile(Program(parser.parse_model(PROBE), {}))({"x": np.ones((1, 4), np.float32)})
        except WorkbenchError as error:
            return name, kind, False, str(error)
        return name, kind, True, ""

    names = [name for name, row in DEVICES.items() if via is None or "via" in row.options]
    names = list(dict.fromkeys([*names, *_installed_there(given), *installed_plugins()]))
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return DeviceTable(pool.map(probe, names), columns=["name", "kind", "available", "reason"])


def _installed_there(options: dict[str, Any]) -> list[str]:
    """Return the other providers, and the plugins, of the interpreter that the devices will run in."""
    device, names = named(CPU, options), list[str]()
    assert isinstance(device, HostedDevice)
    with ignoring_errors("The plugins cannot be listed"), device.start_agent() as agent:
        plugins, _ = agent.request("listing its plugins", "plugins", "{}", {})
        names += json.loads(plugins)
    with ignoring_errors("The providers cannot be listed"), device.launch() as launched:
        providers = launched.connection.result().facts["providers"]
        names[:0] = [name for name in providers if name not in LISTED_PROVIDERS]
    return names
