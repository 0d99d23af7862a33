"""Lists what a condition may say of a case: its attributes, its operands' shapes, and its named choices."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .choices import Choice
from .sketch import SketchNode

# An integer operand of up to this many values is a parameter, such as axes or pads.
PARAMETER_SIZE = 10


def facts_of(
    steps: Sequence[SketchNode],
    tensors: Mapping[str, np.ndarray],
    constants: Collection[str],
    choices: Mapping[str, Choice],
    result: np.ndarray,
) -> dict[str, Any]:
    """Return each fact by the words that name it. Of two that say the same, a condition takes the earlier.

    A choice with a bracket in its name is a part of something else, and no fact.
    """
    found: dict[str, Any] = {}
    for step in steps if len(steps) == 1 else ():
        found |= {f"`{name}`": plain(x) for name, x in step.attributes.items() if plain(x) is not None}
    found |= {name: c.value for name, c in choices.items() if "[" not in name and c.value is not None}
    found |= {f"{name} is left out": c.value is None for name, c in choices.items() if _is_optional(name, c)}
    for at, (name, x) in enumerate(tensors.items()):
        if name in constants and x.dtype.kind == "i" and x.itemsize > 2 and x.ndim < 2 and x.size <= PARAMETER_SIZE:
            found.setdefault(f"`{name}`", plain(x.tolist()))
        elif at < (2 if len(steps) == 1 else 1):
            found |= _of_shape(f"`{name}`", x.shape)
    if isinstance(pads := found.get("`pads`"), tuple):
        found["`pads` are unequal at the two ends of an axis"] = pads[: len(pads) // 2] != pads[len(pads) // 2 :]
    first = next(iter(tensors.values()), result)
    if isinstance(axis := found.get("`axis`"), int) and -first.ndim <= axis < first.ndim:
        found["`axis` is the last axis"] = axis % first.ndim == first.ndim - 1
        found["`axis` is the first axis"] = axis % first.ndim == 0
        found["the size along `axis`"] = first.shape[axis]
    found.pop("the rank", None)
    return found | dict(_of_shape("the output", result.shape))


def _is_optional(name: str, choice: Choice) -> bool:
    return name.startswith("`") and None in choice.options


def plain(value: Any) -> Any:
    """Return an attribute as a number, a text or a tuple of those, or None if it is something else."""
    if isinstance(value, list | tuple):
        items = tuple(map(plain, value))
        return None if None in items else items
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, int | float | str) else None


def _of_shape(name: str, shape: tuple[int, ...]) -> Iterator[tuple[str, int]]:
    yield f"the rank of {name}", len(shape)
    if shape:
        yield f"the size of the last axis of {name}", shape[-1]
    for axis, size in enumerate(shape[:-1]):
        yield f"the size of axis {axis} of {name}", size
    if len(shape) > 2:
        yield f"the size of the last axis but one of {name}", shape[-2]
    yield f"the number of elements of {name}", int(np.prod(shape))
