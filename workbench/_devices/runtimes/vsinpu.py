"""VeriSilicon's NPUs (Amlogic A311D, NXP i.MX 8M Plus), through the VSINPU provider."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .ort_provider import OrtProvider

# The provider only logs these, and then returns OK with whatever its buffers held.
FAILURES = {
    logged: f"returned OK, but the NPU's driver could not {verb} the model and left the output buffers untouched: it "
    f"logged {logged!r}. Set VSI_NN_LOG_LEVEL=5 to see the operator at fault."
    for logged, verb in (("Failed to verify graph", "compile"), ("Failed to run graph", "run"))
}
FAILURES["Initializers with external data location are not currently supported"] = (
    "takes no layer, because it refuses external weights. Workbench embedded them all, but recent ONNX Runtimes mark "
    "each weight of over 127 bytes as external while they load a model. Your own program then runs on the CPU too. "
    "Build an older ONNX Runtime, or let the provider's GetCapability pass weights that are in memory."
)


class VsiNpu(OrtProvider):
    failures = FAILURES

    def __init__(self, options: Mapping[str, Any] = {}, library: str | None = None) -> None:
        super().__init__("VSINPUExecutionProvider", options, library)
        if options:
            raise ValueError(f"{self.provider} takes no options. Leave options= out.")
        self.advice = (
            "Run this on the board, with ONNX Runtime built with --use_vsinpu, and pass its interpreter as python=. "
            "Without a board, use 'vsi-sim'."
        )
