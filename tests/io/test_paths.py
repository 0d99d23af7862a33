"""A path that the system refuses gives a WorkbenchError with the system's reason, whichever argument it is."""

import os
from pathlib import Path

import numpy as np
import pytest

import workbench
from tests.fakes import faulty
from tests.model.models import chain, normal

USES = {
    "model": lambda path, _: workbench.compare(path, "cpu"),
    "device": lambda path, _: workbench.compare(chain(), path),
    "inputs": lambda path, _: workbench.compare(chain(), "cpu", path),
    "listed inputs": lambda path, _: workbench.compare(chain(), "cpu", [path]),
    "calibration": lambda path, _: workbench.compare(chain(), "vsi-sim", normal(2, 32), calibration=path),
    "golden": lambda path, _: workbench.compare(chain(), "cpu", golden=path),
    "reference": lambda path, _: workbench.compare(chain(), "cpu", reference=path),
    "library": lambda path, _: workbench.compare(chain(), "native", library=path),
    "load": lambda path, _: workbench.load(path),
    "diff": lambda path, _: workbench.diff(path),
    "save": lambda path, result: result.save(path),
    "export": lambda path, result: result.findings[0].export(path),
}
NOBODY = 65534


@pytest.fixture(scope="module")
def result():
    return workbench.compare(chain(), faulty({"b": np.negative}))


@pytest.mark.parametrize("use", USES)
def test_a_name_that_is_too_long_is_refused(use, result):
    with pytest.raises(workbench.WorkbenchError, match="name too long"):
        USES[use](Path("a" * 300), result)


@pytest.mark.parametrize("use", USES)
def test_a_path_inside_a_locked_folder_is_refused(use, result, tmp_path):
    (locked := tmp_path / "locked").mkdir(0)
    user = os.geteuid()
    os.seteuid(user or NOBODY)  # no folder is locked to root
    try:
        with pytest.raises(workbench.WorkbenchError, match=r"locked.*Permission denied"):
            USES[use](locked / "file", result)
    finally:
        os.seteuid(user)
        locked.chmod(0o700)
