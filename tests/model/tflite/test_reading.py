"""Reading .tflite files: as converters write them, and damaged."""

import pickle
import sys
import time
import tracemalloc

import numpy as np
import pytest

import workbench
from tests import tflite
from tests.tflite import Net, cnn, converted, needs_litert, pack, unpack
from workbench import WorkbenchError
from workbench._model.load import load_graph

pytestmark = needs_litert


def statuses(model, feed=None, device=tflite.run):
    result = workbench.compare(model, device, feed)
    assert not result.findings, str(result)
    return dict(zip(result.layers.name, result.layers.status, strict=True))


def test_a_file_is_known_by_its_content(tmp_path):
    (path := tmp_path / "model.bin").write_bytes(cnn().bytes() + b"PK\x03\x04 a zip of labels follows, as metadata")
    assert set(statuses(path).values()) == {"ok"}


def test_a_function_gets_the_files_own_bytes_as_shipped():
    model, seen = cnn().bytes(), []
    workbench.compare(model, lambda content, feed: seen.append(content) or tflite.run(content, feed))
    assert [content == model for content in seen] == [False, True, True]


def test_tensors_with_no_name_or_the_same_one_are_told_apart():
    model = unpack(cnn().bytes())
    for at, tensor in enumerate(model.subgraphs[0].tensors):
        tensor.name = "same" if at % 2 else None
    found = statuses(pack(model))
    assert len(found) == 9 and set(found.values()) == {"ok"}
    assert all(name.startswith(("same", "tensor_")) for name in found)


def test_weights_after_the_flatbuffer_are_read():
    model, tail = unpack(cnn().bytes()), b""
    for buffer in model.buffers[1:]:
        buffer.offset, buffer.size = 2**14 + len(tail), len(buffer.data)
        tail, buffer.data = tail + bytes(buffer.data), None
    assert set(statuses(pack(model).ljust(2**14, b"\0") + tail).values()) == {"ok"}


def test_tapped_weights_are_aligned_for_vector_instructions():
    tapped = workbench.tap(cnn().bytes())
    start = np.frombuffer(tapped, np.uint8).ctypes.data
    buffers = tflite.schema.ModelT.InitFromPackedBuf(tapped, 0).buffers[1:]
    assert {(buffer.data.ctypes.data - start) % 16 for buffer in buffers} == {0}


