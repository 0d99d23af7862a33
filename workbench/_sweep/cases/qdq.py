"""Quantizes a float sketch, as a quantizer would: each operator gets dequantized inputs and a quantized output."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..._core.values import Values, joined
from ..._model import op_traits
from .sketch import CaseSketch, SketchNode

PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
FIRST_PARAMETER = op_traits.FIRST_PARAMETER | {"Clip": 1}
FULL_RANGE = "the weights are of 8 bits"  # or of 7, as quantizers offer for CPUs whose sums of products saturate
# Their output has the scale of their input.
COPYING = (op_traits.EXACT - {"Abs", "Neg", "Min", "Max", "Relu", "Clip", "Concat", "Where", "Pad"}) | {"Resize"}


@dataclass(frozen=True)
class Coding:
    """A scale and a zero point, or one of each for each index along `axis`."""

    scale: np.ndarray
    zero: np.ndarray
    axis: int | None = None

    def codes(self, x: np.ndarray) -> np.ndarray:
        shape, info = [-1 if axis == self.axis else 1 for axis in range(x.ndim)], np.iinfo(self.zero.dtype)
        steps = np.rint(x.astype(np.float64) / self.scale.reshape(shape)) + self.zero.reshape(shape)
        return np.asarray(np.clip(steps, info.min, info.max)).astype(self.zero.dtype)


def coding_of(x: np.ndarray, dtype: str, symmetric: bool, axis: int | None = None, share: float = 1) -> Coding:
    """Return the coding whose range is `share` of the tensor's, and includes 0."""
    over, info = tuple(at for at in range(x.ndim) if at != axis), np.iinfo(dtype)
    low, high = share * x.min(over, initial=0), share * x.max(over, initial=0)
    scale = np.maximum(-low, high) / ((info.max - info.min) // 2) if symmetric else (high - low) / (info.max - info.min)
    scale = np.asarray(np.where(scale > 2**-20, scale, 2**-7), np.float32)
    zero = np.full(scale.shape, (info.min + info.max + 1) // 2) if symmetric else info.min - np.rint(low / scale)
    return Coding(scale, np.asarray(zero).astype(dtype), axis)


def quantized(sketch: CaseSketch, golden: Values) -> None:
    """Rewrite the sketch in place. Its inputs and its outputs become codes. `golden` has the float values."""
    _Quantizer(sketch, {**sketch.tensors, **golden}).run()


class _Quantizer:
    def __init__(self, sketch: CaseSketch, floats: Values) -> None:
        self._sketch, self._floats = sketch, {name: joined(x) for name, x in floats.items()}
        self._codes = sketch.pick("the type of the codes", ["uint8", "int8"])
        self._has_powers = sketch.flag("the scales are powers of two", 3)
        self._codings: dict[str, Coding] = {}
        self._read: set[str] = set()

    def run(self) -> None:
        sketch, steps, outputs = self._sketch, self._sketch.steps, self._sketch.outputs
        sketch.steps = []
        for step, after in zip(steps, [*steps[1:], None], strict=True):
            inputs = [self._dequantized(step, at, name) for at, name in enumerate(step.inputs)]
            is_fused = after and after.op in ("Relu", "Clip") and step.op in (*PRODUCTS, "Add")
            is_fused = is_fused and step.outputs[0] not in outputs
            made = [name for name in step.outputs if self._floats[name].dtype == np.float32 and not is_fused]
            written = [f"{name}_float" if name in made else name for name in step.outputs]
            sketch.steps.append(replace(step, inputs=inputs, outputs=written))
            for name in made:
                share = 0.5 if name in outputs and sketch.flag("the output is saturated", 5) else 1
                copied = self._codings.get(step.inputs[0]) if step.op in COPYING else None
                self._codings[name] = copied or self._coding(self._floats[name], share=share)
                sketch.steps.append(self._step("QuantizeLinear", name, f"{name}_float", name))

    def _dequantized(self, step: SketchNode, at: int, name: str) -> str:
        """Return the tensor that the operator reads in place of a float one."""
        sketch, is_parameter = self._sketch, at >= FIRST_PARAMETER.get(step.op, math.inf)
        if name in sketch.tensors and sketch.tensors[name].dtype == np.float32 and not is_parameter:
            self._codings[name] = self._of_operand(step, at, x := self._floats[name], name in sketch.constants)
            sketch.tensors[name] = self._codings[name].codes(x)
        if name not in self._codings:
            return name
        if name not in self._read:
            self._read.add(name)
            sketch.steps.append(self._step("DequantizeLinear", name, name, f"{name}_real"))
        return f"{name}_real"

    def _of_operand(self, step: SketchNode, at: int, x: np.ndarray, is_constant: bool) -> Coding:
        if step.op not in PRODUCTS or not at:
            return self._coding(x)
        if not is_constant:
            return self._coding(x, share=1 if at > 1 or self._sketch.flag(FULL_RANGE) else 2.05, symmetric=True)
        if at == 1:
            axis = {"Conv": 0, "ConvTranspose": 1, "MatMul": x.ndim - 1}.get(
                step.op, 1 - step.attributes.get("transB", 0)
            )
            has_channels = x.ndim > 1 and (step.op != "ConvTranspose" or step.attributes.get("group", 1) == 1)
            share = 1 if self._sketch.flag(FULL_RANGE) else 2.05
            if has_channels and self._sketch.flag("the weights are quantized by channel"):
                return self._rounded(coding_of(x, "int8", True, axis, share))
            return self._coding(x, self._codes == "int8", share)
        scale = np.asarray(self._codings[step.inputs[0]].scale * self._codings[step.inputs[1]].scale)
        if scale.ndim and x.shape[-1:] != scale.shape:
            return self._coding(x)
        return Coding(scale, np.zeros(scale.shape, np.int32), x.ndim - 1 if scale.ndim else None)

    def _coding(self, x: np.ndarray, symmetric: bool = False, share: float = 1) -> Coding:
        return self._rounded(coding_of(x, self._codes, symmetric or self._has_powers, share=share))

    def _rounded(self, coding: Coding) -> Coding:
        return replace(coding, scale=np.asarray(2 ** np.ceil(np.log2(coding.scale)))) if self._has_powers else coding

    def _step(self, op: str, name: str, source: str, result: str) -> SketchNode:
        coding, add = self._codings[name], self._sketch.add
        operands = [source, add(f"{name}_scale", coding.scale, True), add(f"{name}_zero_point", coding.zero, True)]
        return SketchNode(op, operands, [result], {} if coding.axis is None else {"axis": coding.axis})
