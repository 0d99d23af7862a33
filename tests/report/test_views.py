import csv
import json
import pickle
import re
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import workbench
from tests.build import Net, cnn
from tests.fakes import faulty, plain
from tests.model.models import chain
from tests.report.results import NAMES, Page, broken, fused, hostile, line_of, on_pictures, without_hints
from workbench._cli.main import main
from workbench._pipeline import checks as pipeline


def test_the_summary_leads_with_the_verdict_and_says_what_to_do():
    assert str(workbench.compare(chain(), "cpu")).startswith("OK: chain on cpu matches the CPU.\nUsable: against")
    assert str(broken()).startswith("FAULT: net on run is wrong at 'conv2'.") and "What to do: " in str(broken())


def test_names_cannot_steer_the_terminal():
    model, feed = line_of(NAMES)
    result = workbench.compare(model, faulty({NAMES[-1]: np.abs}), feed)
    assert "\x1b" not in str(result) + repr(result[-1]) and "is wrong at" in str(result).splitlines()[0]


def test_names_stay_text_in_displays_that_need_no_script_and_no_network():
    model, feed = line_of(NAMES)
    for shown in hostile(), hostile().findings[0], hostile()[1], workbench.record(model, "cpu", feed):
        page = Page(shown._repr_html_())
        assert "script" not in page.tags and NAMES[0] in page.text and NAMES[1] in page.text
        assert all(link.startswith("data:") for link in page.links)


def test_every_style_is_confined_to_the_display():
    style = re.search("<style>(.*)</style>", hostile()._repr_html_(), re.S)[1]
    rules = re.findall(r"([^{}]+){", re.sub(r"/\*.*?\*/|@(container|media).*?{", "", style))
    assert rules and all(selector.strip().startswith(".workbench") for rule in rules for selector in rule.split(","))


def test_names_stay_text_in_plots():
    figure = Figure()
    assert hostile().plot(figure.add_subplot()) is figure
    assert [(label.get_text(), label.get_parse_math()) for label in figure.axes[0].texts] == [("$x_1$", False)]
    model, feed = line_of(["$x_1$", "$\\frac{$"])
    figure = workbench.compare(model, "cpu", feed).plot()
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.axes[1].get_xticklabels()[0].get_text() == r"\$x_1\$"


def test_the_csv_is_the_table_of_layers_with_no_formula(tmp_path):
    with hostile().to_csv(tmp_path / "csv").open(encoding="utf-8", newline="") as file:
        assert [row["name"] for row in csv.DictReader(file)] == [*NAMES[:2], "'=SUM(A1)", *NAMES[3:]]
    read = pd.read_csv(broken().to_csv(tmp_path / "csv"))
    assert list(read) == list(broken().layers) and list(read.sqnr_db) == pytest.approx(list(broken().layers.sqnr_db))


def test_the_command_writes_the_csv(tmp_path):
    subprocess.run([sys.executable, "-m", "workbench", "compare", "digits", "cpu", "--csv", tmp_path / "t"], check=True)
    assert list(pd.read_csv(tmp_path / "t").status) == ["ok"] * 12


def test_the_json_is_standard(tmp_path):
    content = json.loads(broken().to_json(tmp_path / "json").read_text(), parse_constant=pytest.fail)
    assert content["ok"] is False and [row["name"] for row in content["layers"]] == list(broken().layers.name)


def test_only_the_fault_is_above_the_noise_band():
    ax = broken().plot(kind="noise").axes[0]
    band = ax.patches[0].get_data().values
    above = [round(x) for dots in ax.collections for x, y in dots.get_offsets() if y > band[round(x)]]
    assert list(broken().layers.name[above]) == ["conv2"]


def test_top5_sets_the_classes_side_by_side():
    model, feed = cnn()
    result = workbench.compare(model, faulty({"softmax": lambda x: x[:, ::-1]}), feed)
    scores, table = plain(model, feed)["softmax"][0], result.top5
    assert list(table.golden_class) == list(np.argsort(-scores)[:5]) == list(9 - table.device_class)
    assert table.cosine[0] == pytest.approx(scores @ scores[::-1] / (scores @ scores))
    assert [label.get_text() for label in result.plot(kind="top5").axes[0].texts][5:] == [*map(str, table.device_class)]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"ax": "plot.png"}, "savefig"), ({"kind": "nose"}, "'noise'"), ({"kind": "quantization"}, "golden=")],
)
def test_a_plot_that_cannot_be_made_says_why(options, message):
    with pytest.raises(workbench.WorkbenchError, match=message):
        broken().plot(**options)


