"""Builds .tflite models for tests, converts them to each number format, and runs them on LiteRT."""

import copy
import importlib.util

import numpy as np
import pytest

from workbench._logs.log import DeviceInfo, Log, Sample

needs_litert = pytest.mark.skipif(not importlib.util.find_spec("ai_edge_litert"), reason="ai-edge-litert is missing")
if importlib.util.find_spec("ai_edge_litert"):
    import flatbuffers
    from ai_edge_litert import interpreter as litert
    from ai_edge_litert import schema_py_generated as schema

SAME, VALID = 0, 1
RELU, RELU6, TANH = 1, 3, 4
# The position of each product's data and bias, and the axis of its weights' channels. The weights are input 1.
PRODUCTS = {"CONV_2D": (0, 2, 0), "DEPTHWISE_CONV_2D": (0, 2, 3), "FULLY_CONNECTED": (0, 2, 0)}
PRODUCTS |= {"TRANSPOSE_CONV": (2, 3, 0)}
FIXED_RANGES = {"SOFTMAX": (0, 1), "LOGISTIC": (0, 1), "TANH": (-1, 1), "L2_NORMALIZATION": (-1, 1)}
FIXED_RANGES |= {"LOG_SOFTMAX": (-255 / 16, 1 / 16)}
RESCALING = {*PRODUCTS, *FIXED_RANGES, "ADD", "SUB", "MUL", "MEAN", "SUM", "BATCH_MATMUL", "PRELU", "LEAKY_RELU"}
RESCALING |= {"HARD_SWISH", "GELU", "EXP", "RSQRT", "ABS", "SQUARED_DIFFERENCE", "RELU", "RELU6", "ELU", "DIV"}


