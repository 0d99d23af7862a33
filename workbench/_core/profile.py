"""What is known of a device or of a dump's format before any value is seen. docs/plugins.md explains the fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final, Literal, TypeAlias, get_args

from .errors import WorkbenchError, choices
from .thresholds import STEPS_AT_16_BITS

Form: TypeAlias = Literal["symmetric", "asymmetric", "power of two", "signed scale", "from the tool's file"]
FROM_FILE: Final = "from the tool's file"  # no rule gives these scales, so a profile has no use for this form


@dataclass(frozen=True)
class WeightScheme:
    """A rule that gives weights their scale.

    There is one scale for the tensor, or one for each output channel, or one for each `block` of its input channels.
    `steps` span all of those values if the form is asymmetric, and else those of one sign. By default they are as many
    as the bits allow. A signed scale gives the lowest integer to the largest value, whichever sign that has.
    """

    bits: int
    form: Form = "symmetric"
    by_channel: bool = True
    steps: float = 0
    block: int = 0

    def __post_init__(self) -> None:
        if self.form not in get_args(Form):
            raise WorkbenchError(f"Weights have no form {self.form!r}. {choices(self.form, get_args(Form)[:-1])}")
        if not 2 <= self.bits <= 16 or self.steps < 0 or self.block < 0:
            raise WorkbenchError(f"{self!r} is no scheme. Give it 2 to 16 bits, and no negative steps or block.")
        most = {"asymmetric": 2**self.bits - 1, "signed scale": 2 ** (self.bits - 1)}
        object.__setattr__(self, "steps", self.steps or most.get(self.form, 2 ** (self.bits - 1) - 1))

    def __str__(self) -> str:
        scales = f"in blocks of {self.block}" if self.block else "by channel" if self.by_channel else "by tensor"
        return f"weights {scales} ({self.bits} bits, {self.form})"


@dataclass(frozen=True)
class DeviceProfile:
    """How a device works, and which errors are its design. The default is a device of which nothing is known."""

    name: str = ""

    dumps: bool = False  # it gives the tensors of its compiler's own graph, by that graph's names, and needs no taps
    layout: Literal["model", "channels first", "channels last"] = "model"  # what its dumps usually have
    quantizes: bool = False  # its compiler needs samples to quantize a float model with
    weights: tuple[WeightScheme, ...] = ()  # the schemes in which it does that, which are tried first
    lacks: tuple[Literal["int16", "per-channel"], ...] = ()  # kinds of quantization that it cannot run

    # These errors are only `imprecise` on this device, and a fault on others.
    rare_share: float = 0.0  # this share of a quantized tensor's values may be more than one step off
    rare_steps: int = 1  # by up to this many steps
    steps_at_16_bits: int = STEPS_AT_16_BITS  # any value of a 16-bit tensor may be this many steps off
    reads_other_codes: bool = False  # a layer may read codes that are one step from the logged ones
    leeway: Mapping[str, float] = field(default_factory=dict)  # by operator, a factor on float32's limit for a fault


# Qualcomm's simulator can skip a QuantizeLinear and DequantizeLinear pair, or round differently for the tap and for the
# reader.
QUALCOMM = DeviceProfile("Qualcomm HTP", layout="channels last", reads_other_codes=True)
# MNN's Winograd convolutions score up to 500 in ResNets, where the usual limit for such long sums is 170 to 340.
# Its Gelu is not exact, and comes within 6% of the limit.
MNN = DeviceProfile("MNN", leeway={"Conv": 8, "Gelu": 4})
VERISILICON = DeviceProfile("VeriSilicon NPU", layout="channels first", lacks=("int16",))
VITIS_DPU = DeviceProfile("Vitis AI DPU", layout="channels last", lacks=("per-channel", "int16"))
TENSORRT = DeviceProfile("TensorRT", lacks=("int16",))
ROCKCHIP = DeviceProfile("Rockchip NPU", dumps=True)
AIMET = DeviceProfile("AIMET", quantizes=True)
ESP_PPQ = DeviceProfile("ESP-PPQ", layout="channels last", quantizes=True)
# nncase's estimates have 8-bit steps and no limits, so they may need 16 bits.
NNCASE = DeviceProfile("nncase", quantizes=True, steps_at_16_bits=1)
QUARK = DeviceProfile("Quark", quantizes=True)
TPU_MLIR = DeviceProfile("TPU-MLIR", dumps=True)
