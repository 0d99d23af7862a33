"""The two sources of layer outputs, behind one interface: a live device, and a log made earlier."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice

from .._core.errors import NothingOnDevice, WorkbenchError, listing
from .._core.memory_budget import MemoryBudget
from .._core.values import Value, Values, same_bits
from .._devices.base import Outputs
from .._golden.tap_types import with_inferred_taps
from .._inputs.dataset import Dataset, InputSample
from .._inputs.random_inputs import SEEDED, seeded_feed
from .._logs.log import DeviceInfo, Log, Sample
from .._model.graph import Graph
from .._model.layers import Layer, outputs_of
from .._model.program import Program
from .._model.subgraph import part
from .._model.taps import tapped_like
from .._quantization.recovery.detect import is_quantized_copy
from .chunked_run import ChunkedRun
from .compile_cache import CompileCache
from .tap_fallback import check_shipped, fewer_taps, has_hung

IN_CHUNKS = (
    "The taps did not fit in memory=, so the tapped model ran in parts, each on the device's outputs of the last."
)


@dataclass(frozen=True)
class Untapped:
    """The outputs of up to two runs without taps. `refusal` is the device's error if it runs only with taps."""

    runs: tuple[Values, ...] = ()
    refusal: str = ""


@dataclass(frozen=True)
class DeviceRun:
    """The tensors that a device gave for one sample.

    A live device can repeat the tapped run (`again`), and also runs without taps. It does that while the layers are
    judged, so `untapped` may have to wait.
    """

    tensors: Values
    origin: DeviceInfo
    untapped: Callable[[], Untapped] = Untapped
    again: Callable[[], Values] | None = None

    @property
    def shipped(self) -> tuple[Values, ...]:
        return self.untapped().runs

    @property
    def refusal(self) -> str:
        return self.untapped().refusal

    def outputs(self, graph: Graph) -> dict[str, Value]:
        """Return the model's outputs: those of the first untapped run, if there is one."""
        given = {**self.tensors, **(self.shipped[0] if self.shipped else {})}
        return {name: given[name] for name in graph.outputs if name in given}


@dataclass(frozen=True)
class Capture:
    """One sample, its golden values, and what the device gave for it."""

    item: InputSample
    golden: Values
    run: DeviceRun


class Source(ABC):
    """An open device or log. `taps` are the tensors that it gives, and `notes` are for the summary."""

    taps: frozenset[str]
    notes: list[str]

    @abstractmethod
    def items(self) -> Iterator[InputSample]:
        """Return the samples to run."""

    @abstractmethod
    def run_sample(self, index: int, feed: Values, golden: Values) -> DeviceRun:
        """Return the device's tensors for one of them."""

    def record(self) -> Iterator[tuple[Sample, DeviceInfo]]:
        """Run each sample on a live device, without golden values."""
        raise WorkbenchError("record() needs a live device, and this is a log. Open it with read_log().")


