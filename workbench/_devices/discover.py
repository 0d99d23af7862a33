"""Which devices start, here or on a board, and why the others do not."""

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import parser

from .._core.errors import WorkbenchError, log_ignored
from .._model.program import Program
from .process.agent import CPU
from .process.python_host import HostedDevice
from .process.remote_shell import Via
from .registry import DEVICES, named, options_of
from .runtimes.ort_provider import ProviderDevice

if TYPE_CHECKING:
    import pandas as pd

# A provider can be listed and still lack its libraries, which only a session shows.
PROBE = '<ir_version: 7, opset_import: ["": 13]> probe (float[1,4] x) => (float[1,4] y) { y = Relu(x) }'
AT_ONCE = 4  # an ssh server turns away many logins at a time
NOT_DEVICES = (CPU, "AzureExecutionProvider")


def devices(*, via: Via | None = None, python: str | None = None, timeout: float | None = None) -> "pd.DataFrame":
    """Each device: its kind, whether it starts and, if not, why. With `via`, those of a board."""
    import pandas as pd

    given = {key: value for key, value in (("via", via), ("python", python), ("timeout", timeout)) if value is not None}

    def options(name: str) -> dict[str, Any]:
        return {key: value for key, value in given.items() if key in options_of(name)}

    def probe(name: str) -> tuple[str, str, bool, str]:
        kind = DEVICES[name][0] if name in DEVICES else "provider"
        try:
            with (device := named(name, options(name))).open() as compile:
                if isinstance(device, HostedDevice):
                    compile(Program(parser.parse_model(PROBE), {}))({"x": np.ones((1, 4), np.float32)})
        except WorkbenchError as error:
            return name, kind, False, str(error)
        return name, kind, True, ""

    names = [name for name in DEVICES if via is None or "via" in options_of(name)]
    known = {getattr(named(name, options(name)), "provider", None) for name in names}
    names += [name for name in _providers(options(CPU)) if name not in (*known, *NOT_DEVICES)]
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return pd.DataFrame(pool.map(probe, names), columns=["name", "kind", "available", "reason"])


def _providers(options: dict[str, Any]) -> list[str]:
    try:
        with ProviderDevice(name="cpu", provider=CPU, **options).connect() as connection:
            return connection.facts["providers"]
    except WorkbenchError as error:
        log_ignored(error, "The providers cannot be listed")
        return []  # the row for 'cpu' says why
