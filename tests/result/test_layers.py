import numpy as np
import pytest
from matplotlib.figure import Figure

import workbench
from tests.build import FLT_MAX, Net, cnn, encoder
from tests.fakes import faulty, one_element
from tests.model.models import FORMS, chain
from tests.report.results import Page, broken


def test_a_layer_opens_to_its_three_arrays():
    wrong, later = broken()["conv2"], broken()["conv3"]
    assert (wrong.status, later.status) == ("fault", "ok")
    assert np.count_nonzero(wrong.device != wrong.replayed) == np.count_nonzero(wrong.wrong) == 1
    assert np.allclose(later.device, later.replayed, atol=1e-5) and not np.allclose(later.device, later.golden)


def test_a_layer_goes_by_its_name_its_output_or_its_position():
    result = workbench.compare("digits", "cpu")
    assert {result[key].name for key in ("conv2", "conv2_out", 3, np.int64(-9))} == {"conv2"}
    assert {"conv2", "conv2_out"} <= set(result._ipython_key_completions_())
    for key, message in ("cnv2", "Did you mean 'conv2'"), (12, "has 12 layers"), (["conv2"], "No layer"):
        with pytest.raises(workbench.WorkbenchError, match=message):
            result[key]


def test_the_maps_show_where_the_wrong_element_is():
    layer = broken()["conv2"]
    [(_, channel, row, column)] = np.argwhere(layer.wrong)
    figure = Figure()
    assert layer.plot(figure.add_subplot(), kind="positions") is figure
    assert np.argwhere(figure.axes[0].images[0].get_array()).tolist() == [[row, column]]
    assert np.nonzero(layer.plot(kind="channels").axes[0].images[0].get_array())[0].tolist() == [channel]
    assert str([0, int(channel), int(row), int(column)]) in Page(layer._repr_html_()).text


def test_steps_are_counted():
    net = Net()
    model, feed = net.done(net.QuantizeLinear("q", net.input("x", net.normal(4, 25)), 0.1, np.uint8(128)))
    steps = np.repeat([1, -1, 9, 0], [5, 2, 1, 92]).reshape(4, 25)
    result = workbench.compare(model, faulty({"q": lambda x: (x + steps).astype(np.uint8)}), feed)
    assert [bar.get_height() for bar in result["q"].plot(kind="errors").axes[0].patches] == [0, 0, 2, 92, 5, 0, 1]


def test_masks_do_not_hide_the_values():
    model, feed = encoder(mask=-FLT_MAX)
    layer = workbench.compare(model, faulty({"masked": one_element}), feed)["masked"]
    assert all(layer.plot(kind=kind).axes[0].get_xlim()[0] > -100 for kind in ("scatter", "histogram", "errors"))


def test_a_layer_without_arrays_says_why(tmp_path):
    model, feed = cnn()
    merged = workbench.compare(model, "cpu", feed, layers=["relu1"])["conv1"]
    slim = workbench.load(broken().save(tmp_path / "result", arrays=False))
    assert slim["conv2"].device is not None
    for layer, reason in (merged, "merged into relu1"), (slim["conv1"], "saved result"):
        assert layer.golden is layer.device is layer.replayed is None and reason in layer._repr_html_()
        with pytest.raises(workbench.WorkbenchError, match=reason):
            layer.plot()


def scalar():
    net = Net()
    return net.done(net.ReduceSum("y", net.input("x", net.normal(3)), keepdims=0))[0]


def sequence():
    net = Net()
    return net.done(net.SplitToSequence("y", net.input("x", net.normal(3, 2))))[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("model", "device", "plots"),
    [
        pytest.param(FORMS["empty"], "cpu", 0, id="empty"),
        pytest.param(FORMS["strings"], "cpu", 0, id="text"),
        pytest.param(scalar(), faulty({"y": lambda x: x + 1}), 4, id="scalar"),
        pytest.param(sequence(), "cpu", 4, id="list"),
        pytest.param(chain(), faulty({"y": lambda x: x[:, :3]}), 1, id="shape"),
        pytest.param(chain(), faulty({"y": lambda x: x * np.nan}), 4, id="nan"),
        pytest.param(chain(), faulty({"y": lambda x: np.resize(np.float32([np.inf, 3e38]), x.shape)}), 4, id="huge"),
    ],
)
def test_views_cope_with_any_value(model, device, plots):
    result = workbench.compare(model, device)
    assert str(result).split(":")[0] in Page(result._repr_html_()).text
    assert Page(result[-1]._repr_html_()).tags.count("img") == plots
    assert result[-1].tensor in Page(workbench.record(model, device)._repr_html_()).text
