"""Models that claim too much, or point where they must not."""

import os
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import workbench
from tests.model.models import FORMS, chain, normal, parse

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 25))


def graph(body, constants="", functions=""):
    return parse(f"g (float[2] x) => (float[2] y) <{constants}> {{ {body} }} {functions}")


def calling(*bodies):
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    functions = (f"{header} F{index} (p) => (q) {{ {body} }}" for index, body in enumerate(bodies))
    return graph("y = local.F0(x)", functions=" ".join(functions))


def nested(levels):
    model = graph("y = Neg(x)", "bool c = {1}")
    node = model.graph.node[0]
    for level in range(levels):
        node.op_type, node.input[0] = "If", "c"
        for branch in ("else_branch", "then_branch"):
            body = node.attribute.add(name=branch, type=onnx.AttributeProto.GRAPH).g
            body.name = branch
            body.node.add(op_type="Neg", input=["x"], output=[f"y{level}"])
            body.output.append(helper.make_tensor_value_info(f"y{level}", TensorProto.FLOAT, [2]))
        node = body.node[0]
    return model


def sparse(as_attribute):
    model = graph("w = Constant<value_int = 1>()  y = Add(x, w)")
    values, indices = numpy_helper.from_array(normal(1), "v"), numpy_helper.from_array(np.array([0]))
    tensor = helper.make_sparse_tensor(values, indices, [1 << 17, 1 << 17])
    if as_attribute:
        model.graph.node[0].attribute[0].CopyFrom(helper.make_attribute("sparse_value", tensor))
    else:
        model.graph.sparse_initializer.append(tensor)
    return model


def claiming(kind, dims):
    model = graph("y = Neg(x)")
    model.graph.initializer.add(name="w", data_type=kind, dims=dims, raw_data=bytes(8))
    return model


def making(node):
    constants = "int64[2] n = {100000, 100000}, int64[1] m = {9000000000}, int64[2] p = {0, 9000000000}"
    return graph(f"{node}  y = Neg(x)", constants + ", float one = {1}, float far = {1e11}, float[1] s = {1e10}")


MAKERS = ["ConstantOfShape(n)", "Expand(one, n)", "Tile(x, m)", "Pad(x, p)", "Range(one, far, one)", "Resize(x, , s)"]
TOO_MUCH = {
    "recursion": (calling("q = local.F1(p)", "q = local.F0(p)"), "calls itself"),
    "doubling": (calling(*(f"r = local.F{n}(p)  q = local.F{n}(r)" for n in range(1, 23)), "q = Neg(p)"), "nodes"),
    "call-depth": (calling(*(f"q = local.F{n}(p)" for n in range(1, 40)), "q = Neg(p)"), "24 levels"),
    "nesting": (nested(25), "24 levels"),
    "nesting-beyond-protobuf": (nested(200), "24 levels"),
    "nesting-in-bytes": (nested(50).SerializeToString(), "24 levels|not an ONNX model"),
    "sparse-weight": (sparse(False), "values in sparse weights"),
    "sparse-constant": (sparse(True), "values in sparse weights"),
    "floats": (claiming(TensorProto.FLOAT, [1 << 33]), "damaged or truncated"),
    "nibbles": (claiming(TensorProto.INT4, [1 << 33]), "damaged or truncated"),
    "negative": (claiming(TensorProto.FLOAT, [-1]), "negative size"),
    "computed-shape": (making("k = Abs(n)  a = ConstantOfShape(k)  y0 = Add(a, x)"), "asks for 1e.10 values"),
    "random": (making("a = RandomNormal<shape = [100000, 100000]>()"), "asks for 1e.10 values"),
    **{node: (making(f"a = {node}"), "asks for") for node in MAKERS},
    "input": (parse("g (float[99999, 99999] x) => (float[N, M] y) { y = Neg(x) }"), "too large"),
    "inputs": (parse("g (float[200000000] a, float[200000000] b) => (float[N] y) { y = Add(a, b) }"), "too large"),
}


@pytest.mark.parametrize("case", TOO_MUCH)
def test_a_claim_beyond_the_limits_is_refused_with_little_memory(case):
    tracemalloc.start()
    try:
        with pytest.raises(workbench.WorkbenchError, match=TOO_MUCH[case][1]):
            workbench.compare(TOO_MUCH[case][0], "cpu")
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def calling_by_name(name, inputs):
    model = graph(f"y = local.{name}({', '.join('x' * inputs)})")
    body = [helper.make_node("Constant", [], ["q"], value_floats=[1.0, 2.0])]
    model.functions.append(helper.make_function("local", name, "ab"[:inputs], ["q"], body, model.opset_import[:1]))
    return model


