"""ONNX Runtime's CPU provider with all optimizations, in this process."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import onnxruntime as ort

from .._core.errors import WorkbenchError
from .._core.values import Value, Values
from .._golden.sessions import cpu_session
from .._logs.log import DeviceInfo
from .._model.dtype_bridge import DtypeBridge
from .._model.program import Program
from .base import Compile, Device, notes_on
from .runtimes.ort_provider import lend_weights


@dataclass(frozen=True)
class CpuDevice(Device):
    name: str = "cpu"

    @property
    def compiles_cheaply(self) -> bool:
        return True

    def open(self) -> AbstractContextManager[Compile]:
        return nullcontext(lambda program: CpuSession(program, self.name).run)


class CpuSession:
    """A session of a whole program. With `as_written`, quantizers are not fused, and weights are dequantized once."""

    def __init__(self, program: Program, device: str = "cpu", as_written: bool = False) -> None:
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.disable_quant_qdq", str(int(as_written)))
        # In the arena, the weights would live as long as any output.
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        self._weights = lend_weights(ort, options, dict(program.weights), program.is_big)
        model = program.with_placeholders()
        self._label, self._bridge = program.label, DtypeBridge(model.graph)
        placement = {node.name: "device" for node in model.graph.node}
        self._origin = DeviceInfo(
            device, f"onnxruntime {ort.__version__}", False, "float32", placement, notes=notes_on(program)
        )
        with self._failing("compile"):
            self._session = cpu_session(model, options)

    def run(self, feed: Values) -> tuple[dict[str, Value], DeviceInfo]:
        with self._failing("run"):
            return self._bridge.results(self._session.run(None, self._bridge.feed(feed))), self._origin

    @contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            raise WorkbenchError(f"'cpu' cannot {verb} the model {self._label}. ONNX Runtime says: {error}") from error
