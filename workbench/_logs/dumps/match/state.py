"""The state of a matching by content: which entry lies at which tensor, and what the layers make of those."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...._core.errors import WorkbenchError, listing
from ...._core.values import Value
from ..entry import Entry
from .expected import Replay

CONTENT, FOLLOWERS, LIKENESS, SIZE = "content", "the layers after it", "likeness", "size"


class Pair(NamedTuple):
    entry: Entry
    by: str


class Placement(NamedTuple):
    """The tensor `name` is the pair's entry, which reads as `value`."""

    name: str
    pair: Pair
    value: np.ndarray


class Ambiguous(WorkbenchError):
    def __init__(self, entries: Sequence[Entry], tensors: Sequence[str]) -> None:
        super().__init__(
            f"Cannot tell which of {listing(tensors, 4)} is in {listing((entry.label for entry in entries), 4)}: they "
            f"fit equally well or badly, and the choice would change the verdict. Say which with "
            f"mapping={{{entries[0].label!r}: {tensors[0]!r}}}, or map a file to None to leave it out."
        )


class Board:
    """`choices` are the tensors that each entry may be, and `rivals` the entries that each tensor may be."""

    def __init__(self, replay: Replay, choices: Mapping[Entry, Sequence[str]]) -> None:
        self.replay, self.choices = replay, choices
        self.rivals: dict[str, list[Entry]] = {}
        for entry, names in choices.items():
            for name in names:
                self.rivals.setdefault(name, []).append(entry)
        self.to_golden = {name: self.probe(name, found, replay.golden[name]) for name, found in self.rivals.items()}
        self.pairs: dict[str, Pair] = {}
        self.used: set[Entry] = set()
        self.values: dict[str, Value] = {}  # the device's where they are matched, and else the replay
        self.expected = dict(replay.golden)  # the replay of each tensor on those

    def open_tensors(self) -> list[str]:
        return [name for name in self.replay.position if name in self.rivals and name not in self.pairs]

    def free_entries(self, but: Collection[Entry]) -> list[Entry]:
        return [entry for entry in self.choices if entry not in self.used and entry not in but]

    def rivals_among(self, name: str, entries: Iterable[Entry]) -> list[Entry]:
        wanted = set(entries)
        return [entry for entry in self.rivals.get(name, ()) if entry in wanted]

    def guide(self, entry: Entry, name: str) -> Entry:
        """What the CPU gave for the same tensor tells best which it is, if the dump has that."""
        return entry.guide if entry.guide and self.replay.slots[name].holds(entry.guide) else entry

    def probe(self, name: str, entries: Sequence[Entry], value: Value) -> dict[Entry, float]:
        """How far each entry, read as this tensor, is from `value`."""
        found = self.replay.slots[name].distances([self.guide(entry, name) for entry in entries], np.asarray(value))
        return dict(zip(entries, found.tolist(), strict=True))

    def miss(self, name: str, entry: Entry) -> float:
        return self.probe(name, [entry], self.expected[name])[entry]

    def read(self, name: str, entry: Entry, like: Value) -> np.ndarray:
        """The entry as this tensor, in the reading that is nearest to `like`."""
        slot, guide = self.replay.slots[name], self.guide(entry, name)
        return slot.nearest(guide, np.asarray(like))[1] if slot.holds(guide) else np.asarray(like)

    def placement(self, name: str, entry: Entry, by: str) -> Placement:
        return Placement(name, Pair(entry, by), self.read(name, entry, self.expected[name]))
