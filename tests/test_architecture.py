"""Imports point one way, also those inside functions."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import workbench

JUDGING = {"_judge", "_causes", "_explain", "_loss"}
RUNNING = {"_devices", "_dumps", "_golden"}


@pytest.fixture(scope="module")
def imports():
    """For each module or package in `workbench`, the others that it imports."""
    root, found = Path(workbench.__file__).parent, defaultdict(set)
    for path in root.rglob("*.py"):
        parts = path.relative_to(root).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                found[parts[0]].update([node.module.split(".")[0]] if node.module else (a.name for a in node.names))
    return found


def reached(imports, start):
    return set().union(imports[start], *(reached(imports, name) for name in imports[start]))


def test_there_is_no_cycle(imports):
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("_graph") < order.index("_judge") < order.index("_api")


@pytest.mark.parametrize(
    ("part", "strangers"), [("_devices", JUDGING), ("_dumps", JUDGING), ("_views", JUDGING | RUNNING)]
)
def test_devices_know_nothing_of_judging_and_views_compute_nothing(imports, part, strangers):
    assert reached(imports, part) & strangers == set()
