"""A user's own C backend, as source or as a shared library."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..._core.errors import Unavailable, WorkbenchError, listing
from ..._io.paths import PathLike, as_path
from ..process import remote_shell
from . import toolchains
from .base import BackendDevice, RunnerBuild, vector_recipe

LINKED = (".c", ".o", ".a")


@dataclass(frozen=True, kw_only=True)
class NativeDevice(BackendDevice):
    """A device that runs a user's own C backend.

    `library` is a shared library, or C sources to build with `flags`. `machine` is by default the kind of machine that
    it runs on. For any other kind, `emulator` replaces the QEMU that would be found.
    """

    library: PathLike | Sequence[PathLike] | None = None
    flags: str | Sequence[str] = ()
    machine: str | None = None
    vlen: int = 128
    emulator: str | Sequence[str] | None = None

    @property
    def library_files(self) -> list[Path]:
        several = isinstance(self.library, Sequence) and not isinstance(self.library, str)
        given: Any = self.library if several else [self.library]
        return [as_path(file) for file in given]

    def recipe(self, host: str) -> RunnerBuild:
        recipe = self._default_recipe(host)
        if self.emulator is None:
            return recipe
        if recipe.machine == host:
            raise WorkbenchError(f"emulator= is for a machine other than {host}. Name it with machine=.")
        emulator = remote_shell.words(self.emulator, "emulator")
        return replace(recipe, emulator=emulator, install_emulator="Check emulator=.", detail="")

    def _default_recipe(self, host: str) -> RunnerBuild:
        if not self.library:
            raise Unavailable("'native' needs library=: a shared library, or the C source of a backend.")
        files = self.library_files
        if missing := [str(file) for file in files if not file.is_file() or not os.access(file, os.R_OK)]:
            raise WorkbenchError(f"The backend {listing(missing)} is missing or cannot be read. Check library=.")
        machine = toolchains.machine_name(str(self.machine or host))
        flags = remote_shell.words(self.flags, "flags") if self.flags else []
        if all(file.suffix in LINKED for file in files):
            if machine == "riscv64":
                return vector_recipe(files, flags, self.vlen)
            return RunnerBuild(machine, files, flags, [f"qemu-{toolchains.QEMUS.get(machine, machine)}"])
        if len(files) > 1 or machine != host:
            raise WorkbenchError(
                f"library= is one shared library for the machine that runs it, or files that end in {listing(LINKED)}. "
                "Under an emulator, pass the backend's source."
            )
        return RunnerBuild(machine, flags=flags, shared=files[0])
