"""Records every tensor that a module computes from its inputs, with the submodule and the function that made it."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from typing import Any

import numpy as np

from .._core.values import as_tensor
from .._lineage.ancestor import Operation, record
from .attention import attention_steps
from .tensors import tensors_in


class Recorder:
    """Collects the operations of one call."""

    def __init__(self, module: Any) -> None:
        self._module, self._running = module, [("", type(module).__name__)]
        self._latest: dict[int, tuple[weakref.ref, Operation]] = {}  # by the tensor's id
        self.operations: list[Operation] = []

    def sources(self, arguments: Any) -> tuple[Operation, ...]:
        """Return the operations that last wrote these tensors. Weights have none."""
        known = ((tensor, self._latest.get(id(tensor))) for _, tensor in tensors_in(arguments))
        return tuple(dict.fromkeys(entry[1] for tensor, entry in known if entry and entry[0]() is tensor))

    def add(self, function: str, tensor: Any, sources: tuple[Operation, ...]) -> Operation:
        """Record a result. A view or a copy that has its source's values, in their order, counts as that source."""
        operation = record(self.operations, (function, *self._running[-1], ""), np.array(as_tensor(tensor)), sources)
        self._latest[id(tensor)] = weakref.ref(tensor), operation
        return operation

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Record all torch functions that are called. TorchScript hides its own."""
        import torch

        call = self._call

        class Mode(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
                return call(function, args, kwargs or {})

        with ExitStack() as stack:
            for path, part in self._module.named_modules():
                if not isinstance(part, torch.jit.ScriptModule):
                    stack.enter_context(part.register_forward_pre_hook(partial(self._enter, path)))
                    stack.enter_context(part.register_forward_hook(self._leave, always_call=True))
            with Mode():
                yield

    def _call(self, function: Callable, arguments: tuple, keywords: dict) -> Any:
        import torch

        sources, name = self.sources((arguments, keywords)), getattr(function, "__name__", "")
        result = function(*arguments, **keywords)
        if name == "scaled_dot_product_attention" and sources:
            steps = attention_steps(*arguments, **keywords)
            sources = reduce(lambda before, step: (self.add(name, step, before), *sources), steps, sources)
        for _, tensor in tensors_in(arguments[0] if name == "__setitem__" else result) if sources else ():
            if tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized or tensor.is_complex()):
                self.add(name.strip("_"), tensor, sources)
        return result

    def _enter(self, path: str, part: Any, _: Any) -> None:
        self._running.append((path, type(part).__name__))

    def _leave(self, *_: Any) -> None:
        self._running.pop()