class Net:
    """A float model that is built operator by operator. Tensors are known by their names."""

    def __init__(self, model=None, seed=0):
        self.rng, self.feed = np.random.default_rng(seed), {}
        self.model = model or schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.number = len(self.model.subgraphs)
        self.model.subgraphs.append(self.graph)

    def random(self, *shape, scale=1.0):
        return (scale * self.rng.standard_normal(shape)).astype(np.float32)

    def tensor(self, name, shape=(), dtype=np.float32, **fields):
        kind = getattr(schema.TensorType, dtype if isinstance(dtype, str) else np.dtype(dtype).name.upper())
        self.graph.tensors.append(schema.TensorT(shape=list(shape), type=kind, name=name, **fields))
        return name

    def input(self, value, name="x", **fields):
        self.feed[name] = value = np.asarray(value)
        self.graph.inputs.append(len(self.graph.tensors))
        return self.tensor(name, value.shape, value.dtype, **fields)

    def constant(self, value, name=None, **fields):
        if not isinstance(value, np.ndarray):
            value = np.asarray(value)
            value = value.astype(np.float32 if value.dtype.kind == "f" else np.int32)
        name = name or f"constant{len(self.graph.tensors)}"
        return self.tensor(name, value.shape, value.dtype, buffer=add_buffer(self.model, value), **fields)

    def state(self, *shape):
        return self.tensor(f"state{len(self.graph.tensors)}", shape, isVariable=True)

    def op(self, code, *inputs, name=None, dtypes=(np.float32,), shapes=None, options=None, **fields):
        """Add an operator. `options` names its table in the schema. Without `shapes`, LiteRT tells them."""
        given = [-1 if x is None else self.index(x if isinstance(x, str) else self.constant(x)) for x in inputs]
        name = name or f"{code.lower()}{len(self.graph.operators)}"
        names = [f"{name}:{at}" if at else name for at in range(len(dtypes))]
        for at, (output, dtype) in enumerate(zip(names, dtypes, strict=True)):
            self.tensor(output, shapes[at] if shapes else (), dtype)
        operator = schema.OperatorT(add_code(self.model, code), given, [*map(self.index, names)])
        if options:
            second = "" if hasattr(schema.BuiltinOptions, f"{options}Options") else "2"
            kind = getattr(getattr(schema, f"BuiltinOptions{second}"), f"{options}Options")
            setattr(operator, f"builtinOptions{second}Type", kind)
            setattr(operator, f"builtinOptions{second}", getattr(schema, f"{options}OptionsT")(**fields))
        self.graph.operators.append(operator)
        self.graph.outputs = operator.outputs
        if shapes is None:
            for output, value in run(self.bytes(), self.feed).items():
                self.graph.tensors[self.index(output)].shape = list(value.shape)
        return names[0] if len(names) == 1 else names

    def conv(self, x, channels, size=3, stride=1, padding=SAME, activation=0, dilation=1, groups=1, name=None):
        depth = self.shape(x)[-1] // groups
        weights = self.random(channels, size, size, depth, scale=(size * size * depth) ** -0.5)
        fields = windows(stride, padding, activation) | {"dilationHFactor": dilation, "dilationWFactor": dilation}
        return self.op("CONV_2D", x, weights, self.random(channels), name=name, options="Conv2D", **fields)

    def depthwise(self, x, multiplier=1, stride=1, activation=0, name=None):
        channels = self.shape(x)[-1] * multiplier
        operands = x, self.random(1, 3, 3, channels, scale=0.3), self.random(channels)
        fields = windows(stride, SAME, activation) | {"depthMultiplier": multiplier}
        return self.op("DEPTHWISE_CONV_2D", *operands, name=name, options="DepthwiseConv2D", **fields)

    def pool(self, code, x, size=2, stride=2, padding=VALID, name=None):
        fields = windows(stride, padding) | {"filterHeight": size, "filterWidth": size}
        return self.op(code, x, name=name, options="Pool2D", **fields)

    def dense(self, x, units, name=None, **fields):
        depth = self.shape(x)[-1]
        operands = x, self.random(units, depth, scale=depth**-0.5), self.random(units)
        return self.op("FULLY_CONNECTED", *operands, name=name, options="FullyConnected", **fields)

    def index(self, name):
        return [tensor.name for tensor in self.graph.tensors].index(name)

    def shape(self, name):
        return self.graph.tensors[self.index(name)].shape

    def bytes(self, *outputs):
        self.graph.outputs = [*map(self.index, outputs)] or self.graph.outputs
        return pack(self.model)


def windows(stride, padding, activation=0):
    return {"strideH": stride, "strideW": stride, "padding": padding, "fusedActivationFunction": activation}


def cnn():
    """A small classifier with a residual block."""
    net = Net()
    x = net.conv(net.input(net.random(1, 16, 16, 3), "image"), 8, activation=RELU, name="stem")
    y = net.conv(net.depthwise(x, activation=RELU6, name="depthwise"), 8, size=1, name="project")
    y = net.conv(net.op("ADD", x, y, name="add", options="Add"), 12, stride=2, activation=RELU, name="down")
    y = net.op("RESHAPE", net.pool("AVERAGE_POOL_2D", y, 4, 4, name="pool"), [1, -1], name="flat")
    net.op("SOFTMAX", net.dense(y, 40, name="logits"), name="classes", options="Softmax", beta=1.0)
    return net


def add_buffer(model, value):
    model.buffers.append(schema.BufferT(np.ascontiguousarray(value).ravel().view(np.uint8)))
    return len(model.buffers) - 1


def add_code(model, name):
    number = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
    custom = name if number == schema.BuiltinOperator.CUSTOM else None
    model.operatorCodes.append(schema.OperatorCodeT(min(number, 127), custom, 1 + (name == "BROADCAST_TO"), number))
    return len(model.operatorCodes) - 1


def op_name(model, operator):
    number = model.operatorCodes[operator.opcodeIndex].builtinCode
    return next(name for name, value in vars(schema.BuiltinOperator).items() if value == number)


