"""The compilers and emulators for each kind of machine."""

import platform
import shutil
from dataclasses import dataclass

from ..._core.errors import Unavailable, WorkbenchError, choices

ALIASES = {"amd64": "x86_64", "arm64": "aarch64", "armv8l": "armv7l", "armhf": "armv7l", "arm": "armv7l"}
# The name of a machine in those of its compiler and of its QEMU, where that is another.
PREFIXES, QEMUS = {"armv7l": "arm-linux-gnueabihf"}, {"armv7l": "arm"}
CLANGS = (*(f"-{version}" for version in range(24, 15, -1)), "")  # vector intrinsics came with 16
PACKAGES = {
    "riscv64": "clang-16 lld-16 libc6-dev-riscv64-cross libgcc-12-dev-riscv64-cross",
    "aarch64": "gcc-aarch64-linux-gnu",
    "armv7l": "gcc-arm-linux-gnueabihf libc6-dev-armhf-cross",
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


def toolchain(machine: str, for_linux: bool = False) -> Toolchain:
    """Return an installed C compiler for this kind of machine, or raise if there is none.

    Boards and QEMU run Linux programs, which the own compiler of a Mac or of Windows does not build.
    """
    is_foreign = for_linux and platform.system() != "Linux"
    if machine == this_machine() and machine != "riscv64" and not is_foreign:
        candidates, packages = [["cc"], ["gcc"], ["clang"]], "gcc libc6-dev"
    elif machine == "riscv64":
        linkers = [version for version in CLANGS if shutil.which(f"ld.lld{version}")]
        candidates = [[f"clang{v}", "--target=riscv64-linux-gnu", f"-fuse-ld=lld{v}"] for v in linkers]
        packages = PACKAGES[machine]
    elif machine in PACKAGES:
        candidates, packages = [[f"{PREFIXES.get(machine, f'{machine}-linux-gnu')}-gcc"]], PACKAGES[machine]
    else:
        raise WorkbenchError(f"No compiler is known for {machine!r}. {choices(machine, PACKAGES)} Or pass compiler=.")
    install = f"On Debian or Ubuntu: apt-get install {packages}"
    if is_foreign:
        install = f"Install a cross compiler for Linux on {machine}, and pass its command as compiler=."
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
