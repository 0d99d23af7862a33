import shutil
from contextlib import ExitStack
from functools import cache

import pytest

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="session")
def report_of(tmp_path_factory):
    """Gives the path of a result's report, which is written once."""

    @cache
    def report(result, beside=None):
        return result.to_html(tmp_path_factory.mktemp("report") / "report.html", beside=beside)

    return report


@pytest.fixture
def explore(browser, report_of):
    """Opens a result's report, and gives its explorer."""
    from tests.report.explorer import Explorer, opened

    with ExitStack() as pages:
        yield lambda result, beside=None, **options: Explorer(
            pages.enter_context(opened(browser, report_of(result, beside), **options))
        )
