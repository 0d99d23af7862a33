"""Mistakes that kernel authors make are pinned to their layer."""

from importlib import metadata

import pytest

import workbench
from tests.devices.c_backends.tools import BACKENDS, SOURCES, on_device, perceptron, riscv, shl, verdict


def mistaken(mistake, at, **options):
    model, feed = perceptron()
    options |= {"library": BACKENDS / "mistaken.c", "flags": [f"-I{SOURCES}"], "machine": "riscv64"}
    return workbench.compare(model, "native", feed, options={"mistake": mistake, "at": at}, **options)


@riscv
def test_the_kernel_without_a_mistake_passes():
    result = mistaken("none", "fc2")
    assert verdict(result) == [] and on_device(result) == ["fc1", "fc2", "fc3"]


@riscv
@pytest.mark.parametrize("layer", ["fc1", "fc2"])
def test_weights_in_k_n_taken_for_n_k(layer):
    assert verdict(mistaken("transposed", layer)) == [((layer,), "fault")]


@riscv
@pytest.mark.parametrize(("layer", "vlen"), [("fc1", 128), ("fc2", 256), ("fc3", 512)])
def test_a_dropped_vector_tail(layer, vlen):
    assert verdict(mistaken("dropped-tail", layer, vlen=vlen)) == [((layer,), "fault")]


@riscv
def test_sums_kept_in_an_agnostic_tail_fail_only_because_the_emulator_poisons_it():
    assert verdict(mistaken("agnostic-tail", "fc2")) == [(("fc2",), "fault")]
    assert mistaken("agnostic-tail", "fc2", emulator="qemu-riscv64 -cpu rv64,v=true,vext_spec=v1.0").ok


@shl
@pytest.mark.parametrize("when", ["-DEVERY_RUN", "-DEVERY_KERNEL"])
def test_weights_that_shl_repacks_in_place(when):
    root = metadata.distribution("shl-python").locate_file("shl/install_nn2/c908")
    includes = [f"-I{folder}" for folder in (SOURCES / "no_openmp", root / "include", root / "include/csinn")]
    device = workbench.device(
        "native",
        library=[BACKENDS / "shl_in_place.c", root / "lib/libshl_c908.a"],
        flags=[when, "-march=rv64gc", *includes, "-lgomp"],
        machine="riscv64",
        emulator=[str(metadata.distribution("xuantie-qemu").locate_file("qemu/qemu-riscv64")), "-cpu", "c908v"],
    )
    model, feed = perceptron()
    result = workbench.compare(model, device, feed)
    assert verdict(result) == [(("fc3",), "fault")] and result.findings[0].cause == "state"
