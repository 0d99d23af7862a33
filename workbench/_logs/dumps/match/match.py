"""Makes one sample of a log from one run's entries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...._core.errors import WorkbenchError, log_ignored
from ...._core.grids import is_whole
from ...._core.layouts import AS_IN_MODEL
from ...._core.thresholds import CLOSE_DISTANCE, VERY_CLOSE_DISTANCE
from ...._core.values import Value, Values, is_float
from ...._golden.interpreter import Interpreter
from ...._inputs.feeds import feeds
from ...._inputs.random_inputs import seeded_feed
from ...._model import op_traits
from ...._model.graph import Graph, is_quantized
from ...._model.layers import Layer
from ...._model.types import is_sized
from ...log import Concern, Match, Sample
from .. import wrong_dump_checks
from ..entry import DumpArray
from ..left_out import LeftOut
from ..rewritten.match import Rewritten, match_rewritten, normalized_inputs
from ..text_precision import restored
from .by_content import match_by_content
from .by_elimination import refuse_ambiguous
from .by_name import NAME, SUFFIXED, TRUST, NameMatch
from .choose_layout import choose_layouts
from .expected import ExpectedTensors
from .name_conflicts import NameResolver
from .similarity import distance
from .state import CONTENT, MatchState
from .tensor_spec import PLAIN, RAW, Decoding, TensorSpec

OTHER_WEIGHTS = "No layer with weights is anywhere near right. The dump may be of another model with the same names."
NO_SCALES = (
    "The dump seems to hold 8-bit integers, and too few follow the float model's values to find their scales. Pass the "
    "inputs that it was made from, or the quantized model."
)
NORMALIZED = (
    "The tool normalized the inputs, as with mean_values and std_values, so the model is given the dump's own inputs."
)


@dataclass(frozen=True)
class Matched:
    """One sample of a log, how each of its entries was matched, and notes for the user."""

    sample: Sample
    matches: dict[DumpArray, Match]
    notes: list[str]
    misfits: int = 0  # the tensors that are far from their replay
    inputs_normalized: bool = False  # the sample has the dump's own inputs, which are the given ones normalized
    concerns: Sequence[Concern] = ()
    in_parts: Sequence[str] = ()  # as in `DeviceInfo`
    golden: Values = field(default_factory=dict)  # the run that the entries were matched to


def match_sample(
    cpu: Interpreter,
    layers: Sequence[Layer],
    named: Mapping[DumpArray, NameMatch | None],
    given: Values | None,
    variables: Values | None = None,
) -> Matched:
    """Match one run's entries to the model's tensors.

    Without `given` inputs, those in the dump are used. If it has none, seeded random ones at least give the shapes.
    `variables` are those that the step before left.
    """
    compiled = any(entry.profile.dumps for entry in named)
    normalized = normalized_inputs(named, given) if compiled and given is not None else {}
    given = None if given is None else {**given, **normalized, **(variables or {})}
    feed = {**_own_inputs(cpu, named), **(variables or {})} if given is None else given
    model = ExpectedTensors(cpu, layers, feed, _undeclared(cpu.graph, named))
    matched = replace(_as_own_or_rewritten(model, named, given, compiled), golden=model.golden)
    matched = replace(matched, notes=[*matched.notes, NORMALIZED], inputs_normalized=True) if normalized else matched
    return _with_left_out(model, named, matched) if matched.sample.inputs.keys() >= cpu.graph.inputs.keys() else matched


def _with_left_out(model: ExpectedTensors, named: Mapping[DumpArray, NameMatch | None], matched: Matched) -> Matched:
    """Add what the unmatched entries show: the quantized inputs, the layers that run in parts, and lost tensors."""
    tensors, matches = dict(matched.sample.tensors), dict(matched.matches)
    left = LeftOut(model, {entry: named[entry] for entry in named if not matches[entry].tensor}, matched.sample.tensors)
    for name, fit in () if is_quantized(model.graph) else left.quantized_inputs():
        tensors[name], entry = fit.read(), fit.array.entries[0]
        matches[entry] = Match(entry.label, name, CONTENT, fit.layout.name, RAW if fit.array.is_integer else "")
    sample = Sample(matched.sample.inputs, tensors)
    return replace(matched, sample=sample, matches=matches, concerns=list(left.concerns()), in_parts=left.in_parts())


def _as_own_or_rewritten(
    model: ExpectedTensors, named: Mapping[DumpArray, NameMatch | None], given: Values | None, compiled: bool
) -> Matched:
    """Take the entries for the model's own tensors, unless a graph that a compiler has rewritten explains more."""
    raw = wrong_dump_checks.lacks_scales(model, named)
    if compiled or raw:
        rewritten = match_rewritten(model, named)
        if 2 * len(rewritten.fitting) > len(rewritten.tensors) and (compiled or given is not None):
            return _as_matched(model, named, rewritten, given)
    movable = (match is not None and not entry.keeps_names for entry, match in named.items())
    hinted = not (compiled or raw) and 2 * sum(movable) > len(named)
    try:
        matched = _match(model, named, given)
    except WorkbenchError as error:
        if hinted and (rewritten := match_rewritten(model, named)).moved and _explains(model, named, rewritten, error):
            return _as_matched(model, named, rewritten, given)
        raise (WorkbenchError(f"{NO_SCALES} Otherwise: {error}") if raw else error) from None
    if hinted and matched.misfits:
        rewritten = match_rewritten(model, named)
        misfits = (rewritten.tensors.keys() & model.position.keys()) - rewritten.fitting
        if rewritten.moved and len(misfits) < matched.misfits:
            return _as_matched(model, named, rewritten, given)
    return replace(matched, notes=[NO_SCALES]) if raw else matched


