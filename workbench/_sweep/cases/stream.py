"""The cases of one subject for one seed. A longer stream starts with the cases of a shorter one."""

import random
from collections.abc import Iterator, Mapping
from typing import Any

from ..._core.errors import WorkbenchError, log_ignored
from .choices import Chooser, Coverage
from .specimen import Specimen, SweepSubject

# A stream ends after this many draws in a row that the CPU cannot compute.
MOST_MISSES = 30
# Seeking new pairs of choices favours the rare ones, so only one case in so many does that.
SEEKING = 2


def cases_of(subject: SweepSubject, seed: int) -> Iterator[Specimen]:
    """Yield cases without end."""
    rng, coverage, misses, count = random.Random(f"{seed} {subject.name}"), Coverage(), 0, 0
    while misses < MOST_MISSES:
        chooser, coverage.seeks_pairs = Chooser(rng.getrandbits(32), None, rng, coverage), bool(count % SEEKING)
        specimen, count = _drawn(subject, chooser), count + 1
        coverage.add(chooser.keys)
        misses = 0 if specimen else misses + 1
        if specimen:
            yield specimen


def redrawn(
    subject: SweepSubject, seed: int, chosen: Mapping[str, Any], rng: random.Random | None = None
) -> Specimen | None:
    """Return the case with these choices, or None if there is none. Other choices are drawn, or are the simplest."""
    return _drawn(subject, Chooser(seed, chosen, rng))


def _drawn(subject: SweepSubject, chooser: Chooser) -> Specimen | None:
    try:
        return subject.draw(chooser, subject.types)
    except WorkbenchError as error:
        log_ignored(error, f"A case of {subject.name} has no golden values, so it is left out")
        return None
