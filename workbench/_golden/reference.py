"""Computes a small model with onnx.reference, which is ONNX's own implementation in NumPy."""

import warnings
from functools import cache
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from .._core.values import Value, Values, as_value


def evaluate(model: ModelProto, feed: Values) -> dict[str, Value]:
    """Return the model's outputs, in their declared types. It checks little, and may raise any exception."""
    from onnx.reference import ReferenceEvaluator  # that takes a tenth of a second, and most runs never need it

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        results = ReferenceEvaluator(model, new_ops=_mended_operators()).run(None, dict(feed))
        outputs = zip(model.graph.output, results, strict=True)
        return {info.name: _typed(as_value(raw), info.type.tensor_type.elem_type) for info, raw in outputs}


def _typed(value: Value, kind: int) -> Value:
    is_tensor = kind and isinstance(value, np.ndarray)
    return np.asarray(value, helper.tensor_dtype_to_np_dtype(kind)) if is_tensor else value


@cache
def _mended_operators() -> list[Any]:
    from onnx.reference.op_run import OpRun

    class Loop(OpRun):
        """onnx.reference's own Loop never starts without a condition, and gives its scan outputs wrong shapes."""

        def need_context(self) -> bool:
            return True

        def _run(self, trips: Any, condition: Any, *state: Any, context: Any, body: Any, **others: Any) -> tuple:
            goes_on, rows = np.array(True) if condition is None else condition, list[list]()
            while (condition is None or goes_on) and (trips is None or len(rows) < trips):
                feed = dict(zip(body.input_names, (np.array(len(rows)), goes_on, *state), strict=True))
                goes_on, *results = body.run(None, context | feed, others.get("attributes"))
                state = tuple(results[: len(state)])
                rows.append(results[len(state) :])
            return *state, *map(np.stack, zip(*rows, strict=True))

    return [Loop]
