"""The condition that is learned from failing and right cases."""

from itertools import product

import pytest

from workbench._sweep.search.conditions import learn

NAMES = "`group`", "`pads`", "`mode`", "`B` is given", "the size K"
VALUES = (1, 2, 3), ((0, 0), (0, 1), (2, 2)), ("a", "b", "c"), (False, True), (1, 3, 8, 16, 20, 64, 65)
CASES = [dict(zip(NAMES, values, strict=True)) for values in product(*VALUES)]


@pytest.mark.parametrize(
    ("fails", "sentence"),
    [
        (lambda group, pads, mode, bias, k: True, "always"),
        (lambda group, pads, mode, bias, k: group > 1 and max(pads), "when `group` > 1 and a value of `pads` > 0"),
        (lambda group, pads, mode, bias, k: mode == "b" and not bias, 'when `mode` is "b" and `B` is not given'),
        (lambda group, pads, mode, bias, k: k % 8 and bias, "when `B` is given and the size K is not a multiple of 8"),
        (lambda group, pads, mode, bias, k: k > 16 and group == 1, "when `group` is 1 and the size K > 16"),
    ],
)
def test_a_condition_names_what_the_fault_needs_and_nothing_else(fails, sentence):
    failing, right = ([case for case in CASES if bool(fails(*case.values())) == side] for side in (True, False))
    assert str(learn(failing[0], failing, right)) == sentence


def test_a_few_right_cases_within_a_condition_add_no_clause():
    inside, outside = ([case for case in CASES if (case["`group`"] > 1) == side] for side in (True, False))
    assert str(learn(inside[1], inside[1:], outside + inside[::50])) == "when `group` > 1"
