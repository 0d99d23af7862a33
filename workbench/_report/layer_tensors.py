"""The arrays behind one row of a result, and their stored form."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.values import Value, Values, same_bits

ARRAYS = ("golden", "device", "replayed", "wrong")
FLAGS = ("channels_last", "untapped")  # format 1 has neither


@dataclass(frozen=True)
class LayerTensors:
    """The arrays of one tensor on one sample: the worst sample if its layer failed the check, and else the first.

    `replayed` is what the device should have computed from its own inputs, and `wrong` marks the elements that are off
    their noise floor. A quantized value q stands for (q - zero) * scale. `channels_last` is set if the model's
    pictures are NHWC, and `untapped` if the device's values are from a run without taps.
    """

    sample: int
    golden: Value
    device: Value
    replayed: Value | None = None
    wrong: np.ndarray | None = None
    scale: float = 1.0
    zero: float = 0.0
    channels_last: bool = False
    untapped: bool = False


def scores_of(output: str) -> str:
    """Return the key of an output's class scores as shipped, on the sample where they agree least with golden."""
    return f"{output} (class scores)"


def only(tensors: Mapping[str, LayerTensors], names: Container[str]) -> dict[str, LayerTensors]:
    """Return the entries with these names. The others are never read, so a live result does not replay them."""
    return {name: tensors[name] for name in tensors if name in names}


def packed(tensors: Mapping[str, LayerTensors]) -> tuple[dict[str, Any], list[Values]]:
    """Return the stored form: JSON facts, and one table of arrays for each tensor.

    An array that equals an earlier one is stored as that one's name.
    """
    facts: dict[str, Any] = {}
    tables: list[Values] = []
    for name, layer_tensors in tensors.items():
        table: dict[str, Value] = {}
        keys = {}
        for key in ARRAYS:
            if (value := getattr(layer_tensors, key)) is not None:
                twins = (other for other in table if key != "wrong" and same_bits(value, table[other]))
                keys[key] = next(twins, key)
                table.setdefault(keys[key], value)
        facts[name] = {
            "sample": layer_tensors.sample,
            "scale": layer_tensors.scale,
            "zero": layer_tensors.zero,
            **{flag: getattr(layer_tensors, flag) for flag in FLAGS},
            "arrays": keys,
        }
        tables.append(table)
    return facts, tables


class StoredTensors(Mapping[str, LayerTensors]):
    """The tensors of a loaded result, from the form that `packed` made. Arrays are read on demand."""

    def __init__(self, facts: Mapping[str, Any], tables: Sequence[Values]) -> None:
        self._stored = {
            name: (_facts(fact), _known(fact["arrays"]), table)
            for (name, fact), table in zip(dict(facts).items(), tables, strict=True)
        }
        for _, keys, table in self._stored.values():
            if not {"golden", "device"} <= keys.keys() or not set(keys.values()) <= set(table):
                raise ValueError("an array is missing")

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __getitem__(self, name: str) -> LayerTensors:
        facts, keys, table = self._stored[name]
        arrays: dict[str, Any] = {key: table[stored] for key, stored in keys.items()}
        return LayerTensors(**facts, **arrays)


def _facts(stored: Mapping[str, Any]) -> dict[str, Any]:
    kinds = {"sample": int, "scale": float, "zero": float}
    return {key: kind(stored[key]) for key, kind in kinds.items()} | {flag: bool(stored.get(flag)) for flag in FLAGS}


def _known(arrays: Mapping[str, str]) -> dict[str, str]:
    """Leave out the kinds of array that a later release has added."""
    return {key: stored for key, stored in arrays.items() if key in ARRAYS}