class LiveSource(Source):
    """Runs samples on an open device, with and without taps."""

    def __init__(
        self, graph: Graph, chosen: Sequence[Layer], cache: CompileCache, inputs: Dataset | None, chunked: ChunkedRun
    ) -> None:
        self._graph, self._chosen, self._cache, self._chunked = graph, chosen, cache, chunked
        self._taps = outputs_of(chosen)
        self._program: Program | None = None
        self._alone = False  # whether no sample follows the first
        self._refusal = ""  # the error with which the untapped model fails
        self._inputs, self.taps, self.notes = inputs, frozenset(self._taps), list[str]()

    def items(self) -> Iterator[InputSample]:
        """Return the samples to run: the given inputs, or else one seeded random sample."""
        self._alone = self._inputs is None or self._inputs.total == 1
        if self._inputs is not None:
            return self._inputs.items()
        self._note(SEEDED)
        return iter([InputSample(0, seeded_feed(self._graph))])

    def record(self) -> Iterator[tuple[Sample, DeviceInfo]]:
        for feed in self._inputs or [seeded_feed(self._graph)]:
            tensors, origin = self.run_tapped(feed)
            yield Sample(feed, tensors), origin

    def run_tapped(self, feed: Values, golden: Values | None = None) -> Outputs:
        """Run the model with its taps. The first run finds out which taps the device accepts."""
        if self._program is None:
            self._cache.wait_until_open()  # a failure to open is no refusal of taps
            self._program, first_run = self._settle_taps(feed, golden)
            return first_run
        return self._run(self._program, feed, golden)

    def run_sample(self, index: int, feed: Values, golden: Values) -> DeviceRun:
        """Run one sample with taps and as shipped.

        The first sample runs twice as shipped, to show state that one run leaves for the next. Later samples run once,
        because they follow an earlier run anyway. Read the result's `shipped` before the device is used again.
        """
        tensors, origin = self.run_tapped(feed, golden)
        program = self._program or self._graph.program
        self.notes += [note for note in origin.notes if note not in self.notes]
        if in_chunks := self._runs_in_chunks(program, golden):
            self._note(IN_CHUNKS)
        released = (self._alone or in_chunks) and program is not self._graph.program and self._cache.release(program)

        def again() -> Values:
            if in_chunks:
                return self._chunked.run(self._taps, feed, golden, runs=2)[0]
            return self._last_of(2 if released else 1, program, feed)

        if program is self._graph.program:
            self._check_outputs(tensors, origin)
            return DeviceRun(tensors, origin, partial(Untapped, (tensors,) if index else (tensors, again())))
        if self._refusal:
            return DeviceRun(tensors, origin)
        started = self._cache.start(self._graph.program, feed)
        return DeviceRun(tensors, origin, cache(partial(self._untapped, started, index, feed, origin)), again)

    def repeat(self, feed: Values, golden: Values, earlier: Sequence[Values], shipped: bool) -> DeviceRun:
        """Run a sample again with taps and, if asked, as shipped. Each program first runs the `earlier` samples."""
        program, untapped = self._program or self._graph.program, []
        for other in () if self._runs_in_chunks(program, golden) else earlier:
            self._cache.run(program, other)
        tensors, origin = self.run_tapped(feed, golden)
        for other in (*earlier, feed) if shipped else ():
            untapped = [self._cache.run(self._graph.program, other)[0]]
        return DeviceRun(tensors, origin, partial(Untapped, tuple(untapped)))

    def probe(self, feed: Values, golden: Values | None, untapped: Container[str], runs: int) -> list[Values]:
        """Compile without the `untapped` taps, and return each run's outputs. The last run has the other taps too."""
        taps = [name for name in self._taps if name not in untapped]
        if golden and self._chunked.needed(taps, golden):
            return [self._chunked.run(taps, feed, golden, runs)[0]]
        program = replace(self._with_taps(taps, feed, golden), label="with some taps")
        logs = (self._cache.run(program, feed)[0] for _ in range(runs))
        earlier = [{name: log[name] for name in self._graph.outputs if name in log} for log in islice(logs, runs - 1)]
        return [*earlier, next(logs)]

    def run_part(self, feed: Values, like: Values) -> Values:
        """Compile and run the part of the model that computes the tensors of `like` from those of `feed`."""
        outputs, origin = self._cache.run(part(self._graph, feed, like, "cut into a part"), feed)
        if not outputs.keys() >= like.keys():
            raise WorkbenchError(f"{origin.device!r} did not return {listing(like)}.")
        return outputs

    def _untapped(self, started: Callable[[], Outputs], index: int, feed: Values, tapped: DeviceInfo) -> Untapped:
        """Finish the run without taps that was `started`. The first sample gets another."""
        try:
            first, origin = started() if index else self._tried_twice(started, feed)
        except WorkbenchError as error:
            if index or has_hung(error) or isinstance(error, NothingOnDevice):
                raise
            self._refusal = str(error)
            return Untapped(refusal=self._refusal)
        self._check_outputs(first, tapped)
        moved = [name for name, at in tapped.placement.items() if (at, origin.placement[name]) == ("cpu", "device")]
        if moved:
            self._note(f"Taps moved {listing(moved, 3)} from the device to the CPU. Tap fewer layers with layers=.")
        return Untapped((first,) if index else (first, self._cache.run(self._graph.program, feed)[0]))

    def _tried_twice(self, started: Callable[[], Outputs], feed: Values) -> Outputs:
        """Finish a run without taps. An error is put down to their absence only if it comes again."""
        try:
            return started()
        except WorkbenchError as error:
            if has_hung(error):
                raise
            outputs = self._cache.run(self._graph.program, feed)
            self._note(f"One run failed, and the same run then worked: {str(error).splitlines()[0]}")
            return outputs

    def _check_outputs(self, shipped: Values, origin: DeviceInfo) -> None:
        if missing := [name for name in self._graph.outputs if name in self._graph.producer and name not in shipped]:
            raise WorkbenchError(
                f"{origin.device!r} did not return the model's output {listing(missing, 3)}. Return every output, or "
                "take those out of the model."
            )

    def _settle_taps(self, feed: Values, golden: Values | None) -> tuple[Program, Outputs]:
        """Return the program with the taps that the device accepts, and the result of its first run."""
        program = self._with_taps(self._taps, feed, golden)
        try:
            return program, self._run(program, feed, golden)
        except WorkbenchError as refusal:
            if program is self._graph.program:
                raise
            check_shipped(self._graph, self._cache, feed, refusal)
        every = frozenset(self._taps)
        taken, notes = fewer_taps(self._graph, self._chosen, lambda taps: self.probe(feed, golden, every - {*taps}, 1))
        self._taps = outputs_of(taken)
        self.taps, self.notes = frozenset(self._taps), self.notes + notes
        program = self._with_taps(self._taps, feed, golden)
        return program, self._run(program, feed, golden)

    def _with_taps(self, taps: Sequence[str], feed: Values, golden: Values | None) -> Program:
        return tapped_like(self._graph, taps, golden) if golden else with_inferred_taps(self._graph, taps, feed)

    def _runs_in_chunks(self, program: Program, golden: Values) -> bool:
        return program is not self._graph.program and self._chunked.needed(self._taps, golden)

    def _run(self, program: Program, feed: Values, golden: Values | None) -> Outputs:
        if golden and self._runs_in_chunks(program, golden):
            return self._chunked.run(self._taps, feed, golden)
        return self._cache.run(program, feed)

    def _last_of(self, runs: int, program: Program, feed: Values) -> Values:
        return [self._cache.run(program, feed)[0] for _ in range(runs)][-1]

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