@pytest.mark.parametrize("block", [1, 4])
def test_sparse_weights_are_made_dense(block):
    net, schema = Net(), tflite.schema
    blocks = net.random(6, 16 // block, block) * (net.rng.random((6, 16 // block, 1)) < 0.4)
    rows, columns = np.nonzero(blocks.any(-1))
    vectors = (schema.Int32VectorT(x.astype(np.int32)) for x in (np.searchsorted(rows, np.arange(7)), columns))
    levels = [schema.DimensionMetadataT(0, 6), schema.DimensionMetadataT(1, 0, 1, next(vectors), 1, next(vectors))]
    sparsity = schema.SparsityParametersT([0, 1], None, levels)
    if block > 1:
        sparsity = schema.SparsityParametersT([0, 1, 2], [1], [*levels, schema.DimensionMetadataT(0, block)])
    x = net.input(net.random(3, 16))
    stored = net.tensor(
        "stored", (6, 16), buffer=tflite.add_buffer(net.model, blocks[rows, columns]), sparsity=sparsity
    )
    dense = net.op("DENSIFY", stored, shapes=[(6, 16)])
    net.op("FULLY_CONNECTED", x, dense, None, name="y", options="FullyConnected")
    assert statuses(net.bytes(), net.feed) == {"y": "ok"}
    golden = workbench.compare(net.bytes(), tflite.run, net.feed)["y"].golden
    np.testing.assert_allclose(golden, net.feed[x] @ blocks.reshape(6, 16).T, atol=1e-5)


def test_four_bit_weights_are_unpacked():
    net = Net()
    net.dense(net.input(net.random(4, 32)), 16, name="y")
    content, feed = converted(net, "int8")
    model = unpack(content)
    weights = model.subgraphs[0].tensors[1]
    codes = (tflite.values(model, weights) // 19).ravel().view(np.uint8)
    weights.type, weights.buffer = 17, tflite.add_buffer(model, codes[::2] & 15 | codes[1::2] << 4)
    assert statuses(pack(model), feed) == {"y": "ok"}


def packed_codes(codes, bits):
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.bitwise_or.reduce((codes.astype(np.uint8).reshape(-1, len(shifts)) & 2**bits - 1) << shifts, 1)


def in_blocks(block=32):
    """A product whose 4-bit weights have a scale for each block, between two other layers. Also their real values."""
    net, schema = Net(), tflite.schema
    x = net.op("TANH", net.input(net.random(3, 128)), name="before")
    codes, scales = net.rng.integers(-8, 8, (16, 128)), net.rng.uniform(0.01, 0.1, (16, 128 // block)).astype("f2")
    details = schema.BlockwiseQuantizationT(net.index(net.constant(scales, "scales")), -1, block)
    grid = schema.QuantizationParametersT(detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details)
    w = net.tensor(
        "w", (16, 128), "INT4", buffer=tflite.add_buffer(net.model, packed_codes(codes, 4)), quantization=grid
    )
    y = net.op("FULLY_CONNECTED", x, w, net.random(16), name="product", shapes=[(3, 16)], options="FullyConnected")
    net.op("TANH", y, name="after", shapes=[(3, 16)])
    return net, codes * scales.astype(np.float32).repeat(block, 1)


@pytest.mark.parametrize("block", [32, 64, 128])
def test_weights_in_blocks_are_checked(block):
    net, weights = in_blocks(block)
    result = workbench.compare(net.bytes(), tflite.xnnpack, net.feed)
    assert not result.findings and set(result.layers.status) == {"ok"}
    bias = tflite.values(net.model, net.graph.tensors[net.index("product") - 1])
    np.testing.assert_allclose(result["product"].golden, np.tanh(net.feed["x"]) @ weights.T + bias, atol=1e-4)


def test_scales_of_the_wrong_blocks_are_a_fault_whose_repro_has_its_scales(tmp_path):
    def device(content, feed):
        model = unpack(content)
        for tensor in (tensor for tensor in model.subgraphs[0].tensors if tensor.name == b"scales"):
            tensor.buffer = tflite.add_buffer(model, tflite.values(model, tensor)[:, ::-1])
        return tflite.xnnpack(pack(model), feed)

    net, _ = in_blocks()
    (finding,) = workbench.compare(net.bytes(), device, net.feed).findings
    assert (finding.layers, finding.severity) == (("product",), "fault")
    graph = unpack((finding.export(tmp_path) / "model.tflite").read_bytes()).subgraphs[0]
    assert graph.tensors[graph.tensors[graph.operators[0].inputs[1]].quantization.details.scales].name == b"scales"


def test_blocks_of_another_form_are_unchecked():
    net, _ = in_blocks()
    log = workbench.record(net.bytes(), tflite.xnnpack, net.feed)
    net.graph.tensors[net.index("w")].quantization.details.blockSize = 48
    assert statuses(net.bytes(), device=log) == {"before": "ok", "product": "unchecked", "after": "ok"}


def test_two_bit_weights_are_unpacked():
    net = Net()
    x, codes = net.input(net.random(4, 64)), net.rng.integers(-2, 2, (16, 64))
    grid = tflite.schema.QuantizationParametersT(scale=np.linspace(0.1, 0.2, 16, dtype=np.float32), zeroPoint=[0] * 16)
    w = net.tensor(
        "w", (16, 64), "INT2", buffer=tflite.add_buffer(net.model, packed_codes(codes, 2)), quantization=grid
    )
    net.op("FULLY_CONNECTED", x, w, None, name="y", shapes=[(4, 16)], options="FullyConnected")
    assert statuses(net.bytes(), net.feed, tflite.xnnpack) == {"y": "ok"}


@pytest.mark.parametrize("wrong", [False, True])
def test_a_dynamic_range_model_is_not_taken_for_one_that_the_device_quantized(wrong):
    net = Net()
    x = net.input(net.random(1, 96))
    for name, units in ("first", 384), ("second", 384), ("third", 48):
        weights = net.random(units, net.shape(x)[1], scale=0.05)
        weights[1, 1] = 2  # so most codes are small, and the outputs lie on a coarse grid
        x = net.op("TANH", net.op("FULLY_CONNECTED", x, weights, None, name=name, options="FullyConnected"))
    device = tflite.faulty("second" if wrong else None, 1, lambda w: w[::-1], tflite.xnnpack)
    result = workbench.compare(converted(net, "dynamic")[0], device, [net.random(1, 96) for _ in range(4)])
    assert [f.layers for f in result.findings] == [("second",)] * wrong and len(result.samples) == 4
    assert "quantized the model" not in str(result)


def test_a_package_whose_schema_has_no_external_buffers_reads_a_file(monkeypatch):
    model, unpacking = cnn().bytes(), tflite.schema.TensorT._UnPack

    def as_in_old_packages(tensor, stored):
        unpacking(tensor, stored)
        del tensor.externalBuffer

    monkeypatch.setattr(tflite.schema.TensorT, "_UnPack", as_in_old_packages)
    assert load_graph(model).outputs == ["classes"]


def with_shared_parts(tensors=2, operators=1, subgraphs=1, name=1, rank=2, inputs=1, are_shared=False):
    """A file whose tensors have one name and one shape between them, and whose operators one list of inputs."""
    b, schema = tflite.flatbuffers.Builder(), tflite.schema

    def table(kind, **fields):
        getattr(schema, f"{kind}Start")(b)
        for field, value in fields.items():
            getattr(schema, f"{kind}Add{field}")(b, value)
        return getattr(schema, f"{kind}End")(b)

    def listed(count, kind, **fields):
        offsets = [table(kind, **fields)] * count if are_shared else [table(kind, **fields) for _ in range(count)]
        b.StartVector(4, count, 4)
        for offset in offsets:
            b.PrependUOffsetTRelative(offset)
        return b.EndVector()

    first, second, shape, read = (b.CreateNumpyVector(np.int32(x)) for x in ([0], [1], [1] * rank, [0] * inputs))
    graph = {"Tensors": listed(tensors, "Tensor", Name=b.CreateString("n" * name), Shape=shape)}
    graph |= {"Operators": listed(operators, "Operator", Inputs=read, Outputs=second), "Inputs": first}
    graphs, codes = listed(subgraphs, "SubGraph", Outputs=second, **graph), listed(1, "OperatorCode", BuiltinCode=28)
    b.Finish(table("Model", Version=3, Subgraphs=graphs, OperatorCodes=codes), b"TFL3")
    return bytes(b.Output())


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"operators": 2000, "subgraphs": 600}, "over 1,000,000 operators"),
        ({"tensors": 2000, "subgraphs": 600}, "over 1,000,000 tensors"),
        ({"subgraphs": 100_001, "are_shared": True}, "over 100,000 subgraphs"),
        ({"operators": 100_000, "are_shared": True}, "than it has room for"),
        ({"tensors": 5000, "name": 200_000}, "many times its own size"),
        ({"tensors": 2000, "rank": 50_000}, "many times its own size"),
        ({"operators": 2000, "inputs": 50_000}, "many times its own size"),
        ({"operators": 5000, "name": 200_000}, "characters of names"),
    ],
)
def test_a_small_file_that_unpacks_to_a_large_one_is_refused_at_little_cost(parts, words):
    model, start = with_shared_parts(**parts), time.process_time()
    tracemalloc.start()
    try:
        with pytest.raises(WorkbenchError, match=words):
            load_graph(model)
        assert tracemalloc.get_traced_memory()[1] < 2**28 and time.process_time() - start < 10
    finally:
        tracemalloc.stop()