@pytest.mark.parametrize(("name", "least"), [("Add", 2), ("Div", 2), ("Gather", 2), ("Size", 1), ("Unsqueeze", 1)])
def test_a_function_that_would_abort_onnx_runtime_is_refused(name, least):
    with pytest.raises(workbench.WorkbenchError, match=f"function '{name}' for the operator"):
        workbench.compare(calling_by_name(name, least - 1), "cpu")
    assert workbench.compare(calling_by_name(name, least), "cpu").ok


def test_nesting_up_to_the_limit_is_read():
    assert workbench.tap(nested(24).SerializeToString()).graph.node[0].op_type == "If"


def test_a_file_beyond_two_gib_or_a_pipe_is_not_read(tmp_path):
    with (tmp_path / "large.onnx").open("wb") as file:
        file.truncate(1 << 31)
    os.mkfifo(tmp_path / "pipe.onnx")
    for name, words in ("large.onnx", "external data"), ("pipe.onnx", "not a regular file"):
        with pytest.raises(workbench.WorkbenchError, match=words):
            workbench.tap(tmp_path / name)


def stored(folder, model, tensor, **entries):
    """Moves the tensor's data into a file in `folder`, with a copy one level up."""
    folder.mkdir(exist_ok=True)
    for place in (folder, folder.parent):
        (place / "w.bin").write_bytes(tensor.raw_data)
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in ({"location": "w.bin"} | entries).items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize(
    "entries",
    [
        {"offset": -8192},
        {"length": -1},
        {"length": 1 << 40},
        {"offset": "x"},
        {"location": "link/w.bin"},
        {"location": "loop"},
        {"location": "../model/w.bin"},
        {"location": "w\0.bin"},
        {"location": "w" * 5000},
        {"location": ""},
    ],
    ids=lambda entries: repr(entries)[:30],
)
def test_external_data_stays_inside_its_folder_and_its_file(tmp_path, entries):
    model = chain()
    path = stored(tmp_path / "model", model, model.graph.initializer[0], **entries)
    (path.parent / "link").symlink_to(tmp_path)
    (path.parent / "loop").symlink_to("loop")
    with pytest.raises(workbench.WorkbenchError, match=r"[Ww]eight 'w'"):
        workbench.tap(path)


def test_external_data_inside_a_sparse_constant_is_checked_too(tmp_path):
    model = sparse(True)
    tensor = model.graph.node[0].attribute[0].sparse_tensor
    tensor.dims[:] = [2]
    with pytest.raises(workbench.WorkbenchError, match="outside the model's folder"):
        workbench.tap(stored(tmp_path / "model", model, tensor.values, location="../w.bin"))


def test_a_hubs_cache_of_links_is_read(tmp_path):
    model = chain()
    blobs, snapshot = stored(tmp_path / "blobs", model, model.graph.initializer[0]).parent, tmp_path / "snapshot"
    snapshot.mkdir()
    for name in ("model.onnx", "w.bin"):
        (snapshot / name).symlink_to(blobs / name)
    assert workbench.tap(snapshot / "model.onnx") == workbench.tap(chain())


def places(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from places(inner)


def mutated(model, rng):
    """One field is dropped, doubled or given an awkward value: damaged bytes seldom get past the parser."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    found = list(places(model))
    message, field = found[rng.integers(len(found))]
    options = {
        field.TYPE_STRING: ["", "x", "y", "Gather"],
        field.TYPE_INT64: [-1, 0, 3, 1 << 40],
        field.TYPE_INT32: [0, 8, 22, 99],
    }
    choices, how = options.get(field.type), rng.integers(3)
    if not how or not (choices or field.is_repeated):
        message.ClearField(field.name)
    elif not field.is_repeated:
        setattr(message, field.name, choices[rng.integers(4)])
    elif choices and how == 1:
        getattr(message, field.name)[-1] = choices[rng.integers(4)]
    else:
        getattr(message, field.name).append(getattr(message, field.name)[0])
    return model.SerializeToString()


@pytest.mark.parametrize("form", ["qdq", "scan", "function", "sparse-weight", "sequences", "constant-outputs", "int4"])
def test_a_model_with_a_changed_field_works_or_is_refused(form):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(ROUNDS):
        model = mutated(FORMS[form], rng)
        for call in workbench.tap, lambda model: workbench.compare(model, "cpu"):
            try:
                call(model)
            except workbench.WorkbenchError:
                refused += 1
    assert 0 < refused < 2 * ROUNDS
