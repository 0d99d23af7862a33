import io
import threading

import pytest

import workbench
from tests.fakes import plain
from tests.report.results import line_of


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.halfway = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        if " 2/4 samples" in text:
            self.halfway.set()
        return super().write(text)


@pytest.mark.parametrize(("work", "label"), [(workbench.compare, "Comparing"), (workbench.record, "Recording")])
def test_long_work_shows_a_bar_on_a_terminal_and_wipes_it(work, label, monkeypatch):
    model, feed = line_of(["y"])
    monkeypatch.setattr("sys.stderr", terminal := Terminal())

    def slow(model, feed):
        assert feed["x"].any() or terminal.halfway.wait(60)
        return plain(model, feed)

    work(model, slow, [feed, feed, {"x": 0 * feed["x"]}, feed])
    assert f"{label} |{'#' * 10:20}| 2/4 samples" in terminal.getvalue()
    assert terminal.getvalue().split("\r")[-2].isspace()


def test_a_pipe_gets_no_bar_however_long_the_work(monkeypatch, capsys):
    monkeypatch.setattr("workbench._pipeline.progress.DELAY", 0)
    assert workbench.compare("digits", "cpu").ok and capsys.readouterr() == ("", "")
