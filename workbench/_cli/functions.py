"""Imports a function or a PyTorch module that the user names on the command line."""

import os
import sys
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from .._core.errors import WorkbenchError
from .._pytorch.module import is_module


def imported(name: str, flag: str) -> Callable[..., Any]:
    """Return the function MODULE:FUNCTION. The module is installed, or lies in the current folder."""
    sys.path.append(os.getcwd())
    try:
        function = resolve_name(name)
    except Exception as error:  # the user's module may raise anything
        raise WorkbenchError(f"{flag} cannot import {name!r}: {error!r}. Pass MODULE:FUNCTION.") from error
    finally:
        sys.path.pop()
    if not callable(function):
        raise WorkbenchError(f"{flag} needs a function, and {name!r} is none. Pass MODULE:FUNCTION.")
    return function


def torch_module(name: str) -> Any:
    """Return the PyTorch module MODULE:NAME, or the one that this function builds."""
    found = imported(name, "--torch")
    try:
        module = found if is_module(found) else found()
    except Exception as error:
        raise WorkbenchError(f"--torch called {name!r} with no argument, and it raised {error!r}.") from error
    if not is_module(module):
        raise WorkbenchError(f"--torch needs a torch.nn.Module, and {name!r} gives {type(module).__name__}.")
    return module
