"""Builds the Cython modules in ext/. Everything else about the package is in pyproject.toml."""

import sys
import sysconfig
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

MSVC = sys.platform == "win32"
X86 = sysconfig.get_platform().endswith(("x86_64", "amd64"))
# No fast-math and no fused multiply-add: every build gives the same bits, and NaN stays NaN.
FLAGS = ["/O2", "/fp:precise"] if MSVC else ["-O3", "-g0", "-fno-trapping-math", "-ffp-contract=off"]
AVX2 = ["/arch:AVX2"] if MSVC else ["-mavx2"]


def extension(name: str, flags: list[str]) -> Extension:
    return Extension(f"workbench._ext.{name}", [f"ext/{name}.pyx"], depends=glob("ext/*.pxi"), extra_compile_args=flags)


# Built once: it picks its instruction set at run time.
INTEGER = Extension(
    "workbench._ext.integer",
    ["ext/integer.pyx"],
    include_dirs=["ext"],
    depends=glob("ext/integer*.h"),
    extra_compile_args=FLAGS,
)


setup(
    packages=[
        *find_packages(include=["workbench*"]),
        "workbench._data",
        "workbench._c",
        "workbench._c.include",
        "workbench._c.no_openmp",
    ],
    package_dir={"workbench._data": "data", "workbench._c": "ext/native"},
    package_data={
        "workbench": ["py.typed"],
        "": ["*.pyi", "templates/*", "*.css", "*.js", "*.onnx", "*.npz", "*.md", "*.c", "*.h"],
    },
    ext_modules=cythonize(
        [INTEGER, extension("baseline", FLAGS), *([extension("avx2", FLAGS + AVX2)] if X86 else [])],
        build_dir="build",
        compiler_directives={"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True},
    ),
)
