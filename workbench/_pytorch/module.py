"""Calls the user's module on a model's inputs, as the export saw it."""

import inspect
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._core.errors import WorkbenchError, listing
from .._core.precision import BFLOAT16, FLOAT16, FLOAT32, TF32, Precision
from .._core.values import Values, as_tensor, is_exotic
from .._lineage.ancestor import Operation, Trace
from .tensors import tensors_in
from .trace import Recorder

# Workers in threads share the module, whose mode is changed for each call.
_CALLING = threading.Lock()
# The attributes of a module that are false while it is called. TorchScript obeys the second, and not the global switch.
SWITCHES = ("training", "use_nested_tensor")


def is_module(value: Any) -> bool:
    """Tell whether the value is a `torch.nn.Module`, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


@dataclass(frozen=True, eq=False)
class TorchModule:
    """The user's `torch.nn.Module`, as an `Ancestor`. It is called in evaluation mode, and left as it was."""

    module: Any
    label: ClassVar[str] = "the PyTorch module"
    noun: ClassVar[str] = "module"
    graph: ClassVar[None] = None

    @classmethod
    def of(cls, module: Any) -> "TorchModule":
        """Take the module out of the wrapper of `torch.compile`, whose name is no part of its submodules' paths."""
        return cls(getattr(module, "_orig_mod", module))

    @property
    def precision(self) -> Precision:
        """The format in which the module computes. On a GPU, convolutions use TF32 by default."""
        weight = self._weight()
        narrow = {"torch.float16": FLOAT16, "torch.bfloat16": BFLOAT16}
        return narrow.get(str(weight.dtype), FLOAT32 if weight.device.type == "cpu" else TF32)

    def outputs(self, feed: Values) -> dict[str, np.ndarray]:
        return {key: as_tensor(x) for key, x in self._call(self._arguments(feed)).items()}

    def trace(self, feed: Values) -> Trace:
        recorder, arguments = Recorder(self.module), self._arguments(feed)
        for _, tensor in tensors_in(arguments):
            recorder.add("input", tensor, ())
        given = self._call(arguments, recorder.watching())
        outputs = {key: (recorder.add("output", x, recorder.sources(x)), as_tensor(x)) for key, x in given.items()}
        return Trace(recorder.operations, outputs)

    def describe(self, operations: Sequence[Operation]) -> str:
        first = operations[0]
        others = [name for name in dict.fromkeys(op.module for op in operations) if name not in (first.module, "")]
        where = f"module {first.module!r} ({first.kind})" if first.module else f"{first.kind}.forward"
        step = "" if first.function in ("input", "output") else f"{first.function}() in "
        return f"{step}{where}" + (f" with {listing(others, 3)}" if others else "")

    def _arguments(self, feed: Values) -> dict[str, Any]:
        """Return copies of the inputs as tensors, on the module's device and in its float type."""
        import torch

        weight = self._weight()

        def tensor(x: np.ndarray) -> Any:
            made = torch.tensor(x.astype(np.float32) if is_exotic(x.dtype) else x, device=weight.device)
            return made.to(weight.dtype) if made.is_floating_point() else made

        return {name: list(map(tensor, x)) if isinstance(x, list) else tensor(x) for name, x in feed.items()}

    def _call(self, arguments: dict[str, Any], watching: AbstractContextManager | None = None) -> dict[str, Any]:
        """Return the tensors that the module gives, by their key or position. `watching` is entered around the call."""
        import torch

        with _CALLING, self._as_exported(), torch.no_grad(), watching or nullcontext():
            try:
                keywords = self._keywords(arguments)
                result = self.module(**keywords) if keywords else self.module(*arguments.values())
            except Exception as error:  # the user's code may raise anything
                raise WorkbenchError(
                    f"golden= raised {error!r}. The module is called with the model's {len(arguments)} input(s), in "
                    "order. If it takes them in another way, wrap it in a module that does not."
                ) from error
        return dict(tensors_in(result))

    def _keywords(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments as a Hugging Face module takes them, with keys and values in its cache; else {}."""
        library = sys.modules.get("transformers")
        if library is None or not isinstance(self.module, library.PreTrainedModel):
            return {}
        named = dict(arguments)
        past = [named.pop(name) for name in arguments if name.startswith("past")]
        named.pop("use_cache_branch", None)
        if not named.keys() <= inspect.signature(self.module.forward).parameters.keys():
            return {}
        cache = library.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        return named | ({"past_key_values": cache, "use_cache": True} if past else {})

    def _weight(self) -> Any:
        import torch

        return next((x for x in self.module.parameters() if x.is_floating_point()), torch.zeros(()))

    @contextmanager
    def _as_exported(self) -> Iterator[None]:
        """Switch off training, compilation and the fast paths for attention, which zero the padding.

        No export has those, and Dynamo would trace into the recorder.
        """
        import torch
        from torch.backends import mha

        with ExitStack() as stack:
            if "torch._dynamo" in sys.modules:  # else nothing was compiled, and importing it takes seconds
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
            mha.set_fastpath_enabled(False)
            for part in self.module.modules():
                for switch in (name for name in SWITCHES if getattr(part, name, False)):
                    stack.callback(setattr, part, switch, True)
                    setattr(part, switch, False)
            yield
