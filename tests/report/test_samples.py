"""A layer on one sample has that sample's verdict and figures, in Python and in a report."""

import pickle

import numpy as np
import pytest

import workbench
from tests.build import Net, cnn
from tests.fakes import faulty, plain
from tests.report.results import Page, fusing_inputs, saturating, saturating_inputs
from workbench._report import thumbnails

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect


@pytest.mark.parametrize(
    ("name", "sample", "status"), [("conv2", 1, "ok"), ("conv2", 3, "fault"), ("conv2", 7, "fault"), ("pool", 0, "ok")]
)
def test_a_layer_on_a_sample_has_the_figures_of_a_comparison_of_that_sample_alone(name, sample, status):
    model, device, feeds = saturating_inputs()
    alone = workbench.compare(model, device, feeds[sample]).layers.set_index("name").loc[name]
    layer = pickle.loads(pickle.dumps(saturating()[name, sample]))
    shown = Page(layer._repr_html_()).text
    assert layer.status == alone.status == status and repr(layer).startswith(f"{status}: {name!r}")
    assert (f"up to {alone.max_abs:.3g}, SQNR {alone.sqnr_db:.1f} dB" if alone.max_abs else "none, cosine") in shown
    assert ("it is wrong" in shown) == ("clamped" in shown) == (status == "fault") and "all 8 samples" not in shown
    assert f"on sample {sample}" in repr(layer) and f"on sample {sample}" in layer.plot(kind="errors").axes[
        0
    ].get_title("left")


def test_figures_over_all_samples_say_so():
    assert "over all 8 samples" in repr(saturating()["pool"])
    assert "(tapped run, over all 8 samples)" in saturating()["pool"]._repr_html_()
    assert "over all 8 samples" in saturating().plot().axes[0].get_title("left")


def test_a_fault_on_a_sample_that_evaluate_did_not_judge_shows_on_that_sample():
    model, feed = cnn()
    feeds = [{"x": feed["x"] * np.float32(1 + at / 8)} for at in range(6)]

    def device(model, feed):
        is_wrong = len(model.graph.output) > 1 and np.array_equal(feed.get("x"), feeds[5]["x"])
        return (faulty({"conv2": np.negative}) if is_wrong else plain)(model, feed)

    result = workbench.evaluate(model, device, feeds)
    assert result.samples.status[5] == "unchecked" and (result["conv2"].status, result["conv2", 5].status) == (
        "ok",
        "fault",
    )


def test_a_merged_layer_has_its_regions_status_on_the_sample():
    result = workbench.compare(*saturating_inputs(), layers=["relu1", "add"])
    assert [result["conv2", sample].status for sample in (1, 7)] == ["ok", "fault"]


def test_a_layer_that_did_not_read_a_wrong_tap_is_right_on_any_sample():
    model, feed = cnn()
    log = workbench.record(model, plain, [feed] * 3)
    for sample in log.samples:
        sample.tensors["conv2"] = -sample.tensors["conv2"]
    result = workbench.compare(model, log)
    assert [result[name, 2].status for name in ("swish", "sigmoid", "conv2")] == ["ok", "ok", "fault"]


def test_a_fusion_is_wrong_only_on_the_samples_that_show_it():
    model, device, feed = fusing_inputs()
    result = workbench.compare(
        model, lambda m, x: (device if x["x"].any() else plain)(m, x), [feed, {"x": 0 * feed["x"]}, feed]
    )
    assert [result["second", sample].status for sample in range(3)] == ["fault", "ok", "fault"]
    assert "tapped run, on sample 2" in result["second", 2]._repr_html_()


@pytest.mark.parametrize("run", [workbench.compare, workbench.evaluate])
def test_an_input_that_has_changed_is_refused(tmp_path, run):
    model, feed = cnn()
    arrays = [feed["x"].copy() for _ in range(4)]
    np.save(tmp_path / "x.npy", feed["x"])
    result = run(model, plain, [*arrays, tmp_path / "x.npy"])
    for array in arrays[0], arrays[3]:
        array += 1
    np.save(tmp_path / "x.npy", -feed["x"])
    for sample, name in (3, "Sample 3"), (4, r"Sample 4 \(x.npy\)"):
        with pytest.raises(workbench.WorkbenchError, match=f"{name} has other values now"):
            result["conv1", sample]
    np.testing.assert_array_equal(result["conv1", 0].golden, result["conv1", 2].golden)


