import logging

import workbench
from tests import build, fakes


def refusing_taps(model, feed):
    if any(output.name == "conv2" for output in model.graph.output):
        raise RuntimeError("no room for conv2")
    return fakes.plain(model, feed)


def test_an_error_that_does_not_end_the_work_is_logged_and_not_printed(caplog, capsys):
    model, feed = build.cnn()
    with caplog.at_level(logging.DEBUG, "workbench"):
        assert workbench.compare(model, refusing_taps, feed).ok
    refusals = [record for record in caplog.records if "no room for conv2" in record.getMessage()]
    assert {(record.module, record.levelname) for record in refusals} == {("tap_fallback", "DEBUG")}
    assert capsys.readouterr() == ("", "")
