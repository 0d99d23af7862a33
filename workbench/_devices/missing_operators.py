"""Runs a TFLite model on a runtime that lacks some of its operators, so that the other layers can be judged."""

from dataclasses import dataclass, field, replace

from .._core.errors import DeviceLost, WorkbenchError, listing
from .._core.values import Value, Values
from .._logs.log import Concern, DeviceInfo
from .._model.program import Program
from .._model.tflite.edit import CALLERS, without_operators
from .._model.tflite.flatbuffer import Operator
from .._model.tflite.format import TfliteFormat
from .._model.tflite.operators import TRANSLATIONS
from .base import Compile, Run

LACKS = ("unresolved custom op: {name}.", "find op for builtin opcode '{name}'", "builtin_code out of range: {code}.")
FLEX = "Flex"  # how the names of TensorFlow's own operators start. The runtime has all of them or none


@dataclass
class MissingOperators:
    """Compiles programs. An operator that the runtime lacks is replaced by zeros from then on."""

    compile: Compile
    missing: set[str] = field(default_factory=set)

    def __call__(self, program: Program) -> Run:
        compiled, left_out = self._compiled(program), set(self.missing)

        def run(feed: Values) -> tuple[dict[str, Value], DeviceInfo]:
            nonlocal compiled, left_out
            try:
                outputs, origin = compiled(feed)
            except WorkbenchError as error:
                if isinstance(error, DeviceLost) or not (refused := _refused(program, str(error)) - left_out):
                    raise
                self.missing |= refused
                compiled, left_out = self._compiled(program), set(self.missing)
                return run(feed)
            return outputs, replace(origin, concerns=(*origin.concerns, *self._doubts(origin)))

        return run

    def _compiled(self, program: Program) -> Run:
        if isinstance(program.format, TfliteFormat) and self.missing:
            program = replace(
                program, format=replace(program.format, model=without_operators(program.format.model, self.missing))
            )
        return self.compile(program)

    def _doubts(self, origin: DeviceInfo) -> list[Concern]:
        text = (
            f"{origin.device!r} cannot run the model as it is, because it lacks {listing(sorted(self.missing))}. Zeros "
            "stood in for the outputs of that, so the layers after it saw no real data. Use a runtime that has it."
        )
        return [Concern(text)] if self.missing else []


def _refused(program: Program, message: str) -> set[str]:
    """Return the operators that LiteRT's message says it lacks, of those that the CPU cannot compute in its place."""
    if not isinstance(program.format, TfliteFormat):
        return set()
    main, *others = (graph.operators for graph in program.format.model.subgraphs)
    is_inside = any(_is_lacking(operator, message) for operators in others for operator in operators)
    lacking = (op for op in main if _is_lacking(op, message) or (is_inside and op.name.startswith(CALLERS)))
    return {op.name for op in lacking if op.is_custom or op.name not in TRANSLATIONS}


def _is_lacking(operator: Operator, message: str) -> bool:
    is_flex = operator.name.startswith(FLEX) and f"{FLEX} delegate" in message
    return is_flex or any(words.format(name=operator.name, code=operator.code) in message for words in LACKS)