def pack(model):
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def unpack(content):
    return copy.deepcopy(schema.ModelT.InitFromPackedBuf(content, 0))


def values(model, tensor):
    name = next(name for name, value in vars(schema.TensorType).items() if value == tensor.type)
    data = model.buffers[tensor.buffer].data
    return None if data is None else np.array(data).view(name.lower()).reshape(tensor.shape)


def run(content, feed, resolver="BUILTIN_REF"):
    """A right device: LiteRT in this process."""
    return streamed(content, [feed], resolver)[0]


def streamed(content, feeds, resolver="BUILTIN_REF"):
    """The outputs for each feed, from one interpreter that keeps its variables."""
    model = litert.Interpreter(
        model_content=content, experimental_op_resolver_type=getattr(litert.OpResolverType, resolver)
    )
    for found in model.get_input_details():
        model.resize_tensor_input(found["index"], feeds[0][found["name"]].shape)
    model.allocate_tensors()
    outputs = []
    for feed in feeds:
        for found in model.get_input_details():
            model.set_tensor(found["index"], feed[found["name"]])
        model.invoke()
        outputs.append({found["name"]: model.get_tensor(found["index"]) for found in model.get_output_details()})
    return outputs


def as_log(feeds, outputs):
    return Log([*map(Sample, feeds, outputs)], DeviceInfo("board"))


def xnnpack(content, feed):
    return run(content, feed, "AUTO")


def changed(content, layer, position, change):
    """The model, in which a constant input of one layer has gone through a function."""
    model = unpack(content)
    graph = model.subgraphs[0]
    writers = {at: operator for operator in graph.operators for at in operator.outputs}
    for operator in (operator for at, operator in writers.items() if graph.tensors[at].name == str(layer).encode()):
        at = operator.inputs[position]
        tensor = graph.tensors[writers[at].inputs[0] if at in writers else at]  # float16 weights pass a DEQUANTIZE
        if at < 0 or tensor.sparsity or values(model, tensor) is None:
            raise LookupError(f"Input {position} of {layer} is no dense constant.")
        tensor.buffer = add_buffer(model, change(values(model, tensor)))
    return pack(model)


def faulty(layer, position, change, device=run):
    """A device that has other weights, or another bias, in one layer."""
    return lambda content, feed: device(changed(content, layer, position, change), feed)


def converted(net, scheme, feeds=None):
    """The model and its feed in a number format: float32, float16, dynamic, int8, uint8 or int16."""
    model = unpack(net.bytes())
    if scheme in ("float16", "dynamic"):
        _narrow_weights(model, scheme)
    elif scheme != "float32":
        _quantize(model, np.dtype(scheme), feeds or [net.feed])
    used = {tensor.buffer for graph in model.subgraphs for tensor in graph.tensors}
    model.buffers = [buffer if at in used else schema.BufferT() for at, buffer in enumerate(model.buffers)]
    return pack(model), as_inputs(model, net.feed)


def as_inputs(model, feed):
    """Real values in the types and scales of the model's inputs."""
    inputs = {(tensor := model.subgraphs[0].tensors[at]).name.decode(): tensor for at in model.subgraphs[0].inputs}
    return {name: _codes(x, inputs[name]) if inputs[name].quantization else x for name, x in feed.items()}


def _codes(x, tensor):
    dtype = np.dtype(next(name for name, value in vars(schema.TensorType).items() if value == tensor.type).lower())
    grid = tensor.quantization
    along = [-1] + [1] * (x.ndim - 1 - grid.quantizedDimension) if len(grid.scale) > 1 else []
    codes = np.rint(x / np.reshape(grid.scale, along).astype(np.float64)) + np.reshape(grid.zeroPoint, along)
    return np.asarray(codes.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)).astype(dtype)


