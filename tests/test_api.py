import subprocess
import sys

import numpy as np
import pytest

import workbench
from tests.fakes import faulty
from tests.model.models import chain


def test_import_loads_no_plotting_notebook_or_vendor_module():
    code = "import sys, workbench; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not [
        name for name in loaded if name.startswith(("matplotlib", "IPython", "jupyter", "openvino", "onnxruntime_"))
    ]


def test_the_table_has_the_promised_columns():
    columns = "name op output placement status max_abs cosine sqnr_db local_max_abs local_ratio"
    assert set(columns.split()) <= set(workbench.compare("digits", "cpu").layers)


def test_assert_matches_raises_with_the_summary():
    assert workbench.assert_matches(chain(), workbench.device("cpu")).ok
    with pytest.raises(AssertionError, match=r"FAULT.*'squash'"):
        workbench.assert_matches(chain(), faulty({"b": np.negative}))
