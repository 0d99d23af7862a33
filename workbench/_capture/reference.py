"""Gets the outputs of `reference=`, which take the place of the CPU's when layers are judged."""

from dataclasses import dataclass

from .._core.errors import WorkbenchError, ignoring_errors, listing
from .._core.values import Values, same_bits
from .._inputs.dataset import InputSample
from .._logs.log import DeviceInfo, Log
from .._logs.read import cast_to_model_types, with_model_shapes
from .._model.program import Program
from .._model.taps import GIVEN, cut, tapped
from .._model.types import type_of
from .case import Case
from .compile_cache import CompileCache
from .live_source import LiveSource
from .sources import Ability, Source
from .tap_fallback import TAPS_ARE_THE_CAUSE, check_shipped, with_advice


@dataclass(frozen=True)
class ReferenceRun:
    """The reference's outputs for one sample.

    `logged` is its own log, `shipped` its untapped outputs, and `replayed` its replay of each region on the device's
    inputs. A reference that cannot compile other programs has no replay.
    """

    origin: DeviceInfo
    logged: Values
    shipped: Values
    replayed: Values


class Reference:
    """A second source. If it can compile other programs, it gets the same taps as the device that is judged."""

    def __init__(self, case: Case, source: Source) -> None:
        self._case, self._graph, self.source = case, case.graph, source
        self._programs: dict[tuple[str, ...], tuple[Program, Program]] = {}

    def run(self, item: InputSample, golden: Values, log: Values) -> ReferenceRun:
        """Return the reference's outputs for the sample on which the device gave `log`."""
        if isinstance(self.source, LiveSource) and Ability.OTHER_PROGRAMS not in self.source.lacks:
            return self._with_replay(self.source.cache, item.feed, golden, log)
        if isinstance(self._case.reference, Log):
            _check_inputs(self._case.reference, item)
        run = self.source.run_sample(item, None)
        own = cast_to_model_types(self._graph, with_model_shapes(run.tensors, run.origin, golden)[0], golden)
        if own.keys().isdisjoint(log):
            raise WorkbenchError(
                f"reference= has no tensor that the device gave, such as {listing(log, 3)}. Log those."
            )
        return ReferenceRun(run.origin, {**item.feed, **run.inputs, **own}, {}, {})

    def run_part(self, feed: Values, like: Values) -> ReferenceRun:
        """Return the reference's outputs for the part of the model that computes `like` from `feed`."""
        outputs, origin = self.source.run_part(feed, like)
        return ReferenceRun(origin, {**feed, **cast_to_model_types(self._graph, outputs, like)}, {}, {})

    def _with_replay(self, cache: CompileCache, feed: Values, golden: Values, log: Values) -> ReferenceRun:
        graph, logged = self._graph, cast_to_model_types(self._graph, log, golden)
        if tuple(logged) not in self._programs:
            types = {name: type_of(golden[name]) for name in logged}
            self._programs[tuple(logged)] = tapped(graph, logged, types), cut(graph, types)
        with_taps, in_pieces = self._programs[tuple(logged)]
        try:
            own, origin = cache.run(with_taps, feed)
        except WorkbenchError as refusal:
            if with_taps is graph.program:
                raise
            check_shipped(graph, cache, feed, refusal)
            raise with_advice(refusal, TAPS_ARE_THE_CAUSE) from refusal
        shipped = own if with_taps is graph.program else cache.run(graph.program, feed)[0]
        own, replayed = cast_to_model_types(graph, own, golden), {}
        if not all(same_bits(logged[name], value) for name, value in own.items() if name in logged):
            given = {**feed, **{name + GIVEN: value for name, value in logged.items() if graph.consumers[name]}}
            with ignoring_errors("The reference cannot run on the device's tensors, so only its own log is used"):
                replayed = cast_to_model_types(graph, cache.run(in_pieces, given)[0], golden)
        return ReferenceRun(origin, {**feed, **own}, cast_to_model_types(graph, shipped, golden), replayed)


def _check_inputs(log: Log, item: InputSample) -> None:
    if item.index >= len(log.samples):
        raise WorkbenchError(f"reference= holds only {len(log.samples)} sample(s). Record it on them all.")
    held = log.samples[item.index].inputs
    if other := [name for name, value in item.feed.items() if name in held and not same_bits(value, held[name])]:
        raise WorkbenchError(f"reference= was made from another {listing(other)}. Pass its inputs as inputs=.")
