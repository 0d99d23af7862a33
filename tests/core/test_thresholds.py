"""The numbers that decide a verdict, a cause or a match stay in one file."""

import ast
from pathlib import Path

import workbench
from workbench._core import thresholds

PACKAGE = Path(workbench.__file__).parent
GUARDED = [path for folder in ("_judge", "_diagnose", "_logs/dumps/match") for path in (PACKAGE / folder).rglob("*.py")]
PLAIN_FLOATS = {0.0, 0.5, 1.0, 2.0}
# Module-level names that hold facts, or values that a cause tries, and not choices.
FACTS = {
    "accumulators.py": {"LOW", "HIGH"},
    "attributes.py": {"NUMBERS"},
    "layer_facts.py": {"MOST_VALUES", "MOST_WEIGHTS", "LONGEST_TEXT"},
    "bias_activation_layout.py": {"ACTIVATIONS"},
    "error_pattern.py": {"SHOWN"},
    "input_slips.py": {"IMAGENET", "NORMALIZATIONS", "ALIGNMENTS"},
    "number_formats.py": {"BLOCKS", "FORMAT_LIMITS", "TIES"},
    "outputs.py": {"BLOCKS"},
    "padding_and_tail.py": {"WIDTHS"},
    "qoperator_to_qdq.py": {"OPERANDS"},
    "similarity.py": {"TINY"},
    "weights.py": {"STEPS", "BITS"},
}
HALF_OF_8_BITS = 127.5


def _parsed(path: Path) -> ast.Module:
    return ast.parse(path.read_text(encoding="utf-8"))


def _numbers(node: ast.AST) -> list[ast.Constant]:
    return [n for n in ast.walk(node) if isinstance(n, ast.Constant) and type(n.value) in (int, float)]


def _statements(path: Path) -> list[ast.stmt]:
    """Return the module's top-level statements, except those that assign facts."""
    facts = FACTS.get(path.name, set())
    return [node for node in _parsed(path).body if not (_is_assignment(node) and _assigned(node) <= facts)]


def _is_assignment(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assign | ast.AnnAssign)


def _assigned(node: ast.stmt) -> set[str]:
    names = (n for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    return {name.id for name in names}


def test_no_float_is_written_inline():
    assert GUARDED
    found = [
        f"{path.name}:{number.lineno}: {number.value}"
        for path in GUARDED
        for statement in _statements(path)
        for number in _numbers(statement)
        if isinstance(number.value, float) and number.value not in PLAIN_FLOATS | {HALF_OF_8_BITS}
    ]
    assert not found, "Name these in _core/thresholds.py"


def test_no_module_has_a_numeric_constant_of_its_own():
    found = [
        f"{path.name}: {sorted(_assigned(statement))}"
        for path in GUARDED
        for statement in _statements(path)
        if _is_assignment(statement) and not isinstance(statement.value, ast.Subscript)  # an index is no threshold
        if any(number.value for number in _numbers(statement))
    ]
    assert not found, "Move these to _core/thresholds.py or, if they are facts, list them in FACTS"


def test_every_threshold_is_used():
    used = set()
    for path in set(PACKAGE.rglob("*.py")) - {Path(thresholds.__file__)}:
        for node in ast.walk(_parsed(path)):
            if isinstance(node, ast.Name | ast.Attribute):
                used.add(node.id if isinstance(node, ast.Name) else node.attr)
    assert not {name for name in vars(thresholds) if name.isupper()} - used