def test_a_step_whose_data_has_changed_is_refused_and_one_whose_state_rounds_otherwise_is_not():
    net, rng = Net(), np.random.default_rng(0)
    chunks = [net.normal(1, 16) for _ in range(5)]
    model, feed = net.done(net.Add("total", net.input("chunk", chunks[0]), net.input("state", net.normal(1, 16))))

    def device(model, feed):
        return {n: x * (1 + np.float32(2**-23) * (rng.random(x.shape) < 0.5)) for n, x in plain(model, feed).items()}

    def advance(feed, outputs, step):
        return {"chunk": chunks[step], "state": outputs["total"]}

    result = workbench.compare(model, device, feed, steps=5, advance=advance)
    steps = [step for step in range(1, 5) if result["total", step].status == "ok"]
    assert steps == [1, 2, 3, 4]
    before = [result["total", step].golden for step in steps]
    for chunk in chunks[1:]:
        chunk += 1
    refused = 0
    for step, golden in zip(steps, before, strict=True):
        try:
            np.testing.assert_allclose(result["total", step].golden, golden, atol=1e-5)
        except workbench.WorkbenchError as error:
            refused += f"Sample {step} has other values now" in str(error)
    assert refused >= 3  # the worst step is kept


def test_a_fusion_leads_with_the_layer_that_its_evidence_names():
    model, _, feed = fusing_inputs()

    def device(model, feed):
        is_tapped = "first" in [output.name for output in model.graph.output]
        for node in model.graph.node:
            node.op_type = "Identity" if node.name == "second" and not is_tapped else node.op_type
        return plain(model, feed)

    result = workbench.compare(model, device, feed)
    (finding,) = result.findings
    assert finding.cause == "fusion" and "the Relu is left out in Relu 'second'" in finding.evidence
    assert finding.layers[0] == result.explore().layer == "second" and "first" in finding.layers
    assert result.remedy().comparison.ok


def test_the_explorer_takes_a_layer_as_the_result_does():
    explorer = saturating().explore()
    for key, name in (3, "sigmoid"), (np.int64(-1), "softmax"), ("conv2", "conv2"):
        explorer.layer = key
        assert explorer.layer == name
    for trait, value in ("layer", 14), ("layer", "cnv2"), ("layer", None), ("sample", 8), ("sample", "1"):
        with pytest.raises(workbench.WorkbenchError):
            setattr(explorer, trait, value)


def test_the_worst_samples_have_pictures_however_late_they_come(monkeypatch):
    monkeypatch.setattr(thumbnails, "PICTURES", 2)
    album, (_, feed) = thumbnails.Album(), cnn()
    for index, badness in enumerate([None, None, 1, None, 5, 2, 9, 3]):
        album.add(index, feed, badness)
    assert list(album.pictures) == ["0", "1", "4", "6"]


def test_a_report_keeps_the_layer_and_shows_nothing_of_another_sample(explore):
    ui = explore(saturating())
    heading = ui.inspector.locator("h3")
    assert (
        ui.column(ui.samples, "#")[:2] == ["7", "3"] and "over all 8 samples" in ui.root.locator(".plot").inner_text()
    )
    ui.sample(1).click()
    expect(ui.inspector).to_contain_text("No layer fails its check on this sample.")
    assert (
        "fault" not in ui.inspector.inner_text().split("Resolution")[0] and not ui.inspector.locator("canvas").count()
    )
    ui.button("Show sample 7").click()
    expect(heading).to_have_text("fault conv2 Conv · on sample 7")
    ui.row("pool").click()
    ui.sample(3).click()
    expect(heading).to_have_text("pool MaxPool · on sample 3")
    ui.sample(0).click()
    expect(ui.inspector).to_contain_text("none (tapped run, on sample 0)")
    ui.button("Back to all samples").click()
    expect(heading).to_have_text("ok pool MaxPool · over all 8 samples")
    ui.expect_selected("pool")
