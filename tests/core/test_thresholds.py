"""A boundary that decides a verdict is in one file. A number that only one module needs stands beside its code."""

import ast
import re
from pathlib import Path

import workbench
from workbench._core import thresholds

PACKAGE = Path(workbench.__file__).parent
SOURCES = {path: path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py") if path.name != "thresholds.py"}
# The folders whose numbers decide a verdict, a cause or a dump's match.
GUARDED = [path for folder in ("_judge", "_diagnose", "_logs/dumps/match") for path in (PACKAGE / folder).rglob("*.py")]
PLAIN_FLOATS = {0.0, 0.5, 1.0, 2.0, 127.5}


def numbers(node):
    return [n for n in ast.walk(node) if isinstance(n, ast.Constant) and type(n.value) in (int, float)]


def test_no_float_is_written_inline():
    assert GUARDED
    found = [
        f"{path.name}:{number.lineno}: {number.value}"
        for path in GUARDED
        for statement in ast.parse(SOURCES[path]).body
        if not isinstance(statement, ast.Assign | ast.AnnAssign)
        for number in numbers(statement)
        if isinstance(number.value, float) and number.value not in PLAIN_FLOATS
    ]
    assert not found, "Give these a name and a reason"


def test_the_judge_has_no_number_of_its_own():
    found = [
        f"{path.name}:{statement.lineno}"
        for path in (PACKAGE / "_judge").glob("*.py")
        for statement in ast.parse(SOURCES[path]).body
        if isinstance(statement, ast.Assign) and not isinstance(statement.value, ast.Subscript)  # an index is none
        if any(number.value for number in numbers(statement))
    ]
    assert not found, "Move these to _core/thresholds.py"


def test_every_threshold_is_used():
    words = {word for text in SOURCES.values() for word in re.findall(r"\w+", text)}
    assert not {name for name in vars(thresholds) if name.isupper()} - words
