"""Providers whose hardware is not here, on a runtime that behaves as their source does."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench
from tests import build, fakes
from tests.model.models import chain, normal


@pytest.fixture
def python(tmp_path):
    shutil.copy(Path(__file__).with_name("vendor_runtime.py"), tmp_path / "onnxruntime.py")
    script = tmp_path / "python"
    script.write_text(f'#!/bin/sh\nPYTHONPATH={shlex.quote(str(tmp_path))} exec {shlex.quote(sys.executable)} "$@"\n')
    script.chmod(0o755)
    return script


def sessions(python):
    return [json.loads(line) for line in python.with_name("sessions.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("name", ["vitisai", "vsinpu"])
def test_the_provider_gets_static_shapes_and_embedded_weights(name, python, tmp_path):
    onnx.save(chain(), tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    result = workbench.assert_matches(tmp_path / "model.onnx", name, [normal(1, 32), normal(3, 32)], python=python)
    assert set(result.layers.placement) == {"device"}


def test_vitisai_reuses_a_compiled_model_only_if_it_is_the_same(python):
    for seed in (0, 1, 0):
        model, feed = build.cnn(seed)
        workbench.assert_matches(model, "vitisai", feed, python=python)
    keys = [options["cache_key"] for options in sessions(python)]
    assert len(set(keys[:4])) == 4 and keys[4:] == keys[:2]


@pytest.mark.parametrize(
    ("provider", "option", "given", "variables"),
    [
        ("Tensorrt", "trt_engine_cache_path", {"trt_engine_cache_enable": True, "trt_engine_cache_path": "cache"}, {}),
        (
            "Tensorrt",
            "trt_engine_cache_path",
            {},
            {"ORT_TENSORRT_ENGINE_CACHE_ENABLE": "1", "ORT_TENSORRT_CACHE_PATH": "cache"},
        ),
        ("CoreML", "ModelCacheDirectory", {"ModelCacheDirectory": "cache"}, {}),
        ("MIGraphX", "migraphx_model_cache_dir", {}, {"ORT_MIGRAPHX_MODEL_CACHE_PATH": "cache"}),
    ],
)
def test_each_model_gets_a_cache_folder_of_its_own(provider, option, given, variables, python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for seed in (0, 1, 0):
        model, feed = build.cnn(seed)
        workbench.assert_matches(model, f"{provider}ExecutionProvider", feed, python=python, options=given)
    folders = [Path(options[option]) for options in sessions(python)]
    assert len(set(folders[:4])) == 4 and folders[4:] == folders[:2]
    assert set((tmp_path / "cache").iterdir()) == set(folders)


def test_cuda_preloads_its_libraries_and_tensorrt_caches_only_if_asked(python):
    workbench.assert_matches(chain(), "tensorrt", python=python)
    assert python.with_name("preloaded").exists() and sessions(python) == [{}, {}]


def test_vsinpus_refusal_of_weights_in_memory_is_named(python):
    python.with_name("recent").touch()
    with pytest.raises(workbench.WorkbenchError, match="over 127 bytes as external"):
        workbench.compare(chain(), "vsinpu", python=python)


def test_vitisai_gets_its_options_in_both_spellings(python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"cacheDir": "cache", "cacheKey": "my/net", "log_level": "info"}
    device = workbench.device("vitisai", python=python, config_file="vaip.json", target="X2", options=options)
    for configuration in ("{}", '{"passes": []}'):
        Path("vaip.json").write_text(configuration)
        workbench.record(chain(), device)
    first, second = sessions(python)
    assert first.pop("cache_key") == (key := first.pop("cacheKey")) != second["cacheKey"] and key.startswith("my_net-")
    paths = {"config_file": "vaip.json", "cache_dir": "cache", "cacheDir": "cache"}
    assert first == {"target": "X2", "log_level": "info"} | {key: str(tmp_path / name) for key, name in paths.items()}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("vitisai", {"config_file": "absent.json"}, "Cannot read config_file .*absent.json"),
        ("vitisai", {"options": {"config_file": "."}}, "Cannot read config_file"),
        ("vitisai", {"cache_dir": 3}, "cache_dir= is a path"),
        ("vsinpu", {"options": {"device_id": 0}}, "takes no options"),
    ],
)
def test_a_bad_option_never_reaches_the_provider(name, options, message, python):
    with pytest.raises(workbench.WorkbenchError, match=message):
        workbench.compare(chain(), name, python=python, **options)
    assert not python.with_name("sessions.jsonl").exists()


@pytest.mark.parametrize(("logged", "verb"), [("verify", "compile"), ("run", "run")])
def test_a_failure_that_vsinpu_only_logs_is_an_error(logged, verb, python):
    python.with_name("failure").write_text(f"[E:onnxruntime:Default] Failed to {logged} graph.\n")
    with pytest.raises(workbench.WorkbenchError, match=f"returned OK.*could not {verb}.*untouched"):
        workbench.compare(chain(), "vsinpu", python=python)


def assert_untouched(result):
    (finding,) = result.findings
    assert finding.severity == "fault" and "untouched" in finding.evidence


def test_a_silent_failure_of_vsinpu_is_one_finding(python):
    python.with_name("failure").touch()
    model, feed = build.quantized(build.cnn())
    assert_untouched(workbench.compare(model, "vsinpu", feed, python=python))


@pytest.mark.parametrize("layers", [None, []])
@pytest.mark.parametrize("byte", [0, 0xCD, 0xFF])
@pytest.mark.parametrize("built", [build.cnn(), build.encoder(), build.quantized(build.cnn())])
def test_untouched_buffers_of_a_function_are_one_finding(built, byte, layers):
    def idle(model, feed):
        outputs = fakes.plain(model, feed).items()
        return {name: np.full(x.nbytes, byte, np.uint8).view(x.dtype).reshape(x.shape) for name, x in outputs}

    assert_untouched(workbench.compare(built[0], idle, built[1], layers=layers))


def test_one_blank_layer_is_blamed_alone():
    model, feed = build.cnn()
    (finding,) = workbench.compare(model, fakes.faulty({"conv1": np.zeros_like}), feed).findings
    assert finding.layers == ("conv1",)
