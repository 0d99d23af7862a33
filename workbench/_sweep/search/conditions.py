"""Learns when a fault shows: the few facts that tell the failing cases from the right ones."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ..cases.specimen import OPSET

Facts = Mapping[str, Any]

MOST_CLAUSES, BEAM = 4, 24
FEW_VALUES = 8  # of a fact with more, a clause does not rule out a single one
SIZE_FACTS = ("the size of", "the number of elements")
WIDTHS = (2, 4, 8, 16, 32, 64)
# A clause must make the outcomes likelier by this much, as a natural logarithm. One of a kind that often fits by
# chance costs more, and one about a choice that the smallest case needs costs less.
CLAUSE_COST, NEEDED_COST = 2.5, 1.0
CURE_COST = 5.0  # for each cured case that meets the condition
EXTRA_COSTS = {"size": 1.0, "output": 0.3, "opset": 0.7, "exact": 1.5, "multiple": 0.7, "set": 1.0, "below": 1.0}


@dataclass(frozen=True)
class Clause:
    """A statement about one fact. It does not hold for a case that lacks the fact."""

    fact: str
    test: Callable[[Any], object]
    words: str
    cost: float = 0.0

    def holds(self, facts: Facts) -> bool:
        return self.fact in facts and _passes(self.test, facts[self.fact])


@dataclass(frozen=True)
class Condition:
    """With no clauses, it holds for each case. It then says whether the fault `has_exceptions`."""

    clauses: tuple[Clause, ...]
    has_exceptions: bool = False

    def holds(self, facts: Facts) -> bool:
        return all(clause.holds(facts) for clause in self.clauses)

    def __str__(self) -> str:
        if not self.clauses:
            return "in some cases" if self.has_exceptions else "always"
        return "when " + " and ".join(clause.words for clause in self.clauses)


def learn(
    anchor: Facts,
    failing: Sequence[Facts],
    right: Sequence[Facts],
    needed: Container[str] = (),
    cured: Sequence[Facts] = (),
) -> Condition:
    """Return the condition that holds for `anchor`, and under which the outcomes are the likeliest.

    The cases inside it fail at one rate, and those outside at a lower one. So a fault that needs some luck with the
    values gets no clauses that only fit those cases in which it had none. The `cured` cases are right, and differ from
    a failing one in a single choice. A condition that holds for them lacks a clause.
    """
    found = _cheapest_clauses(anchor, failing, right, needed)
    width = (len(failing) + len(right)) // 64 + 1

    def words(members: int) -> np.ndarray:
        return np.frombuffer(members.to_bytes(8 * width, "little"), np.uint64)

    everything, bad = words((1 << len(failing) + len(right)) - 1), words((1 << len(failing)) - 1)
    cures = words(sum(1 << at for at, facts in enumerate(right, len(failing)) if any(facts is x for x in cured)))
    covers, costs = np.array([*map(words, found)]), np.array([cost for cost, _ in found.values()])
    # A size that sets a cured case apart does so by chance: no size was changed in it.
    is_size = np.array([clause.fact.startswith(SIZE_FACTS) for _, clause in found.values()], bool)
    uncured = np.where(is_size[:, None], cures, covers & cures) if found else covers
    beam: list[tuple[int, ...]] = [()] if found else []
    best, best_score = tuple[int, ...](), _likelihood(np.array(len(failing)), np.array(len(right)))
    best_score -= CURE_COST * np.bitwise_count(cures).sum()
    for _ in range(MOST_CLAUSES if found else 0):
        longer = np.array([np.bitwise_and.reduce([everything, *covers[[*own]]]) for own in beam])[:, None] & covers
        hits, misses = (np.bitwise_count(longer & side).sum(-1) for side in (bad, ~bad))
        hits, misses = hits.astype(float), misses.astype(float)
        cost = costs + np.array([costs[[*own]].sum() for own in beam])[:, None]
        left = np.array([np.bitwise_and.reduce([cures, *uncured[[*own]]]) for own in beam])[:, None] & uncured
        cost = cost + CURE_COST * np.bitwise_count(left).sum(-1)
        fit = _likelihood(hits, misses) + _likelihood(len(failing) - hits, len(right) - misses)
        strict = np.where(hits * len(right) > misses * len(failing), fit - cost, -np.inf)
        # A clause that keeps all failing cases may need others before it pays, so such ones fill half the beam.
        lenient = hits - misses / (len(right) + 1) - cost / 100
        tops = [divmod(int(at), len(found)) for x in (strict, lenient) for at in (-x).argsort(None, "stable")[:BEAM]]
        beam = list(dict.fromkeys(tuple(sorted({*beam[row], column})) for row, column in tops))
        if strict.max() > best_score:
            best, best_score = beam[0], strict.max()
    clauses, order = [clause for _, clause in found.values()], list(anchor)
    return Condition(
        tuple(sorted((clauses[at] for at in best), key=lambda clause: order.index(clause.fact))), bool(right)
    )


def _likelihood(failing: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the log-likelihood of so many failing and right cases, at the rate that fits them best."""
    total = np.maximum(failing + right, 1)
    return failing * np.log(np.maximum(failing, 1) / total) + right * np.log(np.maximum(right, 1) / total)


