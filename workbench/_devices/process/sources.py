"""Reads a runtime's Python source, to send it to an interpreter that does not have it installed."""

import importlib.util
from pathlib import Path

from .. import runtimes

# The name of the `runtimes` package in the child, which must not import Workbench.
BUILT_IN_PACKAGE = "workbench_runtimes"


def built_in_sources() -> dict[str, str]:
    return _package(BUILT_IN_PACKAGE, Path(runtimes.__file__).parent)


def plugin_sources(entry: str) -> dict[str, str]:
    """Return the source of each module in the plugin's top-level package, without importing any."""
    name = entry.partition(":")[0].partition(".")[0].strip()
    if (spec := importlib.util.find_spec(name)) is None:
        return {}
    if spec.submodule_search_locations:
        return _package(name, Path(next(iter(spec.submodule_search_locations))))
    return {name: _text(Path(spec.origin))} if spec.origin and spec.origin.endswith(".py") else {}


def _package(name: str, folder: Path) -> dict[str, str]:
    files = {".".join((name, *file.relative_to(folder).with_suffix("").parts)): file for file in folder.rglob("*.py")}
    packages = {f"{module.rpartition('.')[0]}.__init__": "" for module in files}  # some folders have no such file
    return packages | {module: _text(file) for module, file in files.items()}


def _text(file: Path) -> str:
    return file.read_text("utf-8-sig", "replace")
