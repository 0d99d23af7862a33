"""The original: the model whose outputs the user wants, and against which the shipped outputs are measured."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.values import Value, Values, is_float, joined, shape_of
from .._golden.interpreter import Interpreter
from .._golden.ort_kernels import widen
from .._model import op_traits
from .._model.graph import Graph, holds_codes
from .._pytorch.module import TorchModule
from .._quantization.loss.analysis import LossAnalysis
from .output_error import OutputError, output_error
from .parts import Assembly, Part
from .widen import WideInterpreter, can_widen, computes_in_halves

FLOAT_MODEL, IN_FLOAT32, ITSELF = "the float model", "the model in float32", "the CPU"
MODULE = "the PyTorch module"
SELECTIONS = op_traits.SIZED_BY_DATA | {"TopK"}


@dataclass(frozen=True)
class Truth:
    """The original's value for each output of the shipped model on one sample, and the parts of those values."""

    outputs: Mapping[str, Value]
    parts: Mapping[str, Sequence[Part]]


class Original:
    """The original of the model that `shipped` runs.

    It is the float model of `loss` or, without one, the shipped model itself, in float32 if it has 16-bit floats.
    `module` is what that was exported from. It takes that model's place if that is quantized, and so no mere export.
    """

    def __init__(self, shipped: Interpreter, loss: LossAnalysis | None, module: TorchModule | None = None) -> None:
        self.shipped, self.loss, self.module = shipped, loss, module
        if loss:
            self.label, self.cpu = FLOAT_MODEL, loss.original
        elif computes_in_halves(shipped.graph) and can_widen(shipped.graph):
            self.label, self.cpu = IN_FLOAT32, WideInterpreter(shipped.graph)
        else:
            self.label, self.cpu = ITSELF, shipped
        if module and holds_codes(self.cpu.graph):
            self.label = MODULE

    @cached_property
    def assemblies(self) -> dict[str, Assembly]:
        """How the original assembles each output of the shipped model. It needs the twins of `loss`."""
        ours, theirs = self.shipped.graph, self.cpu.graph
        names = {name: twin.name for name, twin in self.loss.twins.items()} if self.loss else {}
        if len(ours.outputs) == len(theirs.outputs):  # a quantizer that renames the outputs keeps their order
            pairs = zip(ours.outputs, theirs.outputs, strict=True)
            names |= {name: other for name, other in pairs if names.get(name) not in theirs.outputs}
        names |= {name: name for name in ours.outputs if name in theirs.outputs}
        computed = (name for name in ours.outputs if name in ours.producer and names.get(name) in theirs.producer)
        return {name: Assembly.of(theirs, names[name]) for name in computed}

    def values(self, feed: Values, golden: Values | None = None) -> Values:
        """Return the original's tensors on the shipped model's inputs. `golden` is the shipped model's run on them."""
        if self.loss:
            return self.loss.floats(feed)
        if golden is not None and self.cpu is self.shipped:
            return golden
        wanted = {name for assembly in self.assemblies.values() for name in assembly.reads}
        nodes = (node for node in self.cpu.graph.nodes if not self.cpu.graph.constants.issuperset(node.output))
        return {**widen(feed), **self.cpu.run(list(nodes), feed, wanted)}

    def truth(self, values: Values) -> Truth:
        """Return the outputs among the original's `values`."""
        known = {name: assembly for name, assembly in self.assemblies.items() if assembly.output in values}
        outputs = {name: values[assembly.output] for name, assembly in known.items()}
        truth = Truth(outputs, {name: assembly.parts(self.cpu, values) for name, assembly in known.items()})
        return self._of_module(values, truth) if self.label == MODULE else truth

    def source(self, values: Values, truth: Truth) -> Truth:
        """Return the outputs of the module that the original was exported from or, without one, its own `truth`."""
        return self._of_module(values, truth) if self.module and self.label != MODULE else truth

    def source_for(self, feed: Values) -> Truth:
        """Return the outputs of `source` for inputs of the shipped model."""
        values = self.values(feed)
        return self.source(values, self.truth(values))

    def errors(self, outputs: Values, truth: Truth) -> dict[str, OutputError]:
        """Measure the shipped model's outputs against the truth."""
        found = {}
        for name in (name for name in truth.outputs if name in outputs):
            actual, expected = (_real(self.shipped, name, outputs[name]), truth.outputs[name])
            expected = _real(self.cpu, self.assemblies[name].output, expected)
            found[name] = output_error(name, actual, expected, truth.parts[name], name in self._selected)
        return found

    def differences(self, outputs: Values, others: Values) -> dict[str, OutputError]:
        """Measure two runs of the shipped model against each other."""
        names = (name for name in self.assemblies if name in outputs and name in others)
        pairs = {name: [_real(self.shipped, name, run[name]) for run in (outputs, others)] for name in names}
        return {name: output_error(name, a, b, (), name in self._selected) for name, (a, b) in pairs.items()}

    def _of_module(self, values: Values, truth: Truth) -> Truth:
        assert self.module
        graph = self.cpu.graph
        inputs, like = [values[name] for name in graph.inputs], {n: values[n] for n in graph.outputs if n in values}
        given = self.module.outputs(inputs, like)
        ends = {name: self.assemblies[name].output for name in truth.outputs}
        return Truth({name: given[end] for name, end in ends.items() if end in given}, truth.parts)

    @cached_property
    def _selected(self) -> Collection[str]:
        return after(self.shipped.graph, SELECTIONS)


def after(graph: Graph, kinds: Collection[str]) -> set[str]:
    """Return the tensors that depend on an operator of these kinds."""
    found = set[str]()
    for node in graph.nodes:
        if not found.isdisjoint(graph.reads[node.name]) or any(n.op_type in kinds for n in graph.unfold(node)):
            found.update(set(node.output) - graph.constants)
    return found


def _real(cpu: Interpreter, name: str, value: Value) -> np.ndarray:
    """Return the real numbers that an output stands for, as one array."""
    codes = joined(value)
    is_coded = not is_float(codes.dtype) and codes.shape == shape_of(value)
    grid = cpu.quant_params.written(name) if is_coded else None
    return grid.dequantize(codes) if grid else codes