def _cheapest_clauses(
    anchor: Facts, failing: Sequence[Facts], right: Sequence[Facts], needed: Container[str]
) -> dict[int, tuple[float, Clause]]:
    """Return a clause and its cost for each set of cases that one can cover.

    A set is the bits of an integer, with the failing cases first.
    """
    found: dict[int, tuple[float, Clause]] = {}
    for position, (fact, own) in enumerate(anchor.items()):
        with_value: dict[Any, int] = defaultdict(int)
        for at, facts in enumerate((*failing, *right)):
            if fact in facts:
                with_value[facts[fact]] |= 1 << at
        seen_failing = [value for value, members in with_value.items() if members % (1 << len(failing))]
        base = (NEEDED_COST if fact.strip("`") in needed else CLAUSE_COST) + _cost_of(fact) + position / 10_000
        for clause in (c for c in _clauses(fact, own, list(with_value), seen_failing) if _passes(c.test, own)):
            members = sum(bits for value, bits in with_value.items() if _passes(clause.test, value))
            if members not in found or base + clause.cost < found[members][0]:
                found[members] = base + clause.cost, clause
    return found


def _passes(test: Callable[[Any], object], value: Any) -> bool:
    try:
        return bool(test(value))
    except TypeError:  # the fact is a number in one case, and a text in another
        return False


def _cost_of(fact: str) -> float:
    kinds = {"size": fact.startswith(SIZE_FACTS), "output": "the output" in fact}
    return sum(EXTRA_COSTS[kind] for kind, applies in (kinds | {"opset": fact == OPSET}).items() if applies)


def _clauses(fact: str, own: Any, seen: Sequence[Any], failing: Sequence[Any]) -> Iterator[Clause]:
    """Yield statements about a fact, which has the value `own` in the smallest failing case."""
    if isinstance(own, bool):
        yield Clause(fact, own.__eq__, fact if own else _negated(fact))
        return
    is_number = isinstance(own, int | float) and len(seen) > 2
    if own == 1 or len(seen) <= FEW_VALUES or isinstance(own, str):
        is_rare = (is_number and own != 1) or isinstance(own, tuple)
        yield Clause(fact, lambda x: x == own, f"{fact} is {_shown(fact, own)}", EXTRA_COSTS["exact"] * is_rare)
    for other in [value for value in seen if value not in failing] if 2 < len(seen) <= FEW_VALUES else ():
        is_plain = is_number and other in (0, 1)
        words = f"{fact} is not {_shown(fact, other)}"
        yield Clause(fact, partial(_differs, other), words, EXTRA_COSTS["exact"] * (0.5 if is_plain else 1))
    if isinstance(own, int | float):
        yield from _of_number(fact, own, sorted(x for x in seen if isinstance(x, int | float)), failing)
    elif isinstance(own, tuple) and own and all(isinstance(x, int | float) for x in own) and fact.startswith("`"):
        yield from _of_list(fact, own, sorted({x for v in seen if isinstance(v, tuple) for x in v}))
    elif 1 < len(failing) < len(seen):
        others = [value for value in seen if value not in failing]
        verb, named = ("is not", others) if len(others) < len(failing) - 1 else ("is", failing)
        words = f"{fact} {verb} " + " or ".join(sorted(_shown(fact, value) for value in named))
        yield Clause(fact, failing.__contains__, words, EXTRA_COSTS["set"])


