"""What is swept, and one case of it that is ready to run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..._core.values import Values
from ..._golden.interpreter import Interpreter
from ..._model.layers import Layer
from .choices import Choice, Chooser

TYPE, DATA, OPSET, QDQ = "the type", "the data", "the opset", "qdq"
NEARBY = "an attribute is not the model's own"  # a choice of a case that is drawn like a model
DEFAULT_TYPES = ("float32", "float16", "int8", "uint8", "int32", "int64", "bool", QDQ)
ALL_TYPES = (*DEFAULT_TYPES, "bfloat16", "float64", "int16", "uint16", "uint32", "uint64")

# Why the specification does not decide a result.
OVERFLOW = "an integer overflows"
NOT_FINITE = "an input is NaN or infinite"
OUT_OF_RANGE = "a value is beyond the range of its float format"


@dataclass(frozen=True, eq=False)
class Specimen:
    """A small model with its feed and its golden values.

    `facts` are what a condition may speak of. `left_open` says why another result would be no fault, if that is so.
    """

    cpu: Interpreter
    layers: list[Layer]
    golden: Values
    seed: int
    choices: Mapping[str, Choice]
    facts: Mapping[str, Any]
    left_open: str = ""

    @property
    def feed(self) -> Values:
        return {name: self.golden[name] for name in self.cpu.graph.inputs}

    @property
    def dtype(self) -> str:
        return self.choices[TYPE].value

    @property
    def chosen(self) -> dict[str, Any]:
        return {name: choice.value for name, choice in self.choices.items()}


@dataclass(frozen=True)
class SweepSubject:
    """One row of a sweep: an operator, or a pattern of several.

    `draw` makes a case in one of the given types, and raises a `WorkbenchError` if its choices do not fit together.
    `ops` are the names under which `ops=` finds it. Operators of one `family` often share a kernel. `weight` is its
    share of the default number of cases.
    """

    name: str
    ops: tuple[str, ...]
    types: tuple[str, ...]
    draw: Callable[[Chooser, tuple[str, ...]], Specimen]
    family: str = ""
    weight: int = 1
    is_pattern: bool = False
    is_from_model: bool = False
