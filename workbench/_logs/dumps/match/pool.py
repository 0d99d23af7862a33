"""Compares a tensor with all the entries that it may be at once, so that large dumps are matched quickly."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from ..entry import DumpArray
from .similarity import Rows
from .tensor_spec import TensorSpec


class Pool:
    """The entries that some tensors of one kind may be. `spec` is one of those tensors."""

    def __init__(self, spec: TensorSpec, entries: Sequence[DumpArray]) -> None:
        self.entries = entries
        sources = [cpu_copy(entry, spec) for entry in entries]
        self._numbers = spec.probed_entries(sources)
        self._codings = {coding for source in sources for coding in spec.codings(source)}
        self._shared: dict[str, Rows] = {}

    def distances(self, spec: TensorSpec, value: np.ndarray) -> np.ndarray:
        """Return each entry's distance from `value` in the nearest decoding, measured on a few of the values."""
        tables, layouts = [self._rows(spec, coding) for coding in self._codings], spec.probed_layouts(value)
        return np.min([rows.distances(other) for rows in tables for other in layouts], axis=0)

    def _rows(self, spec: TensorSpec, coding: str) -> Rows:
        if spec.decodes_by_grid(coding):
            return Rows(spec.decoded(self._numbers, coding))
        if coding not in self._shared:
            self._shared[coding] = Rows(spec.decoded(self._numbers, coding))
        return self._shared[coding]


def pools(specs: Mapping[str, TensorSpec], choices: Mapping[DumpArray, Sequence[str]]) -> dict[str, Pool]:
    """Return the pool of each tensor that some entry may be. Tensors of one kind with the same entries share it."""
    alike = defaultdict[tuple[str, ...], list[DumpArray]](list)
    for entry, names in choices.items():
        alike[tuple(names)].append(entry)
    groups, groups_of = list(alike.values()), defaultdict[str, list[int]](list)
    for group, names in enumerate(alike):
        for name in names:
            groups_of[name].append(group)
    order = {entry: index for index, entry in enumerate(choices)}
    shared, found = dict[Hashable, Pool](), {}
    for name, own in groups_of.items():
        if (key := (specs[name].kind, *own)) not in shared:
            entries = sorted((entry for group in own for entry in groups[group]), key=order.__getitem__)
            shared[key] = Pool(specs[name], entries)
        found[name] = shared[key]
    return found


def cpu_copy(entry: DumpArray, spec: TensorSpec) -> DumpArray:
    """Return the dump's CPU copy of the entry if it has one, or else the entry. The copy is easier to match."""
    return entry.cpu_copy if entry.cpu_copy and spec.holds(entry.cpu_copy) else entry
