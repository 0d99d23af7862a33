"""VeriSilicon's NPUs (Amlogic A311D, NXP i.MX 8M Plus), through the VSINPU provider."""

from dataclasses import dataclass

from ..._core.errors import WorkbenchError
from .ort_provider import ProviderDevice

# The provider only logs these, and then returns OK with whatever its buffers held.
FAILURES = {"Failed to verify graph": "compile", "Failed to run graph": "run"}


@dataclass(frozen=True, kw_only=True)
class VsiNpuDevice(ProviderDevice):
    provider: str = "VSINPUExecutionProvider"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.options:
            raise WorkbenchError(f"{self.provider} takes no options. Leave options= out.")

    @property
    def advice(self) -> str:
        return (
            "Run this on the board, with ONNX Runtime built with --use_vsinpu, and pass its interpreter as python=. "
            "Without a board, use 'vsi-sim'."
        )

    def check_output(self, printed: str) -> None:
        for message, verb in FAILURES.items():
            if message in printed:
                raise WorkbenchError(
                    f"{self.name!r} returned OK, but the NPU's driver could not {verb} the model and left the output "
                    f"buffers untouched: it logged {message!r}. Set VSI_NN_LOG_LEVEL=5 to see the operator at fault."
                )
