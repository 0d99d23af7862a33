"""The IREE compiler and runtime, on this machine's CPU."""

from __future__ import annotations

import importlib
import io
import re
from collections.abc import Sequence
from importlib import metadata
from typing import Any, Callable

import numpy as np

DEMOTE = "--iree-global-opt-demote-contraction-inputs-"
PRECISIONS = {
    "float32": [],
    "float16": [f"{DEMOTE}type=f16", f"{DEMOTE}operations=all"],
    "bfloat16": [f"{DEMOTE}type=bf16", f"{DEMOTE}operations=all"],
}
FLAGS = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
FLAGS += ["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false"]
OLDEST_OPSET = 17  # IREE's guide says to upgrade older models


class Iree:
    """IREE at one `precision`, to which the operands of products are rounded. `flags` go to iree-compile."""

    static_shapes = standalone = True
    placement = "device"
    advice = "Install iree-base-compiler and iree-base-runtime, or pass python= with an interpreter that has them."

    def __init__(self, precision: str = "float32", flags: Sequence[str] | str = ()) -> None:
        if str(precision) not in PRECISIONS:
            raise ValueError(f"IREE has no precision {precision!r}. Choose from {', '.join(map(repr, PRECISIONS))}.")
        flags = flags.split() if isinstance(flags, str) else flags
        if not isinstance(flags, Sequence) or not all(isinstance(flag, str) for flag in flags):
            raise ValueError(f"flags= is a list of iree-compile's arguments, not {flags!r}.")
        self.precision, self._flags = precision, [*FLAGS, *PRECISIONS[precision], *flags]

    def open(self) -> None:
        names = ("iree.compiler", "iree.runtime", "iree.compiler.extras.onnx_importer", "onnx")
        self._compiler, self._runtime, self._importer, self._onnx = map(importlib.import_module, names)
        self.version = f"IREE {metadata.version('iree-base-compiler')}"

    def compile(self, model: Any) -> Callable[[dict[str, np.ndarray]], list[np.ndarray]]:
        try:
            binary = self._compiler.compile_str(self._imported(model), input_type="onnx", extra_args=self._flags)
        except self._compiler.CompilerToolError as error:
            reason = re.search(r"(?:error: |iree-compile: )(.{1,300})", str(error))
            raise RuntimeError(f"iree-compile failed: {reason[1] if reason else str(error)[:300]}") from None
        module = self._runtime.load_vm_flatbuffer(binary, driver="local-task")
        kinds = (info.type.tensor_type.elem_type for info in model.graph.output)
        dtypes = list(map(self._onnx.helper.tensor_dtype_to_np_dtype, kinds))  # IREE's integers have no sign

        def run(feed: dict[str, np.ndarray]) -> list[np.ndarray]:
            results = module.main(*feed.values())
            arrays = (np.array(result.to_host()) for result in (results if isinstance(results, tuple) else [results]))
            return [array.view(dtype) if dtype.kind == "u" else array for array, dtype in zip(arrays, dtypes)]

        return run

    def _imported(self, model: Any) -> bytes:
        """Return the model as MLIR bytecode, made as iree-import-onnx makes it."""
        if any(not opset.domain and opset.version < OLDEST_OPSET for opset in model.opset_import):
            model = self._onnx.version_converter.convert_version(model, OLDEST_OPSET)
        model.graph.name = "main"
        info = self._importer.ModelInfo(self._onnx.shape_inference.infer_shapes(model, data_prop=True))
        module, bytecode = info.create_module(context=self._importer.Context()).operation, io.BytesIO()
        self._importer.NodeImporter.define_function(info.main_graph, module).import_all()
        module.write_bytecode(bytecode)
        return bytecode.getvalue()
