"""The backend API: what loads, what is refused, and what a backend is handed."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import workbench
from tests.build import Net
from tests.devices.c_backends.tools import (
    BACKENDS,
    EXAMPLE,
    arm,
    host,
    on_device,
    one_relu,
    riscv,
    shared_library,
    verdict,
)
from tests.model.models import FORMS

pytestmark = host


def table(folder, change=""):
    return shared_library(BACKENDS / "table.c", folder, f"-DCHANGE={change}")


@pytest.mark.parametrize("machine", [None, pytest.param("riscv64", marks=riscv), pytest.param("aarch64", marks=arm)])
def test_the_example_takes_the_relus_of_a_real_model_on_any_machine(machine):
    result = workbench.compare("digits", "native", library=EXAMPLE, machine=machine)
    assert set(result.layers.status) == {"ok"} and set(result.layers.placement) == {"device", "cpu"}
    assert on_device(result) == list(result.layers.name[result.layers.op == "Relu"])
    assert ("(simulator)" in str(result)) == bool(machine)


def test_the_example_with_a_short_loop_is_wrong_at_each_relu(tmp_path):
    (tmp_path / "mine.c").write_text(EXAMPLE.read_text().replace("i < k->count;", "i < k->count * 3 / 4;"))
    result = workbench.compare("digits", "native", library=tmp_path / "mine.c")
    assert sorted(verdict(result)) == [((name,), "fault") for name in on_device(result)] != []


def test_a_backend_built_on_the_first_header_loads(tmp_path, capsys):
    net = Net()
    x = net.Gemm("first", net.input("x", net.normal(3, 5)), net.normal(7, 5), transB=1, alpha=0.5)
    model, feed = net.done(net.Gemm("biased", net.Gemm("second", x, net.normal(7, 4)), net.normal(4, 2), net.normal(2)))
    library = shared_library(Path(__file__).parent / "v1/backend.c", tmp_path)
    result = workbench.compare(model, "native", feed, library=library, options={"greeting": "hello"})
    assert result.ok and on_device(result) == ["first", "second"]
    assert "hello first\nhello second\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "options", "called"),
    [
        ("", {}, {"options:none", "release"}),
        ("", {"level": 3}, {"options:3", "release"}),
        ("table.compile = NULL", {}, {"options:none", "release"}),
        ("table.compile_with_options = NULL", {}, {"plain", "release"}),
        ("table.struct_size = offsetof(wb_backend, compile_with_options)", {}, {"plain", "release"}),
        ("table.struct_size = offsetof(wb_backend, release)", {}, {"plain"}),
        ("table.struct_size += 64", {}, {"options:none", "release"}),
    ],
)
def test_the_newest_entries_within_the_tables_size_are_called(tmp_path, capsys, change, options, called):
    model, feed = one_relu()
    result = workbench.compare(model, "native", feed, library=table(tmp_path, change), options=options)
    assert result.ok and on_device(result) == ["relu"]
    assert set(capsys.readouterr().err.split()) == called


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("table.version++", r"has API version \d+.*Upgrade Workbench"),
        ("table.magic = 0", "does not start with WB_BACKEND_HEADER"),
        ("table.run = NULL", "lacks takes, compile or run"),
        ("table.struct_size = offsetof(wb_backend, run)", "lacks takes, compile or run"),
        ("table.compile_with_options = NULL", "takes no options="),
        ("return NULL", "returned NULL"),
        ("__builtin_trap()", "crashed .* while loading the backend"),
        ("void vendor_init(void); vendor_init()", "does not load.*vendor_init"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused(tmp_path, change, message):
    with pytest.raises(workbench.WorkbenchError, match=message):
        workbench.compare("digits", "native", library=table(tmp_path, change), options={"level": 3})


def test_a_library_without_the_symbol_is_refused(tmp_path):
    library = shared_library(EXAMPLE, tmp_path, "-Dwb_get_backend=another_name")
    with pytest.raises(workbench.WorkbenchError, match="no symbol wb_get_backend"):
        workbench.compare("digits", "native", library=library)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs library="),
        ({"library": "absent.so"}, "'absent.so' is missing"),
        ({"library": __file__}, "does not load"),
        ({"library": __file__, "machine": "riscv64"}, "pass the backend's source"),
        ({"library": EXAMPLE, "machine": "riscv64", "vlen": 100}, "vlen= is the vector length"),
        ({"library": EXAMPLE, "emulator": "qemu-riscv64"}, "Name it with machine="),
        ({"library": EXAMPLE, "options": "fast"}, "options= is a dict"),
        ({"library": EXAMPLE, "flags": "-D'"}, "flags= is a command line"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(workbench.WorkbenchError, match=message):
        workbench.compare("digits", "native", **options)


def test_a_backend_that_takes_nothing_is_no_pass():
    with pytest.raises(workbench.WorkbenchError, match=r"took no layer.*does not take it"):
        workbench.compare(FORMS["ir3"], "native", library=EXAMPLE)


def test_a_kernel_is_compiled_again_for_other_shapes():
    model, feed = one_relu()
    for tensor in (*model.graph.input, *model.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_param = "N"
    samples = [{"x": feed["x"][:rows]} for rows in (1, 3, 0, 2)]
    result = workbench.compare(model, "native", samples, library=EXAMPLE)
    assert set(result.layers.status) == {"ok"} and on_device(result) == ["relu"]


@pytest.mark.parametrize("via", [None, "sh -c"])
@pytest.mark.parametrize("shared", [False, True])
def test_names_and_paths_mean_nothing_to_a_shell(tmp_path, monkeypatch, via, shared):
    odd = "-a 'b' \"c\" $(touch made) `touch made`; é*"
    (folder := tmp_path / odd).mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(folder))
    library = shared_library(EXAMPLE, folder) if shared else Path(shutil.copy(EXAMPLE, folder))
    model, feed = one_relu(odd)
    log = workbench.record(model, "native", feed, library=library.relative_to(tmp_path), via=via)
    np.testing.assert_array_equal(log[odd], np.maximum(feed["x"], 0))
    assert sorted(tmp_path.rglob("*")) == [folder, library]


def test_a_node_that_is_never_offered_says_what_stands_in_the_way():
    net = Net()
    x = net.Relu("relu", net.input("x", net.normal(3, 4)))
    ones = net.ConstantOfShape("ones", net.Shape("shape", x), value=numpy_helper.from_array(np.ones(1, np.float32)))
    model, feed = net.done(net.Add("add", x, ones))
    reasons = workbench.compare(model, "native", feed, library=EXAMPLE).layers.set_index("name").reason
    assert "attribute 'value'" in reasons["ones"] and "does not take" in reasons["add"] and not reasons["relu"]
