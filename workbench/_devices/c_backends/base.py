"""The base class of C backends, which starts the runner (a C program) on this machine, under QEMU or on a board."""

import os
import shutil
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..._core.errors import Unavailable, WorkbenchError, listing
from ..._core.values import Value, Values
from ..._golden.interpreter import Interpreter
from ..._logs.log import DeviceInfo
from ..._model.load import graph_of
from ..._model.program import Program
from ..base import Compile, Launched, Run, notes_on
from ..process import remote_shell
from ..process.child import ChildDevice
from . import toolchains
from .build import build_runner
from .offload import Backend, Offload, text


@dataclass(frozen=True)
class RunnerBuild:
    """How to build and start the runner for one backend.

    `files` are linked into a static runner, or `shared` is loaded into a dynamic one. `emulator` runs it on a host of
    another kind than `machine`.
    """

    machine: str
    files: Sequence[Path] = ()
    flags: Sequence[str] = ()
    emulator: Sequence[str] = ()
    install_emulator: str = ""
    shared: Path | None = None
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class BackendDevice(ChildDevice):
    """A device whose kernels are a backend written in C.

    `options` go to the backend's compile_with_options. `compiler` replaces the one that would be found.
    """

    options: Mapping[str, Any] = field(default_factory=dict)
    compiler: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.options, Mapping):
            raise WorkbenchError(f"options= is a dict of the backend's options, not {self.options!r}.")

    @property
    def start_advice(self) -> str:
        return "Check that compiler= builds for this machine, and that programs in XDG_CACHE_HOME may run."

    @abstractmethod
    def recipe(self, host: str) -> RunnerBuild:
        """Return how to build the runner. `host` is the kind of machine that it, or its emulator, will run on."""

    @contextmanager
    def open(self) -> Iterator[Compile]:
        with self.launch() as launched:
            yield launched.compile

    @contextmanager
    def launch(self) -> Iterator[Launched]:
        with self.connect() as (backend, origin):

            def compile(program: Program) -> Run:
                offload = Offload(backend, Interpreter(graph_of(program)))
                return partial(_run, offload, replace(origin, notes=notes_on(program)))

            yield Launched(compile, backend.forget)

    @contextmanager
    def connect(self) -> Iterator[tuple[Backend, DeviceInfo]]:
        """Build and start the runner, and yield the open backend and the device's information."""
        host = toolchains.machine_name(self.far_machine(self.via)) if self.via else toolchains.this_machine()
        recipe = self.recipe(host)
        emulator = list(recipe.emulator) if recipe.machine != host else []
        install = recipe.install_emulator or toolchains.install_emulated(recipe.machine)
        missing = f"{self.name!r} needs the emulator {emulator[0]}. {install}" if emulator else ""
        if emulator and not self.via and not shutil.which(emulator[0]):
            raise Unavailable(missing)
        if self.compiler:
            toolchain = toolchains.Toolchain(tuple(remote_shell.words(self.compiler, "compiler")), "Check compiler=.")
        else:
            toolchain = toolchains.toolchain(recipe.machine, for_linux=bool(self.via or emulator))
        runner = build_runner(toolchain, recipe.files, recipe.flags)
        opening = {f"@{key}": text(str(value)) for key, value in self.options.items()}
        if self.via:
            script = remote_shell.upload_and_run(runner.stat().st_size, emulator, missing)
            starting = self.start(self.command_there(script), runner.read_bytes())
            if recipe.shared:
                opening["image"] = text(recipe.shared.read_bytes())
        else:
            starting = self.start([*emulator, str(runner)], b"")
            if recipe.shared:
                opening["library"] = text(os.fsencode(recipe.shared.absolute()))
        with starting as child:
            child.relay_output()
            name, _ = child.request("loading the backend", "open", "", opening)
            where = f"{recipe.machine} under {Path(emulator[0]).name}{recipe.detail}" if emulator else recipe.machine
            origin = DeviceInfo(self.name, f"backend {name!r} on {where}", simulator=bool(emulator))
            yield Backend(lambda doing, verb, values: child.request(doing, verb, "", values)), origin


def _run(offload: Offload, origin: DeviceInfo, feed: Values) -> tuple[dict[str, Value], DeviceInfo]:
    outputs = offload.run(feed)
    return outputs, replace(origin, placement=offload.placement, reasons=dict(offload.reasons))


def vector_recipe(files: Sequence[Path], flags: Sequence[str], vlen: int) -> RunnerBuild:
    """Return the recipe for RISC-V with the vector extension 1.0."""
    if str(vlen) not in map(str, toolchains.VLENS):
        raise WorkbenchError(
            f"vlen= is the vector length in bits, not {vlen!r}. Choose from {listing(toolchains.VLENS)}."
        )
    return RunnerBuild(
        "riscv64", files, ["-march=rv64gcv", *flags], toolchains.vector_qemu(vlen), detail=f", VLEN {vlen}"
    )
