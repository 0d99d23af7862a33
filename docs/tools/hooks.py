"""MkDocs hooks that add what lies outside docs/: the tutorials with their outputs, a report, and linked files.

Links in the pages are relative to the repository, so that they also work there. Here they are made to fit the site.
"""

import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nbformat
from mkdocs.structure.files import File, Files
from nbclient import NotebookClient

from workbench._cli.demo import demo

ROOT = Path(__file__).parents[2]
LINK = re.compile(r"(?<=\]\()(?!\w+:)([^)#\s]+)")
OUTSIDE = [*sorted(ROOT.glob("notebooks/*.ipynb")), ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]
DEMO_REPORT = "<!-- the demo's report -->"


def in_site(path: str) -> str:
    """Return where a file of the repository lies in the site."""
    if path.endswith(".ipynb"):
        return f"tutorials/{Path(path).stem}.md"
    if path.startswith("docs/") or ROOT / path in OUTSIDE:
        return path.removeprefix("docs/")
    return f"source/{path}.txt"


def on_files(files: Files, config: Any) -> None:
    pages = {f"docs/{file.src_uri}": file for file in files.documentation_pages()}
    with tempfile.TemporaryDirectory() as scratch:
        for name in "notebooks", "data":  # a tutorial may write files
            shutil.copytree(ROOT / name, Path(scratch, name))
        for path in (str(path.relative_to(ROOT)) for path in OUTSIDE):
            text = "\n\n".join(_tutorial(Path(scratch, path))) if path.endswith(".ipynb") else (ROOT / path).read_text()
            files.append(pages.setdefault(path, File.generated(config, in_site(path), content=text)))
        report = demo()[1].to_html(Path(scratch, "report.html")).read_bytes()
    files.append(File.generated(config, "report.html", content=report))
    for path, file in pages.items():

        def moved(link: re.Match, path: str = path) -> str:
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), link[0]))
            if in_site(target).startswith("source/") and not files.get_file_from_path(in_site(target)):
                files.append(File.generated(config, in_site(target), abs_src_path=str(ROOT / target)))
            return posixpath.relpath(in_site(target), posixpath.dirname(in_site(path)) or ".")

        text = LINK.sub(moved, file.content_string)
        file.content_string = text.replace(DEMO_REPORT, "[Try it on the demo's report.](report.html)")


def _tutorial(path: Path) -> Iterator[str]:
    """Run a notebook, and yield its cells and their outputs as Markdown."""
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": path.parent}}).execute()
    for cell in notebook.cells:
        yield cell.source if cell.cell_type == "markdown" else f"```python\n{cell.source}\n```"
        for output in cell.get("outputs", ()):
            data = output.get("data", {"text/plain": output.get("text", "")})
            if "text/html" in data:
                yield f'<div class="output">{data["text/html"]}</div>'
            elif "image/png" in data:
                yield f"![A plot](data:image/png;base64,{data['image/png'].strip()})"
            elif data.keys() == {"text/plain"}:  # and no widget, which needs a kernel
                yield f"```text\n{data['text/plain'].rstrip()}\n```"
