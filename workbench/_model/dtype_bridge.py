"""Passes bfloat16, float8 and int4 tensors across runtimes' Python bindings, as float32, which holds them exactly."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from .._core.values import Value, Values, as_value, is_exotic

SUFFIX = "/as_float32"


class DtypeBridge:
    """Adds the casts to a graph, in place, and converts feeds and results to match."""

    def __init__(self, graph: GraphProto) -> None:
        self._outputs = [v.name for v in graph.output]
        weights = {tensor.name for tensor in graph.initializer}
        fed = [info for info in graph.input if info.name not in weights]
        self._inputs = [info.name for info in fed]
        self._optionals = {info.name for info in fed if info.type.HasField("optional_type")}
        self._cast_inputs = _recast(fed, lambda name, kind: graph.node.insert(0, _cast(name + SUFFIX, name, kind)))
        self._cast_outputs = _recast(
            graph.output, lambda name, _: graph.node.append(_cast(name, name + SUFFIX, TensorProto.FLOAT))
        )

    def feed(self, feed: Values) -> dict[str, Value]:
        """Return the feed for the changed graph, in the order of its inputs."""
        if not self._optionals and not self._cast_inputs:
            return {name: feed[name] for name in self._inputs if name in feed}
        return dict(self._carried(name, feed[name]) for name in self._inputs if name in feed)

    def _carried(self, name: str, value: Value) -> tuple[str, Any]:
        if name in self._optionals and isinstance(value, list) and not value:
            return name, None
        return (name + SUFFIX, np.asarray(value, np.float32)) if name in self._cast_inputs else (name, value)

    def results(self, results: Iterable[Any]) -> dict[str, Value]:
        """Return the original graph's outputs by name, from a list of the changed graph's outputs in order."""
        return {name: self._result(name, raw) for name, raw in zip(self._outputs, results, strict=True)}

    def named_results(self, results: Mapping[str, Any]) -> dict[str, Value]:
        """Return the original graph's outputs by name, from those of the changed graph by name."""
        names = {name + SUFFIX if name in self._cast_outputs else name: name for name in self._outputs}
        return {name: self._result(name, results[changed]) for changed, name in names.items() if changed in results}

    def _result(self, name: str, raw: Any) -> Value:
        if name not in self._cast_outputs:
            return as_value(raw)
        with np.errstate(invalid="ignore"):  # a faulty device may give NaN for an int4
            return np.asarray(raw).astype(self._cast_outputs[name])


def _cast(source: str, target: str, kind: int) -> NodeProto:
    return helper.make_node("Cast", [source], [target], f"{target}/Cast", to=kind)


def _recast(infos: Iterable[ValueInfoProto], add_cast: Callable[[str, int], None]) -> dict[str, np.dtype]:
    dtypes = {}
    for info in infos:
        kind = info.type.tensor_type.elem_type
        if kind and is_exotic(dtype := helper.tensor_dtype_to_np_dtype(kind)):
            dtypes[info.name] = dtype
            add_cast(info.name, kind)
            info.name += SUFFIX
            info.type.tensor_type.elem_type = TensorProto.FLOAT
    return dtypes
