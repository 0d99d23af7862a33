"""One step of a model's making: an export or a conversion. It translates between the two sides' inputs and outputs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from .._core.errors import WorkbenchError, listing
from .._core.layouts import Layout
from .._core.values import Value, Values, is_float
from .._golden.interpreter import Interpreter
from .._model.tags import LAYER, tag
from .._report.schema import Derivation
from .ancestor import Ancestor, Trace
from .inputs import Inputs, given_to, misfit, pairings
from .narrowness import Narrowness
from .outputs import Output, paired

# So many ways to pair the inputs are tried. One that gives all outputs this SQNR is taken at once.
MOST_PAIRINGS, CERTAIN_DB = 24, 60.0


@dataclass(frozen=True)
class Link:
    """The model of `cpu`, which is called `label`, and the `ancestor` that it was made from.

    With `moves_axes`, the converter chose its own layouts.
    """

    cpu: Interpreter
    label: str
    ancestor: Ancestor
    inputs: Inputs
    outputs: Mapping[str, Output]
    moves_axes: bool

    @classmethod
    def of(cls, cpu: Interpreter, label: str, ancestor: Ancestor, values: Values) -> "Link":
        """Pair both sides' inputs and outputs. `values` has the model's tensors on one sample.

        If the inputs fit in several ways, the one is taken that gives the same outputs, or else most equal tensors.
        """
        graph, theirs = cpu.graph, ancestor.graph
        ports = [{name: values[name] for name in names if name in values} for names in (graph.inputs, graph.outputs)]
        feed, real = ports if keeps_codes(cpu, ancestor) else (_real(cpu, values, names) for names in ports)
        like = {name: x for name, x in real.items() if isinstance(x, np.ndarray)}
        is_tflite = [bool(g and any(tag(node, LAYER) for node in g.nodes[:1])) for g in (graph, theirs)]
        changes_format, links, errors = is_tflite[0] != is_tflite[1], list[Link](), list[WorkbenchError]()
        for inputs in islice(pairings(feed, theirs, changes_format), MOST_PAIRINGS):
            moves_axes = changes_format or any(order for _, order in inputs.values())
            try:
                given = ancestor.outputs(given_to(theirs, inputs, feed))
            except WorkbenchError as error:
                errors.append(error)
                continue
            links.append(cls(cpu, label, ancestor, inputs, {}, moves_axes)._paired(given, like))
            if given and like and not links[-1].outputs:
                raise _no_output_fits(given, like)
            if links[-1]._lowest_db >= CERTAIN_DB:
                return links[-1]
        if not links:
            raise errors[0] if errors or not theirs else misfit(feed, theirs)
        return max(links, key=lambda link: (link._equal_tensors(values), link._lowest_db)) if links[1:] else links[0]

    @property
    def step(self) -> Derivation:
        return Derivation("conversion" if self.ancestor.graph else "export", self.ancestor.label, self.label)

    @cached_property
    def keeps_codes(self) -> bool:
        return keeps_codes(self.cpu, self.ancestor)

    @property
    def notes(self) -> Iterator[str]:
        """The sentences that say which inputs and outputs were taken for transposed ones, and which are left out."""
        moved = [f"input {name!r}" for name, order in self.inputs.values() if order]
        moved += [f"output {name!r}" for name, output in self.outputs.items() if output.order]
        if moved:
            rest = f" and {len(moved) - 4} more" if moved[4:] else ""
            yield f"The axes of {', '.join(moved[:4])}{rest} are in another order than in {self.ancestor.label}."
        theirs, kept = self.ancestor.graph, {output.name for output in self.outputs.values()}
        if theirs and (lost := [name for name in theirs.outputs if name not in kept]):
            yield f"{self.label} lacks the output {listing(lost, 3)} of {self.ancestor.label}."

    def feed(self, feed: Values) -> dict[str, Value]:
        """Return the model's inputs as the ancestor takes them."""
        return given_to(self.ancestor.graph, self.inputs, self._given(feed))

    def as_own(self, given: Mapping[str, np.ndarray], like: Values) -> dict[str, np.ndarray]:
        """Return the ancestor's outputs under the model's names, in its layouts. `like` may have the model's own."""
        found = ((name, output) for name, output in self.outputs.items() if output.name in given)
        return {name: output.arranged(given[output.name], like.get(name, [])) for name, output in found}

    def trace(self, feed: Values) -> Trace:
        """Return the ancestor's run on the model's inputs."""
        return self.ancestor.trace(self.feed(feed))

    def with_own_outputs(self, traced: Trace, like: Values) -> Trace:
        """Return the ancestor's run, with its outputs as the model has them.

        Wrong outputs may have been paired wrongly, so those are paired again: `like` may have been mended since.
        """
        given = {name: value for name, (_, value) in traced.outputs.items()}
        link = self._paired(given, like) if self.moves_axes and self._lowest_db < CERTAIN_DB else self
        own = link.as_own(given, like)
        return Trace(traced.operations, {n: (traced.outputs[link.outputs[n].name][0], x) for n, x in own.items()})

    def _paired(self, given: Mapping[str, np.ndarray], like: Values) -> "Link":
        orders = (order for _, order in self.inputs.values() if order)
        has_channels_last = any(order == Layout.channels_first(len(order)).order for order in orders)
        tensors = {name: x for name, x in like.items() if isinstance(x, np.ndarray)}
        return replace(self, outputs=paired(given, tensors, self.moves_axes, has_channels_last))

    @property
    def _lowest_db(self) -> float:
        return min((output.sqnr_db for output in self.outputs.values()), default=0.0)

    def _given(self, feed: Values) -> Values:
        return feed if self.keeps_codes else _real(self.cpu, feed, self.cpu.graph.inputs)

    def _equal_tensors(self, values: Values) -> int:
        """Count the model's tensors whose size and energy one of the ancestor's has. No layout changes those."""
        theirs = (operation.value for operation in self.trace(values).operations)
        return len(_fingerprints(values.values()) & _fingerprints(theirs))


def keeps_codes(cpu: Interpreter, ancestor: Ancestor) -> bool:
    """Tell whether both sides are quantized alike, or not at all. Only then must their tensors be equal."""
    return Narrowness.of(cpu.graph).is_quantized_like(Narrowness.of(ancestor.graph) if ancestor.graph else Narrowness())


def _real(cpu: Interpreter, values: Values, names: Iterable[str]) -> dict[str, Value]:
    """Return these tensors, with the real numbers in place of a quantized one's codes."""
    found = {name: values[name] for name in names if name in values}
    for name, x in found.items():
        if isinstance(x, np.ndarray) and not is_float(x.dtype):
            grid = cpu.quant_params.read(name) if name in cpu.graph.inputs else cpu.quant_params.written(name)
            found[name] = grid.dequantize(x) if grid else x
    return found


def _fingerprints(values: Iterable[Value]) -> set[tuple[int, str]]:
    floats = (x for x in values if isinstance(x, np.ndarray) and is_float(x.dtype))
    return {(x.size, f"{np.square(x, dtype=np.float64).sum():.4e}") for x in floats}


def _no_output_fits(given: Mapping[str, np.ndarray], like: Values) -> WorkbenchError:
    return WorkbenchError(
        f"golden= returns tensors of the shapes [{listing((list(x.shape) for x in given.values()), 3)}], and none "
        f"fits the model's outputs {listing(like, 3)}. Pass the module or the model that it came from."
    )
