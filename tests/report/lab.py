"""A JupyterLab server on loopback, started as the README starts it, and its notebooks in a browser."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[2]
KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
NEW_CELL = """async ([source, name]) => {
  const notebook = jupyterapp.shell.currentWidget.content;
  notebook.model.sharedModel.addCell({ cell_type: "code", source, metadata: { trusted: true } });
  notebook.activeCellIndex = notebook.widgets.length - 1;
  notebook.deselectAll();
  notebook.activeCell.node.dataset.test = name;
  await notebook.scrollToItem(notebook.activeCellIndex);
}"""


@contextmanager
def serving(folder):
    """Yield a server's address and its token. Its folder gets a copy of the tutorials and the manual."""
    for name in "notebooks", "docs":
        shutil.copytree(ROOT / name, folder / name)
    names = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    token, home = secrets.token_hex(), folder / "home"
    env = os.environ | dict.fromkeys(names, str(home)) | {"PYTHONPATH": str(ROOT), "JUPYTER_TOKEN": token}
    flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"]
    flags.append("--config=notebooks/jupyter_lab_config.json")
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *flags], cwd=folder, env=env) as server:
        try:
            deadline = time.monotonic() + 120
            while not list(home.glob("jpserver-*-open.html")):
                assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
                time.sleep(0.1)
            yield json.loads(next(home.glob("jpserver-*.json")).read_text())["url"], token
        finally:
            server.terminate()


class Notebook:
    """An open notebook. `requests` has every address that its page asked for."""

    def __init__(self, browser, url, token, path):
        self.page, self.requests = browser.new_page(viewport={"width": 1400, "height": 3000}), []
        self.page.set_default_timeout(40_000)
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.goto(f"{url}lab/tree/{path}?token={token}&reset")
        self.page.get_by_text("| Idle").wait_for()

    def command(self, name, **arguments):
        self.page.evaluate("([name, given]) => void jupyterapp.commands.execute(name, given)", [name, arguments])

    def start(self, code):
        """Run the code in a new last cell, and return its output area."""
        name = secrets.token_hex(4)
        self.page.evaluate(NEW_CELL, [code, name])
        self.command("notebook:run-cell")
        self._cell = self.page.locator(f"[data-test='{name}']")
        self._cell.scroll_into_view_if_needed()
        return self._cell.locator(".jp-Cell-outputArea")

    def finish(self):
        self._cell.locator(".jp-InputPrompt").filter(has_text=re.compile(r"\[\d+\]")).wait_for()

    def clear(self):
        """Delete all cells but the first. JupyterLab does not draw those that are far out of view."""
        book = "jupyterapp.shell.currentWidget.content.model.sharedModel"
        self.page.evaluate(f"{book}.deleteCellRange(1, {book}.cells.length)")

    def run(self, code):
        output = self.start(code)
        self.finish()
        return output


def write(path, cells):
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=KERNEL), path)
