"""A notebook in JupyterLab, served on loopback and run from Chromium."""

import json
import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[2]
CELLS = (
    "from tests.report.results import *\nresult = hostile()\nresult",
    'result["$x_1$"]',
    """import os, time
from tests.fakes import plain

def waiting(model, feed):
    while not feed["x"].any() and not os.path.exists("go"):
        time.sleep(0.05)
    return plain(model, feed)

model, feed = line_of(["y"])
workbench.compare(model, waiting, [feed, {"x": 0 * feed["x"]}])""",
)
OFFLINE = f"--config={ROOT / 'notebooks' / 'jupyter_lab_config.json'}"


@pytest.fixture
def lab(browser, tmp_path):
    """The address of a server of its own, and its token."""
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    token, home = secrets.token_hex(), tmp_path / "home"
    env = os.environ | dict.fromkeys(folders, str(home)) | {"PYTHONPATH": str(ROOT), "JUPYTER_TOKEN": token}
    settings = home / "lab/user-settings/@jupyterlab/apputils-extension/notification.jupyterlab-settings"
    settings.parent.mkdir(parents=True)
    settings.write_text(json.dumps({"fetchNews": "false", "checkForUpdates": False}))
    flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser", OFFLINE]
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *flags], cwd=tmp_path, env=env) as server:
        try:
            deadline = time.monotonic() + 120
            while not list(home.glob("jpserver-*-open.html")):
                assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
                time.sleep(0.1)
            yield json.loads(next(home.glob("jpserver-*.json")).read_text())["url"], token
        finally:
            server.terminate()


def test_a_notebook_shows_progress_and_results_in_both_themes(browser, lab, tmp_path):
    url, token = lab
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)), metadata=kernel)
    nbformat.write(notebook, tmp_path / "run.ipynb")
    page, requests = browser.new_page(viewport={"width": 1280, "height": 2600}), []
    page.set_default_timeout(90_000)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"{url}lab/tree/run.ipynb?token={token}")
    page.get_by_text("| Idle").wait_for()
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")

    bar = page.locator(".jp-OutputArea").get_by_text("1/2 samples")
    bar.wait_for()
    (tmp_path / "go").touch()
    page.locator(".workbench .verdict.ok").wait_for()
    bar.wait_for(state="detached")

    result, layer = page.locator(".workbench").nth(0), page.locator(".workbench").nth(1)
    assert result.inner_text().startswith("FAULT <script>alert(\"x\")</script>{{7*7}} on run is wrong at '$x_1$'.")
    assert "What to do" in result.inner_text() and layer.locator("img:visible").count() == 4
    assert not page.locator(".workbench mjx-container").count()

    ink = "element => getComputedStyle(element).color"
    light = result.evaluate(ink)
    page.evaluate("jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})")
    page.locator("body[data-jp-theme-light=false]").wait_for(state="attached")
    assert result.evaluate(ink) != light
    assert all(request.startswith((url, "data:", "blob:")) for request in requests)
