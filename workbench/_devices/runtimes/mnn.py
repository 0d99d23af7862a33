"""Alibaba's MNN on the CPU, with its converter."""

from __future__ import annotations

import importlib
import os
import sys
import tempfile
from collections.abc import Sequence
from typing import Any, Callable

import numpy as np

MODES = {"float32": "High", "float16": "Low"}
EXACT_GELU = "--useGeluApproximation=0"
GELU_NOTE = (
    f"MNN's converter got {EXACT_GELU}. By default it turns a GELU made of Erf into the tanh form: flags=[] tests that."
)


class Mnn:
    """MNN at one `precision`. float16 stores the weights so, and the tensors too if the CPU has it.

    `flags` are arguments of the converter.
    """

    static_shapes = standalone = True
    placement = "device"
    advice = "Install MNN, or pass python= with an interpreter that has it and onnx."

    def __init__(self, precision: str = "float32", flags: Sequence[str] | str | None = None) -> None:
        if str(precision) not in MODES:
            raise ValueError(f"MNN has no precision {precision!r}. Choose from {', '.join(map(repr, MODES))}.")
        flags = flags.split() if isinstance(flags, str) else flags
        if flags is not None and not (isinstance(flags, Sequence) and all(isinstance(flag, str) for flag in flags)):
            raise ValueError(f"flags= is a list of the converter's arguments, not {flags!r}.")
        self.precision, self._has_own_flags = precision, flags is not None
        self._flags = [*([EXACT_GELU] if flags is None else flags), *(["--fp16"] if precision == "float16" else [])]

    def open(self) -> None:
        # Importing MNN.tools runs pip and sends telemetry. `_tools` is the converter itself, which does neither.
        sys.modules["MNN.tools"] = None  # type: ignore[assignment]
        self._mnn, self._tools, self._onnx = map(importlib.import_module, ("MNN", "_tools", "onnx"))
        self.version = f"MNN {self._mnn.version()}"

    def compile(self, model: Any) -> Callable[[dict[str, np.ndarray]], list[np.ndarray]]:
        expr, weights = self._mnn.expr, {tensor.name for tensor in model.graph.initializer}
        inputs = [info.name for info in model.graph.input if info.name not in weights]
        has_gelu = any(node.op_type == "Erf" for node in model.graph.node)
        self.note = GELU_NOTE if has_gelu and not self._has_own_flags else None
        self._keep_shapes(model)
        as_dtype = self._onnx.helper.tensor_dtype_to_np_dtype
        outputs = {info.name: as_dtype(info.type.tensor_type.elem_type) for info in model.graph.output}
        with tempfile.TemporaryDirectory() as folder:
            file = self._converted(model, folder)
            if lost := sorted(outputs.keys() - expr.load_as_dict(file).keys()):  # loading those would end the process
                raise RuntimeError(f"MNN's converter left out the output {lost[0]!r}")
            mode = getattr(expr.PrecisionMode, MODES[self.precision])
            module = self._mnn.nn.load_module_from_file(file, inputs, list(outputs), precision_mode=mode)

        def run(feed: dict[str, np.ndarray]) -> list[np.ndarray]:
            results = module.forward([self._variable(feed[name]) for name in inputs])
            if len(results) != len(outputs):
                raise RuntimeError("MNN cannot run the model")
            return [self._array(result).astype(dtype) for result, dtype in zip(results, outputs.values())]

        return run

    def _keep_shapes(self, model: Any) -> None:
        """Reshape each output that a node also reads to its own shape, in place.

        The converter turns a MatMul into a convolution, and would give such an output the shape [rows, columns, 1, 1].
        """
        read, make_node = {name for node in model.graph.node for name in node.input}, self._onnx.helper.make_node
        for info in model.graph.output:
            if (name := info.name) in read:
                info.name = f"{name}/kept"
                model.graph.node.append(make_node("Shape", [name], [f"{name}/shape"]))
                model.graph.node.append(make_node("Reshape", [name, f"{name}/shape"], [info.name]))

    def _converted(self, model: Any, folder: str) -> str:
        """Return the path of the model in MNN's format."""
        source, target = os.path.join(folder, "model.onnx"), os.path.join(folder, "model.mnn")
        self._onnx.save(model, source)
        self._tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", source, "--MNNModel", target, *self._flags])
        if not os.path.exists(target):
            raise RuntimeError("MNN's converter cannot convert the model")
        return target

    def _variable(self, value: np.ndarray) -> Any:
        """Return an input as MNN takes it. It computes all floats as float32, and wider integers as int32."""
        expr = self._mnn.expr
        narrow = {"uint8": (np.uint8, expr.uint8), "int8": (np.int8, getattr(expr, "int8", None))}
        usual = (np.float32, expr.float) if value.dtype.kind == "f" else (np.int32, expr.int)
        dtype, kind = narrow.get(value.dtype.name, usual)
        return expr.const(np.ascontiguousarray(value, dtype), list(value.shape), expr.NCHW, kind)

    def _array(self, variable: Any) -> np.ndarray:
        expr = self._mnn.expr
        plain = expr.convert(variable, expr.NCHW) if variable.data_format == expr.NC4HW4 else variable
        return np.array(plain.read()).reshape(plain.shape) if plain.size else np.empty(plain.shape)
