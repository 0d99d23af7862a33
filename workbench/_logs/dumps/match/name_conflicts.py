"""Sorts one sample's entries by their names: settled, to be matched by content, or left out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ...._core.errors import WorkbenchError, listing
from ..entry import Entry
from .by_name import INNER, SUFFIXED, TRUST, Claim
from .expected import Replay
from .similarity import SAME, distance
from .state import Pair


class Claims:
    """`choices` are the tensors that an entry may be. An `optional` one is matched only if it fits one of them."""

    def __init__(self, replay: Replay, claims: Mapping[Entry, Claim | None]) -> None:
        self._replay = replay
        self.named: dict[str, Pair] = {}
        self.choices: dict[Entry, list[str]] = {}
        self.optional: set[Entry] = set()
        self.left_out: dict[Entry, str] = {}
        rivals: dict[str, list[Pair]] = defaultdict(list)
        for entry, claim in claims.items():
            if pair := self._sort(entry, claim):
                rivals[pair[0]].append(pair[1])
        for name, pairs in rivals.items():
            self._choose(name, sorted(pairs, key=lambda pair: TRUST.index(pair.by)))

    def _sort(self, entry: Entry, claim: Claim | None) -> tuple[str, Pair] | None:
        slots, graph = self._replay.slots, self._replay.graph
        names = [name for name in claim.tensors if name in slots] if claim else []
        fitting = [name for name in names if self._fits(entry, name)]
        if claim and claim.by != SUFFIXED and not names:
            self.left_out[entry] = "it is a constant, or lies inside a layer"
        elif claim is None or (claim.by == SUFFIXED and not fitting):
            self._by_content(entry, optional=entry.verbatim)
        elif len(fitting) == 1 or (fitting and fitting[0] in graph.inputs):
            return fitting[0], Pair(entry, claim.by)
        elif fitting:
            self.choices[entry] = sorted(set(fitting) - set(graph.inputs), key=self._replay.position.__getitem__)
        elif entry.shaped or entry.size == slots[names[0]].size == 0:
            return names[0], Pair(entry, claim.by)
        else:
            for node in graph.consumers[names[0]]:
                if node.op_type == "QuantizeLinear" and self._fits(entry, node.output[0]):
                    return node.output[0], Pair(entry, INNER)
            slot = slots[names[0]]
            long = slot.is_exceeded_by(entry)
            problem, remedy = ("too long", "Cut off any padding") if long else ("truncated", "Copy it again")
            raise WorkbenchError(
                f"{entry.label} is {problem}, or from another model or input size: it holds {entry.amount}, and "
                f"{slot.name!r} has {slot.size:,} values of {slot.dtype}, in shape {list(slot.shape)}. {remedy}, "
                "or pass the model and the inputs that it was made from."
            )
        return None

    def _choose(self, name: str, pairs: Sequence[Pair]) -> None:
        """Of several entries for one tensor, the best named counts. Its equals must agree with it."""
        best, *others = pairs
        if best.by == SUFFIXED and others:
            self.choices |= {pair.entry: [name] for pair in pairs if name not in self._replay.graph.inputs}
            self.optional.update(pair.entry for pair in others)
            return
        self.named[name] = best
        for entry, by in others:
            if by == SUFFIXED:
                self._by_content(entry, optional=True)
            elif by != best.by or self._agree(name, best.entry, entry):
                self.left_out[entry] = f"{best.entry.label} holds the same tensor"
            else:
                raise WorkbenchError(
                    f"{listing([best.entry.label, entry.label])} both hold {name!r}, and they differ. Leave one out "
                    f"with mapping={{{entry.label!r}: None}}, or pass a folder with one run in it."
                )

    def _by_content(self, entry: Entry, optional: bool) -> None:
        self.choices[entry] = [name for name in self._replay.position if self._fits(entry, name)]
        if optional:
            self.optional.add(entry)

    def _fits(self, entry: Entry, name: str) -> bool:
        return name in self._replay.slots and self._replay.slots[name].holds(entry)

    def _agree(self, name: str, first: Entry, second: Entry) -> bool:
        slot = self._replay.slots[name]
        if not (slot.holds(first) and slot.holds(second)):
            return np.array_equal(np.asarray(first.values), np.asarray(second.values))
        ours = slot.nearest(first, np.asarray(self._replay.golden[name]))[1]
        return bool(distance(slot.nearest(second, ours)[1].ravel(), ours.ravel()) <= SAME)
