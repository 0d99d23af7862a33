"""The NPU simulators, as devices. They run in this process."""

from abc import abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from onnx import ModelProto

from ..._core.errors import WorkbenchError, listing
from ..._core.profile import VERISILICON, VITIS_DPU, DeviceProfile
from ..._core.values import Value, Values
from ..._golden.interpreter import Interpreter
from ..._logs.log import DeviceInfo
from ..._model.graph import Graph
from ..._model.load import graph_of
from ..._model.program import Program
from ..._model.tflite.format import TfliteFormat
from ..._quantization import schemes
from ..base import Compile, Device, Run
from .dpu import Dpu
from .simulation import Npu, Simulation
from .vsi import CHIPS, VeriSilicon
from .vx_delegate import VxDelegate


class Simulator(Device):
    """The base class of devices that imitate an NPU's arithmetic."""

    @property
    def static_shapes(self) -> bool:
        return True

    @property
    def label(self) -> str:
        """The device's name as results show it."""
        return self.name

    @abstractmethod
    def npu(self, cpu: Interpreter) -> Npu:
        """Return the NPU that plans the layers of the interpreter's graph."""

    @abstractmethod
    def quantize(self, graph: Graph, samples: Iterable[Values]) -> ModelProto:
        """Return the float model quantized to this NPU's scheme, calibrated on `samples`."""

    def open(self) -> AbstractContextManager[Compile]:
        return nullcontext(self._compile)

    def _compile(self, program: Program) -> Run:
        cpu = Interpreter(graph_of(program))
        simulation = Simulation(self.npu(cpu), cpu)

        def run(feed: Values) -> tuple[dict[str, Value], DeviceInfo]:
            outputs = simulation.run(feed, cpu.graph.outputs)
            reasons = {name: plan.refusal for name, plan in simulation.plans.items() if plan.refusal}
            placement = {name: "cpu" if name in reasons else "device" for name in simulation.plans}
            return outputs, DeviceInfo(self.label, "", True, "float32", placement, reasons)

        return run


@dataclass(frozen=True)
class VsiSimulator(Simulator):
    """The simulator of VeriSilicon's NPU in `chip`."""

    name: str
    chip: str = "a311d"

    def __post_init__(self) -> None:
        if str(self.chip) not in CHIPS:
            raise WorkbenchError(f"{self.name!r} has no chip {self.chip!r}. Choose from {listing(CHIPS)}.")

    @property
    def profile(self) -> DeviceProfile:
        return VERISILICON

    @property
    def label(self) -> str:
        return f"{self.name} {self.chip}"

    def npu(self, cpu: Interpreter) -> Npu:
        own = cpu.graph.program.format
        return VxDelegate(cpu, own.model, self.chip) if isinstance(own, TfliteFormat) else VeriSilicon(cpu, self.chip)

    def quantize(self, graph: Graph, samples: Iterable[Values]) -> ModelProto:
        return schemes.asymmetric_uint8(graph, samples)


@dataclass(frozen=True)
class DpuSimulator(Simulator):
    """The simulator of AMD's DPU."""

    name: str

    @property
    def profile(self) -> DeviceProfile:
        return VITIS_DPU

    def npu(self, cpu: Interpreter) -> Npu:
        if cpu.graph.program.format.has_twin:
            raise WorkbenchError(f"{self.name!r} takes ONNX models. For a .tflite file, use 'vsi-sim' or 'litert'.")
        return Dpu(cpu)

    def quantize(self, graph: Graph, samples: Iterable[Values]) -> ModelProto:
        return schemes.power_of_two(graph, samples)
