from itertools import product

import numpy as np
import pytest

import workbench
from tests.build import Net, cnn
from tests.fakes import garbled, one_element, scaled
from tests.judge.verdicts import causes, faults
from tests.logs.dumps import writers as w
from workbench._cli.main import main

BUILT = w.float_cnn()


def junk(x):
    return np.random.default_rng(1).standard_normal(x.shape).astype(x.dtype)


def reordered(x):
    return w.last(x).reshape(x.shape)


def chain(length, seed=0, activation="Tanh"):
    """Convolutions and activations in turn, whose tensors all have one size."""
    net = Net(seed)
    x = net.input("x", np.random.default_rng(7).standard_normal((1, 4, 8, 8), np.float32))
    for index in range(0, length, 2):
        weights = net.rng.normal(0, 0.25, (4, 4, 3, 3)).astype(np.float32)
        x = getattr(net, activation)(f"t{index + 1}", net.Conv(f"t{index}", x, weights, pads=[1] * 4))
    return net.done(x)


def branches():
    """Two layers that should give the same values."""
    net = Net()
    x = net.input("x", net.normal(4, 16))
    return net.done(net.Tanh("left", x), net.Tanh("right", x))


@pytest.mark.parametrize("damage", [junk, np.zeros_like, np.negative, one_element, lambda x: x * np.nan])
@pytest.mark.parametrize("tensor", ["conv1", "add", "softmax"])
def test_a_grossly_wrong_file_with_no_name_is_matched_and_accused(tensor, damage, tmp_path):
    w.vsinpu(tmp_path, run := w.Run(BUILT, {tensor: damage}))
    assert faults(run.compare(tmp_path)) == [(tensor,)]


@pytest.mark.parametrize("write", [w.vsinpu, w.vsi_driver])
def test_a_wrong_file_is_placed_among_tensors_that_were_not_dumped(write, tmp_path):
    write(tmp_path, run := w.Run(BUILT, {"conv2": junk}, keep={"relu1", "swish", "add", "relu4", "softmax"}))
    assert faults(run.compare(tmp_path)) == [("conv2", "sigmoid", "swish")]


@pytest.mark.parametrize("tensor", ["conv2", "average"])
def test_a_file_that_is_wrong_while_its_readers_are_right_is_accused(tensor, tmp_path):
    run = w.Run(BUILT)
    run.tensors[tensor] = junk(run.tensors[tensor])
    w.vsi_driver(tmp_path, run)
    assert faults(run.compare(tmp_path)) == [(tensor,)]


@pytest.mark.parametrize("write", [w.vsinpu, w.qnn, w.npy, w.npy_unnamed, w.text])
@pytest.mark.parametrize("tensor", ["conv1", "conv3"])
def test_a_layout_fault_is_not_read_away(write, tensor, tmp_path):
    write(tmp_path, run := w.Run(BUILT, {tensor: reordered}))
    assert faults(run.compare(tmp_path)) == [(tensor,)]


def test_one_reordered_file_in_a_dump_in_the_models_order_is_a_fault(tmp_path):
    run = w.Run(BUILT)
    run.tensors["conv2"] = reordered(run.tensors["conv2"])
    for name, array in run.tensors.items():
        w.put(tmp_path / f"Result_0/{name}.raw", array.tobytes())
    assert faults(run.compare(tmp_path)) == [("conv2",)]


def test_a_dump_with_channels_last_may_keep_the_models_order_in_places(tmp_path):
    w.qnn(tmp_path, run := w.Run(BUILT))
    w.put(tmp_path / "Result_0/pool.raw", run.tensors["pool"].tobytes())
    layouts = workbench.read_log(tmp_path, run.model, run.feed).matches.set_index("tensor").layout
    assert (layouts["pool"], layouts["add"]) == ("model", "channels last") and not run.compare(tmp_path).findings


def test_a_drivers_own_transposes_are_left_out(tmp_path):
    w.vsi_driver(tmp_path, run := w.Run(BUILT, keep={"relu1", "swish", "add", "softmax"}))
    extra = "LayerDump/layerOut_0_uid_-1_NodeID_9_TensorTranspose.txt"
    w.put(tmp_path / extra, w.lines(run.tensors["relu1"].swapaxes(2, 3), "%f"))
    result = run.compare(tmp_path)
    assert not result.findings and f"Left out of the dump: '{extra}'" in str(result)


