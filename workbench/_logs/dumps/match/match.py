"""Makes one sample of a log from one run's entries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...._core.errors import WorkbenchError, log_ignored
from ...._core.values import Value, Values
from ...._golden.interpreter import Interpreter
from ...._inputs.feeds import feeds
from ...._inputs.random_inputs import seeded_feed
from ...._model.layers import Layer
from ...log import Match, Sample
from .. import wrong_dump_checks
from ..entry import DumpArray
from ..text_precision import restored
from .by_content import match_by_content
from .by_elimination import refuse_ambiguous
from .by_name import NameMatch
from .choose_layout import choose_layouts
from .expected import ExpectedTensors
from .name_conflicts import NameResolver
from .state import MatchState
from .tensor_spec import PLAIN, Decoding, TensorSpec

OTHER_WEIGHTS = "No layer with weights is anywhere near right. The dump may be of another model with the same names."
NO_SCALES = "The dump seems to hold 8-bit integers, and a float model has no scales for them. Pass the quantized model."


@dataclass(frozen=True)
class Matched:
    """One sample of a log, how each of its entries was matched, and notes for the user."""

    sample: Sample
    matches: dict[DumpArray, Match]
    notes: list[str]


def match_sample(
    cpu: Interpreter, layers: Sequence[Layer], named: Mapping[DumpArray, NameMatch | None], given: Values | None
) -> Matched:
    """Match one run's entries to the model's tensors.

    Without `given` inputs, those in the dump are used. If it has none, seeded random ones at least give the shapes.
    """
    model = ExpectedTensors(cpu, layers, _own_inputs(cpu, named) if given is None else given)
    if not wrong_dump_checks.lacks_scales(model, named):
        return _match(model, named, given)
    try:
        matched = _match(model, named, given)
    except WorkbenchError as error:
        raise WorkbenchError(f"{NO_SCALES} Otherwise: {error}") from error
    return replace(matched, notes=[NO_SCALES])


def _match(model: ExpectedTensors, named: Mapping[DumpArray, NameMatch | None], given: Values | None) -> Matched:
    graph = model.graph
    resolver = NameResolver(model, named)
    if given is not None:
        for name in resolver.named.keys() & graph.inputs.keys():
            resolver.left_out[resolver.named.pop(name).entry] = "it is an input, and inputs= was given"
    state = MatchState(model, resolver.choices)
    pairs = match_by_content(state, resolver.named, resolver.optional)
    entries = {name: pairs[name].entry for name in model.specs if name in pairs}
    wrong_dump_checks.refuse_cut_files(model, resolver, pairs, state.expected)
    decoded = choose_layouts(model, entries)
    known = given is not None or entries.keys() >= graph.inputs.keys()
    if known:
        wrong_dump_checks.refuse_other_shapes(model, entries)
    wrong_dump_checks.refuse_other_model(model, resolver, entries, decoded)
    refuse_ambiguous(state, resolver.optional)
    foreign = known and wrong_dump_checks.has_other_weights(model, decoded)
    tensors: dict[str, Value] = {name: restored(entries[name], value) for name, value in decoded.values.items()}
    inputs = {name: tensors.pop(name) for name in graph.inputs if name in tensors}
    matches = {entry: Match(entry.label, note=_why_left_out(resolver, entry)) for entry in named}
    for name, entry in entries.items():
        coding, last = decoded.decodings[name]
        matches[entry] = Match(entry.label, name, pairs[name].by, "channels last" if last else "model", coding)
    return Matched(Sample(inputs if given is None else given, tensors), matches, [OTHER_WEIGHTS] if foreign else [])


def _own_inputs(cpu: Interpreter, named: Mapping[DumpArray, NameMatch | None]) -> Values:
    graph, found = cpu.graph, {}
    for entry, name_match in named.items():
        if name_match and name_match.tensors and name_match.tensors[0] in graph.inputs:
            found[name_match.tensors[0]] = entry
    if found.keys() == graph.inputs.keys() and all(entry.shaped for entry in found.values()):
        try:
            return feeds(graph, {name: entry.values for name, entry in found.items()})[0]
        except WorkbenchError as error:
            log_ignored(error, "The dump's inputs do not fit as they are, so other layouts and types are tried")
    feed = seeded_feed(graph)
    for name, entry in found.items():
        spec = TensorSpec(name, np.shape(feed[name]), np.asarray(feed[name]).dtype, None)
        if spec.holds(entry):
            last = (entry.channels_last or entry.shaped) and spec.layouts(entry)[-1]
            value = spec.read(entry, Decoding(PLAIN, last))
            feed[name] = value if (value.shape, value.dtype) == (spec.shape, spec.dtype) else feed[name]
    return feed


def _why_left_out(resolver: NameResolver, entry: DumpArray) -> str:
    if entry in resolver.left_out:
        return resolver.left_out[entry]
    if resolver.choices.get(entry):
        return "it repeats another tensor, or fits none that is left"
    return f"no tensor has its name, or its size of {entry.amount}"