def _explains(
    model: ExpectedTensors, named: Mapping[DumpArray, NameMatch | None], rewritten: Rewritten, refusal: WorkbenchError
) -> bool:
    """Tell whether most entries fit, and none is left over that seemed truncated or has a tensor's exact name."""
    if isinstance(refusal, wrong_dump_checks.TruncatedFile) and not rewritten.matches[refusal.entry].tensor:
        return False
    left = (match for entry, match in named.items() if match and not rewritten.matches[entry].tensor)
    lost = any(match.by != SUFFIXED and not model.position.keys().isdisjoint(match.tensors) for match in left)
    return not lost and 2 * len(rewritten.fitting) > len(named)


def _as_matched(
    model: ExpectedTensors, named: Mapping[DumpArray, NameMatch | None], rewritten: Rewritten, given: Values | None
) -> Matched:
    """Return a rewritten graph's tensors as a sample. An input that the dump holds shows what it was made from."""
    matches, own = dict(rewritten.matches), _input_entries(model.graph, named)
    for name, entry in own.items():
        if not matches[entry].tensor and (given is None or _holds(entry, given[name])):
            matches[entry] = Match(entry.label, name, NAME, AS_IN_MODEL)
    inputs = {name: model.golden[name] for name in own} if given is None else given
    return Matched(Sample(inputs, rewritten.tensors), matches, [])


def _holds(entry: DumpArray, value: Value) -> bool:
    same_size = entry.values is not None and entry.values.size == np.size(value)
    return same_size and bool(distance(np.ravel(np.asarray(entry.values)), np.ravel(value)) <= VERY_CLOSE_DISTANCE)


def _input_entries(graph: Graph, named: Mapping[DumpArray, NameMatch | None]) -> dict[str, DumpArray]:
    """Return the best named entry for each input that the dump holds."""
    pairs = [(entry, match) for entry, match in named.items() if match and match.tensors]
    pairs.sort(key=lambda pair: TRUST.index(pair[1].by), reverse=True)
    return {match.tensors[0]: entry for entry, match in pairs if match.tensors[0] in graph.inputs}


