"""The codes that TFLite's integer kernels may rightly give."""

from collections.abc import Iterator

import numpy as np
from onnx import NodeProto

from .._core.values import Value, Values, shape_of
from .._model import op_traits
from .._model.regions import Region
from .interpreter import Interpreter, NodeHook
from .open_readings import other_readings

# The kernels round twice: after their fixed-point product, and after their shift. With a shift of one bit, that moves
# the point at which a value rounds up by a quarter of a step. They also differ in where ties go.
REACH = 0.25 + 2**-10
# At 16 bits, they interpolate these functions in a table of 512 segments. They can be off by the height of one.
BY_TABLE, TABLE_REACH = op_traits.ABSOLUTE_ERROR | {"Exp", "Reciprocal", "Softmax"}, 2**16 / 512


def nearest_right_codes(cpu: Interpreter, region: Region, inputs: Values, logged: Values) -> Iterator[dict[str, Value]]:
    """Yield, for each reading of the region, the right results that are nearest to the logged ones."""
    for reading in (cpu.run_node, *other_readings(cpu, region)):
        yield _nearest(cpu, region, inputs, logged, reading)


def _nearest(cpu: Interpreter, region: Region, inputs: Values, logged: Values, reading: NodeHook) -> dict[str, Value]:
    def moved(direction: int) -> dict[str, Value]:
        def run(node: NodeProto, arguments: Values) -> dict[str, Value]:
            if node.op_type != "QuantizeLinear" or node.output[0] not in region.outputs:
                return reading(node, arguments)
            real, scale, zero = (np.asarray(arguments[name]) for name in node.input)
            steps = direction * (TABLE_REACH if zero.itemsize == 2 and region.has(BY_TABLE) else REACH)
            return cpu.run_node(node, {**arguments, node.input[0]: np.asarray(real + steps * scale.min())})

        return cpu.run(region.nodes, inputs, region.outputs, run)

    lowest, highest = moved(-1), moved(1)
    codes = (name for name, x in lowest.items() if np.asarray(x).dtype.kind in "iu")
    same_shape = (name for name in codes if shape_of(logged[name]) == shape_of(lowest[name]))
    return {name: np.asarray(np.clip(logged[name], lowest[name], highest[name])) for name in same_shape}
