"""Gets the layers' outputs from a live device."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice

from .._core.errors import BadOutputs, NothingOnDevice, Unavailable, WorkbenchError, ignoring_errors, listing
from .._core.values import Values
from .._devices.base import Outputs
from .._devices.session import Session
from .._golden.tap_types import with_inferred_taps
from .._inputs.dataset import InputSample
from .._logs.log import DeviceInfo
from .._model.layers import outputs_of
from .._model.program import Program
from .._model.subgraph import part
from .._model.taps import tapped_like
from .case import Case
from .chunked_run import ChunkedRun
from .device_source import DeviceSource
from .sources import DeviceRun, Untapped
from .tap_fallback import check_shipped, fewer_taps, has_hung, with_advice
from .unsupported_layers import unsupported_layers

IN_CHUNKS = (
    "The taps did not fit in memory=, so the tapped model ran in parts, each on the device's outputs of the last."
)


class LiveSource(DeviceSource):
    """Runs samples on an open device, with and without taps."""

    def __init__(self, case: Case, session: Session) -> None:
        super().__init__(case, session)
        session.launched.send_weights(case.graph.program)
        self._chunked = ChunkedRun(case.graph, case.layers, self.cache, case.cpu.budget)
        self._taps = outputs_of(self._chosen)
        self._program: Program | None = None
        self._alone = case.sample_count == 1  # whether no sample follows the first
        self._refusal = ""  # the error with which the untapped model fails

    def run_tapped(self, feed: Values, golden: Values | None = None) -> Outputs:
        """Run the model with its taps. The first run finds out which layers and which taps the device accepts."""
        if self._program is not None:
            return self._run(self._program, feed, golden)
        self.cache.wait_until_open()  # a failure to open is no refusal of taps
        try:
            self._program, first_run = self._settle_taps(feed, golden)
        except WorkbenchError as refusal:
            has_other_cause = has_hung(refusal) or isinstance(refusal, BadOutputs | NothingOnDevice | Unavailable)
            if golden is None or self.lacks or has_other_cause:
                raise
            self._program, first_run = self._without_unsupported(feed, golden, refusal)
        return first_run

    def _run_sample(self, item: InputSample, golden: Values | None) -> DeviceRun:
        """Run one sample with taps and as shipped.

        The first sample runs twice as shipped, to show state that one run leaves for the next. Later samples run once,
        because they follow an earlier run anyway. Read the result's `shipped` before the device is used again.
        """
        index, feed = item.index, item.feed
        if golden is None:
            return DeviceRun(*self.run_tapped(feed))
        tensors, origin = self.run_tapped(feed, golden)
        program = self._program or self._graph.program
        if in_chunks := self._runs_in_chunks(program, golden):
            self._note(IN_CHUNKS)
        released = (self._alone or in_chunks) and program is not self._graph.program and self.cache.release(program)

        def again() -> Values:
            if in_chunks:
                return self._chunked.run(self._taps, feed, golden, runs=2)[0]
            return self._last_of(2 if released else 1, program, feed)

        if program is self._graph.program:
            self._check_outputs(tensors, origin)
            return DeviceRun(tensors, origin, partial(Untapped, (tensors,) if index else (tensors, again())))
        if self._refusal:
            return DeviceRun(tensors, origin)
        started = self.cache.start(self._graph.program, feed)
        return DeviceRun(tensors, origin, cache(partial(self._untapped, started, index, feed, origin)), again)

    def start_shipped(self, item: InputSample) -> Callable[[], DeviceRun]:
        if self._refusal:
            return super().start_shipped(item)
        started = self.cache.start(self._graph.program, item.feed)

        def finished() -> DeviceRun:
            self._check_outputs(*(outputs := started()))
            return DeviceRun(*outputs)

        return finished

    def repeat(self, feed: Values, golden: Values, earlier: Sequence[Values], shipped: bool) -> DeviceRun:
        program, untapped = self._program or self._graph.program, []
        for other in () if self._runs_in_chunks(program, golden) else earlier:
            self.cache.run(program, other)
        tensors, origin = self.run_tapped(feed, golden)
        for other in (*earlier, feed) if shipped else ():
            untapped = [self.cache.run(self._graph.program, other)[0]]
        return DeviceRun(tensors, origin, partial(Untapped, tuple(untapped)))

    def probe(self, feed: Values, golden: Values | None, untapped: Container[str], runs: int) -> list[Values]:
        taps = [name for name in self._taps if name not in untapped]
        if golden and self._chunked.needed(taps, golden):
            return [self._chunked.run(taps, feed, golden, runs)[0]]
        program = replace(self._with_taps(taps, feed, golden), label="with some taps")
        logs = (self.cache.run(program, feed)[0] for _ in range(runs))
        earlier = [{name: log[name] for name in self._graph.outputs if name in log} for log in islice(logs, runs - 1)]
        return [*earlier, next(logs)]

    def run_part(self, feed: Values, like: Values) -> Outputs:
        outputs, origin = self.cache.run(part(self._graph, feed, like, "cut into a part"), feed)
        if not outputs.keys() >= like.keys():
            raise WorkbenchError(f"{origin.device!r} did not return {listing(like)}.")
        return outputs, origin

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
        return Untapped((first,) if index else (first, self.cache.run(self._graph.program, feed)[0]))

    def _tried_twice(self, started: Callable[[], Outputs], feed: Values) -> Outputs:
        """Finish a run without taps. An error is put down to their absence only if it comes again."""
        try:
            return started()
        except WorkbenchError as error:
            if has_hung(error):
                raise
            outputs = self.cache.run(self._graph.program, feed)
            self._note(f"One run failed, and the same run then worked: {str(error).splitlines()[0]}")
            return outputs

    def _check_outputs(self, shipped: Values, origin: DeviceInfo) -> None:
        if missing := [name for name in self._graph.outputs if name in self._graph.producer and name not in shipped]:
            raise WorkbenchError(
                f"{origin.device!r} did not return the model's output {listing(missing, 3)}. Return every output, or "
                "take those out of the model."
            )

    def _without_unsupported(self, feed: Values, golden: Values, refusal: WorkbenchError) -> tuple[Program, Outputs]:
        """Keep the layers that the device refuses on the CPU, and settle the taps of the others. Or raise `refusal`."""
        with ignoring_errors("The device's refusal cannot be put down to some layers"):
            self.unsupported = unsupported_layers(self._case, golden, self.run_part)
            for op in dict.fromkeys(layer.shown_op for layer in self.unsupported):
                # A converter may refuse a layer alone, such as a Cast that changes nothing, and take it among others.
                if others := {layer: error for layer, error in self.unsupported.items() if layer.shown_op != op}:
                    with ignoring_errors("The device refuses that operator among other layers too"):
                        self.cache.keep_on_cpu(others)
                        self.cache.run(self._graph.program, feed)
                        self.unsupported = others
            if self.unsupported:
                self.cache.keep_on_cpu(self.unsupported)
                return self._settle_taps(feed, golden)
        names = listing((f"{layer.shown_op} {layer.name}" for layer in self.unsupported), 3)
        raise with_advice(refusal, f"It refuses {names} alone too.") if names else refusal

    def _settle_taps(self, feed: Values, golden: Values | None) -> tuple[Program, Outputs]:
        """Return the program with the taps that the device accepts, and the result of its first run."""
        program = self._with_taps(self._taps, feed, golden)
        try:
            return program, self._run(program, feed, golden)
        except WorkbenchError as refusal:
            if program is self._graph.program:
                raise
            with_taps = refusal
        check_shipped(self._graph, self.cache, feed, with_taps)  # outside the handler, so its error stands alone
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
        return self.cache.run(program, feed)

    def _last_of(self, runs: int, program: Program, feed: Values) -> Values:
        return [self.cache.run(program, feed)[0] for _ in range(runs)][-1]
