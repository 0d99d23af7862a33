"""Finds the tensors in what a module takes and gives."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any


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
