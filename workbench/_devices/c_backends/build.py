"""Builds the runner, alone or with a backend, and caches the builds."""

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from ..._core.errors import WorkbenchError
from .toolchains import Toolchain

LOG_TAIL = 3000


def source(name: str) -> Path:
    """Return the path of a file or folder among the packaged C sources."""
    return Path(str(resources.files("workbench._c") / name))


def get_include() -> str:
    """Return the folder of workbench_backend.h, for a C compiler's -I."""
    return str(source("include"))


def cache_folder() -> Path:
    """Return the folder in which builds are cached."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "workbench"


def build_runner(toolchain: Toolchain, files: Sequence[Path], flags: Sequence[str]) -> Path:
    """Build the runner unless it is cached, and return its path.

    It is static, with these sources and archives linked in. With no `files`, it loads shared libraries instead.
    """
    files = [source("runner.c"), *(file.absolute() for file in files)]
    static = [] if any("-fsanitize" in flag for flag in flags) else ["-static"]
    link = [*static, "-lm"] if len(files) > 1 else ["-DWB_DLOPEN", "-ldl"]
    command = [*toolchain.compiler, "-O2", "-pthread", "-I", get_include()]
    # The preprocessor's output makes the hash cover every header that the sources include.
    digest = hashlib.sha256(repr((command, flags, link)).encode())
    digest.update(_call(toolchain, [*toolchain.compiler, "--version"]))
    digest.update(
        _call(toolchain, [*command, "-E", "-P", "-w", *(f for f in files if f.suffix == ".c"), *flags, *link])
    )
    for file in files:
        if file.suffix != ".c":
            digest.update(file.read_bytes())
    runner = cache_folder() / f"runner-{digest.hexdigest()[:32]}"
    if not runner.exists():
        try:
            runner.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=runner.parent) as folder:
                _call(toolchain, [*command, *files, *flags, *link, "-o", Path(folder, "runner")])
                Path(folder, "runner").replace(runner)
        except OSError as error:
            raise WorkbenchError(f"Cannot keep builds in {runner.parent}: {error}. Set XDG_CACHE_HOME.") from error
    return runner


def _call(toolchain: Toolchain, command: Sequence[str | Path]) -> bytes:
    try:
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise WorkbenchError(
            f"Cannot start the compiler {command[0]}: {error.strerror}. {toolchain.install}"
        ) from error
    if done.returncode:
        output = done.stderr.decode(errors="replace")[-LOG_TAIL:].strip()
        raise WorkbenchError(
            f"The backend does not build. Fix its source or, if a system file is missing, the toolchain. "
            f"{toolchain.install}\nThe compiler says:\n{output}"
        )
    return done.stdout