def set_grid(model, tensor, dtype, scale, zero=0, axis=0):
    real, scale = values(model, tensor), np.ravel(scale).astype(np.float32)
    zeros = np.full(scale.shape, zero, np.int64)
    tensor.quantization = schema.QuantizationParametersT(scale=scale, zeroPoint=zeros, quantizedDimension=axis)
    tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
    if real is not None:
        tensor.buffer = add_buffer(model, _codes(real, tensor))


def _set_range(model, tensor, dtype, low, high, steps=255):
    low, high = min(low, 0), max(high, 0)
    if dtype == np.int16:
        set_grid(model, tensor, dtype, max(-low, high) / (32767 + (steps == 256)))
    else:
        set_grid(model, tensor, dtype, (high - low) / steps, np.iinfo(dtype).min + round(-low / (high - low) * steps))


def _set_symmetric(model, tensor, axis):
    weights = abs(values(model, tensor))
    others = None if axis is None else tuple(other for other in range(weights.ndim) if other != axis)
    set_grid(model, tensor, np.int8, weights.max(others) / 127, axis=axis or 0)


def _narrow_weights(model, scheme):
    graph = model.subgraphs[0]
    for operator in list(graph.operators):
        name = op_name(model, operator)
        for position, at in enumerate(operator.inputs):
            weights = values(model, graph.tensors[at]) if at >= 0 else None
            if weights is None or weights.dtype != np.float32:
                continue
            if scheme == "float16":
                half = schema.TensorT(weights.shape, schema.TensorType.FLOAT16, name=graph.tensors[at].name + b"_half")
                half.buffer, graph.tensors[at].buffer = add_buffer(model, weights.astype(np.float16)), 0
                graph.operators.insert(0, schema.OperatorT(add_code(model, "DEQUANTIZE"), [len(graph.tensors)], [at]))
                graph.tensors.append(half)
            elif weights.ndim > 1 and (position == 1 or "LSTM" in name or "RNN" in name or name == "SVDF"):
                _set_symmetric(model, graph.tensors[at], PRODUCTS[name][2] if "CONV" in name else None)


def _quantize(model, dtype, feeds):
    graph, tapped = model.subgraphs[0], copy.deepcopy(model)
    tapped.subgraphs[0].outputs = [at for operator in graph.operators for at in operator.outputs]
    runs = [feed | run(pack(tapped), feed) for feed in feeds]

    def calibrate(tensor):
        if tensor.type == schema.TensorType.FLOAT32:
            seen = [values(model, tensor)] if tensor.buffer else [found[tensor.name.decode()] for found in runs]
            _set_range(model, tensor, dtype, float(np.min(seen)), float(np.max(seen)))

    for operator in graph.operators:
        name = op_name(model, operator)
        inputs, outputs = (
            [graph.tensors[at] for at in ends if at >= 0] for ends in (operator.inputs, operator.outputs)
        )
        if name in PRODUCTS:
            data, bias, axis = PRODUCTS[name]
            calibrate(inputs[data])
            calibrate(inputs[1]) if dtype == np.uint8 else _set_symmetric(model, inputs[1], axis)
            scale = inputs[data].quantization.scale * inputs[1].quantization.scale
            for tensor in inputs[bias:]:
                set_grid(model, tensor, np.int64 if dtype == np.int16 else np.int32, scale)
        for tensor in inputs:
            first = next((other for other in inputs if other.quantization), None)
            if name not in RESCALING and first and tensor.type == schema.TensorType.FLOAT32:
                set_grid(model, tensor, dtype, first.quantization.scale, first.quantization.zeroPoint[0])
            calibrate(tensor)
        grid = next((tensor.quantization for tensor in inputs if tensor.quantization), None)
        for tensor in (tensor for tensor in outputs if tensor.type == schema.TensorType.FLOAT32):
            if name in FIXED_RANGES:
                _set_range(model, tensor, dtype, *FIXED_RANGES[name], steps=256)
            elif name in RESCALING:
                calibrate(tensor)
            else:
                set_grid(model, tensor, dtype, grid.scale, grid.zeroPoint[0])
