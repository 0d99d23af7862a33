"""Gets from `reference=` what the judge needs of it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from .._core.errors import WorkbenchError, listing
from .._core.values import Values, same_bits
from .._logs.log import Log, Origin
from .._logs.read import conformed
from .._model.graph import Graph
from .._model.layers import Layer
from .._model.program import Program
from .._model.taps import GIVEN, cut, tapped
from .._model.types import type_of
from .compile_cache import Runner
from .request import Job
from .tap_fallback import TAPS_ARE_THE_CAUSE, check_shipped, with_advice


@dataclass(frozen=True)
class Standard:
    """For one sample: the reference's own log, its untapped outputs, and its replay of each region on the device's
    inputs. A reference that is only a log has no replay."""

    name: str
    precision: str | None
    logged: Values
    shipped: Values
    replayed: Values


@contextmanager
def consulting(job: Job, layers: Sequence[Layer]) -> Iterator["LiveReference | LogReference | None"]:
    if job.reference is None or isinstance(job.reference, Log):
        yield None if job.reference is None else LogReference(job.graph, job.reference)
        return
    with job.reference.open() as compile:
        yield LiveReference(job.graph, Runner(job.reference, compile, layers))


class LiveReference:
    """It is tapped where the device is."""

    def __init__(self, graph: Graph, runner: Runner) -> None:
        self._graph, self._runner = graph, runner
        self._programs: dict[tuple[str, ...], tuple[Program, Program]] = {}

    def consult(self, index: int, feed: Values, golden: Values, log: Values) -> Standard:
        graph, seen = self._graph, conformed(self._graph, log, golden)
        if tuple(seen) not in self._programs:
            types = {name: type_of(golden[name]) for name in seen}
            self._programs[tuple(seen)] = tapped(graph, seen, types), cut(graph, types)
        with_taps, in_pieces = self._programs[tuple(seen)]
        try:
            own, origin = self._runner.run(with_taps, feed)
        except WorkbenchError as refusal:
            if with_taps is graph.program:
                raise
            check_shipped(graph, self._runner, feed, refusal)
            raise with_advice(refusal, TAPS_ARE_THE_CAUSE) from refusal
        shipped = own if with_taps is graph.program else self._runner.run(graph.program, feed)[0]
        own, replayed = conformed(graph, own, golden), {}
        if not all(same_bits(seen[name], value) for name, value in own.items() if name in seen):
            given = {**feed, **{name + GIVEN: value for name, value in seen.items() if graph.consumers[name]}}
            with suppress(WorkbenchError):  # after a wrong shape; the reference then serves as a log would
                replayed = conformed(graph, self._runner.run(in_pieces, given)[0], golden)
        return Standard(_name(origin), origin.precision, {**feed, **own}, conformed(graph, shipped, golden), replayed)


class LogReference:
    def __init__(self, graph: Graph, log: Log) -> None:
        self._graph, self._log = graph, log

    def consult(self, index: int, feed: Values, golden: Values, log: Values) -> Standard:
        if index >= len(self._log.samples):
            raise WorkbenchError(f"reference= holds only {len(self._log.samples)} sample(s). Record it on them all.")
        sample = self._log.samples[index]
        if other := [name for name in feed if name in sample.inputs and not same_bits(feed[name], sample.inputs[name])]:
            raise WorkbenchError(f"reference= was made from another {listing(other)}. Pass its inputs as inputs=.")
        own, origin = conformed(self._graph, sample.tensors, golden), self._log.origin
        if own.keys().isdisjoint(log):
            raise WorkbenchError(
                f"reference= has no tensor that the device gave, such as {listing(log, 3)}. Log those."
            )
        return Standard(_name(origin), origin.precision, {**feed, **own}, {}, {})


def _name(origin: Origin) -> str:
    return f"the reference {origin.device}" + (" (simulator)" if origin.simulator else "")
