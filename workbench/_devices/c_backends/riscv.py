"""The two fully connected executors for RISC-V: Workbench's own in RVV intrinsics, and XuanTie's SHL library."""

from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from ..._core.errors import Unavailable, WorkbenchError, listing, pip_install
from .base import BackendDevice, RunnerBuild, vector_recipe
from .build import source

# For each CPU that XuanTie's QEMU emulates, the build of SHL that runs on it.
SHL_BUILDS = {"c908v": "c908", "c906fdv": "c906", "c910v": "c920"}


@dataclass(frozen=True, kw_only=True)
class RvvDevice(BackendDevice):
    """Workbench's own fully connected kernels, in RVV intrinsics.

    `vlen` sets the emulator's vector length. The code is the same for all lengths.
    """

    vlen: int = 128

    def recipe(self, host: str) -> RunnerBuild:
        return vector_recipe([source("rvv.c")], [], self.vlen)


@dataclass(frozen=True, kw_only=True)
class ShlDevice(BackendDevice):
    """The fully connected kernels of XuanTie's SHL library, built for `cpu`."""

    cpu: str = "c908v"

    def __post_init__(self) -> None:
        super().__post_init__()
        if str(self.cpu) not in SHL_BUILDS:
            raise WorkbenchError(f"{self.name!r} has no cpu {self.cpu!r}. Choose from {listing(SHL_BUILDS)}.")

    def recipe(self, host: str) -> RunnerBuild:
        """Return a recipe that uses XuanTie's QEMU. SHL has XuanTie's own instructions, and crashes under any other."""
        build, cpu = SHL_BUILDS[self.cpu], self.cpu
        root = _installed("shl-python", f"shl/install_nn2/{build}")
        includes = [f"-I{folder}" for folder in (source("no_openmp"), root / "include", root / "include/csinn")]
        emulator = [] if host == "riscv64" else [str(_installed("xuantie-qemu", "qemu/qemu-riscv64")), "-cpu", cpu]
        flags = ["-march=rv64gc", *includes, "-lgomp"]
        files = [source("shl.c"), root / f"lib/libshl_{build}.a"]
        return RunnerBuild("riscv64", files, flags, emulator, pip_install("xuantie-qemu"), detail=f", {cpu}")


def _installed(package: str, file: str) -> Path:
    """Return the path of a file in an installed package, without importing the package."""
    try:
        return Path(str(metadata.distribution(package).locate_file(file)))
    except metadata.PackageNotFoundError:
        raise Unavailable(f"'shl' needs the package {package}: {pip_install(package)}") from None
