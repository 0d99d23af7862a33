"""The rules of docs/architecture.md, checked on the source."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import workbench

ROOT = Path(workbench.__file__).parent
# Each part imports only from those before it. The same holds among the subfolders of one folder.
ORDER = [
    "_ext",
    "_core",
    "_io",
    "_model",
    "_inputs",
    "_golden",
    "_report",
    "_logs",
    "_quantization",
    "_lineage",
    "_pytorch",
    "_accuracy",
    "_devices",
    "_capture",
    "_judge",
    "_stats",
    "_diagnose",
    "_result",
    "_fix",
    "_pipeline",
    "_sweep",
    "_runs",
    "_api",
    "_public",
    "_cli",
    "__init__",
    "__main__",
]
SUBFOLDERS = {"_devices": ["runtimes", "process", "c_backends", "simulators"], "_fix": ["repro", "remedy"]}
SUBFOLDERS["_sweep"] = ["cases", "search"]
TREES = {
    ".".join(("workbench", *path.relative_to(ROOT).with_suffix("").parts)): ast.parse(path.read_bytes())
    for path in sorted(ROOT.rglob("*.py"))
}


def imported(module, tree):
    """The package's modules that a module imports: at its top or inside a function, relatively or absolutely."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            members = [f"{base}.{alias.name}" for alias in node.names]
            names.update(name if {name, f"{name}.__init__"} & TREES.keys() else base for name in members)
    return {name if name in TREES else f"{name}.__init__" for name in names} & TREES.keys() - {module}


IMPORTS = {module: imported(module, tree) for module, tree in TREES.items()}


def points_upward(importer, module):
    (_, ours, our_sub, *_), (_, theirs, their_sub, *_) = (f"{name}.".split(".") for name in (importer, module))
    if ours != theirs:
        return ORDER.index(theirs) > ORDER.index(ours)
    order = SUBFOLDERS.get(ours, [])
    return our_sub in order and their_sub in order and order.index(their_sub) > order.index(our_sub)


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("from .._judge.judge import Judge", "_judge.judge"),
        ("from .._judge import score", "_judge.score"),
        ("import workbench._judge.judge", "_judge.judge"),
        ("def f():\n    from workbench._judge import judge", "_judge.judge"),
        ("from workbench import compare", "__init__"),
    ],
)
def test_each_form_of_an_upward_import_is_seen(line, found):
    assert imported("workbench._core.values", ast.parse(line)) == {f"workbench.{found}"}
    assert points_upward("workbench._core.values", f"workbench.{found}")


def test_the_order_lists_every_part():
    assert {module.split(".")[1] for module in TREES} == set(ORDER)


def test_imports_follow_the_order_of_the_folders():
    assert [(a, b) for a, modules in IMPORTS.items() for b in modules if points_upward(a, b)] == []


def test_no_modules_import_each_other_in_a_cycle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == TREES.keys()


def test_only_formats_and_their_own_devices_know_of_tflite():
    users = {module for module, names in IMPORTS.items() if any("._model.tflite." in name for name in names)}
    assert {name.removeprefix("workbench.") for name in users if "._model.tflite." not in name} == {
        "_model.load",
        "_devices.missing_operators",
        "_devices.simulators.devices",
        "_devices.simulators.vx_delegate",
        "_devices.simulators.vx_support",
        "_sweep.cases.tflite.sketch",
    }


def test_the_report_runs_no_model():
    used = {name.split(".")[1] for module, names in IMPORTS.items() if "._report." in module for name in names}
    assert used == {"_core", "_report"}


def test_the_tests_have_the_folders_of_the_package():
    folders = [path.parent.relative_to(ROOT) for path in ROOT.glob("*/__init__.py")]
    assert [name for name in folders if not any((Path(__file__).parent / name.name[1:]).rglob("test_*.py"))] == []


def test_no_workbench_error_is_dropped_without_a_trace():
    """A handler raises, or it uses the error: it logs it or shows it."""
    silent = []
    for module, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ExceptHandler) and "WorkbenchError" in ast.unparse(node.type):
                if not node.name and not any(isinstance(inner, ast.Raise) for inner in ast.walk(node)):
                    silent.append((module, node.lineno))
            elif isinstance(node, ast.Call) and ast.unparse(node.func) == "suppress":
                silent += [(module, node.lineno)] * ("WorkbenchError" in ast.unparse(node))
    assert silent == []


def test_no_class_name_means_two_things():
    names = Counter(node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
