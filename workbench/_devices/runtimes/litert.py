"""LiteRT, which was called TensorFlow Lite: its own kernels, its GPU accelerator, or an external delegate."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from typing import Any

import numpy as np

# Boards have the older packages. The first that is installed is used.
PACKAGES = {"ai_edge_litert": "interpreter", "tflite_runtime": "interpreter", "tensorflow": "lite.python.interpreter"}
RESOLVERS = {"xnnpack": "AUTO", "builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "reference": "BUILTIN_REF"}
WITH_STATE = ("LSTM", "RNN", "SVDF", "VAR_HANDLE")  # parts of operators' names
NO_XNNPACK = "XNNPACK takes no layer of this model, so LiteRT's builtin kernels ran all of it."

SCRIPT = """\
try:
    from ai_edge_litert import interpreter as litert
except ImportError:
    from tflite_runtime import interpreter as litert


def run(feed):
    model = litert.Interpreter(
        MODEL,
        experimental_delegates={delegates},
        experimental_op_resolver_type=litert.OpResolverType.{resolver},
        num_threads={threads!r},
    )
    inputs = {{found["index"]: feed[found["name"]] for found in model.get_input_details()}}
    for found in model.get_input_details():
        if found["dtype"] == np.complex64:  # the files hold it as pairs of floats
            inputs[found["index"]] = inputs[found["index"]].view(np.complex64)[..., 0]
        if tuple(found["shape"]) != inputs[found["index"]].shape:
            model.resize_tensor_input(found["index"], inputs[found["index"]].shape)
    model.allocate_tensors()
    for index, value in inputs.items():
        model.set_tensor(index, value)
    model.invoke()
    result = model.get_tensor(next(found["index"] for found in model.get_output_details() if found["name"] == TENSOR))
    return np.stack([result.real, result.imag], -1) if result.dtype == np.complex64 else result
"""
GPU_SCRIPT = """\
from ai_edge_litert.compiled_model import CompiledModel, HardwareAccelerator, Options

options = Options(HardwareAccelerator.GPU | HardwareAccelerator.CPU)
options.gpu_options.enforce_f32 = {float32!r}
model, like = CompiledModel.from_file(MODEL, options=options), np.load(HERE / "actual.npz")[TENSOR]


def run(feed):
    names = model.get_signature_by_index(0)
    for at, name in enumerate(names["inputs"]):
        model.resize_input_tensor(at, feed[name].shape, strict=False)
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    for buffer, name in zip(inputs, names["inputs"]):
        buffer.write(feed[name])
    model.run_by_index(0, inputs, outputs)
    return outputs[names["outputs"].index(TENSOR)].read(like.size, like.dtype).reshape(like.shape)
