"""Makes one sample of a log from one run's entries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...._core.errors import WorkbenchError
from ...._core.values import Value, Values
from ...._golden.interpreter import Cpu
from ...._inputs.feeds import feeds
from ...._inputs.random_inputs import seeded_feed
from ...._model.layers import Layer
from ...log import Match, Sample
from .. import wrong_dump_checks
from ..entry import Entry
from ..text_precision import restored
from .by_content import match_by_content
from .by_elimination import refuse_doubts
from .by_name import Claim
from .choose_layout import settle
from .expected import Replay
from .name_conflicts import Claims
from .state import Board
from .tensor_spec import PLAIN, Reading, Slot

OTHER_WEIGHTS = "No layer with weights is anywhere near right. The dump may be of another model with the same names."
NO_SCALES = "The dump seems to hold 8-bit integers, and a float model has no scales for them. Pass the quantized model."


@dataclass(frozen=True)
class Matched:
    sample: Sample
    matches: dict[Entry, Match]
    notes: list[str]


def match_sample(
    cpu: Cpu, layers: Sequence[Layer], named: Mapping[Entry, Claim | None], given: Values | None
) -> Matched:
    """Without `given` inputs, the dump's own count. If it has none, seeded ones at least give the shapes."""
    replay = Replay(cpu, layers, _own_inputs(cpu, named) if given is None else given)
    if not wrong_dump_checks.lacks_scales(replay, named):
        return _match(replay, named, given)
    try:
        matched = _match(replay, named, given)
    except WorkbenchError as error:
        raise WorkbenchError(f"{NO_SCALES} Otherwise: {error}") from error
    return replace(matched, notes=[NO_SCALES])


def _match(replay: Replay, named: Mapping[Entry, Claim | None], given: Values | None) -> Matched:
    graph = replay.graph
    claims = Claims(replay, named)
    if given is not None:
        for name in claims.named.keys() & graph.inputs.keys():
            claims.left_out[claims.named.pop(name).entry] = "it is an input, and inputs= was given"
    board = Board(replay, claims.choices)
    pairs = match_by_content(board, claims.named, claims.optional)
    entries = {name: pairs[name].entry for name in replay.slots if name in pairs}
    wrong_dump_checks.refuse_cut_files(replay, claims, pairs, board.expected)
    settled = settle(replay, entries)
    known = given is not None or entries.keys() >= graph.inputs.keys()
    if known:
        wrong_dump_checks.refuse_other_shapes(replay, entries)
    wrong_dump_checks.refuse_other_model(replay, claims, entries, settled)
    refuse_doubts(board, claims.optional)
    foreign = known and wrong_dump_checks.has_other_weights(replay, settled)
    tensors: dict[str, Value] = {name: restored(entries[name], value) for name, value in settled.values.items()}
    inputs = {name: tensors.pop(name) for name in graph.inputs if name in tensors}
    matches = {entry: Match(entry.label, note=_why_left_out(claims, entry)) for entry in named}
    for name, entry in entries.items():
        coding, last = settled.readings[name]
        matches[entry] = Match(entry.label, name, pairs[name].by, "channels last" if last else "model", coding)
    return Matched(Sample(inputs if given is None else given, tensors), matches, [OTHER_WEIGHTS] if foreign else [])


def _own_inputs(cpu: Cpu, named: Mapping[Entry, Claim | None]) -> Values:
    graph, found = cpu.graph, {}
    for entry, claim in named.items():
        if claim and claim.tensors and claim.tensors[0] in graph.inputs:
            found[claim.tensors[0]] = entry
    if found.keys() == graph.inputs.keys() and all(entry.shaped for entry in found.values()):
        try:
            return feeds(graph, {name: entry.values for name, entry in found.items()})[0]
        except WorkbenchError:
            pass  # they may be channels last, or of another type
    feed = seeded_feed(graph)
    for name, entry in found.items():
        slot = Slot(name, np.shape(feed[name]), np.asarray(feed[name]).dtype, None)
        if slot.holds(entry):
            last = (entry.channels_last or entry.shaped) and slot.layouts(entry)[-1]
            value = slot.read(entry, Reading(PLAIN, last))
            feed[name] = value if (value.shape, value.dtype) == (slot.shape, slot.dtype) else feed[name]
    return feed


def _why_left_out(claims: Claims, entry: Entry) -> str:
    if entry in claims.left_out:
        return claims.left_out[entry]
    if claims.choices.get(entry):
        return "it repeats another tensor, or fits none that is left"
    return f"no tensor has its name, or its size of {entry.amount}"
