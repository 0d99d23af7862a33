"""Sorts one sample's entries into three groups: matched by name, to be matched by content, and left out."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from ...._core.errors import WorkbenchError, listing
from ...._core.thresholds import SAME_DISTANCE
from ..entry import DumpArray
from .by_name import INNER, NAME, POSITION, SUFFIXED, TRUST, NameMatch
from .expected import ExpectedTensors
from .similarity import distance
from .state import Pair


class NameResolver:
    """Sorts the entries by their names into `named`, `choices` and `left_out`.

    `choices` are the tensors that an entry may be. An `optional` entry is matched only if it fits one of them.
    """

    def __init__(self, model: ExpectedTensors, name_matches: Mapping[DumpArray, NameMatch | None]) -> None:
        self._model = model
        self._kinds = {spec.kind: spec for spec in model.specs.values()}
        self._names_of_kinds: dict[frozenset[Hashable], list[str]] = {}
        self.named: dict[str, Pair] = {}
        self.choices: dict[DumpArray, list[str]] = {}
        self.optional: set[DumpArray] = set()
        self.left_out: dict[DumpArray, str] = {}
        candidates: dict[str, list[Pair]] = defaultdict(list)
        for entry, name_match in name_matches.items():
            if pair := self._sort(entry, name_match):
                candidates[pair[0]].append(pair[1])
        for name, pairs in candidates.items():
            self._choose(name, sorted(pairs, key=lambda pair: TRUST.index(pair.by)))

    def _sort(self, entry: DumpArray, name_match: NameMatch | None) -> tuple[str, Pair] | None:
        specs, graph = self._model.specs, self._model.graph
        names = [name for name in name_match.tensors if name in specs] if name_match else []
        fitting = [name for name in names if self._fits(entry, name)]
        if name_match and name_match.by != SUFFIXED and not names:
            self.left_out[entry] = "it is a constant, or lies inside a layer"
        elif name_match is None or (name_match.by == SUFFIXED and not fitting):
            self._by_content(entry, optional=entry.verbatim)
        elif len(fitting) == 1 or (fitting and fitting[0] in graph.inputs):
            return fitting[0], Pair(entry, name_match.by)
        elif fitting:
            self.choices[entry] = sorted(set(fitting) - set(graph.inputs), key=self._model.position.__getitem__)
        elif entry.shaped or entry.size == specs[names[0]].size == 0:
            return names[0], Pair(entry, name_match.by)
        else:
            for node in graph.consumers[names[0]]:
                if node.op_type == "QuantizeLinear" and self._fits(entry, node.output[0]):
                    return node.output[0], Pair(entry, INNER)
            spec = specs[names[0]]
            long = spec.is_exceeded_by(entry)
            problem, remedy = ("too long", "Cut off any padding") if long else ("truncated", "Copy it again")
            raise WorkbenchError(
                f"{entry.label} is {problem}, or from another model or input size: it holds {entry.amount}, and "
                f"{spec.name!r} has {spec.size:,} values of {spec.dtype}, in shape {list(spec.shape)}. {remedy}, "
                "or pass the model and the inputs that it was made from."
            )
        return None

    def _choose(self, name: str, pairs: Sequence[Pair]) -> None:
        """Choose the entry with the most trusted name, of several for one tensor. Equally trusted ones must agree.

        So must a file of an output's position and one of its name: either may hold the expected values.
        """
        best, *others = pairs
        if best.by == SUFFIXED and others:
            self.choices |= {pair.entry: [name] for pair in pairs if name not in self._model.graph.inputs}
            self.optional.update(pair.entry for pair in others)
            return
        self.named[name] = best
        for entry, by in others:
            is_rival = by == best.by or ((best.by, by) == (POSITION, NAME) and name not in self._model.graph.inputs)
            if by == SUFFIXED:
                self._by_content(entry, optional=True)
            elif not is_rival or self._agree(name, best.entry, entry):
                self.left_out[entry] = f"{best.entry.label} holds the same tensor"
            else:
                raise WorkbenchError(
                    f"{listing([best.entry.label, entry.label])} both hold {name!r}, and they differ. Leave one out "
                    f"with mapping={{{entry.label!r}: None}}, or pass a folder with one run in it."
                )

    def _by_content(self, entry: DumpArray, optional: bool) -> None:
        specs, kinds = self._model.specs, frozenset(kind for kind, spec in self._kinds.items() if spec.holds(entry))
        if kinds not in self._names_of_kinds:
            self._names_of_kinds[kinds] = [n for n in self._model.position if n in specs and specs[n].kind in kinds]
        self.choices[entry] = self._names_of_kinds[kinds]
        if optional:
            self.optional.add(entry)

    def _fits(self, entry: DumpArray, name: str) -> bool:
        return name in self._model.specs and self._model.specs[name].holds(entry)

    def _agree(self, name: str, first: DumpArray, second: DumpArray) -> bool:
        spec = self._model.specs[name]
        if not (spec.holds(first) and spec.holds(second)):
            return np.array_equal(np.asarray(first.values), np.asarray(second.values))
        ours = spec.nearest(first, np.asarray(self._model.golden[name]))[1]
        return bool(distance(spec.nearest(second, ours)[1].ravel(), ours.ravel()) <= SAME_DISTANCE)