"""


class LiteRt:
    """Runs .tflite models.

    `delegate` is the path of an external delegate, and `options` are its options. It leaves the layers that it does
    not take to the builtin kernels, unless `kernels` says otherwise.
    """

    tflite = True
    advice = "Install ai-edge-litert, or pass python= with an interpreter that has it or tflite_runtime."

    def __init__(
        self,
        kernels: str | None = None,
        delegate: str | None = None,
        options: Mapping[str, Any] | None = None,
        threads: int | None = None,
        precision: str | None = None,
    ) -> None:
        self.kernels = kernels or ("builtin" if delegate else "xnnpack")
        if str(self.kernels) not in (known := [*RESOLVERS, "gpu"]):
            raise ValueError(f"LiteRT has no kernels {kernels!r}. Choose from {', '.join(map(repr, known))}.")
        if delegate is not None and (not isinstance(delegate, str) or not delegate or delegate in known):
            raise ValueError(f"delegate= is the path of a shared library, not {delegate!r}. Did you mean kernels=?")
        if delegate and self.kernels in ("xnnpack", "gpu"):
            raise ValueError(f"Layers that {kernels!r} takes would pass for the delegate's. Leave kernels= out.")
        if options is not None and not (delegate and isinstance(options, Mapping)):
            raise ValueError("options= is a dict of an external delegate's options, and needs delegate=.")
        if threads is not None and (not isinstance(threads, int) or threads < 1):
            raise ValueError(f"threads= is a positive number, not {threads!r}.")
        self.delegate, self.threads = delegate, threads
        self.options = {key: str(x).lower() if isinstance(x, bool) else str(x) for key, x in (options or {}).items()}
        # A delegate may compute in any format, so there the values tell.
        self.precision = precision or {"gpu": "float16"}.get(self.kernels, None if delegate else "float32")

    def open(self) -> None:
        for package, module in PACKAGES.items():
            if importlib.util.find_spec(package):
                self.litert = importlib.import_module(f"{package}.{module}")
                used = self.delegate or {"xnnpack": "XNNPACK", "gpu": "its GPU accelerator"}.get(self.kernels)
                version = getattr(importlib.import_module(package), "__version__", "")
                self.version = f"{package} {version} with {used or f'the {self.kernels} kernels'}"
                return
        raise ImportError(f"none of {', '.join(PACKAGES)} is installed")

    def compile(self, model: bytes) -> _Interpreted | _OnGpu:
        return _OnGpu(self, model) if self.kernels == "gpu" else _Interpreted(self, model)

    def compile_stream(self, model: bytes) -> _Interpreted | _OnGpu:
        compiled = self.compile(model)
        compiled.resets = False
        return compiled

    def interpreter(self, model: bytes) -> Any:
        """Return a new interpreter. Each has its own delegate, because some keep a single compiled graph."""
        try:
            delegates = [self.litert.load_delegate(self.delegate, self.options)] if self.delegate else None
        except (OSError, ValueError, AttributeError) as error:
            raise RuntimeError(f"the delegate {self.delegate} cannot be loaded: {error}") from error
        return self.litert.Interpreter(
            model_content=model,
            experimental_delegates=delegates,
            experimental_op_resolver_type=getattr(self.litert.OpResolverType, RESOLVERS[self.kernels]),
            num_threads=self.threads,
        )

    def script(self, run: Any) -> str:
        if self.kernels == "gpu":
            return GPU_SCRIPT.format(float32=self.precision == "float32")
        path = self.delegate and (run.path(self.delegate) if "/" in self.delegate else self.delegate)
        delegates = f"[litert.load_delegate({path!r}, {self.options!r})]" if path else None
        return SCRIPT.format(delegates=delegates, resolver=RESOLVERS[self.kernels], threads=self.threads)


class _Interpreted:
    """A model in LiteRT's interpreter. If it `resets`, each run starts from the model's initial state."""

    resets = True

    def __init__(self, runtime: LiteRt, model: bytes) -> None:
        self._runtime, self._model, self._interpreter = runtime, model, runtime.interpreter(model)
        self._has_state: bool | None = None

    def __call__(self, feed: dict[str, Any]) -> list[Any]:
        interpreter = self._interpreter or self._runtime.interpreter(self._model)
        inputs = [(found, _as_input(feed[found["name"]], found["dtype"])) for found in interpreter.get_input_details()]
        resized = [(found, value) for found, value in inputs if tuple(found["shape"]) != value.shape]
        for found, value in resized:
            interpreter.resize_tensor_input(found["index"], value.shape)
        if resized or self.resets or self._has_state is None:  # it may set the state of recurrent layers to zero
            interpreter.allocate_tensors()
        for found, value in inputs:
            interpreter.set_tensor(found["index"], value)
        interpreter.invoke()
        if self._has_state is None:
            self._describe(interpreter)
        self._interpreter = None if self._has_state and self.resets else interpreter  # no call resets a delegate
        return [_as_output(interpreter.get_tensor(found["index"])) for found in interpreter.get_output_details()]

    def _describe(self, interpreter: Any) -> None:
        """Find out whether the model has a state, and where each operator runs."""
        nodes, runtime = _nodes(interpreter), self._runtime
        self._has_state = _has_state(nodes)
        taken = _delegated(nodes)
        if not taken and not runtime.delegate:
            self.placement: Any = "device"
            self.note = NO_XNNPACK if runtime.kernels == "xnnpack" else None
            return
        names = {found["index"]: found["name"] for found in interpreter.get_tensor_details()}
        firsts = (int(node["outputs"][0]) for node in nodes if len(node["outputs"]))
        self.placement = {names[at]: "device" if at in taken else "cpu" for at in firsts if at in names}


def _nodes(interpreter: Any) -> list[dict[str, Any]]:
    """List the operators. `_get_ops_details` would raise on a tensor of a type that NumPy lacks, such as bfloat16."""
    own = interpreter._interpreter
    return [
        {"op_name": own.NodeName(at), "inputs": own.NodeInputs(at), "outputs": own.NodeOutputs(at)}
        for at in range(own.NumNodes())
    ]


def _has_state(nodes: list[dict[str, Any]]) -> bool:
    return any(word in node["op_name"] for node in nodes for word in WITH_STATE)


def _delegated(nodes: list[dict[str, Any]]) -> set[int]:
    """Return the tensors that delegates compute.

    The interpreter lists the model's own nodes, and then one node with the inputs and outputs of each part that a
    delegate took.
    """
    writer = {int(at): node for node in nodes if node["op_name"] != "DELEGATE" for at in node["outputs"]}
    taken: set[int] = set()
    for part in (node for node in nodes if node["op_name"] == "DELEGATE"):
        pending, given = list(map(int, part["outputs"])), set(map(int, part["inputs"]))
        while pending:
            if (at := pending.pop()) in writer and at not in given and at not in taken:
                taken.update(map(int, writer[at]["outputs"]))
                pending += map(int, writer[at]["inputs"])
    return taken


class _OnGpu:
    """A model on LiteRT's GPU accelerator, which only says whether it took all layers."""

    resets = True

    def __init__(self, runtime: LiteRt, model: bytes) -> None:
        self._runtime, self._model, ports = runtime, model, runtime.litert.Interpreter(model_content=model)
        self._has_state, self._compiled = _has_state(_nodes(ports)), self._compile()
        self._inputs, self._outputs = ports.get_input_details(), ports.get_output_details()
        # The buffers are in the order of the file's signature, if it has one.
        names = self._compiled.get_signature_by_index(0)
        stated = ports._get_full_signature_list().get(names["key"])
        self._order = {
            side: [stated[side][name] for name in names[side]] if stated else [found["index"] for found in own]
            for side, own in (("inputs", self._inputs), ("outputs", self._outputs))
        }

    def __call__(self, feed: dict[str, Any]) -> list[Any]:
        compiled = self._compiled or self._compile()
        self._compiled = None if self._has_state and self.resets else compiled
        given = {found["index"]: _as_input(feed[found["name"]], found["dtype"]) for found in self._inputs}
        values = [given[index] for index in self._order["inputs"]]
        for at, (value, buffer) in enumerate(zip(values, compiled.create_input_buffers(0))):
            if tuple(buffer.get_tensor_details()["shape"]) != value.shape:
                compiled.resize_input_tensor(at, value.shape, strict=False)
        inputs, outputs = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
        for buffer, value in zip(inputs, values):
            buffer.write(value)
        compiled.run_by_index(0, inputs, outputs)
        self.placement = "device" if compiled.is_fully_accelerated() else "unknown"
        buffers = dict(zip(self._order["outputs"], outputs))
        return [_read(buffers[found["index"]], found["dtype"]) for found in self._outputs]

    def _compile(self) -> Any:
        from ai_edge_litert.compiled_model import CompiledModel, HardwareAccelerator, Options

        options = Options(HardwareAccelerator.GPU | HardwareAccelerator.CPU)
        options.gpu_options.enforce_f32 = self._runtime.precision == "float32"
        return CompiledModel.from_buffer(self._model, options=options)


def _read(buffer: Any, dtype: Any) -> np.ndarray:
    shape = buffer.get_tensor_details()["shape"]
    return buffer.read(int(np.prod(shape)), dtype).reshape(shape)


def _as_input(value: np.ndarray, dtype: Any) -> np.ndarray:
    if dtype == np.complex64:
        return value.view(np.complex64)[..., 0]
    return np.char.encode(value.astype(str)) if value.dtype == object else value


def _as_output(value: np.ndarray) -> np.ndarray:
    """Return an output as the twin has it: text as Python's strings, and a complex number as two floats."""
    if value.dtype == np.complex64:
        return np.stack([value.real, value.imag], -1)
    return np.char.decode(value.astype(bytes), errors="replace") if value.dtype.kind in "OS" else value
