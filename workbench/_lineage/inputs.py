"""Pairs a model's inputs with those of what it was made from. A converter renames, reorders and transposes them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations, product
from typing import TypeAlias

import numpy as np
from onnx import TypeProto, helper

from .._core.errors import WorkbenchError, listing
from .._core.layouts import MAX_PERMUTED_AXES, Layout
from .._core.values import Value, Values, is_float, joined
from .._model.graph import Graph
from .._model.types import dimensions

# The order of axes that turns one side's tensor into the other's. It is empty if they have the same.
Order: TypeAlias = tuple[int, ...]
# By the ancestor's name of each input: the model's name, and the order of its axes.
Inputs: TypeAlias = Mapping[str, tuple[str, Order]]
# What TFLite's converters put around a name.
DECORATION = re.compile(r"^serving_default_|:0$")
# Inputs that share no name are tried in every order, if they are no more than this.
MOST_UNNAMED = 4


def pairings(feed: Values, ancestor: Graph | None, changes_format: bool) -> Iterator[Inputs]:
    """Yield the ways in which the ancestor can take the model's inputs, the most likely first.

    Within one format, inputs keep their order, and their layout wherever their shape allows that.
    """
    kinds = {name: info.type for name, info in ancestor.inputs.items()} if ancestor else {}
    own = sorted(feed, key=_position) if changes_format else list(feed)
    if ancestor:
        named = same_names(list(kinds), own)
        rest, free = [name for name in kinds if name not in named], [n for n in own if n not in named.values()]
        if len(rest) > len(free):  # a simplifier drops the inputs that nothing reads
            rest = [name for name in rest if ancestor.consumers[name] or name in ancestor.outputs]
        if rest and len(rest) != len(free):
            return
    else:
        named, rest, free = {}, own, own
    for chosen in (
        permutations(free, len(rest)) if changes_format and len(rest) <= MOST_UNNAMED else [free[: len(rest)]]
    ):
        names = named | dict(zip(rest, chosen, strict=True))
        orders = (_orders(feed[name], kinds.get(theirs), changes_format) for theirs, name in names.items())
        for found in product(*orders):
            yield {theirs: (name, order) for (theirs, name), order in zip(names.items(), found, strict=True)}


def given_to(ancestor: Graph | None, inputs: Inputs, feed: Values) -> dict[str, Value]:
    """Return the model's inputs under the ancestor's names, in its layouts and its types."""
    given = {}
    for theirs, (name, order) in inputs.items():
        x = feed[name]
        if isinstance(x, np.ndarray):
            element = ancestor.inputs[theirs].type.tensor_type.elem_type if ancestor else 0
            dtype = helper.tensor_dtype_to_np_dtype(element) if element else x.dtype
            x = np.asarray(x.transpose(order) if order else x, dtype, order="C")
        given[theirs] = x
    return given


def same_names(these: Sequence[str], those: Sequence[str]) -> dict[str, str]:
    """Return the name among `those` for each of `these` that has an equal one, or one equal but for punctuation."""
    found = {name: name for name in these if name in those}
    for name in (name for name in these if name not in found):
        alike = [other for other in those if _plain(other) == _plain(name) and other not in found.values()]
        found |= {name: alike[0]} if len(alike) == 1 else {}
    return found


def channel_moves(rank: int) -> list[Order]:
    """Return the orders of axes that make the channels come first, and last."""
    orders = [Layout.channels_first(rank).order, Layout.channels_last(rank).order] if rank > 2 else []
    return list(dict.fromkeys(orders))


def misfit(feed: Values, ancestor: Graph) -> WorkbenchError:
    """Return the error for an ancestor that can take the model's inputs in no way."""
    theirs = (f"{name} {list(dimensions(info.type) or ())}" for name, info in ancestor.inputs.items())
    own = (f"{name} {list(joined(x).shape)}" for name, x in feed.items())
    return WorkbenchError(
        f"golden= takes {listing(theirs)}, and the model {listing(own)}: they differ in number, type or shape. Pass "
        "the model that it came from."
    )


def _orders(x: Value, kind: TypeProto | None, changes_format: bool) -> list[Order]:
    """Return the orders of axes in which an input of this type takes the value. A module states no type."""
    if not isinstance(x, np.ndarray):
        return [()]
    element, dims = (kind.tensor_type.elem_type, dimensions(kind)) if kind else (0, None)
    if element and is_float(helper.tensor_dtype_to_np_dtype(element)) and not is_float(x.dtype):
        return []

    def fitting(orders: Sequence[Order]) -> list[Order]:
        return [order for order in orders if dims is None or _fits(x.transpose(order) if order else x, dims)]

    usual = fitting([(), *channel_moves(x.ndim)])
    if not changes_format:
        return usual[:1] if kind else [()]
    return usual or fitting(list(permutations(range(x.ndim))) if x.ndim <= MAX_PERMUTED_AXES else [])


def _fits(x: np.ndarray, dims: Sequence[int | str]) -> bool:
    return len(dims) == x.ndim and all(not isinstance(d, int) or d == n for d, n in zip(dims, x.shape, strict=True))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", DECORATION.sub("", name)).lower()


def _position(name: str) -> int:
    """Return the place among a module's arguments that litert-torch writes into an input's name, or else 0."""
    return int(found[1]) if (found := re.search(r"args_(\d+)", name)) else 0