def numbered(folder, arrays):
    for node, array in enumerate(arrays.values()):
        w.put(folder / f"layerOut_0_uid_-1_NodeID_{node}_Layer.txt", w.lines(array, "%f"))


def named(folder, arrays):
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)


def nameless(folder, arrays):
    named(folder, {f"blob{index}": array for index, array in enumerate(arrays.values())})


EXTRA = {
    "before folding": lambda x: (x - 0.3) / np.float32([0.5, 2, 1, 1.5]).reshape(4, 1, 1),
    "partial sum": lambda x: (x + junk(x) * x.std()) / 2,
    "scaled": scaled(3),
    "slightly scaled": scaled(1.15),
    "nearly equal": scaled(1.01),
    "noise": junk,
    "weights": lambda x: junk(x).reshape(8, 8, 2, 2),
}


def with_extra(run, extra, source, keep):
    """The tensors in `keep`, and just before `source` one that the graph does not have."""
    arrays = {}
    for name, array in run.tensors.items():
        arrays |= ({"extra": EXTRA[extra](array)} if name == source else {}) | ({name: array} if name in keep else {})
    return arrays


@pytest.mark.parametrize("write", [numbered, named, nameless])
@pytest.mark.parametrize(
    ("extra", "source"),
    [pair for pair in product(EXTRA, ["t0", "t2", "t3", "t7"]) if pair != ("nearly equal", "t2")],  # that one is t2
)
def test_a_file_that_the_graph_has_no_tensor_for_is_left_out(write, extra, source, tmp_path):
    run, keep = w.Run(chain(8, activation="Relu")), ["t0", "t1", "t3", "t5", "t7"]
    write(tmp_path, with_extra(run, extra, source, keep))
    log = workbench.read_log(tmp_path, run.model, run.feed)
    assert list(log) == keep
    result = workbench.compare(run.model, log)
    assert not result.findings and "Left out of the dump" in str(result)


@pytest.mark.parametrize("write", [numbered, nameless])
def test_an_extra_file_is_not_taken_for_the_only_tensor_that_is_missing(write, tmp_path):
    run = w.Run(chain(4, activation="Relu"))
    write(tmp_path, with_extra(run, "before folding", "t0", {"t0", "t1", "t3"}))
    assert not run.compare(tmp_path).findings


@pytest.mark.parametrize("write", [numbered, nameless])
def test_an_extra_file_is_left_out_far_before_the_next_file(write, tmp_path):
    run = w.Run(chain(16, activation="Relu"))
    write(tmp_path, with_extra(run, "noise", "t2", {"t15"}))
    assert not run.compare(tmp_path).findings


@pytest.mark.parametrize("write", [numbered, named, nameless])
@pytest.mark.parametrize("damage", [junk, garbled, scaled(1.15)])
def test_a_wrong_layer_is_found_beside_an_extra_file(write, damage, tmp_path):
    run = w.Run(chain(8, activation="Relu"), {"t4": damage})
    write(tmp_path, with_extra(run, "before folding", "t0", {"t0", "t1", "t3", "t4", "t5", "t7"}))
    assert faults(run.compare(tmp_path)) == [("t4",)]


def test_the_matches_say_how_each_file_was_read_and_are_stored(tmp_path):
    w.vitis(tmp_path / "dump", run := w.Run(w.uint8_cnn()))
    (tmp_path / "dump/README.txt").write_text("From the board.")
    log = workbench.read_log(tmp_path / "dump", run.model, run.feed)
    rows = log.matches.set_index("file")
    conv = ["conv2_QuantizeLinear_Output", "name with additions", "channels last", "raw, other sign", ""]
    assert list(rows.loc["dump/subgraph_0/internal/0.conv2_fix.bin"]) == conv
    assert list(rows.loc["README.txt"]) == ["", "", "", "", "it holds no tensor"]
    assert workbench.read_log(log.save(tmp_path / "log"), run.model).matches.equals(log.matches)


