"""The original: the model whose outputs the user wants, and against which the shipped outputs are measured."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.values import Value, Values, is_float, joined, shape_of
from .._golden.interpreter import Interpreter
from .._golden.ort_kernels import widen
from .._lineage.ancestor import Ancestor
from .._lineage.lineage import Lineage
from .._model import op_traits
from .._model.graph import Graph
from .._model.state_outputs import state_outputs
from .._quantization.loss.analysis import LossAnalysis
from .heads import Head, head_of
from .output_error import OutputError, output_error
from .parts import Assembly, Part
from .widen import WideInterpreter, can_widen, computes_in_halves

FLOAT_MODEL, IN_FLOAT32, ITSELF = "the float model", "the model in float32", "the CPU"
ANCESTOR = "what the model was made from"
SELECTIONS = op_traits.SIZED_BY_DATA | {"TopK"}


@dataclass(frozen=True)
class Truth:
    """The original's value for each output of the shipped model on one sample, and the parts of those values.

    An output that is state has no parts, and so decides nothing.
    """

    outputs: Mapping[str, Value]
    parts: Mapping[str, Sequence[Part]]


class Original:
    """The original of the model that `shipped` runs.

    It is the float model of `loss` or, without one, the shipped model itself, in float32 if it has 16-bit floats.
    `lineage` is what that was made from. It takes that model's place if that was quantized, and not only converted.
    """

    def __init__(
        self, shipped: Interpreter, loss: LossAnalysis | None, ancestors: Sequence[Ancestor | Graph] = ()
    ) -> None:
        self.shipped, self.loss = shipped, loss
        self._tables: dict[str, Collection[int]] = {}
        if loss:
            self.label, self.cpu = FLOAT_MODEL, loss.original
        elif computes_in_halves(shipped.graph) and can_widen(shipped.graph):
            self.label, self.cpu = IN_FLOAT32, WideInterpreter(shipped.graph)
        else:
            self.label, self.cpu = ITSELF, shipped
        self.lineage = Lineage(loss.original if loss else shipped, ancestors) if ancestors else None
        if self.lineage and self.lineage.ends_quantized:
            self.label = ANCESTOR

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

    @cached_property
    def states(self) -> frozenset[str]:
        """The outputs that the model reads again at its next step."""
        return state_outputs(self.shipped.graph)

    @cached_property
    def heads(self) -> dict[str, Head | None]:
        return {name: head_of(self.cpu, assembly.output) for name, assembly in self.assemblies.items()}

    @cached_property
    def chosen(self) -> Collection[str]:
        """The tensors that depend on a choice, such as the best class."""
        return after(self.shipped.graph, op_traits.DISCONTINUOUS | op_traits.TREES | {"LinearClassifier"})

    @cached_property
    def reads(self) -> set[str]:
        """The original's tensors that `truth` needs."""
        found = {assembly.output for assembly in self.assemblies.values()}
        return found.union(*(assembly.reads for name, assembly in self.assemblies.items() if name not in self.states))

    def tokens(self, output: str, feed: Values) -> np.ndarray | None:
        """Return a text's ids if the output scores each one's successor: it has a class for each row of their table."""
        graph, head = self.cpu.graph, self.heads[output]
        name = "decoder_input_ids" if "decoder_input_ids" in feed else "input_ids"
        if name not in feed or not head or head.is_probability:
            return None
        return joined(feed[name]) if head.width is None or head.width in self._table_lengths(graph, name) else None

    def _table_lengths(self, graph: Graph, ids: str) -> Collection[int]:
        if ids not in self._tables:
            reached = {ids, *(node.output[0] for node in graph.consumers.get(ids, ()) if node.input[0] == ids)}
            gathers = (n for n in graph.nodes if n.op_type.startswith("Gather") and n.input[1] in reached)
            tables = (node.input[0] for node in gathers if node.input[0] in graph.constants)
            self._tables[ids] = {len(self.cpu.constant(table)) for table in tables}
        return self._tables[ids]

    def feed(self, feed: Values) -> Values:
        """Return the shipped model's inputs as the original takes them."""
        return self.loss.float_feed(feed) if self.loss else feed if self.cpu is self.shipped else widen(feed)

    def values(self, feed: Values, golden: Values | None = None) -> Values:
        """Return the original's tensors on the shipped model's inputs. `golden` is the shipped model's run on them."""
        if self.loss:
            return self.loss.floats(feed)
        if golden is not None and self.cpu is self.shipped:
            return golden
        nodes = (node for node in self.cpu.graph.nodes if not self.cpu.graph.constants.issuperset(node.output))
        return {**widen(feed), **self.cpu.run(list(nodes), feed, self.reads)}

    def truth(self, values: Values) -> Truth:
        """Return the outputs among the original's `values`."""
        known = {name: assembly for name, assembly in self.assemblies.items() if assembly.output in values}
        outputs = {name: values[assembly.output] for name, assembly in known.items()}
        truth = Truth(outputs, {n: () if n in self.states else known[n].parts(self.cpu, values) for n in known})
        return self._of_ancestor(values, truth) if self.label == ANCESTOR else truth

    def source(self, values: Values, truth: Truth) -> Truth:
        """Return the outputs of what the original was made from or, if that is not known, its own `truth`."""
        return self._of_ancestor(values, truth) if self.lineage and self.label != ANCESTOR else truth

    def source_for(self, feed: Values) -> Truth:
        """Return the outputs of `source` for inputs of the shipped model."""
        values = self.values(feed)
        return self.source(values, self.truth(values))

    def real_pairs(self, outputs: Values, truth: Truth) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return the shipped and the true real numbers of each output that both have."""
        return {
            name: (_real(self.shipped, name, outputs[name]), _real(self.cpu, self.assemblies[name].output, value))
            for name, value in truth.outputs.items()
            if name in outputs
        }

    def errors(self, outputs: Values, truth: Truth) -> dict[str, OutputError]:
        """Measure the shipped model's outputs against the truth, as numbers."""
        pairs = self.real_pairs(outputs, truth).items()
        return {name: output_error(a, b, truth.parts[name], name in self._selected) for name, (a, b) in pairs}

    def differences(self, outputs: Values, others: Values) -> dict[str, OutputError]:
        """Measure two runs of the shipped model against each other."""
        names = (name for name in self.assemblies if name in outputs and name in others)
        pairs = {name: [_real(self.shipped, name, run[name]) for run in (outputs, others)] for name in names}
        return {name: output_error(a, b, (), name in self._selected) for name, (a, b) in pairs.items()}

    def _of_ancestor(self, values: Values, truth: Truth) -> Truth:
        assert self.lineage
        given = self.lineage.outputs(values)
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
