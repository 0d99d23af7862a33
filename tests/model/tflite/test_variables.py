"""A model's variables keep their values over steps: on the real runtime, on other devices, and in logs and dumps."""

import numpy as np
import pytest

import workbench
from tests import tflite
from tests.model.tflite.test_operators import built
from tests.tflite import RELU, VALID, Net, as_log, converted, needs_litert, pack, streamed, unpack
from workbench import WorkbenchError
from workbench._cli.main import main
from workbench._model.load import load_graph, with_variables_as_inputs
from workbench._model.program import Program

pytestmark = needs_litert
STEPS = 10
RECURRENT = ["RNN", "LSTM", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM full", "BIDIRECTIONAL_SEQUENCE_LSTM", "READ_VARIABLE"]
MODELS = [*((name, "float32") for name in RECURRENT), *((name, "dynamic") for name in RECURRENT[:3])]
MODELS += [("wake word", "float32"), ("wake word", "int8")]


def wake_word(scheme):
    """Convolutions over time, each of which keeps its last three frames in a variable."""
    net, olds = Net(), []
    x = net.input(net.random(1, 1, 1, 16))
    for at in range(3):
        olds.append(net.input(net.random(1, 3, 1, 16), f"read{at}"))
        window = net.op("CONCATENATION", olds[-1], x, name=f"window{at}", options="Concatenation", axis=1)
        net.op("SLICE", window, [0, 1, 0, 0], [1, 3, 1, 16], name=f"kept{at}")
        operands = window, net.random(16, 4, 1, 16, scale=0.18), net.random(16, scale=0.1)
        x = net.op(
            "CONV_2D", *operands, name=f"conv{at}", options="Conv2D", **tflite.windows(1, VALID, RELU * (at < 2))
        )
    net.model = unpack(converted(net, scheme)[0])
    net.graph, first = net.model.subgraphs[0], Net(net.model)
    for tensor in net.graph.tensors:
        tensor.name = tensor.name.decode()
    computing, net.graph.operators, net.graph.inputs = net.graph.operators, [], net.graph.inputs[:1]
    net.op("CALL_ONCE", dtypes=[], shapes=[], options="CallOnce", initSubgraphIndex=first.number)
    handles = []
    for at, old in enumerate(olds):
        fields = {"dtypes": ["RESOURCE"], "shapes": [()], "options": "VarHandle", "sharedName": old}
        grid = net.graph.tensors[net.index(old)].quantization
        for name in f"window{at}", f"kept{at}":
            net.graph.tensors[net.index(name)].quantization = grid
        if grid:  # a CONCATENATION of int8 cannot change the scale
            net.graph.tensors[net.index(f"conv{at - 1}" if at else "x")].quantization = grid
        start = np.full((1, 3, 1, 16), grid.zeroPoint[0], np.int8) if grid else np.zeros((1, 3, 1, 16), np.float32)
        assigned = first.op("VAR_HANDLE", **fields), first.constant(start, quantization=grid)
        first.op("ASSIGN_VARIABLE", *assigned, dtypes=[], shapes=[])
        handles.append(net.op("VAR_HANDLE", **fields))
        net.op("READ_VARIABLE", handles[-1], dtypes=[], shapes=[])
        net.graph.operators[-1].outputs = [net.index(old)]
    for operator in computing:
        if tflite.op_name(net.model, operator) == "CONV_2D" and scheme == "int8":
            data, weights, bias = (net.graph.tensors[at].quantization for at in operator.inputs)
            bias.scale = data.scale * weights.scale
    net.graph.operators += computing
    for at, handle in enumerate(handles):
        net.op("ASSIGN_VARIABLE", handle, f"kept{at}", dtypes=[], shapes=[])
    return net.bytes(x), (1, 1, 1, 16)


def stream(name, scheme, steps=STEPS):
    """A model with variables, and a feed for each step."""
    if name == "wake word":
        model, shape = wake_word(scheme)
    else:
        model, shape = converted(net := built(name), scheme)[0], net.shape("x")
    rng = np.random.default_rng(1)
    return model, [tflite.as_inputs(unpack(model), {"x": rng.standard_normal(shape, "f")}) for _ in range(steps)]


def assert_is_the_stream(log, model, feeds, resolver):
    for sample, outputs in zip(log.samples, streamed(model, feeds, resolver), strict=True):
        for name, value in outputs.items():
            np.testing.assert_allclose(sample.tensors[name], value, atol=1e-5)


@pytest.mark.parametrize(("name", "scheme"), MODELS)
def test_litert_keeps_the_variables_and_passes(name, scheme, tmp_path):
    model, feeds = stream(name, scheme)
    result = workbench.compare(model, "litert", feeds, steps=STEPS)
    assert str(result).startswith("OK") and set(result.layers.status) == {"ok"} and len(result.samples) == STEPS
    assert "how it keeps them itself" not in str(result)
    path = workbench.record(model, "litert", feeds, steps=STEPS).save(tmp_path / "log")
    assert_is_the_stream(workbench.read_log(path, model), model, feeds, "AUTO")
    for steps in STEPS, None:  # such a log says itself that it has steps
        assert str(workbench.compare(model, path, steps=steps)).startswith("OK")


@pytest.mark.parametrize(("name", "scheme"), MODELS)
@pytest.mark.parametrize(("device", "resolver"), [(tflite.run, "BUILTIN_REF"), (tflite.xnnpack, "AUTO")])
def test_a_function_gets_the_variables_as_inputs(name, scheme, device, resolver):
    model, feeds = stream(name, scheme)
    assert_is_the_stream(workbench.record(model, device, feeds, steps=STEPS), model, feeds, resolver)
    result = workbench.compare(model, device, feeds, steps=STEPS)
    assert not result.findings and "how it keeps them itself was not checked" in str(result)


@pytest.mark.parametrize(("name", "scheme"), MODELS)
@pytest.mark.parametrize("layers", [None, []])
def test_the_log_of_a_healthy_stream_passes_and_that_of_a_lost_state_fails(name, scheme, layers):
    model, feeds = stream(name, scheme, 30)
    tapped = workbench.tap(model, layers)
    for resolver in "BUILTIN_REF", "AUTO":
        result = workbench.compare(model, as_log(feeds, streamed(tapped, feeds, resolver)), steps=30)
        assert not result.findings, str(result)
    lost = as_log(feeds[:4], streamed(tapped, feeds[:2]) + [tflite.run(tapped, feed) for feed in feeds[2:4]])
    found = workbench.compare(model, lost, steps=4).findings
    assert {(f.severity, f.side, f.cause, f.sample) for f in found} == {("fault", "device", "state", 2)}


@pytest.mark.parametrize(("leak", "is_right"), [(1, True), (0.99, False)])
def test_rounding_that_builds_up_in_a_variable_which_is_not_logged_passes_and_a_leak_fails(leak, is_right):
    model, feeds = stream("READ_VARIABLE", "float32", 150)  # it adds up its inputs
    total, outputs = with_variables_as_inputs(load_graph(model)).program.format.variables[0].first, []
    for feed in feeds:
        total = (leak * total + feed["x"]).astype(np.float16).astype(np.float32)
        outputs.append({"y": np.tanh(total).astype(np.float16).astype(np.float32)})
    result = workbench.compare(model, as_log(feeds, outputs), steps=150, precision="float16")
    assert bool(result.findings) != is_right, str(result)


@pytest.mark.parametrize("scheme", ["float32", "int8"])
def test_a_dump_with_no_names_is_matched_at_each_step(scheme, tmp_path):
    model, feeds = stream("wake word", scheme, 5)
    for step, tensors in enumerate(streamed(workbench.tap(model, ["conv0", "conv1"]), feeds)):
        (folder := tmp_path / f"Result_{step}").mkdir()
        for at, name in enumerate(sorted(tensors)):
            tensors[name].tofile(folder / f"tensor{at}.raw")
    result = workbench.compare(model, tmp_path, feeds, steps=5)
    assert not result.findings and "Matched 15 tensors" in result.details


def test_a_stream_that_is_given_as_samples_gets_the_advice_to_pass_steps():
    model, feeds = stream("RNN", "float32")
    result = workbench.compare(model, as_log(feeds, streamed(model, feeds)))
    assert not result.ok and "pass their number as steps=" in str(result)


@pytest.mark.parametrize("scheme", ["float32", "int8"])
def test_a_wrong_layer_is_pinned_alone_exported_and_remedied(scheme, tmp_path):
    model, feeds = stream("wake word", scheme)
    oldest = tflite.faulty(
        "conv1", 1, lambda weights: weights * (np.arange(4) > 0).astype(weights.dtype)[:, None, None]
    )
    result = workbench.compare(model, oldest, feeds, steps=STEPS)
    assert [(f.layers, f.sample) for f in result.findings] == [(("conv1",), 3)]  # that frame is zero until then
    assert len(unpack((result.findings[0].export(tmp_path) / "model.tflite").read_bytes()).subgraphs[0].operators) == 1
    remedy = result.remedy()
    assert remedy.layers == ("conv1",) and remedy.comparison.ok and remedy.model == model


def test_a_runtime_that_loses_a_variable_is_found_at_its_read(monkeypatch):
    def without_an_assignment(content):
        model = unpack(content)
        graph = model.subgraphs[0]
        kept = [at for at, tensor in enumerate(graph.tensors) if tensor.name == b"kept1"]
        graph.operators = [op for op in graph.operators if [*op.inputs][1:] != kept or len(op.outputs)]
        return pack(model)

    model, feeds = stream("wake word", "float32")
    exported = Program.exported
    monkeypatch.setattr(Program, "exported", lambda p: without_an_assignment(exported(p)))
    result = workbench.compare(model, "litert", feeds, steps=STEPS, kernels="builtin")
    assert [(f.layers, f.cause, f.sample) for f in result.findings] == [(("read1",), "state", 1)]


@pytest.mark.parametrize("options", [{"layers": []}, {"memory": 1}, {"reference": "litert"}, {"layers": ["read1"]}])
@pytest.mark.parametrize("scheme", ["float32", "int8"])
def test_steps_pass_with_few_taps_in_chunks_and_against_a_reference(scheme, options):
    model, feeds = stream("wake word", scheme)
    result = workbench.compare(model, "litert", feeds, steps=STEPS, kernels="reference", **options)
    assert not result.findings, str(result)


@pytest.mark.parametrize(("device", "scheme"), [("cpu", "float32"), ("vsi-sim", "int8")])
def test_the_twin_and_a_simulator_run_the_steps(device, scheme):
    model, feeds = stream("wake word", scheme)
    assert not workbench.compare(model, device, feeds, steps=STEPS).findings


def test_the_float_model_gives_the_loss_over_steps():
    (model, feeds), (original, _) = (stream("wake word", scheme) for scheme in ("int8", "float32"))
    result = workbench.compare(model, "litert", feeds, steps=STEPS, golden=original)
    assert not result.findings and result.usable is not False and result.quantization.sqnr_db.min() > 10


def test_the_steps_come_from_a_list_from_advance_from_one_sample_or_from_a_seed(tmp_path):
    model, feeds = stream("RNN", "float32", 3)

    def given(*inputs, **options):
        return [
            sample.inputs["x"] for sample in workbench.record(model, tflite.run, *inputs, steps=3, **options).samples
        ]

    frames = [feed["x"] for feed in feeds]
    np.testing.assert_array_equal(given(iter(frames * 2)), frames)
    np.testing.assert_array_equal(given(frames[0], advance=lambda feed, outputs, step: frames[step]), frames)
    np.testing.assert_array_equal(given(frames[0]), frames[:1] * 3)
    assert len({x.tobytes() for x in given()}) == 3
    with pytest.raises(WorkbenchError, match="2 samples, too few for 3 steps"):
        given(frames[:2])
    (path := tmp_path / "m.tflite").write_bytes(model)
    saved = [f"--{kind}={tmp_path / kind}" for kind in ("html", "json", "save")]
    assert main(["compare", str(path), "litert", "--steps", "3", *saved]) == 0
    assert len(workbench.load(tmp_path / "save").samples) == 3


def test_an_integer_lstm_saturates_the_inputs_share_of_its_gates():
    net = Net()

    def on_grid(name, scale):
        net.graph.tensors[net.index(name)].quantization = tflite.schema.QuantizationParametersT(
            None, None, [scale], [0]
        )
        return name

    def weights(depth, scale):
        return [on_grid(net.constant(net.rng.integers(-127, 128, (32, depth), np.int8)), scale) for _ in range(4)]

    feeds = [{"x": net.rng.integers(-128, 128, (1, 1, 16), np.int8)} for _ in range(STEPS)]
    x, biases = on_grid(net.input(feeds[0]["x"]), 0.05), [net.constant(np.zeros(32, np.int32)) for _ in range(4)]
    states = [
        on_grid(net.tensor(n, (1, 32), t, isVariable=True), s)
        for n, t, s in [("h", np.int8, 2**-7), ("c", np.int16, 2**-11)]
    ]
    operands = x, *weights(16, 0.01), *weights(32, 0.03), *[None] * 3, *biases, None, None, *states, *[None] * 4
    fields = {"options": "UnidirectionalSequenceLSTM", "fusedActivationFunction": tflite.TANH}
    on_grid(net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, dtypes=[np.int8], shapes=[(1, 1, 32)], **fields), 2**-7)
    inner = [on_grid(net.tensor(f"inner{at}", (0,), np.int8), 2**-7) for at in range(5)]
    net.graph.operators[-1].intermediates = [*map(net.index, inner)]
    result = workbench.compare(net.bytes(), "litert", feeds, steps=STEPS, kernels="reference")
    assert not result.findings and list(result.layers.status) == ["ok"], str(result)