def test_a_simulator_is_called_one_in_every_view():
    result = workbench.compare("digits", "vsi-sim", np.random.default_rng(0).random((2, 1, 8, 8), np.float32))
    log = workbench.record(result.quantized_model, "vsi-sim")
    assert all("(simulator)" in Page(shown._repr_html_()).text for shown in (result, result["conv1"], log))
    ax = result.plot(kind="quantization").axes[0]
    assert "(simulator)" in ax.get_title("left") and "(simulator)" in workbench.summary([result]).index[0]
    assert list(ax.lines[0].get_ydata()) == list(result.quantization.sqnr_db)


def test_the_log_of_a_dump_shows_which_file_holds_what(tmp_path):
    model, feed = cnn()
    np.save(tmp_path / "conv2.npy", workbench.record(model, "cpu", feed)["conv2"])
    assert re.search(r"conv2\.npy\s*conv2", Page(workbench.read_log(tmp_path, model)._repr_html_()).text)


def test_a_loaded_result_shows_and_reports_the_same(tmp_path):
    live, loaded = broken(), workbench.load(broken().save(tmp_path / "result"))
    assert live.to_html(tmp_path / "a").read_bytes() == loaded.to_html(tmp_path / "b").read_bytes()
    assert live["add"]._repr_html_() == loaded["add"]._repr_html_()


def test_a_finding_and_a_layer_leave_their_process_and_show_the_same(tmp_path):
    live = broken().findings[0], broken()["add"]
    finding, layer = pickle.loads(pickle.dumps(live))
    assert finding == live[0] and list(map(without_hints, (finding, layer))) == list(map(without_hints, live))
    with pytest.raises(workbench.WorkbenchError, match="loaded result"):
        finding.export(tmp_path)


def test_a_table_of_findings_has_their_public_members_alone():
    table = pd.DataFrame(broken().findings)
    assert list(table.layers) == [("conv2",)] and not table.columns.str.startswith("_").any()


def test_the_report_says_that_it_is_partial_and_what_was_not_checked(tmp_path):
    model, feed = cnn()

    def interrupted():
        yield feed
        raise KeyboardInterrupt

    assert "OK (partial)" in Page(workbench.compare(model, "cpu", interrupted())._repr_html_()).text
    result = workbench.compare(model, {"relu1": workbench.record(model, "cpu", feed)["relu1"]}, feed)
    text = Page(result.to_html(tmp_path / "report").read_text("utf-8")).text
    assert re.search(r"Not checked\s+12 layers\s+no tensor after it is logged: conv2, sigmoid", text)


def test_hundreds_of_findings_are_all_in_the_report_and_leave_the_notebook_short(tmp_path):
    model, feed = line_of([f"layer{n}" for n in range(200)])
    rng = np.random.default_rng(0)
    result = workbench.compare(model, {name: rng.random((2, 6), np.float32) for name in _outputs(model)}, feed)
    report = result.to_html(tmp_path / "report").read_text("utf-8")
    assert report.count('id="finding-') == len(result.findings) == 200 and len(report) < 2e6
    assert "first 20 of 200 findings" in result.findings._repr_html_() and "and 180 more" in repr(result.findings)
    assert "All 200 findings" in result._repr_html_() and len(result._repr_html_()) < 4e5


def test_summary_has_a_row_for_each_result_or_for_each_layer():
    model, feed = cnn()
    healthy = workbench.compare(model, "cpu", feed)
    table = workbench.summary([healthy, broken(), healthy])
    assert list(table.index) == ["cpu", "run", "cpu #2"] and list(table.verdict) == ["OK", "FAULT", "OK"]
    assert list(table.layer) == ["", "conv2", ""]
    table = workbench.summary({"old": healthy, "new": broken()}, "status")
    assert list(table.index) == list(healthy.layers.name) and list(table.query("old != new").index) == ["conv2"]
    for arguments in ([],), (3,), (["cpu"],), ([healthy], "state"):
        with pytest.raises(workbench.WorkbenchError):
            workbench.summary(*arguments)


def test_top_classes_are_those_of_the_sample_that_is_wrong(tmp_path):
    result = on_pictures(tmp_path)
    for shown in result, workbench.load(result.save(tmp_path / "result", arrays=False)):
        assert set(shown.top5["sample"]) == {27} and list(shown.top5.golden_class) == list(9 - shown.top5.device_class)
        assert "item 0 of sample 27, without taps" in Page(shown._repr_html_()).text


def test_the_best_class_has_the_longest_bar_when_all_scores_are_negative():
    net = Net()
    model, feed = net.done(net.LogSoftmax("scores", net.input("x", net.normal(1, 10))))
    heights = [bar.get_height() for bar in workbench.compare(model, "cpu", feed).plot(kind="top5").axes[0].patches[:5]]
    assert heights == sorted(heights, reverse=True) and heights[-1] > 0


