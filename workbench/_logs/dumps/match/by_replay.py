"""Goes down the layers, replays each on the entries matched so far, and gives it the entry that fits."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..entry import Entry
from .similarity import CLOSE, SAME, distance
from .state import CONTENT, Ambiguous, Board, Pair, Placement
from .tensor_spec import Slot


def sweep(board: Board, fixed: Sequence[Placement]) -> None:
    """Clears the board of all but the `fixed` entries, and fills it again."""
    given = {name: value for name, _, value in fixed}
    board.pairs = {name: pair for name, pair, _ in fixed}
    board.used = {pair.entry for pair in board.pairs.values()}
    board.values = dict(board.replay.golden)
    for layer in board.replay.layers:
        outputs = board.replay.outputs(layer, board.values)
        board.expected |= outputs
        board.values |= outputs
        for name in outputs:
            if name in given:
                board.values[name] = given[name]
            elif entry := _fitting(board, name):
                board.pairs[name] = Pair(entry, CONTENT)
                board.used.add(entry)
                board.values[name] = board.read(name, entry, outputs[name])


def _fitting(board: Board, name: str) -> Entry | None:
    """The entry that is close to the tensor, and no closer to a later one."""
    slot, expected = board.replay.slots.get(name), board.expected[name]
    free = [entry for entry in board.rivals.get(name, ()) if entry not in board.used]
    if slot is None or not free:
        return None
    probed = {entry: min(d, board.to_golden[name][entry]) for entry, d in board.probe(name, free, expected).items()}
    if not (close := [entry for entry in free if probed[entry] <= CLOSE]):
        return None
    best = min(close, key=probed.__getitem__)
    plain = best.order is None and not best.shaped and best.guide is None  # nothing but content speaks for it
    if plain and probed[best] <= SAME and slot.nearest(best, np.asarray(expected))[0] <= SAME:
        return best
    later = dict(board.replay.after(name, expected, board.values, 0))
    own = [entry for entry in close if not _belongs_later(board, entry, name, probed[entry], later)]
    own = [entry for entry in own if slot.has_shape_of(entry)] or own
    if len(own) < 2:
        return own[0] if own and not _comes_second(board, own[0], name) else None
    if all(entry.order is not None for entry in own):
        return min(own, key=lambda entry: entry.order or 0)
    bound = 2 * min(probed[entry] for entry in own) + SAME
    return _nearest(board, slot, [entry for entry in own if probed[entry] <= bound])


def _nearest(board: Board, slot: Slot, entries: Sequence[Entry]) -> Entry:
    """Over all values. Entries that are equally near must be alike."""
    views = [np.asarray(values[slot.name]) for values in (board.expected, board.replay.golden)]
    fits = {entry: min((slot.nearest(entry, view) for view in views), key=lambda fit: fit[0]) for entry in entries}
    best = min(entries, key=lambda entry: fits[entry][0])
    miss, value = fits[best]
    tied = [entry for entry in entries if fits[entry][0] <= 1.001 * miss]
    if any(distance(fits[entry][1].ravel(), value.ravel()) > max(miss, SAME) for entry in tied):
        raise Ambiguous(tied, [slot.name])
    return best


def _comes_second(board: Board, entry: Entry, name: str) -> bool:
    """Whether the entry's number makes it the tensor's Reshape, after a wrong original."""
    if entry.order is None or board.replay.copies.get(name) not in board.choices[entry]:
        return False
    earlier = {other.order: other for other in board.choices if other.order is not None and other.order < entry.order}
    return bool(earlier) and (last := earlier[max(earlier)]) not in board.used and name in board.choices[last]


def _belongs_later(board: Board, entry: Entry, name: str, probed: float, later: Mapping[Slot, np.ndarray]) -> bool:
    slots, position, golden = board.replay.slots, board.replay.position, board.replay.golden
    others = [other for other in board.choices[entry] if other not in board.pairs and position[other] > position[name]]
    bound = 2 * probed + SAME
    views = [(slots[other], golden[other]) for other in others if board.to_golden[other][entry] <= bound]
    near = ((slot, value) for slot, value in later.items() if slot.name in others)
    views += [(slot, value) for slot, value in near if board.probe(slot.name, [entry], value)[entry] <= bound]
    if not views:
        return False
    guide, shaped = board.guide(entry, name), slots[name].has_shape_of(entry)
    here = min(slots[name].nearest(guide, np.asarray(values[name]))[0] for values in (board.expected, golden))
    for slot, value in views:
        shaped_there = not shaped and slot.has_shape_of(entry)
        if here > SAME or shaped_there:
            there = slot.nearest(board.guide(entry, slot.name), np.asarray(value))[0]
            if there < 0.9 * here - SAME or (shaped_there and there <= here + SAME):
                return True
    return False
