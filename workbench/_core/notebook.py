"""Finds the notebook that Workbench runs in, without importing IPython."""

import sys
from typing import Any


def notebook_shell() -> Any:
    """Return IPython's shell if this is a notebook's kernel, and else None."""
    shell = ipython.get_ipython() if (ipython := sys.modules.get("IPython")) else None
    return shell if hasattr(shell, "kernel") else None