def test_float_inputs_and_outputs_of_a_quantized_model_are_layers():
    net = Net()
    x = net.input(net.random(4, 32))
    for name, dtype, scale, zero in [("signed", np.int8, 0.02, -3), ("unsigned", np.uint8, 0.03, 120)]:
        x = net.op("QUANTIZE", x, name=name, dtypes=[dtype], shapes=[(4, 32)])
        tflite.set_grid(net.model, net.graph.tensors[-1], dtype, scale, zero)
    net.op("DEQUANTIZE", x, name="real")
    assert statuses(net.bytes(), net.feed) == {"signed": "ok", "unsigned": "ok", "real": "ok"}


def with_custom_operator():
    net = Net()
    x = net.conv(net.input(net.random(1, 6, 6, 2)), 4, name="before")
    y = net.op("COS", x, name="warp")
    net.conv(y, 4, name="after")
    known = net.bytes()
    net.model.operatorCodes[1] = tflite.schema.OperatorCodeT(32, "MyWarp", 1, 32)
    return net.bytes(), known, net.feed


@pytest.mark.parametrize("wrong", [None, "before", "after"])
def test_a_custom_operator_is_unchecked_and_its_neighbours_are_judged(wrong):
    model, known, feed = with_custom_operator()
    log = workbench.record(known, tflite.faulty(wrong, 2, np.zeros_like), feed)
    result = workbench.compare(model, log)
    assert [finding.layers for finding in result.findings] == ([(wrong,)] if wrong else [])
    assert (result["warp"].op, result["warp"].status) == ("MyWarp", "unchecked")
    assert "MyWarp is a custom operator" in str(result)
    assert wrong or result.layers.sqnr_db.iloc[-1] > 100  # the golden run goes on from the device's values


