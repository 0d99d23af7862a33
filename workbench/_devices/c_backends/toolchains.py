"""The compilers and emulators for each kind of machine."""

import platform
import shutil
from dataclasses import dataclass

from ..._core.errors import Unavailable, WorkbenchError, choices

ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}
CLANGS = (*(f"-{version}" for version in range(24, 15, -1)), "")  # vector intrinsics came with 16
PACKAGES = {
    "riscv64": "clang-16 lld-16 libc6-dev-riscv64-cross libgcc-12-dev-riscv64-cross",
    "aarch64": "gcc-aarch64-linux-gnu",
    "x86_64": "gcc-x86-64-linux-gnu",
}
VLENS = (128, 256, 512, 1024)


@dataclass(frozen=True)
class Toolchain:
    """A compiler's command, and a sentence that says how to install it."""

    compiler: tuple[str, ...]
    install: str


def machine_name(name: str) -> str:
    """Return the standard name of a kind of machine, such as "x86_64" for "AMD64"."""
    return ALIASES.get(name.lower(), name.lower())


def this_machine() -> str:
    """Return the standard name of this machine's kind."""
    return machine_name(platform.machine())


def toolchain(machine: str) -> Toolchain:
    """Return an installed C compiler for this kind of machine, or raise if there is none."""
    if machine == this_machine() and machine != "riscv64":
        candidates, packages = [["cc"], ["gcc"], ["clang"]], "gcc libc6-dev"
    elif machine == "riscv64":
        linkers = [version for version in CLANGS if shutil.which(f"ld.lld{version}")]
        candidates = [[f"clang{v}", "--target=riscv64-linux-gnu", f"-fuse-ld=lld{v}"] for v in linkers]
        packages = PACKAGES[machine]
    elif machine in PACKAGES:
        candidates, packages = [[f"{machine}-linux-gnu-gcc"]], PACKAGES[machine]
    else:
        raise WorkbenchError(f"No compiler is known for {machine!r}. {choices(machine, PACKAGES)} Or pass compiler=.")
    install = f"On Debian or Ubuntu: apt-get install {packages}"
    for name, *flags in candidates:
        if path := shutil.which(name):
            return Toolchain((path, *flags), install)
    raise Unavailable(f"There is no C compiler for {machine}. {install}")


def install_emulated(machine: str) -> str:
    """Return a sentence with the one command that installs an emulator and the matching compiler."""
    return f"On Debian or Ubuntu: apt-get install qemu-user {PACKAGES.get(machine, '')}".rstrip()


def vector_qemu(vlen: int) -> list[str]:
    """Return the QEMU command for RISC-V with vectors of `vlen` bits.

    QEMU overwrites every vector element that an instruction may overwrite, so that bugs in tails and masks show.
    """
    cpu = f"rv64,v=true,vlen={vlen},elen=64,vext_spec=v1.0,rvv_ta_all_1s=true,rvv_ma_all_1s=true"
    return ["qemu-riscv64", "-cpu", cpu]