class LogSource(Source):
    """Reads samples from a log."""

    def __init__(
        self,
        graph: Graph,
        layers: Sequence[Layer],
        taps: Sequence[str],
        log: Log,
        inputs: Dataset | None,
        budget: MemoryBudget,
    ) -> None:
        self._budget, self.taps = budget, frozenset(taps)
        self._graph, self._log, self._inputs, self._kept = graph, log, inputs, {*taps, *graph.inputs, *graph.outputs}
        self.notes = ["A log has no untapped run, so faults that vanish under taps were not looked for."]
        self.notes += log.origin.notes
        known = {*graph.inputs, *graph.constants, *graph.producer}
        if strangers := [name for name in log if name not in known]:
            self.notes.append(f"The model has no tensor {listing(strangers, 3)}, so those were left out.")
        outputs = {name for layer in layers for name in layer.outputs} | graph.constants
        if inner := [name for name in log if name in graph.producer and name not in outputs]:
            self.notes.append(f"{listing(inner, 3)} are inside layers, not their outputs, so they were left out.")

    def run_sample(self, index: int, feed: Values, golden: Values) -> DeviceRun:
        """Return the log's tensors. An input is among them if the log holds it as the device quantized it."""
        sample = self._log.samples[index]
        in_memory = isinstance(sample.tensors, dict)  # its owner holds it there anyway
        keep = (lambda value: value) if in_memory else self._budget.spill()
        rounded = {name: x for name, x in sample.inputs.items() if name in feed and not same_bits(x, feed[name])}
        tensors = {name: keep(sample.tensors[name]) for name in sample.tensors if name in self._kept}
        return DeviceRun(rounded | tensors, self._log.origin)

    def items(self) -> Iterator[InputSample]:
        """Return the samples that the log was made from, or raise if `inputs=` does not match the log."""
        held, graph = [sample.inputs for sample in self._log.samples], self._graph
        if self._inputs is None and (missing := [name for name in graph.inputs if name not in held[0]]):
            raise WorkbenchError(f"The log does not hold {listing(missing)}. Pass the inputs that it was made from.")
        if self._inputs is None:
            return Dataset(graph, held, None).items()
        given = list(self._inputs.items())
        if len(given) != len(held):
            raise WorkbenchError(f"The log has {len(held)} sample(s), and inputs= has {len(given)}. Pass as many.")
        if self._log.origin.inputs_normalized:
            return (replace(item, feed=dict(own)) for item, own in zip(given, held, strict=True))
        for item, own in zip(given, held, strict=True):
            if other := [name for name in own.keys() & item.feed.keys() if not _is_same(own[name], item.feed[name])]:
                raise WorkbenchError(f"The log was made from another {listing(sorted(other))}. Leave inputs= out.")
        return iter(given)


def _is_same(logged: Value, given: Value) -> bool:
    return same_bits(logged, given) or is_quantized_copy(logged, given)
