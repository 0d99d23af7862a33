"""Every notebook runs from top to bottom, and shows the verdicts that its text speaks of."""

import re
import shutil
from itertools import zip_longest
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.devices.c_backends.tools import host, riscv
from tests.tflite import needs_litert

NOTEBOOKS = {path.stem[2:]: path for path in sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))}
NEEDS = {"a-tflite-model": [needs_litert], "your-own-kernel": [host, riscv], "sweep-a-backend": [host]}
WORDS = {
    "sweep-a-backend": ["K > 8", "not a multiple of 4", "fixed"],
    "npu-before-the-board": ["The DPU"],
    "your-own-kernel": ["wrong, all in columns 48 to"],
    "first-comparison": ["Checked: OK"],
    "a-sign-off": ["unlike the inputs", "Calibrate on samples like the inputs"],
    "a-boards-dump": ["npu_res0.txt", "is truncated"],
    "a-vendors-compiler": ["missing-bias", "int8", "npy/fc_out_mm.npy"],
}
VERDICTS = {
    "sweep-a-backend": [("FAULT", "1 fault on native"), ("OK", "no fault on native")],
    "a-boards-dump": [("FAULT", "is wrong at 'conv2'.")],
    "a-sign-off": [("UNUSABLE", "(simulator)"), ("OK", "(simulator)")],
    "a-tflite-model": [("OK", "on litert"), ("FAULT", "is wrong at 'conv2'.")],
    "a-vendors-compiler": [("FAULT", "(simulator) is wrong at 'conv2', 'relu2'."), ("OK", "on cpu")],
    "first-comparison": [("OK", "on cpu"), ("FAULT", "is wrong at 'conv2'.")],
    "npu-before-the-board": [("OK", "(simulator)"), ("OK", "(simulator)")],
    "your-own-kernel": [("OK", ""), ("OK", "(simulator)"), ("FAULT", "(simulator) is wrong at 'relu'.")],
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=NEEDS.get(name, ())) for name in NOTEBOOKS])
def test_a_notebook_runs_and_shows_its_verdicts(name, capfd, tmp_path):
    path = NOTEBOOKS[name]
    shutil.copytree(path.parent, tmp_path / "notebooks")  # a notebook may write files beside itself
    (tmp_path / "data").symlink_to(path.parent.parent / "data")
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "notebooks are stored without outputs"
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path / "notebooks"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output.data for output in outputs if "data" in output]
    headlines = [data["text/plain"].splitlines()[0] for data in shown if 'class="verdict' in data.get("text/html", "")]
    assert headlines and all(words in str(outputs) for words in WORDS.get(name, ()))
    assert "[W:onnxruntime" not in str(outputs) + capfd.readouterr().err
    if name in VERDICTS:
        for headline, (word, words) in zip(headlines, VERDICTS[name], strict=True):
            assert headline.startswith(f"{word}:") and words in headline


def test_each_tutorial_links_to_the_next_and_no_link_is_dead():
    for path, following in zip_longest(paths := list(NOTEBOOKS.values()), paths[1:]):
        texts = [cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "markdown"]
        links = re.findall(r"\]\(([^)#]+)", "\n".join(texts))
        assert texts[0].startswith(f"# {path.name[0]}. ") and all((path.parent / link).is_file() for link in links)
        assert following is None or links[-1] == following.name


@host
def test_without_the_risc_v_tools_the_kernel_notebook_gives_their_install_command(tmp_path, monkeypatch):
    for tool in "cc", "as", "ld":
        (tmp_path / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(tmp_path))
    notebook = nbformat.read(NOTEBOOKS["your-own-kernel"], as_version=4)
    NotebookClient(notebook).execute()
    printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ()))
    assert printed.count("Not run:") == printed.count("apt-get install qemu-user clang-16 lld-16 libc6-dev") == 2


def test_no_command_of_the_manual_needs_an_activated_environment():
    root = Path(__file__).parent.parent
    pages = [root / "README.md", root / "CONTRIBUTING.md", *root.glob("docs/*.md"), *NOTEBOOKS.values()]
    bare = re.compile(
        r"(?m)(?:^(?:\$ )?|`|&& )((?:workbench [a-z]+ \S|pip install|python -m|python \S+\.py|pytest \S+\.py).*)"
    )
    assert [found for page in pages for found in bare.findall(page.read_text("utf-8"))] == []
