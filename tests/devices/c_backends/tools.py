"""What the tests of C backends need, and share."""

import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import workbench
from tests.build import Net

SOURCES = Path(workbench.get_include()).parent
EXAMPLE = SOURCES / "example.c"
BACKENDS = Path(__file__).parent / "backends"
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
RISCV_TOOLS = ("clang-16", "ld.lld-16", "qemu-riscv64")


def needs(*tools, packages=()):
    missing = [tool for tool in tools if not shutil.which(tool)]
    missing += [package for package in packages if not list(metadata.distributions(name=package))]
    missing += [] if sys.platform == "linux" else ["Linux"]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


host = needs("cc")
arm = needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
riscv = needs(*RISCV_TOOLS)
shl = needs(*RISCV_TOOLS, packages=["shl-python", "xuantie-qemu"])


def shared_library(source, folder, *flags):
    library = folder / "libbackend.so"
    include = f"-I{workbench.get_include()}"
    subprocess.run(["cc", "-shared", "-fPIC", include, *flags, source, "-o", library], check=True)
    return library


def on_device(result):
    return list(result.layers.name[result.layers.placement == "device"])


def verdict(result):
    return [(finding.layers, finding.severity) for finding in result.findings]


def one_relu(name="relu"):
    net = Net()
    return net.done(net.Tanh("tanh", net.Relu(name, net.input("x", net.normal(3, 37)))))


def perceptron():
    """The middle layer alone is square, and none has a width that a vector divides."""
    net = Net()
    x = net.Relu("relu1", net.dense("fc1", net.input("x", net.normal(3, 21)), 21, 37))
    x = net.Relu("relu2", net.dense("fc2", x, 37, 37))
    return net.done(net.Gemm("fc3", x, net.normal(11, 37), net.normal(11), transB=1))
