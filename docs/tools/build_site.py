"""Builds the manual as a site in build/manual/site. It needs the extras docs and litert.

Zensical reads one folder. So the pages are first copied to build/manual, with what lies outside docs/: the tutorials
with their outputs, reports, and linked files. Their links are relative to the repository, and are made to fit the site.
"""

import posixpath
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from workbench._cli.demo import demo

ROOT = Path(__file__).resolve().parents[2]
PROJECT = ROOT / "build" / "manual"  # Zensical's own folder. It would empty a `.cache` in the repository's root
STAGE = PROJECT / "docs"
LINK = re.compile(r"(?<=\]\()(?!\w+:)([^)#\s]+)")
OUTSIDE = [*sorted(ROOT.glob("notebooks/*.ipynb")), ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]
DEMO_REPORT = "<!-- the demo's report -->"
# The site has no kernel for the notebook's explorer. So a result is shown as its report, which has one of its own.
SHOW_REPORTS = """
def _show_report(result, _reports=[]):
    _reports.append(name := f"{stem}-result-{{len(_reports)}}.html")
    result.to_html({folder!r} + "/" + name)
    display({{"text/html": f'<iframe src="{{name}}" title="A result" loading="lazy"></iframe>'}}, raw=True)

get_ipython().display_formatter.ipython_display_formatter.for_type(__import__("workbench").Comparison, _show_report)
"""


def in_site(path: str) -> str:
    """Return where a file of the repository lies in the site."""
    if path.endswith(".ipynb"):
        return f"tutorials/{Path(path).stem}.md"
    if path.startswith("docs/") or ROOT / path in OUTSIDE:
        return path.removeprefix("docs/")
    return f"source/{path}.txt"


def write_page(path: str, text: str) -> None:
    """Write the page that the repository has at `path`, and the source files that it links to."""

    def moved(link: re.Match) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), link[0]))
        if in_site(target).startswith("source/"):
            (STAGE / in_site(target)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / target, STAGE / in_site(target))
        return posixpath.relpath(in_site(target), posixpath.dirname(in_site(path)) or ".")

    text = LINK.sub(moved, text).replace(DEMO_REPORT, "[Try it on the demo's report.](report.html)")
    (STAGE / in_site(path)).write_text(text, "utf-8")


def tutorial(path: Path) -> Iterator[str]:
    """Run a notebook, and yield its cells and their outputs as Markdown."""
    notebook = nbformat.read(path, as_version=4)
    setup = SHOW_REPORTS.format(stem=path.stem, folder=str(STAGE / "tutorials"))
    notebook.cells.insert(0, nbformat.v4.new_code_cell(setup))
    NotebookClient(notebook, resources={"metadata": {"path": path.parent}}).execute()
    for cell in notebook.cells[1:]:
        yield cell.source if cell.cell_type == "markdown" else f"```python\n{cell.source}\n```"
        for output in cell.get("outputs", ()):
            data = output.get("data", {"text/plain": output.get("text", "")})
            if "text/html" in data:
                yield f'<div class="output">{data["text/html"]}</div>'
            elif "image/png" in data:
                yield f"![A plot](data:image/png;base64,{data['image/png'].strip()})"
            elif data.keys() == {"text/plain"}:  # and no widget, which needs a kernel
                yield f"```text\n{data['text/plain'].rstrip()}\n```"


def main() -> int:
    shutil.rmtree(PROJECT, ignore_errors=True)
    shutil.copytree(ROOT / "docs", STAGE, ignore=shutil.ignore_patterns("tools"))
    shutil.copy(Path(__file__).with_name("zensical.toml"), PROJECT)
    (STAGE / "tutorials").mkdir()
    demo()[1].to_html(STAGE / "report.html")
    with tempfile.TemporaryDirectory() as scratch:
        for name in "notebooks", "data":  # a tutorial may write files
            shutil.copytree(ROOT / name, Path(scratch, name))
        for page in *ROOT.glob("docs/*.md"), *OUTSIDE:
            path = page.relative_to(ROOT).as_posix()
            is_tutorial = page.suffix == ".ipynb"
            write_page(path, "\n\n".join(tutorial(Path(scratch, path))) if is_tutorial else page.read_text("utf-8"))
    return subprocess.call([sys.executable, "-m", "zensical", "build", "--strict"], cwd=PROJECT)


if __name__ == "__main__":
    sys.exit(main())