def test_signed_bytes_stand_for_an_unsigned_tensor(tmp_path):
    w.vitis(tmp_path, run := w.Run(w.quantized(BUILT)))
    log = workbench.read_log(tmp_path, run.model, run.feed)
    np.testing.assert_equal(log["add_QuantizeLinear_Output"], run.tensors["add_QuantizeLinear_Output"])


def test_names_that_collide_are_settled_by_content(tmp_path):
    net = Net()
    run = w.Run(net.done(net.Tanh("a_b", net.dense("a/b", net.input("x", net.normal(4, 16)), 16, 16))))
    np.save(tmp_path / "a_b.npy", run.tensors["a/b"])
    np.save(tmp_path / "a-b.npy", run.tensors["a_b"])
    np.testing.assert_equal(dict(workbench.read_log(tmp_path, run.model, run.feed)), run.tensors)


def test_equal_files_for_equal_branches_need_no_choice(tmp_path):
    w.vsinpu(tmp_path, run := w.Run(branches()))
    assert list(run.compare(tmp_path).layers.status) == ["ok", "ok"]


@pytest.mark.parametrize("damage", [garbled, junk, one_element])
def test_a_choice_that_changes_the_verdict_is_left_to_the_user(damage, tmp_path, capsys):
    run = w.Run(branches(), {"right": damage})
    for index, array in enumerate(run.tensors.values()):
        w.put(tmp_path / f"dump/npu_res{index}.txt", w.lines(array))
    with pytest.raises(workbench.WorkbenchError, match=r"Cannot tell.*npu_res1\.txt.*mapping="):
        run.compare(tmp_path / "dump")
    assert faults(run.compare(tmp_path / "dump", mapping={"npu_res1.txt": "right"})) == [("right",)]
    np.save(tmp_path / "x.npy", run.feed["x"])
    line = ["compare", w.saved(run.model, tmp_path / "m.onnx"), str(tmp_path / "dump"), "--inputs", f"{tmp_path}/x.npy"]
    assert main([*line, "--map", "npu_res1.txt=left"]) == 1 and "'left'" in capsys.readouterr().out
    assert main([*line, "--map", "npu_res1.txt="]) == 0


def test_two_different_files_with_one_name_are_refused_until_one_is_left_out(tmp_path):
    w.npy(tmp_path / "old", w.Run(BUILT))
    w.npy(tmp_path / "new", run := w.Run(BUILT, {"conv2": garbled}))
    with pytest.raises(workbench.WorkbenchError, match=r"both hold .* and they differ"):
        run.compare(tmp_path)
    assert faults(run.compare(tmp_path, mapping={"old/*": None})) == [("conv2",)]


@pytest.mark.parametrize(
    ("mapping", "message"),
    [({"conv9.npy": "conv1"}, "no file 'conv9.npy'"), ({"conv1": "conv9"}, "no layer gives"), (["conv1"], "a dict")],
)
def test_a_wrong_mapping_is_refused(mapping, message, tmp_path):
    w.npy(tmp_path, run := w.Run(BUILT))
    with pytest.raises(workbench.WorkbenchError, match=message):
        run.compare(tmp_path, mapping=mapping)


@pytest.mark.parametrize("write", [w.vsinpu, w.vsinpu_pairs, w.ovxlib, w.qnn, w.npz])
@pytest.mark.parametrize("build", [w.float_cnn, w.uint8_cnn])
def test_a_dump_of_another_input_gives_one_finding_on_the_first_layer(write, build, tmp_path):
    model, feed = build()
    write(tmp_path, w.Run((model, {"x": junk(feed["x"])})))
    result = workbench.compare(model, tmp_path, feed)
    [finding] = result.findings
    assert finding.layers == (result.layers.name[0],) and "another input" in finding.evidence


def test_another_input_gives_one_finding_where_several_layers_read_it(tmp_path):
    model, feed = branches()
    w.npy(tmp_path, w.Run((model, {"x": junk(feed["x"])})))
    [finding] = workbench.compare(model, tmp_path, feed).findings
    assert finding.layers[0] == "left" and "another input" in finding.evidence


def test_a_dump_that_holds_its_input_leaves_no_such_doubt(tmp_path):
    w.onnx_test_data(tmp_path, run := w.Run(BUILT, {"conv1": lambda x: 2 * x}))
    assert causes(result := workbench.compare(run.model, tmp_path)) == [(("conv1",), "fault", "scale")]
    assert "another input" not in str(result)


