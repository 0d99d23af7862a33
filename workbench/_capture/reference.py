"""Gets the outputs of `reference=`, which take the place of the CPU's when layers are judged."""

from dataclasses import dataclass

from .._core.errors import WorkbenchError, ignoring_errors, listing
from .._core.values import Values, same_bits
from .._logs.log import DeviceInfo, Log
from .._logs.read import cast_to_model_types
from .._model.graph import Graph
from .._model.program import Program
from .._model.taps import GIVEN, cut, tapped
from .._model.types import type_of
from .compile_cache import CompileCache
from .tap_fallback import TAPS_ARE_THE_CAUSE, check_shipped, with_advice


@dataclass(frozen=True)
class ReferenceOutputs:
    """The reference's outputs for one sample.

    `logged` is its own log, `shipped` its untapped outputs, and `replayed` its replay of each region on the device's
    inputs. A reference that is only a log has no replay.
    """

    name: str
    precision: str | None
    logged: Values
    shipped: Values
    replayed: Values


class LiveReference:
    """A reference that is a live device. It gets the same taps as the device that is judged."""

    def __init__(self, graph: Graph, cache: CompileCache) -> None:
        self._graph, self._cache = graph, cache
        self._programs: dict[tuple[str, ...], tuple[Program, Program]] = {}

    def outputs_for(self, index: int, feed: Values, golden: Values, log: Values) -> ReferenceOutputs:
        """Run the reference on one sample, and replay the regions on the tensors of the device's `log`."""
        graph, logged = self._graph, cast_to_model_types(self._graph, log, golden)
        if tuple(logged) not in self._programs:
            types = {name: type_of(golden[name]) for name in logged}
            self._programs[tuple(logged)] = tapped(graph, logged, types), cut(graph, types)
        with_taps, in_pieces = self._programs[tuple(logged)]
        try:
            own, origin = self._cache.run(with_taps, feed)
        except WorkbenchError as refusal:
            if with_taps is graph.program:
                raise
            check_shipped(graph, self._cache, feed, refusal)
            raise with_advice(refusal, TAPS_ARE_THE_CAUSE) from refusal
        shipped = own if with_taps is graph.program else self._cache.run(graph.program, feed)[0]
        own, replayed = cast_to_model_types(graph, own, golden), {}
        if not all(same_bits(logged[name], value) for name, value in own.items() if name in logged):
            given = {**feed, **{name + GIVEN: value for name, value in logged.items() if graph.consumers[name]}}
            with ignoring_errors("The reference cannot run on the device's tensors, so only its own log is used"):
                replayed = cast_to_model_types(graph, self._cache.run(in_pieces, given)[0], golden)
        return ReferenceOutputs(
            _name(origin), origin.precision, {**feed, **own}, cast_to_model_types(graph, shipped, golden), replayed
        )


class LogReference:
    """A reference that is a log made earlier."""

    def __init__(self, graph: Graph, log: Log) -> None:
        self._graph, self._log = graph, log

    def outputs_for(self, index: int, feed: Values, golden: Values, log: Values) -> ReferenceOutputs:
        """Return the logged sample at `index`, or raise if it does not match `feed` and the device's `log`."""
        if index >= len(self._log.samples):
            raise WorkbenchError(f"reference= holds only {len(self._log.samples)} sample(s). Record it on them all.")
        sample = self._log.samples[index]
        if other := [name for name in feed if name in sample.inputs and not same_bits(feed[name], sample.inputs[name])]:
            raise WorkbenchError(f"reference= was made from another {listing(other)}. Pass its inputs as inputs=.")
        own, origin = cast_to_model_types(self._graph, sample.tensors, golden), self._log.origin
        if own.keys().isdisjoint(log):
            raise WorkbenchError(
                f"reference= has no tensor that the device gave, such as {listing(log, 3)}. Log those."
            )
        return ReferenceOutputs(_name(origin), origin.precision, {**feed, **own}, {}, {})


def _name(origin: DeviceInfo) -> str:
    return f"the reference {origin.device}" + (" (simulator)" if origin.simulator else "")
