import numpy as np
import onnx
import pytest

import workbench
from tests.fakes import plain
from tests.model.models import FORMS, chain, normal, parse


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "model" / "chain.onnx"
    path.parent.mkdir()
    onnx.save(chain(), path, save_as_external_data=True, location="weights.bin")
    return path


@pytest.mark.parametrize("form", [str, lambda p: p, lambda p: onnx.load(p), lambda p: onnx.load(p).SerializeToString()])
@pytest.mark.parametrize("device", ["cpu", plain])
def test_a_model_is_a_path_a_proto_or_bytes(external, form, device):
    x = normal(2, 32)
    log = workbench.record(form(external), device, x)
    np.testing.assert_allclose(log["a"], x @ normal(32, 64), atol=1e-5)


def test_a_tapped_model_is_self_contained(external):
    assert workbench.tap(external) == workbench.tap(chain())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data.unlink(), "'weights.bin', which is missing. Copy"),
        (lambda data: data.write_bytes(data.read_bytes()[:100]), "'w' is damaged or truncated.*Copy"),
        (lambda data: data.write_bytes(b""), "'w' is damaged or truncated.*Copy"),
        (lambda data: data.symlink_to(data.rename(data.parent.parent / "far")), "outside the model's folder"),
    ],
)
def test_bad_external_data_is_named(external, damage, message):
    damage(external.parent / "weights.bin")
    with pytest.raises(workbench.WorkbenchError, match=message):
        workbench.compare(external, "cpu")


def test_external_data_outside_the_folder_is_refused(external):
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    external.write_bytes(model.SerializeToString())
    (external.parent / "weights.bin").rename(external.parent.parent / "weights.bin")
    with pytest.raises(workbench.WorkbenchError, match="outside the model's folder"):
        workbench.tap(external)


def test_external_data_needs_a_path(external):
    with pytest.raises(workbench.WorkbenchError, match="Pass the model's path"):
        workbench.compare(external.read_bytes(), "cpu")


def graph(body, **options):
    return parse(f"g (float[2] x) => (float[2] y) {{ {body} }}", **options)


BAD = {
    "type": (7, "path, bytes or an onnx.ModelProto"),
    "missing": ("absent.onnx", "absent.onnx: No such file"),
    "folder": (".", "Cannot read the model"),
    "file-read-as-text": ("\x08\n\0graph", "not a path"),
    "text": (b"this is not a model", "not an ONNX model"),
    "empty": (b"", "not a whole ONNX model"),
    "truncated": (chain().SerializeToString()[:4000], "truncated"),
    "name-not-utf8": (chain().SerializeToString().replace(b"dense", b"d\xffnse"), "UTF-8"),
    "cycle": (graph("a = Add(x, y)  y = Neg(a)"), "cycle"),
    "dangling": (graph("y = Add(x, lost)"), "nothing produces 'lost'"),
    "written-twice": (graph("y = Neg(x)  y = Abs(x)"), "write 'y'"),
    "overwritten-input": (graph("y = Neg(x)  x = Constant<value = float[2] {1, 2}>()"), "write 'x'"),
    "unknown-op": (graph("[odd] a = Mystery(x)  y = Neg(a)"), "Mystery"),
    "unknown-domain": (graph("[odd] a = acme.Mystery(x)  y = Neg(a)"), "Mystery"),
    "mixed-types": (graph("a = Cast<to = 7>(x)  y = Add(a, x)"), "Add"),
    "future-opset": (graph("y = Neg(x)", opsets='"" : 99'), "99"),
}


@pytest.mark.parametrize("call", [workbench.compare, workbench.record])
@pytest.mark.parametrize("case", BAD)
def test_a_bad_model_is_refused_with_its_cause(case, call):
    with pytest.raises(workbench.WorkbenchError, match=BAD[case][1]):
        call(BAD[case][0], "cpu")


def test_a_model_that_computes_nothing_cannot_pass():
    with pytest.raises(workbench.WorkbenchError, match="computes nothing"):
        workbench.compare(parse("g (float[2] x) => (float[2] x) {}"), "cpu")


def test_a_remark_in_another_encoding_does_no_harm():
    model = chain()
    model.doc_string = "cafe"
    assert workbench.compare(model.SerializeToString().replace(b"cafe", b"caf\xe9"), "cpu").ok


@pytest.mark.parametrize("form", ["if", "qoperator", "function", "sparse-weight"])
def test_a_model_with_a_damaged_byte_works_or_is_refused(form):
    whole, rng = FORMS[form].SerializeToString(), np.random.default_rng(0)
    for _ in range(100):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.integers(256)
        for call in workbench.tap, lambda model: workbench.compare(model, "cpu"):
            try:
                call(bytes(damaged))
            except workbench.WorkbenchError as error:
                assert str(error)
