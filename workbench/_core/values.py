"""The values on a graph's edges, which are tensors or sequences of tensors, and helpers for them."""

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from onnx import OptionalProto, SequenceProto, TensorProto, helper, numpy_helper

from .errors import BadOutputs

Value: TypeAlias = np.ndarray | list[np.ndarray]
Values: TypeAlias = Mapping[str, Value]

# Tensors are compared this many values at a time: most that differ do so from the start.
BLOCK = 1 << 16
SAMPLED = 2048  # this many values stand for a large tensor
HALVES = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))


def as_value(raw: Any) -> Value:
    """Convert a runtime's result to a `Value`.

    A map becomes its values in key order, and an empty optional becomes an empty list.
    """
    if type(raw) is np.ndarray and raw.dtype.kind in "fiub" and raw.dtype.isnative and raw.flags.c_contiguous:
        return raw
    if (raw := from_protobuf(raw)) is None or isinstance(raw, list):
        return [as_tensor(item) for item in raw or ()]
    return as_tensor(raw)


def from_protobuf(raw: Any) -> Any:
    """Return the arrays in one of ONNX's own messages, as its test data has them, and anything else as it is."""
    if isinstance(raw, SequenceProto):
        return numpy_helper.to_list(raw)
    if isinstance(raw, OptionalProto):
        return numpy_helper.to_optional(raw)
    return numpy_helper.to_array(raw) if isinstance(raw, TensorProto) else raw


def as_tensor(raw: Any) -> np.ndarray:
    """Convert to a C-contiguous array in native byte order. Text becomes an object array of `str`."""
    raw = _from_torch(raw) if hasattr(raw, "detach") else from_protobuf(raw)
    array = np.asarray([raw[key] for key in sorted(raw)] if isinstance(raw, dict) else raw, order="C")
    if array.dtype.kind in "USO":
        return np.array([_text(item) for item in array.flat], object).reshape(array.shape)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _from_torch(tensor: Any) -> np.ndarray:
    """Return the values of a PyTorch tensor, which may need gradients, lie on a GPU or be in bfloat16."""
    if str(tensor.dtype) == "torch.bfloat16":
        return tensor.float().numpy(force=True).astype(ml_dtypes.bfloat16)
    return tensor.numpy(force=True)


def _text(item: object) -> str:
    if not isinstance(item, str | bytes):
        raise TypeError(f"it holds a Python {type(item).__name__}")
    return item.decode() if isinstance(item, bytes) else str(item)


def checked_value(name: str, raw: Any) -> Value:
    """Convert a value from a user's function or dict as `as_value` does, or raise if ONNX has no such type."""
    try:
        value = as_value(raw)
        for item in value if isinstance(value, list) else [value]:
            helper.np_dtype_to_tensor_dtype(item.dtype)
    except (ValueError, TypeError, RuntimeError) as error:
        raise BadOutputs(f"Tensor {name!r} is not an array of an ONNX type ({error}). Use NumPy arrays.") from error
    return value


def shape_of(value: Value) -> tuple[Any, ...]:
    """Return a tensor's shape, or the shapes of a sequence's elements."""
    return tuple(item.shape for item in value) if isinstance(value, list) else value.shape


def joined(value: Value) -> np.ndarray:
    """Return a tensor unchanged, or a sequence's elements flattened and concatenated."""
    if isinstance(value, list):
        return np.concatenate([item.ravel() for item in value]) if value else np.empty(0, np.float32)
    return value


def distinct(x: np.ndarray) -> np.ndarray:
    """Return the different values in rising order. Each NaN counts as a value of its own.

    `np.unique` is slower, and first imports `numpy.ma`.
    """
    x = np.sort(x, axis=None)
    return x[np.append(True, x[1:] != x[:-1])[: x.size]]


def subsample(x: np.ndarray, count: int = SAMPLED) -> np.ndarray:
    """Return about `count` evenly spaced values of a real tensor, as float64."""
    return x.flat[:: x.size // count | 1].astype(np.float64)


@cache
def is_float(dtype: np.dtype) -> bool:
    return "float" in dtype.name


def is_classes(scores: np.ndarray) -> bool:
    """Tell whether a tensor looks like a classifier's scores: [batch, classes], perhaps with more axes of 1."""
    rows = scores.ndim >= 2 and scores.size and scores.size == scores.shape[0] * max(scores.shape[1:])
    return is_float(scores.dtype) and bool(rows) and max(scores.shape[1:]) > 1


def is_exotic(dtype: np.dtype) -> bool:
    """Tell whether NumPy lacks the type (bfloat16, float8, int4), so that runtimes' bindings cannot pass it."""
    return dtype.type.__module__ == "ml_dtypes"


def same_bits(a: Value, b: Value) -> bool:
    """Tell whether two values are identical. All NaNs count as one value."""
    if a is b:
        return True
    if shape_of(a) != shape_of(b):
        return False
    x, y = joined(a).ravel(), joined(b).ravel()
    if x.dtype != y.dtype or not is_float(x.dtype):
        return np.array_equal(x, y)
    blocks = range(0, x.size, BLOCK)
    return all(_same_floats(x[start : start + BLOCK], y[start : start + BLOCK]) for start in blocks)


def _same_floats(x: np.ndarray, y: np.ndarray) -> bool:
    differ = x.view(f"u{x.itemsize}") != y.view(f"u{x.itemsize}")
    return not differ.any() or bool(np.isnan(x[differ.argmax()]) and np.isnan([x[differ], y[differ]]).all())


def is_blank(value: Value) -> bool:
    """Tell whether a tensor of several elements holds a single value, like a buffer that was never written."""
    flat = joined(value).ravel()
    uniform = same_bits(flat[:1], flat[-1:]) and same_bits(flat[1:], flat[:-1])
    return flat.size > 1 and (uniform or (flat[0] == 0 and bool((flat == 0).all())))  # zeros have two signs