def _of_number(fact: str, own: float, seen: Sequence[float], failing: Sequence[Any]) -> Iterator[Clause]:
    for low, high in pairwise(seen):
        if high <= own and high in failing:
            yield Clause(fact, partial(_is_above, low), f"{fact} > {low:g}", 0.01)
        if low >= own and low in failing:
            yield Clause(fact, partial(_is_below, high), f"{fact} < {high:g}", EXTRA_COSTS["below"])
    if own < 0:
        yield Clause(fact, partial(_is_below, 0), f"{fact} is negative", 0.005)
    for width in WIDTHS if isinstance(own, int) and own > 0 and fact != OPSET and "rank" not in fact else ():
        is_multiple = own % width == 0
        words = ("odd", "even")[is_multiple] if width == 2 else f"{'not ' * (not is_multiple)}a multiple of {width}"
        yield Clause(fact, partial(_is_multiple, width, is_multiple), f"{fact} is {words}", EXTRA_COSTS["multiple"])


def _of_list(fact: str, own: tuple, seen: Sequence[float]) -> Iterator[Clause]:
    for bound in seen[:FEW_VALUES]:
        for sign, test in (">", partial(_is_above, bound)), ("<", partial(_is_below, bound)):
            yield Clause(fact, partial(_for_items, any, test), f"a value of {fact} {sign} {bound:g}", -0.02)
            yield Clause(fact, partial(_for_items, all, test), f"each value of {fact} {sign} {bound:g}", 0.1)
    yield Clause(fact, lambda x: min(x, default=0) < 0, f"a value of {fact} is negative", -0.03)
    yield Clause(fact, lambda x: len(set(x)) > 1, f"the values of {fact} differ", 0.05)
    yield Clause(fact, lambda x: list(x) != sorted(x), f"the values of {fact} are not in rising order", 0.1)
    yield Clause(fact, lambda x: len(x) > 1, f"{fact} has several values", 0.1)
    yield Clause(fact, lambda x: any(v % 2 == 0 for v in x), f"a value of {fact} is even", EXTRA_COSTS["multiple"])
    yield Clause(fact, lambda x: set(x) == {own[0]}, f"each value of {fact} is {own[0]:g}", 0.05)
    yield Clause(fact, lambda x: max(own) in x, f"a value of {fact} is {max(own):g}", EXTRA_COSTS["exact"])


def _differs(other: Any, x: Any) -> bool:
    return bool(x != other)


def _is_above(bound: float, x: float) -> bool:
    return x > bound


def _is_below(bound: float, x: float) -> bool:
    return x < bound


def _is_multiple(width: int, expected: bool, x: int) -> bool:
    return (x % width == 0) == expected


def _for_items(combine: Callable, test: Callable, x: tuple) -> bool:
    return bool(combine(map(test, x)))


def _negated(sentence: str) -> str:
    verb = " is " if " is " in sentence else " are "
    before, _, after = sentence.partition(verb)
    return before + verb + (after.removeprefix("not ") if after.startswith("not ") else f"not {after}")


def _shown(fact: str, value: Any) -> str:
    if isinstance(value, tuple):
        return str(list(value))
    if isinstance(value, float):
        return f"{value:g}"
    return f'"{value}"' if isinstance(value, str) and fact[0] == "`" else str(value)