@pytest.mark.parametrize(("code", "tool"), [("ethos-u", "Vela"), ("edgetpu-custom-op", "the Edge TPU compiler")])
def test_a_compiled_model_gets_a_request_for_the_original(code, tool):
    net = Net()
    net.op(code, net.input(net.random(1, 4)), shapes=[(1, 4)])
    with pytest.raises(WorkbenchError, match=f"already compiled by {tool}.*Pass the original"):
        workbench.compare(net.bytes(), "litert")


def test_a_pointer_of_git_lfs_is_named(tmp_path):
    (path := tmp_path / "model.tflite").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(WorkbenchError, match="does not start as a TFLite model does"):
        workbench.compare(path, "litert")


def test_without_litert_the_extra_is_named(monkeypatch):
    model = cnn().bytes()
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(WorkbenchError, match='the extra "litert"'):
        workbench.compare(model, "cpu")


def test_a_twin_reaches_a_worker_with_its_flatbuffer():
    graph = load_graph(model := cnn().bytes())
    assert pickle.loads(pickle.dumps(graph)).program.format.model.content == model


def test_a_truncated_file_is_refused():
    model = cnn().bytes()
    for size in range(8, len(model) - 64, 97):
        with pytest.raises(WorkbenchError, match="damaged or truncated TFLite model"):
            load_graph(model[:size])


def damaged(model, rng):
    """The model with a few bytes changed among its tables, which come before most of its weights."""
    content = bytearray(model)
    for at in rng.integers(8, len(model), rng.integers(1, 4)):
        content[at] = rng.choice([0, 1, 127, 128, 255, rng.integers(256)])
    return bytes(content)


@pytest.mark.parametrize("scheme", ["float16", "int8"])
def test_a_damaged_file_runs_or_gets_a_clear_error(scheme):
    net = Net()
    x = net.pool("MAX_POOL_2D", net.conv(net.input(net.random(1, 4, 4, 1)), 2, size=2))
    net.dense(net.op("RESHAPE", net.op("PAD", x, [[0, 0], [1, 0], [0, 1], [0, 0]]), [9, 2]), 2)
    model, rng, refused = converted(net, scheme)[0], np.random.default_rng(0), 0
    for _ in range(250):
        try:
            workbench.tap(content := damaged(model, rng))
            workbench.compare(content, "vsi-sim")
        except WorkbenchError:
            refused += 1
    assert 50 < refused < 250
