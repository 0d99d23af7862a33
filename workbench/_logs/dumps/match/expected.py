"""The expected values of one sample's tensors: golden, and replayed on the dump's earlier tensors."""

from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ...._core.errors import ignoring_errors
from ...._core.values import Value, Values, is_float, shape_of
from ...._golden.interpreter import Interpreter
from ...._golden.unknown_nodes import past_unknown_nodes
from ...._model import op_traits
from ...._model.layers import Layer
from ...._model.quant_params import QuantParams
from .tensor_spec import TensorSpec

# A wrong file's effect is followed through about this many tensors.
MAX_FOLLOWED_TENSORS = 32
# The same replays are asked for at one tensor after the other, so this many are kept.
KEPT_REPLAYS = 2 * MAX_FOLLOWED_TENSORS

COPYING = op_traits.RESHAPES | {"DequantizeLinear"}


class ExpectedTensors:
    """The model's tensors for one sample. `specs` describes the inputs and the layers' outputs, in execution order."""

    def __init__(self, cpu: Interpreter, layers: Sequence[Layer], feed: Values, given: Values) -> None:
        """`given` are the dump's values of the tensors that the CPU cannot compute, as far as they are known yet."""
        self.graph, self.layers, self._cpu = cpu.graph, layers, cpu
        self._replays: dict[tuple, tuple[Values, Values]] = {}  # by the ids of their inputs, which they keep alive
        self.position = {name: index for index, layer in enumerate(layers) for name in layer.outputs}
        nodes = self.graph.in_order(node for layer in layers for node in layer.nodes)
        self.golden: dict[str, Value] = {**feed, **cpu.run(nodes, feed, self.position, past_unknown_nodes(cpu, given))}
        self.specs = {
            name: TensorSpec(name, value.shape, value.dtype, self._grid(name, value), self.graph.has_channels_last)
            for name, value in self.golden.items()
            if isinstance(value, np.ndarray)
        }

    @cached_property
    def copies(self) -> dict[str, str]:
        """For a tensor, the one that its only reader makes by reshaping or dequantizing it."""
        readers = Counter(name for layer in self.layers for name in layer.inputs)
        moves = [layer for layer in self.layers if layer.op in COPYING and len(layer.core) == 1 and layer.inputs]
        return {layer.inputs[0]: layer.outputs[0] for layer in moves if readers[layer.inputs[0]] == 1}

    def outputs(self, layer: Layer, values: Values) -> dict[str, Value]:
        """Replay the layer on `values`. Golden is used where those equal golden, or are so wrong that it cannot run."""
        golden = {name: self.golden[name] for name in layer.outputs}
        given = {name: values[name] for name in layer.inputs if self._is_data(name, values[name])}
        if all(value is self.golden[name] for name, value in given.items()):
            return golden
        key = (layer, *map(id, given.values()))
        if key not in self._replays:
            own = golden
            with ignoring_errors("A layer cannot run on the dump's tensors, so its golden values are used"):
                own = self._cpu.run(layer.nodes, {name: self.golden[name] for name in layer.inputs} | given, golden)
            if len(self._replays) >= KEPT_REPLAYS:
                del self._replays[next(iter(self._replays))]
            fits = all(shape_of(own[name]) == shape_of(golden[name]) for name in golden)
            self._replays[key] = given, own if fits else golden
        return dict(self._replays[key][1])

    def after(self, name: str, value: Value, values: Values, products: int) -> Iterator[tuple[TensorSpec, np.ndarray]]:
        """Yield the later tensors, replayed from this value through at most `products` layers such as convolutions."""
        changed = {name: value}
        known = ChainMap(changed, values)  # type: ignore[arg-type]
        for layer in self._layers_after(name):
            products -= layer.op in op_traits.COMPUTE_BOUND
            if products < 0 or len(changed) > MAX_FOLLOWED_TENSORS:
                return
            outputs = self.outputs(layer, known)
            changed |= outputs
            yield from ((self.specs[n], np.asarray(outputs[n])) for n in outputs if n in self.specs)

    def descendants(self, name: str) -> set[str]:
        """Return the tensors that depend on this one."""
        return {found for layer in self._layers_after(name) for found in layer.outputs}

    def _layers_after(self, name: str) -> Iterator[Layer]:
        return self._cpu.after([name], self.layers[self.position[name] + 1 :])

    def _is_data(self, name: str, value: Value) -> bool:
        """Tell whether a dump's value is safe to replay on.

        Wide integers are not: they may be sizes, and a misread size could ask for any amount of memory.
        """
        spec = self.specs.get(name)
        if spec is None or isinstance(value, list):
            return spec is None
        return (value.shape, value.dtype) == (spec.shape, spec.dtype) and (is_float(spec.dtype) or value.itemsize <= 2)

    def _grid(self, name: str, value: np.ndarray) -> QuantParams | None:
        grid, node = None, self.graph.producer.get(name)
        if node and node.op_type == "DequantizeLinear":
            grid = self._cpu.quant_params.at(node, 1)
        elif value.dtype.kind in "iu" and value.itemsize <= 2:
            grid = self._cpu.quant_params.written(name) or self._cpu.quant_params.read(name)
        return grid if grid and grid.per_tensor and grid.zero.dtype.kind in "iu" else None
