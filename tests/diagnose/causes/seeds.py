"""Seeds a fault of each cause into any model, by editing the graph that a simulated device runs.

A seed takes the model, one of its nodes and the right values of all tensors. It returns a device, or None where the
fault does not apply.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests import fakes

PRODUCTS = ("Conv", "MatMul", "Gemm")
COMPUTING = (*PRODUCTS, "Add", "Mul", "LayerNormalization", "Gelu", "Erf", "Tanh", "Div", "Sub")


class Site:
    """One node of a model, with what a seed needs to know of it."""

    def __init__(self, model, node, values, rng):
        self.node, self.op, self.name, self.values, self.rng = node, node.op_type, node.output[0], values, rng
        self.weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self.producer = {name: other for other in model.graph.node for name in other.output}
        readers = [other for other in model.graph.node if self.name in other.input]
        self.quantizer = next((other for other in readers if other.op_type == "QuantizeLinear"), None)
        self.value = values[self.name]

    def stored(self, position):
        """The initializer behind an input, through any dequantizer."""
        name = self.node.input[position] if position < len(self.node.input) else ""
        source = self.producer.get(name)
        name = source.input[0] if source and source.op_type == "DequantizeLinear" else name
        return name if name in self.weights else None

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def damaged(self, function):
        computes = self.op in COMPUTING and self.value.dtype.kind == "f" and self.value.size >= 8
        return fakes.faulty({self.name: function}) if computes and self.value.min() > -1e3 else None

    def edited(self, inputs=(), node=None, op=None, **attributes):
        """`inputs` maps a position to a new constant, which goes in before any dequantizer."""
        target = (node or self.node).name

        def run(model, feed):
            for found in [other for other in model.graph.node if other.name == target]:
                found.op_type = op or found.op_type
                kept = [a for a in found.attribute if a.name not in attributes]
                found.ClearField("attribute")
                found.attribute.extend(kept + [helper.make_attribute(*pair) for pair in attributes.items()])
                for position, value in dict(inputs).items():
                    reader = next((n for n in model.graph.node if found.input[position] in n.output), None)
                    reader, at = (reader, 0) if reader and reader.op_type == "DequantizeLinear" else (found, position)
                    reader.input[at] = f"seeded{position}"
                    model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), reader.input[at]))
            return fakes.plain(model, feed)

        return run

    def requantized(self, function):
        """`function` makes codes of the exact steps. It may leave the range, and then wraps."""
        if not self.quantizer or self.op not in COMPUTING:
            return None
        scale, zero = (self.weights[name] for name in self.quantizer.input[1:])
        codes = function(self.value / scale, int(zero), np.iinfo(zero.dtype)).astype(np.int64).astype(zero.dtype)
        return fakes.faulty({self.quantizer.output[0]: lambda _: codes})


def precision(site):
    if site.quantizer:
        return site.requantized(lambda x, zero, info: np.clip(np.rint(x) + zero, info.min, info.max) // 8 * 8)
    if site.op in PRODUCTS and site.pick(0, 1):
        return fakes.narrow_products(site.pick("tf32", "bfloat16"), only=[site.node.name])
    return site.damaged(lambda x: x.astype(np.float16).astype(x.dtype))


def overflow(site):
    if site.quantizer:
        return site.requantized(lambda x, zero, _: np.rint(x) + zero)
    return site.damaged(lambda x: np.where(x >= np.quantile(x, 0.9), np.inf, x).astype(x.dtype))


def saturation(site):
    share = site.pick(0.6, 0.8, 0.9)
    return site.damaged(lambda x: np.minimum(x, np.quantile(x[x > 0], share) if (x > 0).any() else 0).astype(x.dtype))


def activation(site):
    if site.op == "Relu":
        return site.edited(op="Identity")
    return site.damaged(site.pick(lambda x: np.maximum(x, 0), lambda x: np.clip(x, 0, 6)))


def rounding(site):
    mode = site.pick(np.floor, np.trunc, np.ceil)
    return site.requantized(lambda x, zero, info: np.clip(mode(x) + zero, info.min, info.max))


def zero_point(site):
    shift = site.pick(-7, 3, 20)
    source = site.producer.get(site.node.input[0]) if site.node.input else None
    if site.op in PRODUCTS and source and source.op_type == "DequantizeLinear" and site.pick(0, 1):
        zero = site.weights[source.input[2]]
        if sum(source.output[0] in other.input for other in set_of(site.producer)) == 1:
            return site.edited({2: (zero.astype(int) + abs(shift)).astype(zero.dtype)}, node=source)
    return site.requantized(lambda x, zero, info: np.clip(np.rint(x) + zero + shift, info.min, info.max))


def scale(site):
    axis = 1 if site.value.ndim == 4 else -1
    if site.value.ndim > 1 and site.value.size >= 8 * site.value.shape[axis] and site.pick(0, 1):
        shape = [size if at == axis % site.value.ndim else 1 for at, size in enumerate(site.value.shape)]
        factor = site.rng.uniform(0.5, 1.5, shape)
    else:
        factor = site.pick(0.5, 0.8, 1.25, 2.0)
    return site.damaged(lambda x: (x * factor).astype(x.dtype))


def layout(site):
    order = {2: (1, 0), 3: (0, 2, 1), 4: site.pick((0, 2, 3, 1), (0, 3, 1, 2))}.get(site.value.ndim)
    return order and site.damaged(lambda x: x.transpose(order).reshape(x.shape))


def transposed_weights(site):
    if site.op in PRODUCTS and (name := site.stored(1)):
        weights = site.weights[name]
        order = (1, 0) if weights.ndim == 2 else site.pick((0, 1, 3, 2), (1, 0, 2, 3), (0, 2, 3, 1))
        return site.edited({1: weights.transpose(order).reshape(weights.shape)})


def missing_bias(site):
    position = {"Conv": 2, "Gemm": 2, "LayerNormalization": 2, "Add": 1 if site.stored(1) else 0}.get(site.op)
    if position is not None and (name := site.stored(position)) and (site.op != "Add" or not site.quantizer):
        return site.edited({position: np.zeros_like(site.weights[name])})


def padding(site):
    pads = next((list(a.ints) for a in site.node.attribute if a.name == "pads"), [0])
    if site.op == "Conv" and any(pads):
        if site.pick(0, 1):
            return site.edited(pads=[0, 0, pads[0] + pads[2], pads[1] + pads[3]])
        mode = site.pick("edge", "reflect")

        def run(model, feed):
            for node in [other for other in model.graph.node if other.name == site.node.name]:
                widths = numpy_helper.from_array(np.array([0, 0, *pads[:2], 0, 0, *pads[2:]]), "seeded")
                model.graph.initializer.append(widths)
                model.graph.node.append(helper.make_node("Pad", [node.input[0], "seeded"], ["padded"], mode=mode))
                node.input[0] = "padded"
            return site.edited(pads=[0] * 4)(model, feed)

        return run


def tail(site):
    if site.op in ("MatMul", "Conv") and (name := site.stored(1)) and not site.quantizer and site.pick(0, 1):
        weights = site.weights[name].copy()
        depth = np.moveaxis(weights, int(site.op == "Conv"), 0)
        depth[len(depth) - (len(depth) % 8 or 8) :] = 0
        return site.edited({1: weights}) if len(depth) >= 16 else None
    size = site.value.shape[-1] if site.value.ndim else 0
    width = next((width for width in (8, 4, 16) if size % width and size > width), None)
    return width and site.damaged(lambda x: x * (np.arange(size) < size - size % width))


def attribute(site):
    changes = {
        "Softmax": {"axis": max(site.value.ndim - 2, 0)},
        "LayerNormalization": {"epsilon": site.pick(1e-3, 0.02)},
        "Gelu": {"approximate": "tanh"},
        "LeakyRelu": {"alpha": site.pick(0.01, 0.33)},
        "HardSigmoid": {"alpha": 1 / 6},
        "AveragePool": {"count_include_pad": 1},
        "Resize": {"coordinate_transformation_mode": "align_corners"},
    }
    return site.edited(**changes[site.op]) if site.op in changes else None


def unknown(site):
    return site.damaged(site.pick(fakes.garbled, fakes.one_element))


def set_of(producer):
    return {node.name: node for node in producer.values()}.values()


SEEDS = {
    seed.__name__.replace("_", "-"): seed
    for seed in (
        *(precision, overflow, saturation, activation, rounding, zero_point, scale, layout),
        *(transposed_weights, missing_bias, padding, tail, attribute, unknown),
    )
}


def seeded(model, feed, cause, count, seed=0):
    """Up to `count` devices with this fault at a random node, each with that node's name."""
    rng = np.random.default_rng(seed)
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    opened.graph.ClearField("output")
    opened.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in model.graph.node)
    values = fakes.plain(opened, feed)
    variables = set(feed)
    for node in model.graph.node:
        variables.update(node.output if variables.intersection(node.input) else ())
    nodes = [node for node in model.graph.node if node.output[0] in variables]
    for index in rng.permutation(len(nodes)):
        if count and (device := SEEDS[cause](Site(model, nodes[index], values, rng))):
            count -= 1
            yield nodes[index].name, device
