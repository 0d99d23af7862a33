"""Learns when a fault shows: the few facts that tell the failing cases from the right ones."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import and_, or_
from typing import Any

from ..cases.specimen import OPSET

Facts = Mapping[str, Any]

MOST_CLAUSES, BEAM = 4, 24
WIDTHS = (2, 4, 8, 16, 32, 64)
# A condition earns 1 for each failing case that it covers. It loses this for each right case, and for each clause.
RIGHT_CASE_COST, CLAUSE_COST = 2.0, 1.2
# Of two clauses that do as well, the one is taken whose kind is likelier to be the true one.
EXTRA_COSTS = {"size": 0.15, "output": 0.1, "opset": 0.2, "exact": 0.3, "multiple": 0.2, "set": 0.25}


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
    clauses: tuple[Clause, ...]

    def holds(self, facts: Facts) -> bool:
        return all(clause.holds(facts) for clause in self.clauses)

    def __str__(self) -> str:
        return "when " + " and ".join(clause.words for clause in self.clauses) if self.clauses else "always"


def learn(anchor: Facts, failing: Sequence[Facts], right: Sequence[Facts]) -> Condition:
    """Return the condition that holds for `anchor`, for many of the failing cases, and for hardly any right one.

    Sets of cases are the bits of an integer, with the failing cases first.
    """
    cases, bad = [*failing, *right], (1 << len(failing)) - 1
    found: dict[int, tuple[float, Clause]] = {}
    for position, (fact, own) in enumerate(anchor.items()):
        with_value: dict[Any, int] = defaultdict(int)
        for at, facts in enumerate(cases):
            if fact in facts:
                with_value[facts[fact]] |= 1 << at
        seen_failing = [value for value, members in with_value.items() if members & bad]
        for clause in _clauses(fact, own, list(with_value), seen_failing):
            members = reduce(or_, (bits for value, bits in with_value.items() if _passes(clause.test, value)), 0)
            cost = CLAUSE_COST + clause.cost + _cost_of(fact) + position / 10_000
            if _passes(clause.test, own) and cost < found.get(members, (cost + 1,))[0]:
                found[members] = cost, clause
    everything = (1 << len(cases)) - 1

    def score(chosen: frozenset[int], right_cost: float = RIGHT_CASE_COST) -> float:
        members = reduce(and_, chosen, everything)
        gain = (members & bad).bit_count() - right_cost * (members & ~bad).bit_count()
        return gain - sum(found[bits][0] for bits in chosen)

    best, beam = frozenset[int](), [frozenset[int]()]
    for _ in range(MOST_CLAUSES):
        longer = list(dict.fromkeys(chosen | {bits} for chosen in beam for bits in found if bits not in chosen))
        by_score = sorted(longer, key=score, reverse=True)[:BEAM]
        best = max([best, *by_score[:1]], key=score)
        # A clause that keeps all failing cases may need others before it pays.
        lenient = partial(score, right_cost=0.5 / max(len(right), 1))
        beam = by_score + sorted(longer, key=lenient, reverse=True)[:BEAM]
    order = list(anchor)
    return Condition(tuple(sorted((found[bits][1] for bits in best), key=lambda clause: order.index(clause.fact))))


def _passes(test: Callable[[Any], object], value: Any) -> bool:
    try:
        return bool(test(value))
    except TypeError:  # the fact is a number in one case, and a text in another
        return False


def _cost_of(fact: str) -> float:
    kinds = {"size": fact.startswith(("the size of", "the number of elements")), "output": "the output" in fact}
    return sum(EXTRA_COSTS[kind] for kind, applies in (kinds | {"opset": fact == OPSET}).items() if applies)


def _clauses(fact: str, own: Any, seen: Sequence[Any], failing: Sequence[Any]) -> Iterator[Clause]:
    """Yield statements about a fact, which has the value `own` in the smallest failing case."""
    if isinstance(own, bool):
        yield Clause(fact, own.__eq__, fact if own else _negated(fact))
        return
    is_number = isinstance(own, int | float) and len(seen) > 2
    yield Clause(
        fact, lambda x: x == own, f"{fact} is {_shown(fact, own)}", EXTRA_COSTS["exact"] * (is_number and own != 1)
    )
    for other in [value for value in seen if value not in failing] if len(seen) > 2 else ():
        is_plain = is_number and other in (0, 1)
        words = f"{fact} is not {_shown(fact, other)}"
        yield Clause(fact, partial(_differs, other), words, EXTRA_COSTS["exact"] * (0.5 if is_plain else 1))
    if isinstance(own, int | float):
        yield from _of_number(fact, own, sorted(x for x in seen if isinstance(x, int | float)))
    elif isinstance(own, tuple) and own and all(isinstance(x, int | float) for x in own) and fact.startswith("`"):
        yield from _of_list(fact, own, sorted({x for v in seen if isinstance(v, tuple) for x in v}))
    elif 1 < len(failing) < len(seen):
        words = f"{fact} is " + " or ".join(sorted(_shown(fact, value) for value in failing))
        yield Clause(fact, failing.__contains__, words, EXTRA_COSTS["set"])


def _of_number(fact: str, own: float, seen: Sequence[float]) -> Iterator[Clause]:
    for bound in (x for x in seen if x < own):
        yield Clause(fact, partial(_is_above, bound), f"{fact} > {bound:g}", 0.01)
    for bound in (x for x in seen if x > own):
        yield Clause(fact, partial(_is_below, bound), f"{fact} < {bound:g}", 0.05)
    if own < 0:
        yield Clause(fact, partial(_is_below, 0), f"{fact} is negative", 0.005)
    for width in WIDTHS if isinstance(own, int) and own > 0 and fact != OPSET and "rank" not in fact else ():
        is_multiple = own % width == 0
        words = ("odd", "even")[is_multiple] if width == 2 else f"{'not ' * (not is_multiple)}a multiple of {width}"
        yield Clause(fact, partial(_is_multiple, width, is_multiple), f"{fact} is {words}", EXTRA_COSTS["multiple"])


def _of_list(fact: str, own: tuple, seen: Sequence[float]) -> Iterator[Clause]:
    for bound in seen:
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
    return (
        f"{value:g}"
        if isinstance(value, float)
        else f'"{value}"'
        if isinstance(value, str) and fact[0] == "`"
        else str(value)
    )
