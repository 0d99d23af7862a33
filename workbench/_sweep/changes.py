"""What changed between two sweeps."""

from dataclasses import dataclass

from .schema import LETTERS, WRONG, Cell, SweepData

NOT_RUN = "not run"
PASSING = LETTERS["right"] + LETTERS["imprecise"]
ORDER = ("broken", "no longer checked", "less precise", "fixed", "partly fixed", "more precise", "newly checked")


@dataclass(frozen=True)
class CellChange:
    """One operator and type. If both sweeps had the same cases, `fixed` and `broken` count those that changed."""

    subject: str
    dtype: str
    before: str
    after: str
    change: str
    fixed: int = 0
    broken: int = 0


def changes(old: SweepData, new: SweepData) -> list[CellChange]:
    """Return the cells that changed, the broken ones first. A case that the device no longer runs is not fixed."""
    before, after = ({(cell.subject, cell.dtype): cell for cell in data.cells} for data in (old, new))
    found = (_change(*key, before.get(key), after.get(key)) for key in dict.fromkeys([*after, *before]))
    return sorted((row for row in found if row.change), key=lambda row: ORDER.index(row.change))


def _change(subject: str, dtype: str, old: Cell | None, new: Cell | None) -> CellChange:
    before, after = (cell.status if cell else NOT_RUN for cell in (old, new))
    pairs = list(zip(old.outcomes, new.outcomes, strict=False)) if old and new and old.digest == new.digest else []
    fixed = sum(a in WRONG and b in PASSING for a, b in pairs)
    broken = sum(a not in WRONG and b in WRONG for a, b in pairs)
    lost = sum(a in WRONG + PASSING and b == LETTERS["not supported"] for a, b in pairs)
    ran_before, ran_after = (status in ("right", "imprecise", "wrong") for status in (before, after))
    words = {
        "broken": broken or (after == "wrong" != before),
        "no longer checked": (ran_before and not ran_after)
        or (lost and not fixed)
        or (before == "wrong" != after and not pairs),
        "partly fixed": fixed and (after == "wrong" or lost),
        "fixed": before == "wrong" != after,
        "less precise": (before, after) == ("right", "imprecise"),
        "more precise": (before, after) == ("imprecise", "right"),
        "newly checked": ran_after and not ran_before,
    }
    return CellChange(subject, dtype, before, after, next((word for word, x in words.items() if x), ""), fixed, broken)
