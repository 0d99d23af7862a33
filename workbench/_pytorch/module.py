"""Calls the user's module on a model's inputs, and pairs its outputs with the model's."""

import inspect
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np

from .._core.errors import WorkbenchError, listing
from .._core.precision import BFLOAT16, FLOAT16, FLOAT32, TF32, Precision
from .._core.values import Value, Values, as_tensor, is_exotic, is_float, shape_of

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
    """The user's `torch.nn.Module`. It is called in evaluation mode, and left as it was.

    `names` are those of the model's inputs, by which a Hugging Face module takes them.
    """

    module: Any
    names: tuple[str, ...] = ()

    @property
    def precision(self) -> Precision:
        """The format in which the module computes. On a GPU, convolutions use TF32 by default."""
        weight = self._weight()
        narrow = {"torch.float16": FLOAT16, "torch.bfloat16": BFLOAT16}
        return narrow.get(str(weight.dtype), FLOAT32 if weight.device.type == "cpu" else TF32)

    def arguments(self, inputs: Sequence[Value]) -> list[Any]:
        """Return copies of the inputs as tensors, on the module's device and in its float type."""
        import torch

        weight = self._weight()

        def tensor(x: np.ndarray) -> Any:
            made = torch.tensor(x.astype(np.float32) if is_exotic(x.dtype) else x, device=weight.device)
            return made.to(weight.dtype) if made.is_floating_point() else made

        return [list(map(tensor, x)) if isinstance(x, list) else tensor(x) for x in inputs]

    def call(self, arguments: Sequence[Any], watching: AbstractContextManager | None = None) -> dict[str, Any]:
        """Return the tensors that the module gives, by their key or position. `watching` is entered around the call."""
        import torch

        with _CALLING, self._as_exported(), torch.no_grad(), watching or nullcontext():
            try:
                keywords = self._keywords(arguments)
                result = self.module(**keywords) if keywords else self.module(*arguments)
            except Exception as error:  # the user's code may raise anything
                raise WorkbenchError(
                    f"golden= raised {error!r}. The module is called with the model's {len(arguments)} input(s), in "
                    "order. If it takes them in another way, wrap it in a module that does not."
                ) from error
        return dict(tensors_in(result))

    def outputs(self, inputs: Sequence[Value], like: Values) -> dict[str, np.ndarray]:
        """Return the module's value for each of the model's outputs. `like` has the model's own values."""
        given = self.call(self.arguments(inputs))
        return {name: as_output(as_tensor(x), like[name]) for name, x in paired(given, like).items()}

    def _keywords(self, arguments: Sequence[Any]) -> dict[str, Any]:
        """Return the arguments as a Hugging Face module takes them, with keys and values in its cache; else {}."""
        library = sys.modules.get("transformers")
        if library is None or not isinstance(self.module, library.PreTrainedModel):
            return {}
        named = dict(zip(self.names, arguments, strict=True))
        past = [named.pop(name) for name in self.names if name.startswith("past")]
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
        """Switch off training, and torch's fast paths for attention. No export has those, and they zero the padding."""
        from torch.backends import mha

        with ExitStack() as stack:
            stack.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
            mha.set_fastpath_enabled(False)
            for part in self.module.modules():
                for switch in (name for name in SWITCHES if getattr(part, name, False)):
                    stack.callback(setattr, part, switch, True)
                    setattr(part, switch, False)
            yield


def tensors_in(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the tensors in nested tuples, lists, dicts and dataclasses, each with its path."""
    import torch

    if isinstance(value, torch.Tensor):
        yield key, value
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from tensors_in(item, f"{key}.{name}" if key else str(name))
    elif isinstance(value, list | tuple):
        yield from tensors_in(dict(enumerate(value)), key)
    elif hasattr(value, "get_seq_length") and hasattr(value, "layers"):  # a cache of Hugging Face
        yield from tensors_in([(layer.keys, layer.values) for layer in value.layers], key)
    elif is_dataclass(value):
        yield from tensors_in({field.name: getattr(value, field.name) for field in fields(value)}, key)


def paired(given: Mapping[str, Any], like: Values) -> dict[str, Any]:
    """Return the module's tensor for each output: by name, by position if they are as many, or else by shape."""
    names = [name for name, value in like.items() if isinstance(value, np.ndarray)]
    found = {name: given[name] for name in names if name in given and not name.isdigit()}
    rest, keys = [name for name in names if name not in found], [key for key in given if key not in found]
    by_position = len(rest) == len(keys)
    for name in rest:
        key = next((key for key in keys if by_position or tuple(given[key].shape) == shape_of(like[name])), None)
        if key is not None:
            found[name] = given[key]
            keys.remove(key)
    if not found:
        raise WorkbenchError(
            f"golden= returns tensors of the shapes [{listing((list(x.shape) for x in given.values()), 3)}], and none "
            f"fits the model's outputs {listing(like, 3)}. Pass the module that was exported."
        )
    return found


def as_output(x: np.ndarray, like: Value) -> np.ndarray:
    """Return the module's value with floats in at least float32, and with the model's axes of length 1."""
    x = x.astype(np.float32) if is_float(x.dtype) and x.itemsize < 4 else x
    return x.reshape(shape_of(like)) if np.squeeze(x).shape == np.squeeze(like).shape else x