def _other_inputs(graph: Graph, named: Mapping[DumpArray, NameMatch | None], given: Values) -> dict[str, np.ndarray]:
    """Return the dump's own inputs that have the shapes and types of the given ones, and clearly other values."""
    own = {n: np.asarray(e.values) for n, e in _input_entries(graph, named).items() if e.shaped and n in given}
    alike = {n: x for n, x in own.items() if (x.shape, x.dtype) == (np.shape(given[n]), np.asarray(given[n]).dtype)}
    numbers = {name: x for name, x in alike.items() if x.size and x.dtype.kind in "fiu"}
    return {n: x for n, x in numbers.items() if distance(x.ravel(), np.ravel(given[n])) > VERY_CLOSE_DISTANCE}


def _undeclared(graph: Graph, named: Mapping[DumpArray, NameMatch | None]) -> Values:
    """Return the named arrays of the tensors after an unknown node whose shapes only the dump can tell."""
    shaped = (e for e in named if e.shaped and e.profile.layout != "channels last")
    found = {m.tensors[0]: np.asarray(e.values) for e in shaped if (m := named[e]) and len(m.tensors) == 1}
    return {n: x for n, x in found.items() if n in graph.after_unknown and not is_sized(graph.types.get(n))}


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
    for name in [name for name in entries if _lacks_its_scale(model, name, decoded.values[name])]:
        resolver.left_out[entries.pop(name)] = "it is dequantized, and its tensor has no single constant scale"
    tensors: dict[str, Value] = {name: restored(entry, decoded.values[name]) for name, entry in entries.items()}
    inputs = {name: tensors.pop(name) for name in graph.inputs if name in tensors}
    matches = {entry: Match(entry.label, note=_why_left_out(resolver, entry)) for entry in named}
    for name, entry in entries.items():
        coding, moved = decoded.decodings[name]
        layout = model.specs[name].moved.name if moved else AS_IN_MODEL
        matches[entry] = Match(entry.label, name, pairs[name].by, layout, coding)
    misfits = sum(gap > CLOSE_DISTANCE for gap in decoded.distances.values())
    sample = Sample(inputs if given is None else {**given, **_other_inputs(graph, named, given)}, tensors)
    return Matched(sample, matches, [OTHER_WEIGHTS] if foreign else [], misfits)


def _lacks_its_scale(model: ExpectedTensors, name: str, value: np.ndarray) -> bool:
    """Tell whether fractions were read for a quantizer's integers, and cannot be turned back into those."""
    spec, node = model.specs[name], model.graph.producer.get(name)
    is_coded = node is not None and op_traits.quantizes(node) and spec.dtype.kind in "iu"
    return is_coded and not spec.grid and is_float(value.dtype) and not is_whole(value)


def _own_inputs(cpu: Interpreter, named: Mapping[DumpArray, NameMatch | None]) -> Values:
    graph = cpu.graph
    found = _input_entries(graph, named)
    if found.keys() == graph.inputs.keys() and all(entry.shaped for entry in found.values()):
        try:
            return feeds(graph, {name: entry.values for name, entry in found.items()})[0]
        except WorkbenchError as error:
            log_ignored(error, "The dump's inputs do not fit as they are, so other layouts and types are tried")
    feed = seeded_feed(graph)
    for name, entry in found.items():
        spec = TensorSpec(name, np.shape(feed[name]), np.asarray(feed[name]).dtype, None, graph.has_channels_last)
        if spec.holds(entry):
            moved = (spec.is_usually_moved(entry) or entry.shaped) and spec.layouts(entry)[-1]
            value = spec.read(entry, Decoding(PLAIN, moved))
            feed[name] = value if (value.shape, value.dtype) == (spec.shape, spec.dtype) else feed[name]
    return feed


def _why_left_out(resolver: NameResolver, entry: DumpArray) -> str:
    if entry in resolver.left_out:
        return resolver.left_out[entry]
    if resolver.choices.get(entry):
        return "it repeats another tensor, or fits none that is left"
    return f"no tensor has its name, or its size of {entry.amount}"
