"""Tells a cut file and another model's dump from a faulty device."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace

import numpy as np

from .._errors import WorkbenchError, listing
from .._graph import ops
from .._values import Values
from .board import LIKENESS, SIZE, Pair
from .claims import Claims
from .entry import Entry
from .likeness import CLOSE
from .replay import Replay
from .settle import Settled
from .slot import Slot

HEAD_LEAST, HEAD_MOST = 4, 256  # values by which a file is known for the start of a tensor
UNRELATED = 0.7  # a distance


def refuse_cut_files(replay: Replay, claims: Claims, pairs: Mapping[str, Pair], expected: Values) -> None:
    for name, (entry, _) in claims.named.items():
        if entry.raw is not None:  # half of a float32 file has the size of a float16 one
            _refuse_cut(entry, [replay.slots[name]], expected)
    sure = {name: pair.entry for name, pair in pairs.items() if pair.by not in (LIKENESS, SIZE)}
    whole = set(sure.values())
    for entry in (entry for entry in claims.choices if entry not in whole):
        if not entry.size and not entry.shaped and all(slot.size for slot in replay.slots.values()):
            raise WorkbenchError(f"{entry.label} is truncated: it is empty. Copy it again.")
        _refuse_cut(entry, (slot for name, slot in replay.slots.items() if name not in sure), expected)


def _refuse_cut(entry: Entry, slots: Iterable[Slot], expected: Values) -> None:
    """Raises if the entry is only the start of one of these tensors."""
    for slot in slots:
        for head, size in _heads(entry, slot):
            if head.size >= HEAD_LEAST and size < slot.size:
                value = np.asarray(expected[slot.name])
                start = replace(slot, shape=(head.size,))
                orders = [value, np.moveaxis(value, 1, -1)] if value.ndim > 2 else [value]
                heads = (order.flat[: head.size] for order in orders)
                probe = [Entry(entry.label, values=head)]
                if any(h.min() < h.max() and start.distances(probe, h)[0] < CLOSE / 4 for h in heads):
                    raise WorkbenchError(
                        f"{entry.label} is truncated: it holds the first {size:,} of the {slot.size:,} values of "
                        f"{slot.name!r}. Copy it again."
                    )


def _heads(entry: Entry, slot: Slot) -> Iterable[tuple[np.ndarray, int]]:
    """The first values in each type that the entry may have, and how many it then holds."""
    found = [] if entry.values is None or entry.shaped else [entry.values]
    if entry.raw is not None:
        types = {np.dtype("<f4"), slot.dtype} if entry.name else {np.dtype("u1")}
        found += [entry.raw[: entry.raw.size // t.itemsize * t.itemsize].view(t) for t in types if slot.numeric]
    return [(values[:-1][:HEAD_MOST], values.size) for values in found if slot.numeric]


def refuse_other_shapes(replay: Replay, entries: Mapping[str, Entry]) -> None:
    """A device's wrong shape starts somewhere. Another model's are wrong from the start."""
    names = [name for name in replay.position if name in entries and replay.slots[name].numeric]
    wrong = [name for name in names if not replay.slots[name].holds(entries[name])]
    if len(wrong) > max(2, len(names) / 2) and wrong[0] == names[0]:
        entry, slot = entries[wrong[0]], replay.slots[wrong[0]]
        shape = list(np.asarray(entry.values).shape)
        raise WorkbenchError(
            f"{entry.label} is from another model or input size: it has shape {shape} where "
            f"{replay.graph.name} has {list(slot.shape)}, and {len(wrong) - 1} more tensors differ. Pass the model and "
            "the inputs that the dump was made from."
        )


def telling(replay: Replay, matched: Container[str]) -> list[str]:
    """The matched tensors that are first after a layer with weights. A Relu fits any model's dump, and these do not."""
    pending, found = set[str](), []
    for layer in replay.layers:
        if layer.op in ops.HEAVY or not pending.isdisjoint(layer.inputs):
            found += [name for name in layer.outputs if name in matched]
            pending.update(name for name in layer.outputs if name not in matched)
    return found


def has_other_weights(replay: Replay, settled: Settled) -> bool:
    """Whether there are several such tensors, and each is unrelated to its replay without being blank."""
    names = telling(replay, settled.misfits)
    unrelated = len(names) > 1 and all(settled.misfits[name] > UNRELATED for name in names)
    return unrelated and all(np.unique(settled.values[name]).size > 1 for name in names)


def refuse_other_model(replay: Replay, claims: Claims, entries: Mapping[str, Entry], settled: Settled) -> None:
    """One that has the same names and shapes cannot be told from a device on which all products are wrong."""
    matched = set(entries.values())
    left = [entry for entry in claims.choices if entry not in matched]
    weighted = any(layer.op in ops.HEAVY for layer in replay.layers)
    outputs = [name for name in entries if name in replay.position]
    fits = any(settled.misfits[name] <= CLOSE for name in (telling(replay, entries) if weighted else outputs))
    strange = len(left) > max(len(outputs) / 2, 1) or (not claims.named and has_other_weights(replay, settled))
    if not outputs or (strange and not fits and len(claims.named) < len(claims.choices)):
        labels = listing((entry.label for entry in (*left, *claims.left_out, *entries.values())), 3)
        raise WorkbenchError(
            f"The dump is from another model, or holds no tensor that {replay.graph.name} computes: neither the names "
            f"nor the values of {labels} fit {listing(replay.position, 3)}. Pass the model and the inputs that it was "
            "made from, or name the tensors with mapping=."
        )
    for entry in left:
        if entry.complete and entry.size and not claims.choices[entry]:
            raise WorkbenchError(
                f"{entry.label} is truncated, or from another model: it holds {entry.amount}, and no tensor of "
                f"{replay.graph.name} has as many. Copy it again, or map it to None with mapping=."
            )
