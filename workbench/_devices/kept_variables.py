"""Runs the steps of a TFLite model on a runtime that keeps the model's variables itself, as a user's program does."""

from dataclasses import dataclass, replace

from .._core.values import Values
from .._logs.stream import Stream, carried_in
from .._model.program import Program
from .base import Compile, Outputs, Run


@dataclass(frozen=True)
class KeptVariables:
    """Compiles programs. A whole model keeps its own variables, and a part of it takes them as inputs."""

    compile: Compile

    def __call__(self, program: Program) -> Run:
        own = program.format
        if not own.variables or not own.is_whole(program.skeleton):
            return self.compile(program)
        return _Steps(self.compile, program, replace(program, format=own.keeping_variables())).run


class _Steps:
    """One program. For a step that is not its next one, it starts anew and first runs the steps before that one."""

    def __init__(self, compile: Compile, fed: Program, keeping: Program) -> None:
        self._compile, self._fed, self._keeping = compile, fed, keeping
        self._run: Run | None = None
        self._stream: Stream | None = None
        self._done = 0

    def run(self, feed: Values) -> Outputs:
        carried = next(iter(carried_in(feed).values()), None)
        stream, step = (None, 0) if carried is None else (carried.stream, carried.step)
        if self._run is None or stream is not self._stream or step < self._done:
            self._run, self._stream, self._done = self._compile(self._keeping if stream else self._fed), stream, 0
        if stream is None:  # the values of the variables are known, and not how they came about
            return self._run(feed)
        run, self._run = self._run, None  # after an error, the variables are not known
        for earlier in stream.steps[self._done : step]:
            run(earlier.frame)
        outputs, origin = run({name: x for name, x in feed.items() if name not in stream.state})
        self._run, self._done = run, step + 1
        return outputs, replace(origin, keeps_variables=True)