@pytest.mark.parametrize(**w.every_format)
def test_a_dump_of_another_model_is_refused(write, tmp_path):
    write(tmp_path, w.Run(cnn(width=5, size=6)))
    with pytest.raises(
        workbench.WorkbenchError, match=r"(?=.*another model)(?=.*\.(txt|bin|raw|np.|ten|pb|json|safe))"
    ):
        workbench.compare(BUILT[0], tmp_path, BUILT[1])


def test_a_dump_made_with_other_weights_is_called_out(tmp_path):
    run = w.Run((cnn(seed=1, width=8, size=8)[0], BUILT[1]))
    w.vsinpu(tmp_path / "unnamed", run)
    w.npy(tmp_path / "named", run)
    with pytest.raises(workbench.WorkbenchError, match="another model"):
        workbench.compare(BUILT[0], tmp_path / "unnamed", BUILT[1])
    assert "another model" in str(workbench.compare(BUILT[0], tmp_path / "named", BUILT[1]))


@pytest.mark.parametrize("damages", [{}, {"t0": junk}, {"t30": junk}])
def test_each_of_many_files_of_one_size_finds_its_tensor(damages, tmp_path):
    w.vsinpu(tmp_path, run := w.Run(chain(60), damages))
    log = workbench.read_log(tmp_path, run.model, run.feed)
    for name, value in run.tensors.items():
        np.testing.assert_allclose(log[name], value, rtol=1e-5)
    assert faults(workbench.compare(run.model, log)) == [(name,) for name in damages]


@pytest.mark.parametrize("write", [w.vsinpu, w.vsi_driver, w.npy_unnamed])
@pytest.mark.parametrize("step", [1, 2])
def test_many_files_of_other_weights_are_refused(write, step, tmp_path):
    keep = {f"t{index}" for index in range(59, -1, -step)}
    write(tmp_path, w.Run(chain(60, seed=1, activation="Relu"), keep=keep))
    model, feed = chain(60, activation="Relu")
    with pytest.raises(workbench.WorkbenchError, match="The dump is from another model"):
        workbench.compare(model, tmp_path, feed)


def test_a_partial_dump_with_a_wrong_first_layer_is_not_taken_for_other_weights(tmp_path):
    w.vsinpu(tmp_path, run := w.Run(chain(60), {"t0": junk}, keep={f"t{index}" for index in range(1, 60, 2)}))
    assert faults(run.compare(tmp_path)) == [("t0", "t1")]


def test_a_device_whose_products_are_all_wrong_in_one_way_is_not_taken_for_other_weights(tmp_path):
    wrong = [f"t{index}" for index in range(0, 20, 2)]
    w.vsinpu(tmp_path, run := w.Run(chain(20), dict.fromkeys(wrong, scaled(2))))
    assert {name for names in faults(run.compare(tmp_path)) for name in names} == set(wrong)


@pytest.mark.parametrize("share", [0, 0.5, 0.9])
@pytest.mark.parametrize(**w.every_format)
def test_a_truncated_file_is_named(write, share, tmp_path):
    write(tmp_path, run := w.Run(BUILT, keep={"conv1", "pool", "softmax"}))
    path = max((path for path in w.files(tmp_path) if "golden" not in path.parts), key=lambda path: path.stat().st_size)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(workbench.WorkbenchError, match=rf"{path.name}.* truncated"):
        run.compare(tmp_path)


@pytest.mark.parametrize("build", [w.float_cnn, w.uint8_cnn])
def test_a_dump_of_the_output_alone_covers_every_layer(build, tmp_path):
    w.vsinpu(tmp_path / "healthy", run := w.Run(build(), keep={"softmax"}))
    layers = run.compare(tmp_path / "healthy").layers
    assert set(layers.status[layers.resolution <= 1]) == {"ok"} and not layers.note.str.contains("is logged").any()
    run.tensors["softmax"] = junk(run.tensors["softmax"])
    w.vsinpu(tmp_path / "faulty", run)
    assert "softmax" in faults(run.compare(tmp_path / "faulty"))[0]
