"""The C code under the compilers' warnings, the sanitizers and damaged requests."""

import io
import os
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import workbench
from tests.build import encoder
from tests.devices.c_backends.tools import (
    BACKENDS,
    EXAMPLE,
    SANITIZERS,
    SOURCES,
    WARNINGS,
    host,
    needs,
    riscv,
    shared_library,
    shl,
)
from tests.devices.process.mutations import frame, mutations
from tests.model.models import chain, normal
from workbench._devices.process.agent import read_frame

pytestmark = host
SCALAR = Path(__file__).parents[3] / "benchmarks/scalar.c"


@pytest.mark.parametrize("via", [None, "sh -c"])
def test_the_loader_and_the_example_are_clean(tmp_path, capsys, via):
    library = shared_library(EXAMPLE, tmp_path, *WARNINGS, *SANITIZERS)
    assert workbench.compare("digits", "native", library=library, flags=WARNINGS + SANITIZERS, via=via).ok
    assert capsys.readouterr().err == ""


def test_the_executors_shared_code_is_clean(capsys):
    device = workbench.device("native", library=SCALAR, flags=[f"-I{SOURCES}", *WARNINGS, *SANITIZERS])
    model, feed = encoder()
    assert workbench.compare(model, device, feed).ok
    assert workbench.compare(chain(), device, [normal(rows, 32) for rows in (1, 5, 2)]).ok
    assert capsys.readouterr().err == ""


def test_a_sanitizers_report_reaches_the_user(tmp_path, capsys):
    (tmp_path / "leaky.c").write_text(EXAMPLE.read_text().replace(".release = free,", ""))
    workbench.compare("digits", "native", library=tmp_path / "leaky.c", flags=SANITIZERS)
    assert "detected memory leaks" in capsys.readouterr().err


@pytest.mark.parametrize("device", [pytest.param("rvv", marks=riscv), pytest.param("shl", marks=shl)])
def test_the_executors_build_without_a_warning(device):
    flags = ["--target=riscv64-linux-gnu", "-fuse-ld=lld-16", "-Qunused-arguments", *WARNINGS]
    assert workbench.compare(chain(), device, compiler=" ".join(["clang-16", *flags])).ok


@needs("c++")
def test_the_header_is_valid_cpp():
    command = ["c++", "-fsyntax-only", "-xc++", *WARNINGS, SOURCES / "include/workbench_backend.h"]
    assert subprocess.run(command, capture_output=True, text=True).stderr == ""


def requests():
    """A whole conversation about one node, as ext/native/runner.c describes it."""
    text, slot, x = np.frombuffer(b"text", np.uint8), np.array(0, np.uint32), np.ones((2, 1), np.float32)
    node = {"name": text, "op": text, "domain": text, "opset": np.array(21, np.int32)}
    node |= {"<0": np.array([1, -1, 2, 1]), "<1": np.array([0, -1]), "<2": np.array([1, 0, 2, 1])}
    node |= {">0": np.array([0, -1]), ">1": np.array([7, -1, 3]), "@a": text, "@b": x, "@c": np.array([1, 2])}
    opening = [frame("open", {"@key": text}), frame("store", {"": x}), frame("takes", node), frame("compile", node)]
    return [*opening, *[frame("run", {"kernel": slot, "<0": x})] * 3, frame("release", {"kernel": slot})]


def test_damaged_requests_get_whole_replies_and_trip_no_sanitizer(tmp_path):
    def replies(*streams):
        for number, stream in enumerate(streams):
            (tmp_path / str(number)).write_bytes(stream)
        limits = {"ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=32"}
        command = ["./fuzz", *map(str, range(len(streams)))]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | limits, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()[-3000:]
        output = io.BytesIO(done.stdout)
        while output.tell() < len(done.stdout):
            yield read_frame(output)[0]

    includes = [f"-I{SOURCES}", f"-I{workbench.get_include()}"]
    subprocess.run(["cc", *includes, *SANITIZERS, BACKENDS / "fuzz.c", "-o", tmp_path / "fuzz"], check=True)
    assert Counter(replies(b"".join(requests()))) == {"hello": 1, "ok": len(requests())}
    verbs = Counter(replies(*mutations(requests(), 2000)))
    assert verbs["hello"] == 2000 and min(verbs["ok"], verbs["error"], verbs["refused"]) > 500
