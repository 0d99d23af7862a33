"""The named choices that make a case. With the same choices and the same seed, a case is drawn again."""

import math
import random
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

Option = TypeVar("Option", bound=Hashable)

# Kernels go wrong beside the widths of their vectors and blocks. Each row is a class of sizes, with its weight.
SIZES = (
    (3, (1,)),
    (7, (2, 3, 4, 5, 6, 7)),
    (3, (8, 16, 24, 32)),
    (4, (9, 10, 12, 15, 17, 20, 31, 33)),
    (2, (64, 96, 128, 256, 512, 1024)),
    (3, (48, 63, 65, 100, 127, 129, 255, 257, 511, 513, 1025)),
)
ALL_SIZES = sorted(size for _, sizes in SIZES for size in sizes)


@dataclass(frozen=True)
class Choice:
    """What was chosen, and from what. The first option is the simplest. A size may also lie between its options."""

    value: Any
    options: tuple
    is_size: bool = False

    @property
    def is_simplest(self) -> bool:
        return bool(self.value == self.options[0])


class Coverage:
    """Spreads the cases of one operator evenly over the options of each choice, and over pairs of those."""

    def __init__(self) -> None:
        self._partners: dict[Hashable, set[Hashable]] = {}
        self._decks: dict[Hashable, list] = {}
        self.seeks_pairs = False

    def draw(self, name: str, options: Sequence[Option], made: set[Hashable], rng: random.Random) -> Option:
        """Return an option that has not had its turn yet. `made` are the earlier choices of this case."""
        options = self._newest(name, options, made) if self.seeks_pairs else options
        deck = self._decks.setdefault((name, *options), [])
        deck += [] if deck else rng.sample(options, len(options))
        return deck.pop()

    def _newest(self, name: str, options: Sequence[Option], made: set[Hashable]) -> Sequence[Option]:
        """Return the options that form the most new pairs. A case's first choice takes all equally often."""
        gains = {option: len(made - self._partners.get((name, option), set())) for option in options}
        most = max(gains.values())
        return [option for option in options if gains[option] == most] if made else list(gains)

    def add(self, made: set[Hashable]) -> None:
        for key in made:
            self._partners.setdefault(key, set()).update(made)


class Chooser:
    """Makes the choices of one case.

    A choice that is `fixed` keeps its value if that is still possible. The others are drawn with `rng`, or are the
    simplest if there is none. `coverage` spreads them over the cases.
    """

    def __init__(
        self,
        seed: int,
        fixed: Mapping[str, Any] | None = None,
        rng: random.Random | None = None,
        coverage: Coverage | None = None,
    ) -> None:
        self.seed, self._fixed, self._rng, self._coverage = seed, fixed or {}, rng, coverage
        self.made: dict[str, Choice] = {}
        self.keys: set[Hashable] = set()

    def pick(self, name: str, options: Sequence[Option]) -> Option:
        """Return one of the options. One that is listed twice is drawn twice as often."""
        if name not in self.made:
            if name in self._fixed or not self._rng:
                value = self._fixed[name] if name in self._fixed and self._fixed[name] in options else options[0]
            else:
                value = self._drawn(name, options)
            self.made[name] = Choice(value, tuple(dict.fromkeys(options)))
        return self.made[name].value

    def flag(self, name: str, one_in: int = 2) -> bool:
        """Return True for one case in so many. `name` is a sentence with "is" or "are", so that it can be negated."""
        return self.pick(name, [False] * (one_in - 1) + [True])

    def size(self, name: str, most: int, least: int = 1) -> int:
        """Return a size in this range. If the range is empty, it is `least`."""
        if name not in self.made:
            most = max(most, least)
            if name in self._fixed or not self._rng:
                value = self._fixed.get(name, least)
            else:
                classes = [at for at, (weight, sizes) in enumerate(SIZES) if sizes[0] <= most for _ in range(weight)]
                value = self._rng.choice([size for size in SIZES[self._drawn(name, classes)][1] if size <= most])
                value += least - 1 if value < least else 0
            options = (least, *(size for size in ALL_SIZES if least < size <= most))
            self.made[name] = Choice(min(max(value, least), most), options, is_size=True)
        return self.made[name].value

    def sizes(self, names: Sequence[str], room: int, least: Sequence[int] = ()) -> list[int]:
        """Return a size for each name, with a product of about `room` at most. Each has its turn to be large."""
        found = dict(zip(names, least or [1] * len(names), strict=True))
        for name in random.Random(self.seed).sample(list(names), len(names)):
            others = math.prod(found.values()) // found[name]
            found[name] = self.size(name, room // others, found[name])
        return list(found.values())

    def _drawn(self, name: str, options: Sequence[Option]) -> Option:
        assert self._rng
        value = (
            self._coverage.draw(name, options, self.keys, self._rng) if self._coverage else self._rng.choice(options)
        )
        self.keys.add((name, value))
        return value
