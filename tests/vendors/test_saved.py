"""How the real tools' folders are read, and their verdicts. make_data.py made them."""

import codecs
import re
import shutil
import tarfile

import numpy as np
import onnx
import pytest

import workbench
from tests.judge.verdicts import causes, faults
from tests.vendors.make_data import DATA, MODES
from workbench import WorkbenchError

MODEL, INPUTS = DATA / "model.onnx", DATA / "inputs.npz"
SIDE = "/side/Conv_output_0"
# Each tool's name, and the least that can be passed of its folder.
TOOLS = {
    "aimet": ("AIMET", "outputs/layer_outputs_0"),
    "esp": ("ESP-PPQ", "q.info"),
    "nncase": ("nncase", "*/*/eval_marker_with_accumulated_error"),
    "quark": ("Quark", "."),
    "tpu": ("TPU-MLIR", "*_tpu_outputs.npz"),
}
each_tool = pytest.mark.parametrize("tool", MODES)


@pytest.fixture
def root(tool, tmp_path):
    with tarfile.open(DATA / f"{tool}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def read(path, **options):
    return workbench.read_log(path, MODEL, INPUTS, **options)


def text_of_side(root):
    return next(root.glob("healthy/q.info"), None) or next(root.glob("healthy/**/side/Conv_output_0.csv"))


@each_tool
def test_a_healthy_folder_has_no_finding_and_is_called_a_simulator(tool, root):
    log = read(root / "healthy")
    result = workbench.compare(MODEL, log, INPUTS)
    assert result.ok and not result.findings and "(simulator)" in str(result) and "Left out" not in str(result)
    assert log.origin.profile.name == TOOLS[tool][0]


@each_tool
def test_a_lost_bias_is_pinned(root):
    [layers] = faults(workbench.compare(MODEL, root / "bias", INPUTS))
    assert layers[0] == "/side/Conv" and len(layers) <= 2


@each_tool
def test_the_folder_gives_the_tensors_of_the_dump_in_it(tool, root):
    part = root / "healthy" if TOOLS[tool][1] == "." else next((root / "healthy").glob(TOOLS[tool][1]))
    whole = read(root / "healthy")
    np.testing.assert_equal(dict(whole), dict(read(part)))
    assert len(whole) >= 15


@each_tool
def test_the_quantized_input_is_one_of_the_tensors(root):
    ours, given = read(root / "healthy")["x"], np.load(INPUTS)["x"]
    assert np.unique(ours).size <= 256 < np.unique(given).size and np.median(abs(ours - given)) < 0.01


@each_tool
def test_two_runs_in_one_folder_are_refused_with_their_paths(tool, root):
    with pytest.raises(WorkbenchError, match=f"2 dumps of {TOOLS[tool][0]}: 'bias/.*'healthy/.*Pass one of them"):
        read(root)
    np.testing.assert_equal(dict(read(root, mapping={"bias/*": None})), dict(read(root / "healthy")))


@pytest.mark.parametrize("tool", ["tpu"])
def test_mapping_brings_in_a_file_beside_the_dump(root):
    np.save(root / "healthy/board.npy", zeros := np.zeros_like(read(root / "healthy")[SIDE]))
    assert read(root / "healthy")[SIDE].any()
    np.testing.assert_equal(read(root / "healthy", mapping={"board.npy": SIDE})[SIDE], zeros)


@pytest.mark.parametrize("tool", ["aimet"])
def test_each_numbered_folder_of_aimet_is_a_sample_with_its_given_input(root):
    shutil.copytree(root / "bias/outputs/layer_outputs_0", root / "healthy/outputs/layer_outputs_1")
    shutil.copy(root / "bias/inputs/input_0.raw", root / "healthy/inputs/input_1.raw")
    first, second = workbench.read_log(root / "healthy", MODEL).samples
    np.testing.assert_equal(second.inputs, dict(np.load(INPUTS)))
    np.testing.assert_equal(second.tensors[SIDE], read(root / "bias")[SIDE])
    assert not np.array_equal(first.tensors[SIDE], second.tensors[SIDE])


@pytest.mark.parametrize("tool", ["aimet"])
def test_a_run_of_a_board_beside_a_simulation_is_not_passed_over(root):
    shutil.copytree(root / "bias/outputs/layer_outputs_0", root / "healthy/Result_0")
    with pytest.raises(WorkbenchError, match="both hold"):
        read(root / "healthy")


@pytest.mark.parametrize("tool", ["quark"])
@pytest.mark.parametrize("dropped", ["txt", "bin"])
def test_of_three_forms_the_dequantized_one_is_read(root, dropped):
    forms = {"/Add_output_0": "_Add_output_0_DequantizeLinear_Output", "/fc/Gemm_output_0": "_fc_Gemm_output_0"}
    right = {name: np.fromfile(root / f"healthy/{stem}_float.bin", np.float32) for name, stem in forms.items()}
    for path in root.glob(f"healthy/*.{dropped}"):
        path.unlink()
    log = read(root / "healthy")
    for name, values in right.items():
        np.testing.assert_equal(log[name].ravel(), values)


@pytest.mark.parametrize("tool", ["esp"])
def test_the_exponents_of_esp_are_the_scales(root):
    log = read(root / "healthy")
    start = re.search(rf"%{SIDE}, shape.*exponents: \[(.*)\].*\nvalue: array\(\[(.*),", text_of_side(root).read_text())
    scale, integers = 2.0 ** int(start[1]), [int(word) for word in start[2].split(",")]
    assert log.origin.encodings[SIDE].scale == (scale,)
    assert (log[SIDE].transpose(0, 2, 3, 1).flat[: len(integers)] / scale).tolist() == integers


@pytest.mark.parametrize("tool", ["esp"])
def test_an_export_without_test_values_says_how_to_get_them(root):
    path = text_of_side(root)
    path.write_text(path.read_text().partition("test inputs value:")[0])
    for given in path, path.parent:
        with pytest.raises(WorkbenchError, match="export_test_values=True"):
            read(given)


@pytest.mark.parametrize("tool", ["nncase"])
def test_the_second_column_of_nncase_is_read(root):
    column = np.loadtxt(text_of_side(root), np.float32, delimiter=",", skiprows=1)[:, 1]
    np.testing.assert_equal(read(root / "healthy")[SIDE].ravel(), column)


@pytest.mark.parametrize("tool", ["esp", "nncase"])
def test_text_as_windows_saves_it_gives_the_same_values(root):
    path, right = text_of_side(root), dict(read(root / "healthy"))
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    np.testing.assert_equal(dict(read(root / "healthy")), right)


@pytest.mark.parametrize("tool", ["esp", "nncase"])
@pytest.mark.parametrize("kept", [-3, -40, -3000, 200])
def test_truncated_text_is_refused_by_name(root, kept):
    path = text_of_side(root)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(WorkbenchError, match=f"{path.name}.* truncated"):
        read(root / "healthy")


def test_other_files_that_end_in_csv_or_info_are_left_out(tmp_path):
    log = workbench.record(MODEL, "cpu", INPUTS)
    np.savez(tmp_path / "layers.npz", **log)
    (tmp_path / "x.csv").write_text("name,label\na,1\n")
    (tmp_path / "build.info").write_text("built on Monday\n")
    np.testing.assert_equal(dict(read(tmp_path)), dict(log))


@pytest.mark.parametrize(("case", "cause"), [("nncase-maxpool", "padding"), ("nncase-resize", "attribute")])
def test_the_known_faults_of_the_simulator_of_nncase_are_found(case, cause):
    model = onnx.load(DATA / case / "model.onnx")
    result = workbench.compare(model, DATA / case / "outputs.npz", DATA / case / "inputs.npz")
    assert causes(result) == [((model.graph.node[0].name,), "fault", cause)]


@pytest.mark.parametrize("tool", ["nncase"])
def test_a_gemm_with_the_name_of_its_output_is_not_judged_by_a_file_that_two_tensors_share(root):
    model = onnx.load(MODEL)
    model.graph.node[-1].name = model.graph.node[-1].output[0]
    folder = next(root.glob("healthy/**/fc"))
    (folder / "Gemm.csv").replace(folder / "Gemm_output_0.csv")
    result = workbench.compare(model, root / "healthy", INPUTS)
    assert result.ok and str(result).startswith("INCONCLUSIVE")
