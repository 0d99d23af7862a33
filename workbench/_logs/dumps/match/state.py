"""The state of a matching by content: which entry each tensor has, and the layers' replays on those entries."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...._core.errors import WorkbenchError, listing
from ...._core.thresholds import CLOSE_DISTANCE, SAME_DISTANCE, SHORTLIST_RATIO
from ...._core.values import Value
from ..entry import DumpArray
from .expected import ExpectedTensors
from .pool import Pool, cpu_copy, pools

CONTENT, CONSUMERS, SIMILARITY, SIZE = "content", "the layers after it", "likeness", "size"


class Pair(NamedTuple):
    """A tensor's entry, and the way in which it was matched."""

    entry: DumpArray
    by: str


class Assignment(NamedTuple):
    """A match of the tensor `name` to the pair's entry, which reads as `value`."""

    name: str
    pair: Pair
    value: np.ndarray


class Ambiguous(WorkbenchError):
    """Several matches fit equally well, and the choice would change the verdict."""

    def __init__(self, entries: Sequence[DumpArray], tensors: Sequence[str]) -> None:
        super().__init__(
            f"Cannot tell which of {listing(tensors, 4)} is in {listing((entry.label for entry in entries), 4)}: they "
            f"fit equally well or badly, and the choice would change the verdict. Say which with "
            f"mapping={{{entries[0].label!r}: {tensors[0]!r}}}, or map a file to None to leave it out."
        )


class MatchState:
    """The matches that have been made so far, and those that are still possible.

    `choices` are the tensors that each entry may be, and `candidates` the entries that each tensor may be.
    `near_golden` has the golden tensors that each entry is near, and `from_golden` its distance from the nearest.
    """

    def __init__(self, model: ExpectedTensors, choices: Mapping[DumpArray, Sequence[str]]) -> None:
        self.model, self.choices = model, choices
        self._order = {entry: index for index, entry in enumerate(choices)}
        self._pools = pools(model.specs, choices)
        self.candidates = {name: pool.entries for name, pool in self._pools.items()}
        self.near_golden: dict[DumpArray, dict[str, float]] = {entry: {} for entry in choices}
        self.from_golden: dict[DumpArray, float] = {}
        self._golden_near: dict[str, list[DumpArray]] = {}
        self._compare_with_golden()
        self.pairs: dict[str, Pair] = {}
        self.used: set[DumpArray] = set()
        self.values: dict[str, Value] = {}  # the device's where they are matched, and else the replay
        self.expected = dict(model.golden)  # the replay of each tensor on those

    def open_tensors(self) -> list[str]:
        """Return the unmatched tensors that some entry may be, in execution order."""
        return [name for name in self.model.position if name in self.candidates and name not in self.pairs]

    def free_entries(self, but: Collection[DumpArray]) -> list[DumpArray]:
        """Return the unmatched entries, except those in `but`."""
        return [entry for entry in self.choices if entry not in self.used and entry not in but]

    def candidates_among(self, name: str, entries: Iterable[DumpArray]) -> list[DumpArray]:
        """Return those of the entries that may be this tensor."""
        wanted = set(entries)
        return [entry for entry in self.candidates.get(name, ()) if entry in wanted]

    def cpu_copy(self, entry: DumpArray, name: str) -> DumpArray:
        """Return the dump's CPU copy of the entry if it has one, or else the entry. The copy is easier to match."""
        return cpu_copy(entry, self.model.specs[name])

    def near(self, name: str, value: Value, limit: float) -> dict[DumpArray, float]:
        """Return the tensor's candidates that are within `limit` of `value`, with their distances."""
        if (pool := self._pools.get(name)) is None:
            return {}
        return _within(pool, pool.distances(self.model.specs[name], np.asarray(value)), limit)

    def close(self, name: str) -> dict[DumpArray, float]:
        """Return the unmatched entries that are close to the tensor's replay or to golden, in the dump's order."""
        found = {entry: self.near_golden[entry][name] for entry in self._golden_near.get(name, ())}
        for entry, gap in self.near(name, self.expected[name], CLOSE_DISTANCE).items():
            found[entry] = min(gap, found.get(entry, gap))
        free = (entry for entry in found if entry not in self.used and found[entry] <= CLOSE_DISTANCE)
        return {entry: found[entry] for entry in sorted(free, key=self._order.__getitem__)}

    def fitting(self, name: str, value: Value, limit: float) -> dict[DumpArray, float]:
        """Return the tensor's own entry, or else the unmatched ones, if they are within `limit` of `value`."""
        if name not in self.pairs:
            return {entry: gap for entry, gap in self.near(name, value, limit).items() if entry not in self.used}
        entry = self.pairs[name].entry
        found = self.probe(name, [entry], value) if self.model.specs[name].holds(entry) else {}
        return {entry: gap for entry, gap in found.items() if gap <= limit}

    def probe(self, name: str, entries: Sequence[DumpArray], value: Value) -> dict[DumpArray, float]:
        """Return the distance from `value` of each entry, read as this tensor."""
        found = self.model.specs[name].distances([self.cpu_copy(entry, name) for entry in entries], np.asarray(value))
        return dict(zip(entries, found.tolist(), strict=True))

    def gap(self, name: str, entry: DumpArray) -> float:
        """Return the distance of an entry from the tensor's replay."""
        return self.probe(name, [entry], self.expected[name])[entry]

    def read(self, name: str, entry: DumpArray, like: Value) -> np.ndarray:
        """Return the entry as this tensor, in the decoding that is nearest to `like`."""
        spec, cpu_copy = self.model.specs[name], self.cpu_copy(entry, name)
        return spec.nearest(cpu_copy, np.asarray(like))[1] if spec.holds(cpu_copy) else np.asarray(like)

    def assignment(self, name: str, entry: DumpArray, by: str) -> Assignment:
        return Assignment(name, Pair(entry, by), self.read(name, entry, self.expected[name]))

    def _compare_with_golden(self) -> None:
        nearest: dict[Pool, np.ndarray] = {}
        for name, pool in self._pools.items():
            gaps = pool.distances(self.model.specs[name], np.asarray(self.model.golden[name]))
            nearest[pool] = np.minimum(gaps, nearest.get(pool, gaps))
            near = _within(pool, gaps, SHORTLIST_RATIO * CLOSE_DISTANCE + SAME_DISTANCE)
            self._golden_near[name] = list(near)
            for entry, gap in near.items():
                self.near_golden[entry][name] = gap
        for pool, gaps in nearest.items():
            for entry, gap in zip(pool.entries, gaps.tolist(), strict=True):
                self.from_golden[entry] = min(gap, self.from_golden.get(entry, gap))


def _within(pool: Pool, gaps: np.ndarray, limit: float) -> dict[DumpArray, float]:
    return {pool.entries[index]: float(gaps[index]) for index in np.flatnonzero(gaps <= limit).tolist()}