def test_a_fusion_is_plotted_at_its_error_without_taps():
    (finding,), ax = fused().findings, fused().plot(kind="error").axes[0]
    dots = {found.get_label(): found.get_offsets() for found in ax.collections}
    assert set(dots) == {"device error, local: ok", "wrong without taps"}
    assert list(dots["wrong without taps"][:, 1]) == pytest.approx(
        [10 ** (-finding.sqnr_db / 20)] * len(finding.layers)
    )
    assert fused().top5.cosine[0] < 0 and "run without taps" in Page(fused()["second"]._repr_html_()).text


def test_the_plot_labels_the_headlines_layer_before_an_earlier_one():
    model, feed = line_of([f"layer{n}" for n in range(30)])
    result = workbench.compare(model, faulty({"layer3": lambda x: x * 1.01, "layer5": lambda x: x * 9}), feed)
    assert [label.get_text() for label in result.plot(kind="error").axes[0].texts] == ["layer5"]
    assert result.findings[0].layers == ("layer5",)


def test_a_layer_is_called_right_or_wrong_only_if_it_was_measured_so():
    model, feed = cnn()
    thin = workbench.compare(model, faulty({"conv2": np.negative}), feed, layers=["relu1", "sigmoid"])
    for layer in thin["conv1"], thin[2], fused()["first"]:
        assert "is right on" not in repr(layer) and "it is wrong" not in repr(layer)
    assert "not measured on its own" in repr(thin["conv1"]) and "With taps it passes" in repr(fused()["first"])
    verdict = broken()._verdict
    disputed = workbench.Comparison(replace(verdict, findings=(replace(verdict.findings[0], severity="disputed"),)), {})
    assert "disagree here" in repr(disputed["conv2"]) and "it is wrong" not in disputed._repr_html_()


def test_values_that_differ_print_differently():
    net = Net()
    model, feed = net.done(net.Abs("y", net.input("x", np.full(4, 275842093, np.int32))))
    result = workbench.compare(model, faulty({"y": lambda x: x.astype(np.float32).astype(np.int32)}), feed)
    assert re.search(r"\[0\]\s*275842093\s*275842093\s*275842080", Page(result["y"]._repr_html_()).text)


def test_a_change_to_a_layers_array_leaves_the_result_as_it_is(tmp_path):
    before = broken().save(tmp_path / "before").read_bytes()
    for name in "golden", "device", "replayed":
        array = getattr(broken()["conv1"], name)
        array -= 1
    assert broken().save(tmp_path / "after").read_bytes() == before


def test_any_samples_arrays_can_be_had(tmp_path):
    model, feed = cnn()
    feeds = [{"x": feed["x"] * factor} for factor in (1, 2, 3)]
    right = [workbench.record(model, plain, one)["conv2"] for one in feeds]
    log = workbench.record(model, plain, feeds)
    for result in workbench.compare(model, plain, feeds), workbench.compare(model, log):
        for index in 2, 0, 1:
            assert result["conv2", index].sample == index
            np.testing.assert_array_equal(result["conv2", index].device, right[index])
    with pytest.raises(workbench.WorkbenchError, match="no sample 3"):
        result["conv2", 3]
    with pytest.raises(workbench.WorkbenchError, match="loaded result"):
        workbench.load(result.save(tmp_path / "result"))["conv2", 1]
    with pytest.raises(workbench.WorkbenchError, match="were an iterator"):
        workbench.compare(model, plain, iter([feed] * 3))["conv2", 2]


def test_a_second_ctrl_c_keeps_the_partial_result(monkeypatch, caplog):
    model, feed = cnn()

    def samples():
        yield feed
        signal.raise_signal(signal.SIGINT)

    build = pipeline.build_result
    monkeypatch.setattr(pipeline, "build_result", lambda *given: signal.raise_signal(signal.SIGINT) or build(*given))
    result = workbench.compare(model, faulty({"conv2": np.negative}), samples())
    assert [finding.layers for finding in result.findings] == [("conv2",)] and "interrupted twice" in str(result)
    assert "The result is partial" in caplog.text and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_two_outputs_of_the_command_cannot_be_one_file(tmp_path, capsys):
    assert main(["compare", "digits", "cpu", "--html", f"{tmp_path}/x", "--csv", f"{tmp_path}/./x"]) == 2
    assert "named for two outputs" in capsys.readouterr().err and not (tmp_path / "x").exists()


def _outputs(model):
    return [node.output[0] for node in model.graph.node]
